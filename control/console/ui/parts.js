// The small pieces that pages are made of.

import { h } from "./dom.js";

/** @typedef {import("./dom.js").Content} Content */
/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */
/** @typedef {{title: string, about?: Content, badges?: Content, actions?: Content, parent?: [string, string]}} Head */

/**
 * @param {string} href
 * @param {...Content} text
 * @returns {HTMLElement}
 */
export function link(href, ...text) {
  return h("a", { href }, text);
}

/**
 * @param {string} text
 * @param {(event: MouseEvent) => void} onclick
 * @param {import("./dom.js").Attributes} [attributes]
 * @returns {HTMLElement}
 */
export function button(text, onclick, attributes = {}) {
  return h("button", { type: "button", "data-key": text, onclick, ...attributes }, text);
}

/**
 * @param {Tone} tone
 * @param {string} text
 * @returns {HTMLElement}
 */
export function badge(tone, text) {
  return h("span", { class: `badge ${tone}` }, text);
}

/**
 * @param {Tone} tone
 * @param {...Content} text
 * @returns {HTMLElement}
 */
export function banner(tone, ...text) {
  const role = tone === "bad" ? "alert" : "status";
  return h("p", { class: `banner ${tone}`, role, "data-key": `banner ${tone}` }, text);
}

/**
 * @param {...Content} text
 * @returns {HTMLElement} A lesser line under a value.
 */
export function aside(...text) {
  return h("span", { class: "aside" }, text);
}

/**
 * @param {string} text
 * @returns {HTMLElement}
 */
export function code(text) {
  return h("code", {}, text);
}

/**
 * @param {string} what What is not there.
 * @param {...Content} advice What to do about it.
 * @returns {HTMLElement}
 */
export function empty(what, ...advice) {
  return h("div", { class: "empty" }, h("p", {}, what), h("p", { class: "muted" }, advice));
}

/**
 * @param {"h1" | "h2"} level
 * @param {Head} head
 * @returns {HTMLElement}
 */
function heading(level, { title, about, badges, actions, parent }) {
  return h(
    "div",
    { class: "head", "data-key": "head" },
    h(
      "div",
      {},
      parent && h("p", { class: "parent" }, link(...parent)),
      h("div", { class: "title" }, h(level, { tabindex: -1 }, title), badges),
      about && h("p", { class: "muted" }, about),
    ),
    h("div", { class: "actions" }, actions),
  );
}

/**
 * @param {Head} head
 * @returns {HTMLElement}
 */
export function pageHead(head) {
  return heading("h1", head);
}

/**
 * @param {Head} head
 * @param {...Content} body
 * @returns {HTMLElement}
 */
export function card(head, ...body) {
  return h("section", { class: "card", "aria-label": head.title, "data-key": head.title }, heading("h2", head), body);
}

/**
 * @param {"figures" | "figures compact" | "tiles" | "facts"} look Numbers in a row, the same in boxes, or a list.
 * @param {([name: string, value: Content, note?: Content] | false | null)[]} entries
 * @returns {HTMLElement}
 */
export function terms(look, entries) {
  const entry = ([name, value, note]) =>
    h("div", {}, h("dt", {}, name), h("dd", {}, h("span", { class: "value" }, value), note && aside(note)));
  return h("dl", { class: look }, entries.filter(Boolean).map(entry));
}

/**
 * @param {string} summary
 * @param {...Content} body
 * @returns {HTMLElement}
 */
export function disclosure(summary, ...body) {
  return h("details", {}, h("summary", {}, summary), body);
}
