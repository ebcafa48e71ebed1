// Control gives only the latest percentiles, so the charts are of what this tab has seen.

import { duration } from "../format.js";
import { lineChart } from "../ui/chart.js";
import { h } from "../ui/dom.js";

const MIN_SPAN_MS = 30_000;
const MAX_SPAN_MS = 600_000;
/** A longer pause between samples breaks the line. */
const MAX_GAP_MS = 10_000;
const MEASURES = [
  ["ttft_ms", "Time to first token"],
  ["tpot_ms", "Time per token"],
];

/** @type {{at: number, pools: object[]}[]} */
let samples = [];

/** @param {object[]} pools The rows of `/latency`. */
export function remember(pools) {
  const at = performance.now();
  samples = [...samples.filter((sample) => at - sample.at <= MAX_SPAN_MS), { at, pools }];
}

/**
 * @param {object} pool
 * @param {object | undefined} recent Its row of `/latency`.
 * @returns {[string, string, string?][]}
 */
export function latencyFigures(pool, recent) {
  const measures = pool.class === "embedding" ? MEASURES.filter(([name]) => recent?.[name]) : MEASURES;
  return measures.map(([name, title]) => {
    const measure = recent?.[name];
    return [title, duration(measure?.p50), measure && `p99 ${duration(measure.p99)}`];
  });
}

/**
 * @param {string} id A pool's.
 * @param {[string, string]} measure
 * @returns {HTMLElement | false}
 */
function chartOf(id, [name, title]) {
  const end = samples.at(-1).at;
  const spanMs = Math.max(MIN_SPAN_MS, end - samples[0].at);
  const runs = [];
  let last = -Infinity;
  for (const { at, pools } of samples) {
    const measure = pools.find(({ pool }) => pool === id)?.[name];
    if (!measure) continue;
    if (at - last > MAX_GAP_MS) runs.push([]);
    runs.at(-1).push({ x: 1 - (end - at) / spanMs, values: [measure.p50, measure.p99] });
    last = at;
  }
  const from = `${duration(Math.round(spanMs / 1000) * 1000)} ago`;
  return runs.length > 0 && lineChart({ title, series: ["p50", "p99"], format: duration, from, to: "now" }, runs);
}

/**
 * @param {string} id A pool's.
 * @returns {HTMLElement | false}
 */
export function latencyCharts(id) {
  const charts = MEASURES.map((measure) => chartOf(id, measure));
  return charts.some(Boolean) && h("div", { class: "charts", "data-key": "charts" }, charts);
}
