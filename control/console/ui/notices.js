// Says how a change went. Good news goes by itself, and the rest stays until it is dismissed.

import { h } from "./dom.js";
import { button } from "./parts.js";

const GOOD_NEWS_MS = 5000;
const MAX_NOTICES = 3;

/**
 * @param {import("./parts.js").Tone} tone
 * @param {...import("./dom.js").Content} text
 */
export function notify(tone, ...text) {
  const notices = document.getElementById("notices");
  const dismiss = () => {
    notice.remove();
    document.querySelector("main").focus({ preventScroll: true });
  };
  const notice = h(
    "div",
    { class: `notice ${tone}` },
    h("p", {}, text),
    tone !== "good" && button("Dismiss", dismiss, { class: "small" }),
  );
  notices.querySelector(".good")?.remove();
  if (notices.children.length >= MAX_NOTICES) notices.firstChild.remove();
  notices.append(notice);
  if (tone === "good") setTimeout(() => notice.remove(), GOOD_NEWS_MS);
}

/**
 * @param {string} text
 * @param {{unconfirmed?: string[]}} reply
 */
export function notifyChanged(text, { unconfirmed }) {
  if (!unconfirmed?.length) return notify("good", text);
  notify("warn", `${text} That is stored, but these proxies have not confirmed it yet: ${unconfirmed.join(", ")}.`);
}
