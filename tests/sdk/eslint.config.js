import js from "@eslint/js";
import globals from "globals";

const settings = {
  languageOptions: { globals: globals.node },
  rules: { "no-unused-vars": ["error", { varsIgnorePattern: "^_$" }] },
};

export default [{ ignores: [".venv"] }, js.configs.recommended, settings];
