// Who can use the console, and where its token goes. console.js runs these.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { admin, browser, button, everyPage, inTab, newName, newTenant } from "./console-driver.js";
import { origin, setup, signIn, visit } from "./console-driver.js";

inTab("a token in a link stays only in the tab's storage, until signing out", {}, async (page) => {
  await signIn(page);
  const devtools = await page.context().newCDPSession(page);
  const { entries } = await devtools.send("Page.getNavigationHistory");
  assert.deepEqual(
    entries.map(({ url }) => url),
    ["about:blank", setup.console_url],
  );
  assert.deepEqual(await page.context().storageState(), { cookies: [], origins: [] });
  await page.reload();
  await button(page, "Sign out").click();
  await page.getByLabel("Token").waitFor();
  assert.equal(await page.evaluate("sessionStorage.length"), 0);
});

inTab("a viewer can change nothing", {}, async (page) => {
  const { id } = await newTenant("viewed");
  await signIn(page, setup.viewer_token);
  for (const [place, title] of everyPage(id)) {
    await visit(page, place, title);
    const offered = await page.getByRole("main").getByRole("button").allTextContents();
    assert.deepEqual(
      offered.filter((name) => !["Open", "Previous", "Next"].includes(name)),
      [],
      place,
    );
  }
  const forced = `import("./api.js").then((api) => api.change("PATCH", "/tenants/${id}", { status: "suspended" }))`;
  await assert.rejects(page.evaluate(forced), /needs the role operator/);
  assert.equal((await admin("GET", `/tenants/${id}`)).status, "active");
});

test("another origin can neither frame the console nor use the admin API", async (t) => {
  const site = createServer((_request, response) => {
    response.setHeader("content-type", "text/html").end(`<iframe src="${setup.console_url}"></iframe>`);
  });
  await once(site.listen(0, "127.0.0.1"), "listening");
  const page = await browser.newPage();
  t.after(() => page.close().finally(() => site.close()));
  await signIn(page);

  const refusal = page.waitForEvent("console", (message) => message.text().includes("frame-ancestors"));
  await page.goto(`http://127.0.0.1:${site.address().port}/`);
  await refusal;
  assert.equal(await page.frameLocator("iframe").locator("#notices").count(), 0);

  const call = (route, options) =>
    page.evaluate(async ([url, options]) => (await fetch(url, options)).type, [`${origin}/admin/v1${route}`, options]);
  await assert.rejects(call("/openapi.json", {}), /Failed to fetch/);
  await assert.rejects(call("/tenants", { headers: { authorization: `Bearer ${setup.token}` } }), /Failed to fetch/);
  const id = newName("forged");
  // A browser sends this one unasked, and hides only the reply.
  await call("/tenants", {
    method: "POST",
    mode: "no-cors",
    credentials: "include",
    body: JSON.stringify({ id }),
  }).catch(() => {});
  assert.equal((await admin("GET", `/tenants/${id}`)).error.code, "not_found");
});
