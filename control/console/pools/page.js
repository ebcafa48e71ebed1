// Every pool's latency, load, engines and scaling, and the proxies in front of them.

import { all, get } from "../api.js";
import { count, counted, duration, label, percent } from "../format.js";
import { h } from "../ui/dom.js";
import { livePage } from "../ui/live.js";
import { badge, banner, card, code, empty, terms } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { enginesView, isReady, saturation } from "./engines.js";
import { latencyCharts, latencyFigures, remember } from "./latency.js";
import { loadDecisions, scalingView, sizingOf } from "./scaling.js";

const CONDITION_TONES = { normal: "good", growing: "warn", saturated: "bad", unmeasured: "plain" };
const PROXY_STATES = {
  connected: ["good", "It serves, and its limits are exact."],
  catching_up: ["warn", "It is reporting what it holds, or replaying its spool."],
  unreachable: ["bad", "It is not connected, and its lease has not run out."],
  lapsed: ["bad", "Its lease ran out. Restart it, or if it is gone for good, run saltgate proxies forget with its id."],
};

/**
 * @param {import("../ui/live.js").Slowly} slowly
 * @returns {Promise<object>}
 */
async function load(slowly) {
  const [pools, latency, proxies, models] = await Promise.all([
    all("/pools"),
    get("/latency"),
    get("/proxies"),
    slowly("models", () => all("/models")),
  ]);
  const decisions = await Promise.all(pools.map((pool) => loadDecisions(pool, slowly)));
  remember(latency.data);
  return { pools, latency, proxies: proxies.data, models, decisions };
}

/**
 * @param {{pools: object[], latency: object, proxies: object[]}} data
 * @returns {HTMLElement}
 */
function totals({ pools, latency, proxies }) {
  const total = (name) => latency.data.reduce((sum, pool) => sum + pool[name], 0);
  const engines = pools.flatMap((pool) => pool.engines);
  const connected = proxies.filter(({ state }) => state === "connected");
  return terms("tiles", [
    ["Requests", count(total("requests")), `${count(total("failed"))} failed`],
    ["Output tokens", count(total("completion_tokens")), `${count(total("prompt_tokens"))} prompt tokens`],
    ["Engines ready", `${engines.filter(isReady).length} of ${engines.length}`, `in ${counted(pools.length, "pool")}`],
    ["Proxies connected", `${connected.length} of ${proxies.length}`],
  ]);
}

/**
 * @param {object} pool
 * @param {object | undefined} recent Its row of `/latency`.
 * @param {object[]} models
 * @param {object[]} decisions
 * @returns {HTMLElement}
 */
function poolCard(pool, recent, models, decisions) {
  const served = [...models.filter((model) => model.pool === pool.id).map(({ name }) => name), ...pool.models];
  const about = [served.join(", ") || "No model", pool.hardware, pool.owner && `dedicated to ${pool.owner}`];
  const badges = [
    badge(CONDITION_TONES[pool.condition], label(pool.condition)),
    pool.class === "embedding" && badge("plain", "Embedding"),
  ];
  return card(
    { title: pool.id, badges, about: about.filter(Boolean).join(" · ") },
    pool.fleet?.problem && banner("warn", pool.fleet.problem),
    terms("figures", [
      ["Requests", count(recent?.requests ?? 0), recent && `${percent(recent.failed, recent.requests)} failed`],
      ...latencyFigures(pool, recent),
      ["Cache hits", percent(recent?.cached_tokens, recent?.prompt_tokens), "of prompt tokens"],
      ...saturation(pool),
    ]),
    latencyCharts(pool.id),
    enginesView(pool),
    sizingOf(pool) && scalingView(pool, decisions),
  );
}

/**
 * @param {object[]} proxies
 * @returns {HTMLElement}
 */
function proxiesCard(proxies) {
  const list = table("Proxies", proxies, ({ id }) => id, [
    ["Address", ({ name }) => name],
    ["State", ({ state }) => badge(PROXY_STATES[state][0], label(state))],
    ["Meaning", ({ state }) => PROXY_STATES[state][1], "prose"],
    ["Id", ({ id }) => code(id)],
  ]);
  const none = empty("No proxy has connected.", "Start one with ", code("saltgate proxy"), ".");
  return card({ title: "Proxies" }, proxies.length ? list : none);
}

/**
 * @param {object} data
 * @returns {import("../ui/dom.js").Content}
 */
function view(data) {
  const { pools, latency, proxies, models, decisions } = data;
  const recentOf = ({ id }) => latency.data.find(({ pool }) => pool === id);
  const none = empty(
    "There is no pool yet.",
    "Add your engines with ",
    code("saltgate pool create main --engine URL"),
    ".",
  );
  return [
    totals(data),
    pools.map((pool, index) => poolCard(pool, recentOf(pool), models, decisions[index])),
    pools.length === 0 && h("div", { class: "card" }, none),
    proxiesCard(proxies),
  ];
}

/**
 * @param {AbortSignal} signal
 * @returns {HTMLElement}
 */
export function poolsPage(signal) {
  const headFor = ({ latency }) => ({
    about: `Requests and latency are those of the last ${duration(1000 * latency.window_seconds)}. Load is as it is now.`,
  });
  return livePage(signal, { head: { title: "Pools" }, headFor, load, view });
}
