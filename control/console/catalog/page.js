// The models, and the changes that wait for approval.

import { all, path } from "../api.js";
import { count, NONE } from "../format.js";
import { money } from "../money.js";
import { livePage } from "../ui/live.js";
import { aside, card, code, empty, link } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { gateBadge, loadRuns } from "./gate.js";
import { stateBadges } from "./lifecycle.js";
import { pricesInForce } from "./prices.js";
import { proposalsCard } from "./proposals.js";

/**
 * @param {import("../ui/live.js").Slowly} slowly
 * @returns {Promise<{models: object[], proposals: object[]}>}
 */
async function load(slowly) {
  const [models, proposals] = await Promise.all([all("/models"), all("/proposals", { state: "pending" })]);
  const withRuns = async (model) => ({ ...model, runs: await loadRuns(model, slowly) });
  return { models: await Promise.all(models.map(withRuns)), proposals };
}

/**
 * @param {object[]} models
 * @returns {HTMLElement}
 */
function modelsCard(models) {
  const price = (name) => (model) => (pricesInForce(model) ? money(pricesInForce(model)[name]) : NONE);
  const list = table("Models", models, ({ name }) => name, [
    [
      "Model",
      ({ name, aliases }) => [
        link(path`#/catalog/${name}`, name),
        aliases.length > 0 && aside(`also ${aliases.join(", ")}`),
      ],
    ],
    ["State", stateBadges],
    ["Gate", (model) => gateBadge(model, model.runs)],
    ["Pool", (model) => [model.pool, model.class === "embedding" && aside("embedding")]],
    ["Context", ({ context_tokens }) => count(context_tokens), "number"],
    ["Input", price("input"), "number"],
    ["Cached", price("cached"), "number"],
    ["Output", price("output"), "number"],
  ]);
  const none = empty(
    "There is no model yet.",
    "Describe one in a file, and run ",
    code("saltgate apply -f catalog.yaml"),
    ".",
  );
  return card({ title: "Models", about: "Prices are per million tokens." }, models.length ? list : none);
}

/**
 * @param {AbortSignal} signal
 * @returns {HTMLElement}
 */
export function catalogPage(signal) {
  return livePage(signal, {
    head: { title: "Catalog", about: "What is served, at what price, and what is about to change." },
    load,
    view: ({ models, proposals }) => [modelsCard(models), proposalsCard(proposals)],
  });
}
