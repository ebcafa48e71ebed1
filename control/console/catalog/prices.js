// A model's prices: past, in force and scheduled.

import { change, now, path } from "../api.js";
import { instant } from "../format.js";
import { money } from "../money.js";
import { may } from "../session.js";
import { askToChange } from "../ui/dialog.js";
import { abreast, checkbox, field, filled } from "../ui/form.js";
import { aside, button, card, empty } from "../ui/parts.js";
import { table } from "../ui/table.js";

const PRICE_PATTERN = "[0-9]+(\\.[0-9]{1,6})?";
const KINDS = [
  ["input", "Input"],
  ["cached", "Cached"],
  ["output", "Output"],
];

/**
 * @param {object} model
 * @returns {object | undefined}
 */
export function pricesInForce({ prices }) {
  return prices.findLast(({ effective_at }) => Date.parse(effective_at) <= now());
}

/** @param {object} model */
function changePrices(model) {
  const input = ([name, title]) =>
    field(title, {
      name,
      required: true,
      inputmode: "decimal",
      pattern: PRICE_PATTERN,
      value: pricesInForce(model)?.[name],
    });
  const make = (values) => {
    const day = filled(values, "from");
    return change("POST", path`/models/${model.name}/prices`, {
      ...Object.fromEntries(KINDS.map(([name]) => [name, values.get(name)])),
      effective_at: day && `${day}T00:00:00Z`,
      override_bounds: values.has("override"),
    });
  };
  askToChange({
    title: `Prices of ${model.name}`,
    about: "Per million tokens. An open request keeps the prices that it was admitted at.",
    fields: [
      abreast(
        KINDS.map(input),
        field("From (optional)", { name: "from", type: "date" }, "Midnight in UTC, or else now."),
      ),
      checkbox("Allow a price of zero, or one far from the last", { name: "override" }),
    ],
    action: "Set prices",
    make,
    done: () => "The prices are set.",
  });
}

/**
 * @param {object} model
 * @returns {HTMLElement}
 */
export function pricesCard(model) {
  const current = pricesInForce(model);
  const note = (prices) =>
    prices === current ? aside("in force") : Date.parse(prices.effective_at) > now() && aside("scheduled");
  const list = table("Prices", model.prices.toReversed(), ({ effective_at }) => effective_at, [
    ["From (UTC)", (prices) => [instant(prices.effective_at), note(prices)], "time"],
    ...KINDS.map(([name, title]) => [title, (prices) => money(prices[name]), "number"]),
  ]);
  const actions = may("operator") && button("Change prices", () => changePrices(model));
  return card(
    { title: "Prices", about: "Per million tokens.", actions },
    model.prices.length ? list : empty("It has no price.", "It needs one to go live."),
  );
}
