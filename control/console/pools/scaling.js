// What the autoscaler has decided about a pool, and why.

import { all, path } from "../api.js";
import { counted, instant, label, sentence } from "../format.js";
import { h } from "../ui/dom.js";
import { aside } from "../ui/parts.js";
import { table } from "../ui/table.js";

const DECISIONS_SHOWN = 5;

/**
 * @param {object} pool
 * @returns {object | undefined} Nothing for engines that someone else runs.
 */
export function sizingOf(pool) {
  return pool.local ?? pool.kubernetes?.sizing;
}

/**
 * @param {object} pool
 * @param {import("../ui/live.js").Slowly} slowly
 * @returns {Promise<object[]>} The latest, newest first.
 */
export async function loadDecisions(pool, slowly) {
  if (!sizingOf(pool)) return [];
  // With the target in its name, the list is read again as soon as that moves.
  const decisions = await slowly(`decisions ${pool.id} ${pool.target_replicas}`, () =>
    all(path`/pools/${pool.id}/decisions`),
  );
  return decisions.slice(-DECISIONS_SHOWN).reverse();
}

/**
 * @param {object} pool
 * @param {object[]} decisions
 * @returns {HTMLElement}
 */
export function scalingView(pool, decisions) {
  const { min, max } = sizingOf(pool).replicas;
  const bounds =
    min === max
      ? `Fixed at ${counted(min, "replica")}.`
      : `The target is ${counted(pool.target_replicas, "replica")}, within ${min} to ${max}.`;
  const assessment = pool.fleet ? pool.fleet.assessment : "its controller is not reporting";
  return h(
    "div",
    { class: "part", "data-key": "scaling" },
    h("h3", {}, "Scaling"),
    h("p", { class: "muted" }, bounds, assessment && aside(sentence(assessment))),
    decisions.length > 0 &&
      table(`Scaling decisions of ${pool.id}`, decisions, ({ id }) => id, [
        ["Time (UTC)", ({ at }) => instant(at), "time"],
        ["Replicas", ({ from, to }) => (from === to ? to : `${from} → ${to}`)],
        ["Reason", ({ reason }) => label(reason).replace("Kv", "KV")],
        ["Detail", ({ detail }) => detail, "prose"],
      ]),
  );
}
