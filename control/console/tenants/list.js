// The tenants, a page at a time.

import { all, change, get, path } from "../api.js";
import { count, label } from "../format.js";
import { isZero, money } from "../money.js";
import { may } from "../session.js";
import { askToChange } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { choice, field, filled } from "../ui/form.js";
import { livePage, refresh } from "../ui/live.js";
import { aside, badge, button, empty, link } from "../ui/parts.js";
import { table } from "../ui/table.js";

const PAGE_ROWS = 25;
const STATUS_TONES = { active: "good", suspended: "warn", closing: "plain", closed: "plain" };

/**
 * @param {{status: string}} tenant
 * @returns {HTMLElement}
 */
export function statusBadge({ status }) {
  return badge(STATUS_TONES[status], label(status));
}

/** @param {string} id */
function openTenant(id) {
  location.hash = path`#/tenants/${id}`;
}

/** @param {object[]} tiers */
function createTenant(tiers) {
  askToChange({
    title: "New tenant",
    fields: [
      field("Id", { name: "id", required: true, maxlength: 64 }, "Letters, digits and . _ - @. It never changes."),
      choice(
        "Tier",
        { name: "tier", options: tiers.map(({ id }) => [id, id]), chosen: "shared" },
        "It gives the tenant's limits, until you set others.",
      ),
    ],
    action: "Create tenant",
    make: (values) => change("POST", "/tenants", { id: filled(values, "id"), tier: values.get("tier") }),
    done: ({ id }) => `Created ${id}. It needs credit and a key.`,
    next: ({ id }) => openTenant(id),
  });
}

/** @returns {HTMLElement} */
function finder() {
  const onsubmit = (event) => {
    event.preventDefault();
    openTenant(new FormData(event.target).get("id").trim());
  };
  const input = {
    name: "id",
    required: true,
    autocomplete: "off",
    placeholder: "Tenant's id",
    "aria-label": "Tenant's id",
  };
  return h("form", { class: "inline", role: "search", onsubmit }, h("input", input), h("button", {}, "Open"));
}

/**
 * @param {object[]} tenants
 * @returns {HTMLElement}
 */
function tenantsTable(tenants) {
  if (tenants.length === 0) {
    return empty(
      "There is no tenant yet.",
      "A tenant has a balance, keys and limits. An operator makes one with New tenant.",
    );
  }
  return table("Tenants", tenants, ({ id }) => id, [
    ["Tenant", ({ id }) => link(path`#/tenants/${id}`, id)],
    ["Status", statusBadge],
    ["Tier", ({ tier }) => tier],
    ["Requests a minute", ({ limits }) => count(limits.rpm), "number"],
    ["Spent this month", ({ month_spent }) => money(month_spent), "number"],
    [
      "Balance",
      ({ balance, arrears }) => [money(balance), !isZero(arrears) && aside(`${money(arrears)} in arrears`)],
      "number",
    ],
  ]);
}

/**
 * @param {(string | null)[]} trail The cursors of the pages so far.
 * @param {string | null} next
 * @param {(trail: (string | null)[]) => void} turnTo
 * @returns {HTMLElement}
 */
function pager(trail, next, turnTo) {
  const step = (text, to) => button(text, () => to && turnTo(to), { class: "small", "aria-disabled": String(!to) });
  return h(
    "nav",
    { class: "pager", "aria-label": "Pages of tenants" },
    step("Previous", trail.length > 1 && trail.slice(0, -1)),
    h("span", { class: "muted", role: "status" }, `Page ${trail.length}`),
    step("Next", next && [...trail, next]),
  );
}

/**
 * @param {AbortSignal} signal
 * @returns {HTMLElement}
 */
export function tenantsPage(signal) {
  let wanted = [null];
  const turnTo = (trail) => {
    wanted = trail;
    refresh();
  };
  return livePage(signal, {
    head: { title: "Tenants", about: "Who buys tokens, and what they have left." },
    load: async (slowly) => {
      const trail = wanted;
      const page = await get("/tenants", { limit: PAGE_ROWS, after: trail.at(-1) });
      return { ...page, trail, tiers: await slowly("tiers", () => all("/tiers")) };
    },
    headFor: ({ tiers }) => ({
      actions: [finder(), may("operator") && button("New tenant", () => createTenant(tiers), { class: "primary" })],
    }),
    view: ({ data, next, trail }) =>
      h("div", { class: "card" }, tenantsTable(data), (next || trail.length > 1) && pager(trail, next, turnTo)),
  });
}
