// What the canary has found. The verdict is that of `saltgate isolation report`.

import { change, get, path } from "./api.js";
import { count, counted, duration, instant, label, NONE } from "./format.js";
import { may } from "./session.js";
import { askToChange } from "./ui/dialog.js";
import { h } from "./ui/dom.js";
import { livePage } from "./ui/live.js";
import { aside, badge, banner, button, card, code, empty } from "./ui/parts.js";
import { table } from "./ui/table.js";

/** Worst first. */
const VERDICT_TONES = { leak: "bad", blind: "warn", isolated: "good" };

/**
 * @param {object} report
 * @returns {string[]} Why isolation is not shown.
 */
function doubts({ canaries, salts }) {
  const counts = [
    [canaries.filter(({ verdict }) => verdict === "leak"), "Endpoints that leak"],
    [canaries.filter(({ verdict }) => verdict === "blind"), "Endpoints without a recent trial"],
    [canaries.filter(({ timing }) => timing.suspect), "Endpoints whose timing suggests a leak"],
    [salts.filter(({ sample }) => !sample || sample.faults > 0), "Proxies with faulty or unsampled salts"],
  ];
  return [
    ...counts.filter(([found]) => found.length > 0).map(([found, what]) => `${what}: ${found.length}.`),
    canaries.length === 0 && "No engine is in service.",
    salts.length === 0 && "No salts have been sampled yet.",
  ].filter(Boolean);
}

/**
 * @param {object} report
 * @returns {HTMLElement}
 */
function verdict(report) {
  const found = doubts(report);
  if (found.length === 0) {
    const shown =
      "On every engine in service, the latest trial hit the cache within a trust group and missed it across groups.";
    return banner("good", h("strong", {}, "Isolation is shown. "), shown);
  }
  const tone = report.canaries.some(({ verdict }) => verdict === "leak") ? "bad" : "warn";
  return banner(tone, h("strong", {}, "Isolation is not shown. "), found.join(" "));
}

function runCanary() {
  askToChange({
    title: "Run the canary now?",
    about: "It sends each endpoint of each engine five short requests, which are billed to nobody.",
    action: "Run",
    make: () => change("POST", "/isolation/canary"),
    done: () => "The round is over.",
  });
}

/** @param {{pool: string, engine: string}} canary */
function readmit({ pool, engine }) {
  askToChange({
    title: `Readmit ${engine}?`,
    about: "It shared its cache between trust groups. Mend it first. Each proxy then proves it afresh.",
    action: "Readmit",
    isHarsh: true,
    make: () => change("POST", path`/pools/${pool}/engines/${engine}/readmit`),
    done: () => `${engine} is readmitted.`,
  });
}

/**
 * @param {object} report
 * @returns {HTMLElement}
 */
function enginesCard({ canaries, canary_interval_ms }) {
  const worstFirst = Object.keys(VERDICT_TONES).flatMap((kind) => canaries.filter(({ verdict }) => verdict === kind));
  const leaks = ({ verdict }) => verdict === "leak";
  const readmitButton = (canary) =>
    button("Readmit", () => readmit(canary), { class: "small", "aria-label": `Readmit ${canary.engine}` });
  const list = table("Trials", worstFirst, ({ pool, engine, endpoint }) => `${pool} ${engine} ${endpoint}`, [
    ["Engine", ({ pool, engine, endpoint }) => [code(engine), aside(pool, endpoint && ` · ${endpoint}`)]],
    ["Verdict", ({ verdict, problem }) => [badge(VERDICT_TONES[verdict], label(verdict)), problem && aside(problem)]],
    ["Latest trial (UTC)", ({ at }) => instant(at), "time"],
    ["Cached within", ({ trial }) => count(trial?.cached_within), "number"],
    ["Cached across", ({ trial }) => count(trial?.cached_across), "number"],
    [
      "Faster across",
      ({ timing }) => [
        timing.trials ? `${timing.faster} of ${timing.trials}` : NONE,
        timing.suspect && aside(badge("warn", "Suspect")),
      ],
      "number",
    ],
    [
      "Trials",
      ({ isolated, leaks, blind }) => [
        count(isolated + leaks + blind),
        leaks + blind > 0 && aside(`${counted(leaks, "leak")}, ${count(blind)} blind`),
      ],
      "number",
    ],
    may("operator") &&
      canaries.some(leaks) && ["Actions", (canary) => leaks(canary) && readmitButton(canary), "controls"],
  ]);
  const about = `Every ${duration(canary_interval_ms)}, a prompt must hit the cache within a trust group, and miss it across groups.`;
  return card(
    { title: "Engines", about },
    canaries.length ? list : empty("No engine is in service.", "Add one to a pool, and the canary will try it."),
  );
}

/**
 * @param {object} report
 * @returns {HTMLElement}
 */
function saltsCard({ salts }) {
  const finding = ({ sample }) => {
    if (!sample) return badge("warn", "No answer");
    return sample.faults ? badge("bad", counted(sample.faults, "fault")) : badge("good", "Sound");
  };
  const list = table("Salts", salts, ({ proxy }) => proxy, [
    ["Proxy", ({ proxy }) => proxy],
    ["Finding", finding],
    ["Sampled (UTC)", ({ at }) => instant(at), "time"],
    ["Trust groups", ({ sample }) => count(sample?.trust_groups), "number"],
  ]);
  const about = "Each trust group must have the salt that the master secret gives it, and no other group's.";
  return card(
    { title: "Salts", about },
    salts.length
      ? list
      : empty("No salts have been sampled yet.", "Wait for the canary's first round, or run one now."),
  );
}

/**
 * @param {AbortSignal} signal
 * @returns {HTMLElement}
 */
export function isolationPage(signal) {
  const about = "No request may reuse the prompt cache of another trust group.";
  return livePage(signal, {
    head: { title: "Isolation", about },
    headFor: () => ({ actions: may("operator") && button("Run the canary", runCanary) }),
    load: () => get("/isolation"),
    view: (report) => [verdict(report), enginesCard(report), saltsCard(report)],
  });
}
