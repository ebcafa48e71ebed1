// One tenant.

import { all, change, get, path } from "../api.js";
import { count, instant } from "../format.js";
import { isZero, money } from "../money.js";
import { may } from "../session.js";
import { meter } from "../ui/chart.js";
import { askToChange } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { livePage } from "../ui/live.js";
import { badge, banner, button, terms } from "../ui/parts.js";
import { addCredit, ledgerCard } from "./credit.js";
import { keysCard } from "./keys.js";
import { limitsCard } from "./limits.js";
import { statusBadge } from "./list.js";
import { loadRequests, requestsCard } from "./requests.js";
import { loadUsage, usageCard } from "./usage.js";

/**
 * @param {object} tenant
 * @returns {boolean} Whether the operator may change it.
 */
function isEditable({ status }) {
  return may("operator") && (status === "active" || status === "suspended");
}

/**
 * @param {object} tenant
 * @returns {HTMLElement}
 */
function suspendButton({ id, status }) {
  const isActive = status === "active";
  const action = isActive ? "Suspend" : "Resume";
  return button(action, () =>
    askToChange({
      title: `${action} ${id}?`,
      about: isActive ? "Its new requests are refused until you resume it. Open ones finish." : "Its keys work again.",
      action,
      isHarsh: isActive,
      make: () => change("PATCH", path`/tenants/${id}`, { status: isActive ? "suspended" : "active" }),
      done: (tenant) => `${id} is ${tenant.status}.`,
    }),
  );
}

/**
 * @param {{tenant: object}} data
 * @returns {Partial<import("../ui/parts.js").Head>}
 */
function headFor({ tenant }) {
  return {
    badges: [
      statusBadge(tenant),
      tenant.tester && badge("plain", "Tester"),
      tenant.padding && badge("plain", "Padded"),
    ],
    about: `In the tier ${tenant.tier}. Created ${instant(tenant.created_at)} UTC.`,
    actions: isEditable(tenant) && [
      suspendButton(tenant),
      button("Add credit", () => addCredit(tenant.id), { class: "primary" }),
    ],
  };
}

/**
 * @param {object} data
 * @returns {import("../ui/dom.js").Content}
 */
function view({ tenant, keys, tiers, ledger, usage, requests }) {
  const { balance, arrears, month_spent, limits } = tenant;
  const spent = [money(month_spent), meter(Number(month_spent), Number(limits.monthly_budget))];
  return [
    !isZero(arrears) &&
      banner("warn", `It is ${money(arrears)} in arrears. Its requests are refused until a credit pays that.`),
    terms("tiles", [
      ["Balance", money(balance), isZero(balance) && "Requests are refused without credit"],
      ["Spent this month", spent, `of a budget of ${money(limits.monthly_budget)}`],
      ["Requests today", count(usage.at(-1).requests), "since midnight, UTC"],
    ]),
    keysCard(tenant.id, keys, isEditable(tenant)),
    usageCard(usage),
    h("div", { class: "pair" }, limitsCard(tenant, tiers, isEditable(tenant)), ledgerCard(ledger)),
    requestsCard(requests, keys),
  ];
}

/**
 * @param {AbortSignal} signal
 * @param {string} id
 * @returns {HTMLElement}
 */
export function tenantPage(signal, id) {
  let requests = [];
  const load = async (slowly) => {
    const tenant = await get(path`/tenants/${id}`);
    const [keys, tiers, ledger, usage, latest] = await Promise.all([
      slowly("keys", () => all(path`/tenants/${id}/keys`)),
      slowly("tiers", () => all("/tiers")),
      slowly("ledger", () => all(path`/tenants/${id}/ledger`)),
      slowly("usage", () => loadUsage(id)),
      loadRequests(id, requests),
    ]);
    requests = latest;
    return { tenant, keys, tiers, ledger, usage, requests };
  };
  return livePage(signal, { head: { title: id, parent: ["#/tenants", "Tenants"] }, load, headFor, view });
}
