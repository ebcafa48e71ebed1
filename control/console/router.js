// The bar at the top, and the page that the address's hash names.

import { catalogPage } from "./catalog/page.js";
import { modelPage } from "./catalog/model.js";
import { isolationPage } from "./isolation.js";
import { playgroundPage } from "./playground/page.js";
import { poolsPage } from "./pools/page.js";
import { identity, signOut } from "./session.js";
import { tenantsPage } from "./tenants/list.js";
import { tenantPage } from "./tenants/page.js";
import { h } from "./ui/dom.js";
import { button, empty, link, pageHead } from "./ui/parts.js";

/** `list` is at `#/SECTION`, and `one` at `#/SECTION/NAME`. Each gets a signal that aborts when it is left. */
const SECTIONS = [
  { id: "pools", title: "Pools", list: poolsPage },
  { id: "tenants", title: "Tenants", list: tenantsPage, one: tenantPage },
  { id: "catalog", title: "Catalog", list: catalogPage, one: modelPage },
  { id: "isolation", title: "Isolation", list: isolationPage },
  { id: "playground", title: "Playground", list: playgroundPage },
];

/** @returns {{section?: typeof SECTIONS[number], name?: string}} */
function place() {
  const [, id, ...rest] = location.hash.split("/");
  const section = id ? SECTIONS.find((section) => section.id === id) : SECTIONS[0];
  try {
    return { section, name: decodeURIComponent(rest.join("/")) };
  } catch {
    return {};
  }
}

/** @returns {HTMLElement} */
function missingPage() {
  const advice = empty("There is no such page.", link("#/pools", "Go to the pools"));
  return h("div", { class: "page" }, pageHead({ title: "Not found" }), h("div", { class: "card" }, advice));
}

/**
 * @param {HTMLElement} main
 * @returns {HTMLElement}
 */
function topBar(main) {
  // The hash belongs to the router, so this link must not be followed.
  const skip = (event) => {
    event.preventDefault();
    main.focus();
  };
  return h(
    "header",
    { class: "top-bar" },
    h("a", { class: "skip", href: "#main", onclick: skip }, "Skip to content"),
    h("span", { class: "brand" }, h("img", { src: "icon.svg", alt: "", width: 24, height: 24 }), "saltgate"),
    h(
      "nav",
      { "aria-label": "Sections" },
      SECTIONS.map(({ id, title }) => link(`#/${id}`, title)),
    ),
    h(
      "div",
      { class: "identity" },
      h(
        "span",
        {},
        identity.name,
        identity.name !== identity.role && h("span", { class: "muted" }, ` · ${identity.role}`),
      ),
      button("Sign out", () => signOut(), { class: "small" }),
    ),
  );
}

/** @param {HTMLElement} main */
export function startRouter(main) {
  const bar = topBar(main);
  let visit = new AbortController();
  const show = () => {
    visit.abort();
    visit = new AbortController();
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    const { section, name } = place();
    const page = (name ? section?.one : section?.list) ?? missingPage;
    main.replaceChildren(page(visit.signal, name));
    document.title = `${main.querySelector("h1").textContent} · saltgate`;
    for (const tab of bar.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash === `#/${section?.id}` ? "page" : null;
  };
  addEventListener("hashchange", () => {
    show();
    scrollTo(0, 0);
    main.querySelector("h1").focus({ preventScroll: true });
  });
  main.before(bar);
  show();
}
