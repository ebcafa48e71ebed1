// The admin API's client.

import { sentence } from "./format.js";
import { signOut, storedToken } from "./session.js";

const BASE_PATH = "/admin/v1";
const READ_TIMEOUT_MS = 15_000;
const MAX_PAGE_ROWS = 10_000;

let clockOffsetMs = 0;

export class ApiError extends Error {
  /**
   * @param {number} status 0 if no reply came.
   * @param {{message: string, code?: string, proposal?: number}} detail
   */
  constructor(status, { message, code, proposal }) {
    super(sentence(message));
    Object.assign(this, { status, code, proposal });
  }
}

/** @returns {number} Control's time in ms since 1970, at most a second ahead. The browser's clock may be anywhere. */
export function now() {
  return Date.now() + clockOffsetMs;
}

/**
 * A template tag that escapes each value as one segment of a path.
 * @param {TemplateStringsArray} parts
 * @param {...(string | number)} values
 * @returns {string}
 */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/**
 * @param {Response} response
 * @returns {Promise<ApiError>}
 */
async function errorOf(response) {
  const body = await response.json().catch(() => null);
  return new ApiError(response.status, { message: `control answered with status ${response.status}`, ...body?.error });
}

/**
 * @param {string} route
 * @param {{method?: string, body?: object, token?: string, signal?: AbortSignal}} options
 * @returns {Promise<Response>} Of any status.
 */
export async function send(route, { method = "GET", body, token = storedToken(), signal }) {
  const headers = { authorization: `Bearer ${token}`, ...(body && { "content-type": "application/json" }) };
  const request = { method, headers, body: JSON.stringify(body), signal, cache: "no-store", credentials: "omit" };
  const response = await fetch(BASE_PATH + route, request).catch(() => {
    throw new ApiError(0, { message: "control did not answer" });
  });
  const date = Date.parse(response.headers.get("date"));
  if (date) clockOffsetMs = date + 1000 - Date.now();
  return response;
}

/**
 * Signs out if control no longer takes the token. The gateway's 401s, about a tenant's key, have other codes.
 * @param {Response} response
 * @returns {Promise<Response>} The same, if it is no failure.
 */
export async function checked(response) {
  if (response.ok) return response;
  const error = await errorOf(response);
  if (error.status === 401 && error.code === "unauthorized") signOut(`You were signed out. ${error.message}`);
  throw error;
}

/**
 * @param {string} token
 * @returns {Promise<import("./session.js").Identity>}
 */
export async function identify(token) {
  // Anything else cannot go in a header, and would look like a failure of the network.
  if (!/^[ -~]+$/.test(token)) throw new ApiError(401, { message: "a token has only ASCII characters" });
  const response = await send("/identity", { token, signal: AbortSignal.timeout(READ_TIMEOUT_MS) });
  if (!response.ok) throw await errorOf(response);
  return response.json();
}

/**
 * @param {string} route
 * @param {Record<string, string | number | null | undefined>} [query]
 * @returns {Promise<any>}
 */
export async function get(route, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value != null)));
  const response = await send(search ? `${route}?${search}` : route, { signal: AbortSignal.timeout(READ_TIMEOUT_MS) });
  return (await checked(response)).json();
}

/**
 * @param {string} route
 * @param {Record<string, string | number>} [query]
 * @returns {Promise<any[]>} The rows of every page.
 */
export async function all(route, query = {}) {
  const rows = [];
  let after = null;
  do {
    const page = await get(route, { ...query, limit: MAX_PAGE_ROWS, after });
    rows.push(...page.data);
    after = page.next;
  } while (after);
  return rows;
}

/**
 * @param {"POST" | "PATCH" | "DELETE"} method
 * @param {string} route
 * @param {object} [body]
 * @returns {Promise<any>} The thing as it now is, with `unconfirmed` if some proxy lags.
 */
export async function change(method, route, body) {
  return (await checked(await send(route, { method, body }))).json();
}
