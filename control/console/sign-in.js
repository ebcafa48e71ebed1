// The form that asks for a token.

import { h } from "./ui/dom.js";
import { field, form } from "./ui/form.js";

/**
 * @param {(token: string) => Promise<void>} enter
 * @param {string | null} problem Why the last token is no good.
 * @returns {HTMLElement}
 */
export function signInPage(enter, problem) {
  const hint = [
    "Your operator's token, or the admin token. ",
    h("code", {}, "saltgate up"),
    " keeps that in ",
    h("code", {}, ".saltgate/admin-token"),
    ".",
  ];
  const signIn = async (values) => {
    await enter(values.get("token").trim());
    document.querySelector("h1").focus();
  };
  return h(
    "div",
    { class: "card sign-in" },
    h("img", { src: "icon.svg", alt: "", width: 40, height: 40 }),
    h("h1", {}, "Sign in to saltgate"),
    form({
      fields: field("Token", { name: "token", type: "password", required: true }, hint),
      action: "Sign in",
      submit: signIn,
      problem,
    }),
    h("p", { class: "hint" }, "The token is kept in this tab only."),
  );
}
