// The evidence of the onboarding gate.

import { all, path } from "../api.js";
import { count, instant, label, short } from "../format.js";
import { h } from "../ui/dom.js";
import { badge, banner, card, code, disclosure, empty, terms } from "../ui/parts.js";
import { table } from "../ui/table.js";

const GRADE_TONES = { passed: "good", failed: "bad", skipped: "plain", not_run: "plain" };

/**
 * @param {object} model
 * @param {import("../ui/live.js").Slowly} slowly
 * @returns {Promise<object[]>} Newest first.
 */
export async function loadRuns({ name, revision }, slowly) {
  if (!revision) return [];
  return (await slowly(`gate ${name}`, () => all(path`/models/${name}/gate-runs`))).toReversed();
}

/**
 * @param {object} model
 * @param {object[]} runs
 * @returns {HTMLElement} How its latest run ended.
 */
export function gateBadge({ revision }, [latest]) {
  if (!revision) return h("span", { class: "muted" }, "Not gated");
  if (!latest) return badge("warn", "Not run");
  return latest.passed ? badge("good", "Passed") : badge("bad", "Failed");
}

/**
 * @param {object} run
 * @returns {string}
 */
function origin({ id, pool, actor, at }) {
  return `Run ${id}, by ${actor} on the pool ${pool}, at ${instant(at)} UTC`;
}

/**
 * @param {object} run
 * @returns {import("../ui/dom.js").Content}
 */
function evidence({ id, simulated, checks, sweep, measured }) {
  const sustained = sweep?.sustained;
  return [
    simulated && banner("plain", "This run was on a simulator. It counts for no other hardware class."),
    measured &&
      terms("figures", [
        sustained && ["Requests a second", short(sustained.requests_per_s), "within the SLO"],
        sustained && ["Output tokens a second", count(Math.round(sustained.output_tokens_per_s)), "within the SLO"],
        ["Sequences at once", count(measured.engine.maxNumSeqs), "maxNumSeqs"],
        ["Sheds from", count(measured.shedWatermark.waitingPerReplica), "waiting per engine"],
      ]),
    table(`Checks of run ${id}`, checks, ({ check }) => check, [
      ["Check", ({ check }) => code(check)],
      ["Grade", ({ grade }) => badge(GRADE_TONES[grade], label(grade))],
      ["What was seen", ({ detail }) => detail, "prose"],
    ]),
  ];
}

/**
 * @param {object} model
 * @param {object[]} runs
 * @returns {HTMLElement}
 */
export function gateCard(model, runs) {
  const title = "Gate evidence";
  const [latest, ...earlier] = runs;
  if (!model.revision) {
    return card(
      { title },
      empty(
        "This model is not gated.",
        "saltgate does not manage its weights. Give it a revision in the catalog if you want one.",
      ),
    );
  }
  if (!latest)
    return card({ title }, empty("The gate has not run.", "Run it with ", code(`saltgate onboard ${model.name}`), "."));
  return card(
    { title, badges: gateBadge(model, runs), about: `${origin(latest)}.` },
    evidence(latest),
    earlier.map((run) => disclosure(`${origin(run)}: ${run.passed ? "passed" : "failed"}`, evidence(run))),
  );
}
