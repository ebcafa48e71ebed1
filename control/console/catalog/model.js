// One model.

import { all, get, path } from "../api.js";
import { count, instant, label } from "../format.js";
import { may } from "../session.js";
import { h } from "../ui/dom.js";
import { livePage } from "../ui/live.js";
import { card, code, terms } from "../ui/parts.js";
import { gateCard, loadRuns } from "./gate.js";
import { lifecycleButtons, stateBadges } from "./lifecycle.js";
import { pricesCard } from "./prices.js";
import { proposalsCard } from "./proposals.js";

const CAPABILITIES = ["tools", "reasoning", "vision", "suffix"];

/**
 * @param {object} model
 * @returns {HTMLElement}
 */
function servingCard(model) {
  const { revision, owner, tiers } = model;
  return card(
    { title: "Serving" },
    terms("facts", [
      ["Pool", model.pool],
      model.class && ["Class", label(model.class)],
      ["Aliases", model.aliases.join(", ") || "None"],
      ["Offered to", owner ?? (tiers.length ? `The tiers ${tiers.join(", ")}` : "Every tier")],
      ["Context tokens", count(model.context_tokens)],
      model.class !== "embedding" && ["Longest reply", count(model.max_output_tokens)],
      ["Capabilities", CAPABILITIES.filter((name) => model[name]).join(", ") || "None"],
      revision ? ["Revision", code(revision.digest), revision.source] : ["Tokenizer", model.tokenizer],
      model.sunset_at && ["Sunset (UTC)", instant(model.sunset_at)],
    ]),
  );
}

/**
 * @param {AbortSignal} signal
 * @param {string} name
 * @returns {HTMLElement}
 */
export function modelPage(signal, name) {
  const isAboutIt = ({ changes }) => changes.some((change) => change.kind === "model" && change.name === name);
  return livePage(signal, {
    head: { title: name, parent: ["#/catalog", "Catalog"] },
    load: async (slowly) => {
      const [model, pending] = await Promise.all([get(path`/models/${name}`), all("/proposals", { state: "pending" })]);
      return { model, runs: await loadRuns(model, slowly), proposals: pending.filter(isAboutIt) };
    },
    headFor: ({ model }) => ({ badges: stateBadges(model), actions: may("operator") && lifecycleButtons(model) }),
    view: ({ model, runs, proposals }) => [
      proposals.length > 0 && proposalsCard(proposals),
      h("div", { class: "pair" }, servingCard(model), pricesCard(model)),
      gateCard(model, runs),
    ],
  });
}
