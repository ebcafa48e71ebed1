// A page that keeps itself up to date while it is in view.

import { h } from "./dom.js";
import { banner, pageHead } from "./parts.js";
import { patch } from "./patch.js";

const INTERVAL_MS = 2000;
const SLOW_INTERVAL_MS = 15_000;

const changes = new EventTarget();

/** Has the page load everything again, now. */
export function refresh() {
  changes.dispatchEvent(new Event("change"));
}

/**
 * Stands between a page and a costly read, which it repeats only now and then, or after a change.
 * @typedef {<T>(name: string, read: () => Promise<T>) => Promise<T>} Slowly
 */

/**
 * @param {Map<string, {at: number, value: any}>} results
 * @returns {Slowly}
 */
function remembering(results) {
  return async (name, read) => {
    for (const [other, { at }] of results) if (performance.now() - at > SLOW_INTERVAL_MS) results.delete(other);
    if (results.has(name)) return results.get(name).value;
    const value = await read();
    results.set(name, { at: performance.now(), value });
    return value;
  };
}

/**
 * @template T
 * @param {AbortSignal} signal
 * @param {object} page
 * @param {import("./parts.js").Head} page.head
 * @param {(data: T) => Partial<import("./parts.js").Head>} [page.headFor] What the data adds to the head.
 * @param {(slowly: Slowly) => Promise<T>} page.load
 * @param {(data: T) => import("./dom.js").Content} page.view
 * @returns {HTMLElement}
 */
export function livePage(signal, { head, headFor, load, view }) {
  let slowly = remembering(new Map());
  let data, timer;
  let latest = 0;

  const render = (error) =>
    h(
      "div",
      { class: "page", "aria-busy": String(!data && !error) },
      pageHead({ ...head, ...(data && headFor?.(data)) }),
      error && banner("bad", error.message, data && " What follows may be out of date."),
      data ? view(data) : !error && h("p", { class: "loading" }, "Loading…"),
    );
  const shown = render();

  const update = async () => {
    clearTimeout(timer);
    const turn = ++latest;
    const { loaded = data, error } = await load(slowly).then(
      (loaded) => ({ loaded }),
      (error) => ({ error }),
    );
    if (turn !== latest || signal.aborted) return;
    timer = setTimeout(updateIfSeen, INTERVAL_MS);
    data = loaded;
    patch(shown, render(error));
  };
  const updateIfSeen = () => document.hidden || update();
  const updateAll = () => {
    slowly = remembering(new Map());
    update();
  };

  changes.addEventListener("change", updateAll, { signal });
  document.addEventListener("visibilitychange", updateIfSeen, { signal });
  signal.addEventListener("abort", () => clearTimeout(timer));
  update();
  return shown;
}
