// What the console's tests share: a watched browser tab, and the admin API of the stack in SALTGATE_SDK_SETUP.

import assert from "node:assert/strict";
import { appendFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { launch } from "./console-browser.js";

const PATIENCE_MS = 30_000;
const MAX_TABS = 40;

export const setup = JSON.parse(process.env.SALTGATE_SDK_SETUP);
export const origin = new URL(setup.console_url).origin;
export const browser = await launch();
after(() => browser.close());
mkdirSync(setup.screenshots, { recursive: true });

// A test in a tab of its own, which fails on a script's error, a breach of the CSP, or a request to another origin.
export function inTab(name, options, body) {
  test(name, async () => {
    const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ...options });
    context.setDefaultTimeout(PATIENCE_MS);
    const faults = [];
    await context.exposeFunction("reportFault", (fault) => faults.push(fault));
    await context.addInitScript(`addEventListener("securitypolicyviolation", (e) => reportFault(e.violatedDirective))`);
    context.on("weberror", (error) => faults.push(error.error().stack));
    context.on("request", (request) => new URL(request.url()).origin === origin || faults.push(request.url()));
    const page = await context.newPage();
    try {
      await body(page);
    } catch (error) {
      await screenshot(page, `failed-${name.replace(/\W+/g, "-")}`);
      throw error;
    } finally {
      await context.close();
      assert.deepEqual(faults, []);
    }
  });
}

export async function admin(method, route, body) {
  const headers = { authorization: `Bearer ${setup.token}` };
  const response = await fetch(`${origin}/admin/v1${route}`, { method, headers, body: JSON.stringify(body) });
  return response.json();
}

export function newName(prefix) {
  return `${prefix}-${Math.random().toString(36).slice(2, 8)}`;
}

// A tenant with credit and a key.
export async function newTenant(prefix, keyName = "backend") {
  const { id } = await admin("POST", "/tenants", { id: newName(prefix) });
  await admin("POST", `/tenants/${id}/credits`, { id: "first", amount: "10" });
  const { key } = await admin("POST", `/tenants/${id}/keys`, { name: keyName });
  return { id, key };
}

// Answers a route of the admin API in control's place.
export function stub(page, route, answer) {
  const matches = ({ pathname }) => decodeURIComponent(pathname) === `/admin/v1${route}`;
  return page.route(matches, typeof answer === "function" ? answer : (request) => request.fulfill(answer));
}

export async function signIn(page, token = setup.token) {
  await page.goto(`${setup.console_url}#token=${token}`);
  await loaded(page, "Pools");
}

export async function loaded(page, title) {
  await page.getByRole("heading", { level: 1, name: title, exact: true }).waitFor();
  await page.locator(".page:not([aria-busy=true])").waitFor();
}

export async function visit(page, place, title) {
  await page.goto(`${setup.console_url}#/${place}`);
  await loaded(page, title);
}

// Each page's place, title and short name.
export function everyPage(tenant) {
  return [
    ["pools", "Pools", "pools"],
    ["tenants", "Tenants", "tenants"],
    [`tenants/${tenant}`, tenant, "tenant"],
    ["catalog", "Catalog", "catalog"],
    [`catalog/${encodeURIComponent(setup.model)}`, setup.model, "model"],
    ["isolation", "Isolation", "isolation"],
    ["playground", "Playground", "playground"],
  ];
}

export function button(scope, name) {
  return scope.getByRole("button", { name, exact: true });
}

// Fills in the dialog that a button opens, and sends it.
export async function submit(page, opener, fields, action) {
  await button(page, opener).click();
  const dialog = page.getByRole("dialog");
  for (const [label, text] of Object.entries(fields)) await dialog.getByLabel(label).fill(text);
  await button(dialog, action).click();
}

// The value that goes with a name in a list of figures.
export function figure(scope, name) {
  return scope.locator(`dt:text-is("${name}") + dd > .value`);
}

export function reads(locator, text) {
  return locator.and(locator.page().getByText(text, { exact: true })).waitFor();
}

export function isFocused(locator) {
  return locator.evaluate((element) => element.matches(":focus"));
}

export async function tabTo(locator) {
  await locator.waitFor();
  for (let tabs = 0; !(await isFocused(locator)); tabs++) {
    assert.ok(tabs < MAX_TABS, `Tab never reaches ${locator}`);
    await locator.page().keyboard.press("Tab");
  }
  const outline = await locator.evaluate((element) => globalThis.getComputedStyle(element).outlineStyle);
  assert.notEqual(outline, "none", `the focus on ${locator} cannot be seen`);
}

// Waits for the playground's reply, and keeps its receipt: the caller compares each with the bill.
export async function receipt(page) {
  const cost = await figure(page, "Cost").textContent();
  const request_id = await page.getByRole("log").locator("code").textContent();
  appendFileSync(setup.receipts, JSON.stringify({ request_id, cost }) + "\n");
  return { request_id, cost };
}

export function screenshot(page, name) {
  return page.screenshot({ path: join(setup.screenshots, `${name}.png`), fullPage: true });
}
