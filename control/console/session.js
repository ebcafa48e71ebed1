// Who is signed in. The token is kept in this tab's sessionStorage: no other site can make a browser send it.

/** @typedef {"viewer" | "fleet" | "operator" | "approver" | "admin"} Role */
/** @typedef {{name: string, role: Role, single_operator?: boolean}} Identity */

const ROLES = ["viewer", "fleet", "operator", "approver", "admin"];
const TOKEN = "saltgate.token";
const FAREWELL = "saltgate.farewell";

/** @type {Identity | null} */
export let identity = null;

/** @returns {string | null} */
export function storedToken() {
  return sessionStorage.getItem(TOKEN);
}

/** @returns {string | null} The token of a `#token=…` link, which is then gone from the address and the tab's history. */
export function takeLinkedToken() {
  if (!location.hash.startsWith("#token=")) return null;
  const token = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  history.replaceState(null, "", location.pathname);
  return token || null;
}

/**
 * @param {string} token
 * @param {Identity} holder
 */
export function begin(token, holder) {
  sessionStorage.setItem(TOKEN, token);
  identity = holder;
}

/** @param {string} token */
export function restartWith(token) {
  sessionStorage.setItem(TOKEN, token);
  location.reload();
}

/**
 * Loads the page again, so that no key or conversation stays in memory.
 * @param {string} [reason] For the sign-in page to show.
 */
export function signOut(reason) {
  sessionStorage.removeItem(TOKEN);
  if (reason) sessionStorage.setItem(FAREWELL, reason);
  location.reload();
}

/** @returns {string | null} The reason for the last sign-out, once. */
export function takeFarewell() {
  const reason = sessionStorage.getItem(FAREWELL);
  sessionStorage.removeItem(FAREWELL);
  return reason;
}

/**
 * Only decides what is offered. Control checks each call.
 * @param {Role} least
 * @returns {boolean}
 */
export function may(least) {
  return ROLES.indexOf(identity.role) >= ROLES.indexOf(least);
}
