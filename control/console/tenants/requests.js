// A tenant's latest requests.

import { get, now } from "../api.js";
import { count, duration, instant, label } from "../format.js";
import { isZero, money } from "../money.js";
import { aside, badge, card, code, empty, link } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { nameOf } from "./keys.js";

const REQUESTS_SHOWN = 10;
const PAGE_ROWS = 500;
const MAX_PROBES = 32;
const OUTCOME_TONES = { completed: "good", client_left: "plain", revoked: "plain" };

/**
 * The API lists oldest first. So this bisects time, for a `from` whose one page reaches the end and is long enough.
 * @param {string} tenant
 * @param {object[]} known What it returned the last time, which usually makes one probe enough.
 * @returns {Promise<object[]>} Newest first.
 */
export async function loadRequests(tenant, known) {
  const pageFrom = (from) => get("/usage", { tenant, from, limit: PAGE_ROWS });
  const latest = (rows) => rows.slice(-REQUESTS_SHOWN).reverse();
  let best = await pageFrom(known.length === REQUESTS_SHOWN ? known.at(-1).admitted_at : null);
  let [early, late] = [Date.parse(best.data[0]?.admitted_at), now()];
  for (let probe = 0; best.next && probe < MAX_PROBES; probe++) {
    const middle = (early + late) / 2;
    const page = await pageFrom(new Date(middle).toISOString());
    if (page.data.length < REQUESTS_SHOWN) late = middle;
    else [early, best] = [middle, page];
  }
  return latest(best.data);
}

/**
 * @param {object} request
 * @returns {HTMLElement}
 */
function outcome({ state, outcome }) {
  return state === "quarantined"
    ? badge("warn", "Quarantined")
    : badge(OUTCOME_TONES[outcome] ?? "bad", label(outcome));
}

/**
 * @param {object[]} requests
 * @param {object[]} keys
 * @returns {HTMLElement}
 */
export function requestsCard(requests, keys) {
  const keyOf = (request) => nameOf(keys.find(({ id }) => id === request.key) ?? { id: request.key });
  const list = table("Recent requests", requests, ({ request_id }) => request_id, [
    ["Admitted (UTC)", ({ admitted_at, request_id }) => [instant(admitted_at), aside(code(request_id))]],
    ["Model and key", (request) => [request.model, aside(keyOf(request))]],
    ["Outcome", outcome],
    [
      "Prompt",
      (row) => [
        count(row.prompt_tokens),
        row.estimated ? aside("estimated") : row.cached_tokens > 0 && aside(`${count(row.cached_tokens)} cached`),
      ],
      "number",
    ],
    ["Output", ({ completion_tokens }) => count(completion_tokens), "number"],
    ["First token", ({ ttft_ms }) => duration(ttft_ms), "number"],
    ["Cost", ({ cost, refunded }) => [money(cost), !isZero(refunded) && aside("refunded")], "number"],
  ]);
  const none = empty(
    "No request yet.",
    "Send one with a key of this tenant, or try it in ",
    link("#/playground", "the playground"),
    ".",
  );
  return card({ title: "Recent requests" }, requests.length ? list : none);
}
