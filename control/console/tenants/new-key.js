// Creates a key, and shows its secret the one time that it can be seen.

import { change, path } from "../api.js";
import { label } from "../format.js";
import { AMOUNT_PATTERN } from "../money.js";
import { tryKey } from "../playground/page.js";
import { askToChange, openDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { abreast, checkbox, choice, field, filled, labelled } from "../ui/form.js";
import { button } from "../ui/parts.js";

const DEFAULT_SCOPES = ["chat", "completions", "embeddings"];
const SCOPES = [...DEFAULT_SCOPES, "management"];
const RESETS = [["", "Never"], ...["daily", "weekly", "monthly"].map((period) => [period, label(period)])];

/** @param {{key: string, scopes: string[]}} issued */
function showSecret({ key, scopes }) {
  const secret = h("textarea", { class: "secret", readonly: true, rows: 2, onfocus: () => secret.select() }, key);
  const status = h("p", { class: "hint", role: "status" });
  // There is no clipboard over plain HTTP.
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(key);
      status.textContent = "Copied.";
    } catch {
      secret.focus();
      status.textContent = "The browser does not allow it here. The key is selected: copy it with the keyboard.";
    }
  };
  openDialog("Copy the key now", (close) => [
    h("p", { class: "muted" }, "It is shown this once. saltgate keeps only its hash."),
    labelled("Secret", secret),
    status,
    h(
      "div",
      { class: "actions" },
      scopes.includes("chat") && h("a", { href: "#/playground", onclick: () => tryKey(key) }, "Try in playground"),
      button("Copy", copy),
      button("Done", close, { class: "primary" }),
    ),
  ]);
}

/**
 * @param {FormData} values
 * @returns {object} The request's body, without what is left at its default.
 */
function newKey(values) {
  const [scopes, expiry] = [values.getAll("scope"), filled(values, "expiry")];
  return {
    name: filled(values, "name"),
    trust_group: filled(values, "trust_group"),
    scopes: String(scopes) === String(DEFAULT_SCOPES) ? undefined : scopes,
    spend_limit: filled(values, "spend_limit"),
    limit_reset: filled(values, "limit_reset"),
    expires_at: expiry && `${expiry}T00:00:00Z`,
  };
}

/**
 * @param {string} tenant
 * @param {string[]} groups The trust groups of its other keys.
 */
export function createKey(tenant, groups) {
  const scope = (value) => checkbox(label(value), { name: "scope", value, checked: DEFAULT_SCOPES.includes(value) });
  const sharing = [["", "A new one"], ...groups.map((id) => [id, id])];
  askToChange({
    title: `New key for ${tenant}`,
    fields: [
      field("Name (optional)", { name: "name" }),
      h("fieldset", {}, h("legend", {}, "Scopes"), SCOPES.map(scope)),
      abreast(
        field("Spend limit (optional)", { name: "spend_limit", inputmode: "decimal", pattern: AMOUNT_PATTERN }),
        choice("The limit resets", { name: "limit_reset", options: RESETS }),
        field("Expires (optional)", { name: "expiry", type: "date" }, "As that day begins, in UTC."),
        choice("Trust group", { name: "trust_group", options: sharing }, "Its keys share a prompt cache."),
      ),
    ],
    action: "Create key",
    make: (values) => change("POST", path`/tenants/${tenant}/keys`, newKey(values)),
    done: () => "The key is created.",
    next: showSecret,
  });
}
