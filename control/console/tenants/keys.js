// A tenant's API keys.

import { change, now, path } from "../api.js";
import { counted, instant } from "../format.js";
import { money } from "../money.js";
import { askToChange } from "../ui/dialog.js";
import { aside, badge, button, card, code, disclosure, empty } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { createKey } from "./new-key.js";

/**
 * @param {object} key
 * @returns {string}
 */
export function nameOf({ name, id }) {
  return name || id;
}

/**
 * @param {object} key
 * @returns {import("../ui/dom.js").Content}
 */
function state({ revoked_at, expires_at, disabled }) {
  if (revoked_at) return [badge("plain", "Revoked"), aside(instant(revoked_at))];
  if (expires_at && Date.parse(expires_at) <= now()) return [badge("plain", "Expired"), aside(instant(expires_at))];
  return [
    disabled ? badge("warn", "Disabled") : badge("good", "Active"),
    expires_at && aside(`until ${instant(expires_at)}`),
  ];
}

/**
 * @param {object} key
 * @returns {HTMLElement[]}
 */
function controls(key) {
  const [name, route] = [nameOf(key), path`/keys/${key.id}`];
  const control = (action, rest) =>
    button(action, () => askToChange({ title: `${action} ${name}?`, action, ...rest }), {
      class: "small",
      "aria-label": `${action} ${name}`,
    });
  return [
    control(key.disabled ? "Enable" : "Disable", {
      about: key.disabled ? "The key works again." : "Its requests are refused until you enable it.",
      isHarsh: !key.disabled,
      make: () => change("PATCH", route, { disabled: !key.disabled }),
      done: ({ disabled }) => `${disabled ? "Disabled" : "Enabled"} ${name}.`,
    }),
    control("Revoke", {
      about: "Its open streams end at once. This cannot be undone.",
      isHarsh: true,
      make: () => change("DELETE", route),
      done: () => `Revoked ${name}.`,
    }),
  ];
}

/**
 * @param {string} title
 * @param {object[]} keys
 * @param {boolean} isEditable
 * @returns {HTMLElement}
 */
function keysTable(title, keys, isEditable) {
  const limit = ({ spend_limit, limit_reset }) =>
    spend_limit && aside(`limit ${money(spend_limit)} ${limit_reset ?? "in all"}`);
  return table(title, keys, ({ id }) => id, [
    ["Key", ({ name, id }) => (name ? [name, aside(code(id))] : code(id))],
    ["State", state],
    ["Scopes", ({ scopes }) => scopes.join(", ")],
    ["Trust group", ({ id, trust_group }) => (trust_group === id ? "Its own" : code(trust_group))],
    ["Spent", (key) => [money(key.spent), limit(key)], "number"],
    isEditable && ["Actions", controls, "controls"],
  ]);
}

/**
 * @param {string} tenant
 * @param {object[]} keys
 * @param {boolean} isEditable
 * @returns {HTMLElement}
 */
export function keysCard(tenant, keys, isEditable) {
  const newestFirst = keys.toSorted((a, b) => Date.parse(b.created_at) - Date.parse(a.created_at));
  const kept = newestFirst.filter((key) => !key.revoked_at);
  const revoked = newestFirst.filter((key) => key.revoked_at);
  const groups = [...new Set(kept.map((key) => key.trust_group))];
  return card(
    { title: "Keys", actions: isEditable && button("New key", () => createKey(tenant, groups)) },
    kept.length
      ? keysTable("Keys", kept, isEditable)
      : empty("No key.", "A tenant needs one to send requests. An operator makes it with New key."),
    revoked.length > 0 && disclosure(counted(revoked.length, "revoked key"), keysTable("Revoked keys", revoked, false)),
  );
}
