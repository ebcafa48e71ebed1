// Tables. In a narrow window each row becomes a list of its cells, under their columns' titles.

import { h } from "./dom.js";

/**
 * @template T
 * @typedef {[title: string, cell: (row: T) => import("./dom.js").Content, look?: "number" | "time" | "prose" | "controls"]} Column
 */

/**
 * @template T
 * @param {string} name For screen readers.
 * @param {T[]} rows
 * @param {(row: T) => string | number} keyOf What tells a row from the others, between refreshes.
 * @param {(Column<T> | false)[]} wanted
 * @returns {HTMLElement}
 */
export function table(name, rows, keyOf, wanted) {
  const columns = wanted.filter(Boolean);
  const title = ([text, , look]) =>
    h("th", { scope: "col", class: look }, h("span", { class: look === "controls" && "unseen" }, text));
  const line = (row) =>
    h(
      "tr",
      { "data-key": keyOf(row) },
      columns.map(([text, cell, look]) => h("td", { class: look, "data-title": text }, h("div", {}, cell(row)))),
    );
  return h(
    "div",
    { class: "table", "data-key": name },
    h("table", { "aria-label": name }, h("thead", {}, h("tr", {}, columns.map(title))), h("tbody", {}, rows.map(line))),
  );
}
