// The console in Chromium, against a running stack.

import assert from "node:assert/strict";
import "./console-access.js";
import { admin, button, everyPage, figure, inTab, isFocused, loaded, newName, newTenant } from "./console-driver.js";
import { reads, receipt, screenshot, setup, signIn, submit, tabTo, visit } from "./console-driver.js";
import "./console-stubbed.js";

const MARKUP = `<img src=x onerror="alert(1)">`;

function picos(amount) {
  const [whole, fraction = ""] = amount.split(".");
  return BigInt(whole + fraction.padEnd(12, "0"));
}

inTab("a new tenant is charged what the playground shows", {}, async (page) => {
  const id = newName("acme");
  await page.goto(setup.console_url);
  await page.getByLabel("Token").fill("not-the-token");
  await button(page, "Sign in").click();
  await page.getByRole("alert").getByText("not the admin token").waitFor();
  await screenshot(page, "sign-in");
  await page.getByLabel("Token").fill(setup.token);
  await button(page, "Sign in").click();

  await page.getByRole("link", { name: "Tenants" }).click();
  await submit(page, "New tenant", { Id: id }, "Create tenant");
  await loaded(page, id);
  await submit(page, "Add credit", { Amount: "25" }, "Add credit");
  await reads(figure(page, "Balance"), "25.00");
  await submit(page, "New key", { Name: "backend" }, "Create key");
  const secret = await page.getByLabel("Secret").inputValue();
  await screenshot(page, "new-key");

  await page.getByRole("link", { name: "Try in playground" }).click();
  assert.equal(await page.getByLabel("API key").inputValue(), secret);
  await page.getByLabel("Model").selectOption(setup.model);
  await page.getByLabel("Output limit").fill("32");
  await page.getByLabel("Message").fill("Say hello.");
  await button(page, "Send").click();
  const { request_id, cost } = await receipt(page);
  assert.match(cost, /^0\.\d*[1-9]$/);
  assert.ok(await page.locator(".answer").textContent());
  assert.match(await figure(page, "First token").textContent(), /\d\sm?s$/);
  const charged = page.getByRole("log").getByRole("link", { name: id });
  await charged.waitFor();
  await screenshot(page, "playground");

  await charged.click();
  await page.getByRole("row", { name: request_id }).getByText(cost, { exact: true }).waitFor();
  await figure(page, "Balance").filter({ hasText: "24.9" }).waitFor();
  assert.equal(picos(await figure(page, "Balance").textContent()), picos("25") - picos(cost));
  await page.getByRole("img", { name: "Spend" }).waitFor();
  await screenshot(page, "tenant");
  const kept = await page.evaluate("JSON.stringify([sessionStorage, localStorage, location.href])");
  assert.ok(!(kept + (await page.content())).includes(secret));

  await visit(page, "pools", "Pools");
  await page.getByRole("img", { name: "Time to first token" }).first().waitFor();
  await screenshot(page, "pools");
});

inTab("limits, suspension and credits reach the API, and its refusals are shown", {}, async (page) => {
  const { id } = await newTenant("limits");
  await signIn(page);
  await visit(page, `tenants/${id}`, id);
  await submit(page, "Edit limits", { "Requests a minute": "600", "Monthly budget": "0.000000000001" }, "Save");
  await figure(page, "Requests a minute")
    .filter({ hasText: /^600 Own$/ })
    .waitFor();
  await submit(page, "Edit limits", { "Requests a minute": "" }, "Save");
  await submit(page, "Suspend", {}, "Suspend");
  await button(page, "Resume").waitFor();
  await submit(page, "Add credit", { Amount: "10", Reference: "first" }, "Add credit");
  await page.getByText("credited already").waitFor();
  await submit(page, "Add credit", { Amount: "11", Reference: "first" }, "Add credit");
  await page.getByRole("dialog").getByRole("alert").getByText("first").waitFor();

  const { status, own_limits, limits, balance } = await admin("GET", `/tenants/${id}`);
  assert.deepEqual([status, own_limits, limits.monthly_budget], ["suspended", ["monthly_budget"], "0.000000000001"]);
  assert.equal(picos(balance), picos("10"));
});

