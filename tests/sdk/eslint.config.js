import js from "@eslint/js";
import globals from "globals";

const settings = {
  languageOptions: { globals: globals.node },
  rules: { "no-unused-vars": ["error", { varsIgnorePattern: "^_$" }] },
};

const browser = { files: ["control/console/**"], languageOptions: { globals: globals.browser } };

export default [{ ignores: ["**/.venv"] }, js.configs.recommended, settings, browser];
