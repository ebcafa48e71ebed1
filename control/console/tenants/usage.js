// A tenant's usage by day.

import { all, now } from "../api.js";
import { count, counted, short } from "../format.js";
import { money, sum } from "../money.js";
import { barChart } from "../ui/chart.js";
import { h } from "../ui/dom.js";
import { card, disclosure, empty } from "../ui/parts.js";
import { table } from "../ui/table.js";

const DAYS = 30;
const DAY_MS = 86_400_000;

/** @typedef {{day: string, requests: number, prompt: number, cached: number, output: number, cost: string}} Day */

/**
 * @param {string} tenant
 * @returns {Promise<Day[]>} Every day of the period, over all keys and models. Today is last.
 */
export async function loadUsage(tenant) {
  const days = Array.from({ length: DAYS }, (_, index) =>
    new Date(now() - (DAYS - 1 - index) * DAY_MS).toISOString().slice(0, 10),
  );
  const rows = await all("/usage/daily", { tenant, from: days[0] });
  return days.map((day) => {
    const own = rows.filter((row) => row.day === day);
    const total = (name) => own.reduce((sum, row) => sum + row[name], 0);
    return {
      day,
      requests: total("requests"),
      prompt: total("prompt_tokens"),
      cached: total("cached_tokens"),
      output: total("completion_tokens"),
      cost: sum(own.map(({ cost }) => cost)),
    };
  });
}

/**
 * @param {Day[]} days
 * @returns {HTMLElement}
 */
function charts(days) {
  const frame = { format: short, from: days[0].day, to: days.at(-1).day };
  const spend = ({ day, cost }) => ({ tip: `${day}: ${money(cost)}`, values: [Number(cost)] });
  const tokens = ({ day, prompt, cached, output }) => ({
    tip: `${day}: ${count(output)} output, ${count(prompt - cached)} input, ${count(cached)} cached`,
    values: [output, prompt - cached, cached],
  });
  return h(
    "div",
    { class: "charts" },
    barChart({ ...frame, title: "Spend", series: [] }, days.map(spend)),
    barChart({ ...frame, title: "Tokens", series: ["Output", "Input", "Cached"] }, days.map(tokens)),
  );
}

/**
 * @param {Day[]} days
 * @returns {HTMLElement}
 */
export function usageCard(days) {
  const title = "Daily usage";
  const used = days.filter(({ requests }) => requests > 0).reverse();
  if (used.length === 0)
    return card({ title }, empty(`Nothing in the last ${DAYS} days.`, "Charts appear with the first request."));
  const requests = used.reduce((total, day) => total + day.requests, 0);
  const about = `${counted(requests, "request")} in the last ${DAYS} days, for ${money(sum(used.map(({ cost }) => cost)))}.`;
  const figures = table(title, used, ({ day }) => day, [
    ["Day (UTC)", ({ day }) => day, "time"],
    ["Requests", ({ requests }) => count(requests), "number"],
    ["Prompt tokens", ({ prompt }) => count(prompt), "number"],
    ["Of those, cached", ({ cached }) => count(cached), "number"],
    ["Output tokens", ({ output }) => count(output), "number"],
    ["Cost", ({ cost }) => money(cost), "number"],
  ]);
  return card({ title, about }, charts(days), disclosure("The figures", figures));
}