inTab("a key gets a limit that resets, and can be disabled", {}, async (page) => {
  const { id } = await newTenant("keys");
  await signIn(page);
  await visit(page, `tenants/${id}`, id);
  await button(page, "New key").click();
  await page.getByLabel("Name").fill("capped");
  await page.getByLabel("Embeddings").uncheck();
  await page.getByLabel("Spend limit").fill("2.5");
  await page.getByLabel("The limit resets").selectOption("weekly");
  await button(page, "Create key").click();
  await button(page, "Done").click();
  await submit(page, "Disable capped", {}, "Disable");
  await page.getByRole("row", { name: /capped.*Disabled chat, completions Its own.*limit 2\.50 weekly/ }).waitFor();
});

inTab("a name like a tag stays text, and a revoked key does not sign the operator out", {}, async (page) => {
  const { id, key } = await newTenant("markup", MARKUP);
  await signIn(page);
  await visit(page, `tenants/${id}`, id);
  await page.getByRole("cell").getByText(MARKUP).waitFor();
  await submit(page, `Revoke ${MARKUP}`, {}, "Revoke");
  await page.getByText(`Revoked ${MARKUP}.`).waitFor();
  await page.getByText("1 revoked key").waitFor();
  assert.equal(await page.locator("img[src=x]").count(), 0);

  await visit(page, "playground", "Playground");
  await page.getByLabel("API key").fill(key);
  await page.getByLabel("Model").selectOption(setup.model);
  await page.getByLabel("Message").fill(MARKUP);
  await button(page, "Send").click();
  await page.getByRole("alert").getByText("invalid_api_key").waitFor();
  assert.equal(await page.locator("img[src=x]").count(), 0);
  await visit(page, `tenants/${id}`, id);
});

inTab("the keyboard alone takes a tenant from nothing to a reply", {}, async (page) => {
  const id = newName("keyboard");
  const press = async (locator) => {
    await tabTo(locator);
    await page.keyboard.press("Enter");
  };
  const answer = async (label, text) => {
    await page.getByLabel(label).and(page.locator(":focus")).waitFor();
    await page.keyboard.type(`${text}\n`);
  };
  await page.goto(setup.console_url);
  await answer("Token", setup.token);
  await loaded(page, "Pools");
  await page.reload();
  await loaded(page, "Pools");
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  assert.ok(await isFocused(page.getByRole("main")), "the first stop skips to the content");

  await press(page.getByRole("link", { name: "Tenants" }));
  await press(button(page, "New tenant"));
  await answer(/^Id$/, id);
  await loaded(page, id);
  await press(button(page, "Add credit"));
  await answer("Amount", "5");
  await reads(figure(page, "Balance"), "5.00");
  assert.ok(await isFocused(button(page, "Add credit")), "the focus returns from a dialog, and outlasts a refresh");
  await press(button(page, "New key"));
  await answer("Name", "typed");
  await press(page.getByRole("link", { name: "Try in playground" }));
  await page.getByRole("option", { name: setup.model }).waitFor({ state: "attached" });
  await tabTo(page.getByLabel("Model"));
  await page.keyboard.type(setup.model);
  await tabTo(page.getByLabel("Message"));
  await answer("Message", "Say hello.");
  await receipt(page);
});

for (const colorScheme of ["light", "dark"]) {
  inTab(
    `nothing scrolls sideways at 360 px, ${colorScheme}`,
    { viewport: { width: 360, height: 740 }, colorScheme },
    async (page) => {
      const { id } = await newTenant("narrow".repeat(9), "unbroken".repeat(8));
      const overflowing = () =>
        page
          .locator("html, .table, dialog")
          .evaluateAll((boxes) => boxes.filter((box) => box.scrollWidth > box.clientWidth).length);
      await signIn(page);
      for (const [place, title, name] of everyPage(id)) {
        await visit(page, place, title);
        await screenshot(page, `narrow-${colorScheme}-${name}`);
        assert.equal(await overflowing(), 0, place);
      }
      await visit(page, `tenants/${id}`, id);
      for (const opener of ["Add credit", "New key", "Edit limits"]) {
        await button(page, opener).click();
        assert.equal(await overflowing(), 0, opener);
        await page.keyboard.press("Escape");
      }
    },
  );
}
