// Adding credit, and the latest entries of a tenant's ledger.

import { change, path } from "../api.js";
import { instant, label } from "../format.js";
import { AMOUNT_PATTERN, money } from "../money.js";
import { askToChange } from "../ui/dialog.js";
import { field, filled } from "../ui/form.js";
import { aside, card, empty } from "../ui/parts.js";
import { table } from "../ui/table.js";

const ENTRIES_SHOWN = 5;

/** By tenant, the reference of a credit whose reply never came. It is offered again, so a retry cannot pay twice. */
const unanswered = new Map();

/** @returns {string} `crypto.randomUUID` is missing over plain HTTP. */
function newReference() {
  return `console-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`;
}

/** @param {string} tenant */
export function addCredit(tenant) {
  const reference = unanswered.get(tenant) ?? newReference();
  const make = async (values) => {
    const credit = { id: filled(values, "id"), amount: values.get("amount"), reason: filled(values, "reason") };
    unanswered.set(tenant, credit.id);
    const receipt = await change("POST", path`/tenants/${tenant}/credits`, credit).catch((error) => {
      if (error.status >= 400 && error.status < 500) unanswered.delete(tenant);
      throw error;
    });
    unanswered.delete(tenant);
    return receipt;
  };
  askToChange({
    title: `Add credit to ${tenant}`,
    fields: [
      field(
        "Amount",
        { name: "amount", required: true, inputmode: "decimal", pattern: AMOUNT_PATTERN },
        "Such as 50 or 12.50.",
      ),
      field(
        "Reference",
        { name: "id", required: true, value: reference },
        "Use the payment's own, if it has one. A reference is credited only once.",
      ),
      field("Reason (optional)", { name: "reason" }),
    ],
    action: "Add credit",
    make,
    done: ({ id, amount, balance, repeated }) =>
      `${repeated ? `${id} was credited already, so nothing was added` : `Added ${money(amount)}`}. The balance is ${money(balance)}.`,
  });
}

/**
 * @param {object[]} ledger Oldest first.
 * @returns {HTMLElement}
 */
export function ledgerCard(ledger) {
  const about = ledger.length > ENTRIES_SHOWN && `The latest ${ENTRIES_SHOWN} of ${ledger.length}.`;
  const list = table("Entries", ledger.slice(-ENTRIES_SHOWN).reverse(), ({ kind, id }) => `${kind} ${id}`, [
    ["Entry", ({ kind, id, reason }) => [label(kind), aside(id, reason && ` · ${reason}`)]],
    ["Time (UTC)", ({ created_at }) => instant(created_at), "time"],
    ["Amount", ({ amount }) => money(amount), "number"],
  ]);
  const none = empty("No credit yet.", "Tenants pay in advance. An operator records a payment with Add credit.");
  return card({ title: "Credits and corrections", about }, ledger.length ? list : none);
}
