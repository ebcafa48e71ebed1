// A pool's engines: how full they are, and why any is kept out.

import { count, label, NONE, percent, short } from "../format.js";
import { meter } from "../ui/chart.js";
import { aside, badge, code, empty, link } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { sizingOf } from "./scaling.js";

/** @typedef {{engine?: object, replica?: object}} Member An engine of the pool, a replica of its controller, or both. */

/**
 * @param {object} engine
 * @returns {boolean} Whether some proxy has reported on it, and all that have would route to it.
 */
export function isReady({ draining, leaked_at, proxies }) {
  return !draining && !leaked_at && proxies.length > 0 && proxies.every(({ ready }) => ready);
}

/**
 * @param {object} pool
 * @returns {[string, import("../ui/dom.js").Content, string][]} Its engines' mean load, against its watermarks.
 */
export function saturation(pool) {
  const gauges = pool.engines.map((engine) => engine.gauges).filter(Boolean);
  const mean = (name) => gauges.reduce((sum, gauge) => sum + gauge[name], 0) / gauges.length;
  const [waiting, kvPercent] = [mean("waiting"), 100 * mean("kv_usage")];
  const measured = (text, value, limit) => (gauges.length ? [text, meter(value, limit)] : NONE);
  return [
    ["Waiting per engine", measured(short(waiting), waiting, pool.max_waiting), `watermark ${pool.max_waiting}`],
    [
      "KV cache",
      measured(percent(kvPercent, 100), kvPercent, pool.max_kv_percent),
      `watermark ${pool.max_kv_percent}%`,
    ],
    ["Queued", count(pool.queued + pool.demand.waking), "at the proxies"],
  ];
}

/**
 * @param {Member} member
 * @returns {HTMLElement}
 */
function state({ engine, replica }) {
  if (!engine) return badge(replica.phase === "backing_off" ? "bad" : "plain", label(replica.phase));
  if (engine.leaked_at) return badge("bad", "Leaked");
  if (engine.draining) return badge("plain", "Draining");
  if (isReady(engine)) return badge("good", "Ready");
  const ready = engine.proxies.filter(({ ready }) => ready).length;
  if (ready) return badge("warn", `Ready on ${ready} of ${engine.proxies.length}`);
  return engine.proxies.length ? badge("bad", "Kept out") : badge("plain", "Unproven");
}

/**
 * @param {Member} member
 * @returns {import("../ui/dom.js").Content}
 */
function problems({ engine, replica }) {
  const found = [...(engine?.proxies ?? []).map(({ problem }) => problem), engine?.metrics_problem];
  if (replica?.phase !== "serving") found.push(replica?.problem);
  return [
    Array.from(new Set(found.filter(Boolean)), (problem) => aside(problem)),
    engine?.leaked_at && aside(link("#/isolation", "See the canary's evidence")),
  ];
}

/**
 * @param {object} pool
 * @returns {HTMLElement}
 */
export function enginesView(pool) {
  const replicas = pool.fleet?.replicas ?? [];
  const members = [
    ...pool.engines.map((engine) => ({ engine, replica: replicas.find(({ url }) => url === engine.url) })),
    ...replicas.filter(({ url }) => !pool.engines.some((engine) => engine.url === url)).map((replica) => ({ replica })),
  ];
  if (members.length === 0) {
    return sizingOf(pool)
      ? empty(
          "No replica is running.",
          "Its controller starts them: see ",
          code(`saltgate pool status ${pool.id}`),
          ".",
        )
      : empty("This pool has no engine.", "Add one with ", code(`saltgate pool add-engine ${pool.id} URL`), ".");
  }
  const nameOf = ({ engine, replica }) => engine?.url ?? (replica.url || replica.pod);
  return table(`Engines of ${pool.id}`, members, nameOf, [
    ["Engine", (member) => [code(nameOf(member)), problems(member)], "prose"],
    ["State", state],
    ["Running", ({ engine }) => count(engine?.gauges?.running), "number"],
    ["Waiting", ({ engine }) => count(engine?.gauges?.waiting), "number"],
    ["KV cache", ({ engine }) => (engine?.gauges ? percent(engine.gauges.kv_usage, 1) : NONE), "number"],
  ]);
}
