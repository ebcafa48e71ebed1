// A tenant's limits: its own, and those that it has from its tier.

import { change, path } from "../api.js";
import { count } from "../format.js";
import { AMOUNT_PATTERN, money } from "../money.js";
import { askToChange } from "../ui/dialog.js";
import { abreast, checkbox, choice, field, filled } from "../ui/form.js";
import { badge, button, card, terms } from "../ui/parts.js";

/** Fifteen digits always fit a JavaScript number exactly. */
const COUNT = { show: count, read: Number, pattern: "[0-9]{1,15}", inputmode: "numeric" };
const AMOUNT = { show: money, read: String, pattern: AMOUNT_PATTERN, inputmode: "decimal" };
const LIMITS = [
  { name: "rpm", title: "Requests a minute", ...COUNT },
  { name: "tpm", title: "Tokens a minute", ...COUNT },
  { name: "streams", title: "Open requests", ...COUNT },
  { name: "monthly_budget", title: "Monthly budget", ...AMOUNT },
  { name: "max_context_tokens", title: "Context tokens", ...COUNT },
  { name: "max_n", title: "Choices a request", ...COUNT },
];

/**
 * Sends only what was edited, so that another operator's change to the rest stays.
 * @param {object} tenant
 * @param {object[]} tiers
 */
function editLimits(tenant, tiers) {
  const own = (name) => (tenant.own_limits.includes(name) ? String(tenant.limits[name]) : undefined);
  const inputs = abreast(
    LIMITS.map(({ name, title, pattern, inputmode }) => field(title, { name, pattern, inputmode, value: own(name) })),
  );
  const showDefaults = (id) => {
    const { limits } = tiers.find((tier) => tier.id === id) ?? tenant;
    for (const { name, show } of LIMITS) inputs.querySelector(`[name=${name}]`).placeholder = show(limits[name]);
  };
  const tier = choice("Tier", { name: "tier", options: tiers.map(({ id }) => [id, id]), chosen: tenant.tier });
  tier.onchange = (event) => showDefaults(event.target.value);
  showDefaults(tenant.tier);

  const make = (values) => {
    const settings = { tier: values.get("tier"), tester: values.has("tester"), padding: values.has("padding") };
    const limits = LIMITS.filter(({ name }) => filled(values, name) !== own(name)).map(({ name, read }) => [
      name,
      filled(values, name) ? read(filled(values, name)) : null,
    ]);
    const edited = Object.entries(settings).filter(([name, value]) => value !== tenant[name]);
    return change("PATCH", path`/tenants/${tenant.id}`, {
      ...Object.fromEntries(edited),
      limits: Object.fromEntries(limits),
    });
  };
  askToChange({
    title: `Limits of ${tenant.id}`,
    about: "A blank limit follows the tier. A limit of 0 refuses everything.",
    fields: [
      tier,
      inputs,
      checkbox("Can use models in staging", { name: "tester", checked: tenant.tester }),
      checkbox("Pad every reply against traffic analysis", { name: "padding", checked: tenant.padding }),
    ],
    action: "Save",
    make,
    done: () => "The limits are saved.",
  });
}

/**
 * @param {object} tenant
 * @param {object[]} tiers
 * @param {boolean} isEditable
 * @returns {HTMLElement}
 */
export function limitsCard(tenant, tiers, isEditable) {
  const entry = ({ name, title, show }) => [
    title,
    [show(tenant.limits[name]), tenant.own_limits.includes(name) && [" ", badge("plain", "Own")]],
  ];
  const actions = isEditable && button("Edit limits", () => editLimits(tenant, tiers));
  return card(
    { title: "Limits", about: "Those that are not its own follow its tier.", actions },
    terms("facts", LIMITS.map(entry)),
  );
}
