// Line charts, bar charts and meters. Only the marks are SVG, and stretch; the labels are text around them.

import { h, svg } from "./dom.js";

/** @typedef {{title: string, series: string[], format: (value: number) => string, from: string, to: string}} Frame */

/**
 * @param {number} most
 * @returns {number} A round number at or above it, whose half is round too.
 */
function ceiling(most) {
  if (most <= 0) return 2;
  const unit = 10 ** Math.floor(Math.log10(most));
  return unit * [1, 2, 4, 6, 8, 10].find((step) => step * unit >= most);
}

/**
 * @param {Frame} frame
 * @param {number} top The value at the upper edge.
 * @param {SVGElement[]} marks In a space of 100 by 100.
 * @returns {HTMLElement}
 */
function chart({ title, series, format, from, to }, top, marks) {
  const entry = (name, index) => h("span", { class: `legend series-${index}` }, name);
  const rules = [0, 50, 100].map((y) => svg("line", { class: "rule", x1: 0, x2: 100, y1: y, y2: y }));
  const plot = {
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `${title}, ${from} to ${to}`,
  };
  return h(
    "figure",
    { class: "chart" },
    h("figcaption", {}, h("span", {}, title), series.map(entry)),
    h(
      "div",
      { class: "scale", "aria-hidden": "true" },
      [top, top / 2, 0].map((value) => h("span", {}, format(value))),
    ),
    svg("svg", plot, rules, marks),
    h("div", { class: "period", "aria-hidden": "true" }, h("span", {}, from), h("span", {}, to)),
  );
}

/**
 * @param {Frame} frame
 * @param {{x: number, values: number[]}[][]} runs Of points that are joined, with `x` from 0 to 1 and a value a series.
 * @returns {HTMLElement}
 */
export function lineChart(frame, runs) {
  const top = ceiling(Math.max(0, ...runs.flat().flatMap(({ values }) => values)));
  const line = (run, index) => {
    const points = run.map(
      ({ x, values }) => `${(100 * x).toFixed(2)} ${(100 - (100 * values[index]) / top).toFixed(2)}`,
    );
    // A circle would stretch with the plot, but the round cap of a line with no length does not.
    const dot = svg("path", { class: `line dot series-${index}`, d: `M${points.at(-1)}h0` });
    return svg("g", {}, svg("path", { class: `line series-${index}`, d: `M${points.join("L")}` }), dot);
  };
  return chart(
    frame,
    top,
    runs.flatMap((run) => frame.series.map((_, index) => line(run, index)).reverse()),
  );
}

/**
 * @param {Frame} frame
 * @param {{tip: string, values: number[]}[]} bars Each is a stack, with a value a series.
 * @returns {HTMLElement}
 */
export function barChart(frame, bars) {
  const total = (values) => values.reduce((sum, value) => sum + value, 0);
  const top = ceiling(Math.max(...bars.map(({ values }) => total(values))));
  const slot = 100 / bars.length;
  const stack = ({ tip, values }, place) => {
    const part = (value, index) =>
      svg("rect", {
        class: `bar series-${index}`,
        x: slot * (place + 0.15),
        width: slot * 0.7,
        y: 100 - (100 * total(values.slice(0, index + 1))) / top,
        height: (100 * value) / top,
      });
    const target = svg("rect", { class: "slot", x: slot * place, width: slot, y: 0, height: 100 });
    return svg("g", {}, svg("title", {}, tip), target, values.map(part));
  };
  return chart(frame, top, bars.map(stack));
}

/**
 * It goes beside the figure that it shows, and so is hidden from screen readers.
 * @param {number} value
 * @param {number} limit
 * @returns {SVGElement}
 */
export function meter(value, limit) {
  const share = value && Math.min(1, value / limit);
  const tone = share >= 1 ? "bad" : share >= 0.8 ? "warn" : "calm";
  return svg(
    "svg",
    { class: `meter ${tone}`, "aria-hidden": "true" },
    svg("rect", { width: `${(100 * share).toFixed(1)}%`, height: "100%" }),
  );
}
