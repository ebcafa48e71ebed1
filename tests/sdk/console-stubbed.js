// How the console takes replies that a healthy, single-operator stack does not give. console.js runs these.

import assert from "node:assert/strict";
import { admin, button, figure, inTab, isFocused, newTenant, reads } from "./console-driver.js";
import { screenshot, setup, signIn, stub, submit, visit } from "./console-driver.js";

function failure(status, code, message, rest) {
  return { status, json: { error: { code, message, ...rest } } };
}

async function chat(page, answer) {
  await stub(page, "/playground", answer);
  await button(page, "Clear").click();
  await page.getByLabel("Message").fill("Hello");
  await button(page, "Send").click();
}

function stream(...events) {
  const headers = { "content-type": "text/event-stream", "x-request-id": "00000000-0000-7000-8000-000000000000" };
  return { headers, body: events.map((data) => `data: ${data}\n\n`).join("") };
}

inTab("a cost keeps its digits, and a reply may fail, break off or be stopped", {}, async (page) => {
  const delta = (delta) => JSON.stringify({ choices: [{ delta }] });
  await signIn(page);
  await visit(page, "playground", "Playground");
  await page.getByLabel("API key").fill("unused");
  await page.getByLabel("Model").selectOption(setup.model);
  for (const [sent, shown] of [
    ["1e-7", "0.0000001"],
    ["0.000000000001", "0.000000000001"],
    ["123456.123456789012", "123,456.123456789012"],
  ]) {
    const usage = `{"choices":[],"usage":{"prompt_tokens":1,"completion_tokens":2,"cost":${sent}}}`;
    await chat(page, stream(delta({ reasoning: "Hm." }), delta({ content: `{"cost": 5}` }), usage, "[DONE]"));
    await reads(figure(page, "Cost"), shown);
    assert.deepEqual(await page.locator(".reasoning, .answer").allTextContents(), ["Reasoning: Hm.", `{"cost": 5}`]);
  }
  await chat(page, stream(delta({ content: "Half" }), `{"error":{"message":"the engine failed"}}`, "[DONE]"));
  await page.getByRole("alert").getByText("The engine failed.").waitFor();
  await chat(page, stream(delta({ content: "Half" })));
  await page.getByRole("alert").getByText("The reply broke off.").waitFor();
  await chat(page, () => {});
  await button(page, "Stop").click();
  await page.getByText("Stopped.").waitFor();
});

inTab("a credit whose reply is lost is added once, and an unconfirmed change says so", {}, async (page) => {
  const { id } = await newTenant("retried");
  await signIn(page);
  await visit(page, `tenants/${id}`, id);
  await stub(page, `/tenants/${id}/credits`, (route) => route.fetch().then(() => route.abort()));
  await submit(page, "Add credit", { Amount: "5" }, "Add credit");
  await page.getByRole("alert").getByText("Control did not answer.").waitFor();
  await button(page, "Cancel").click();

  await stub(page, `/tenants/${id}/credits`, async (route) => {
    const receipt = await (await route.fetch()).json();
    await route.fulfill({ status: 202, json: { ...receipt, unconfirmed: ["proxy-b"] } });
  });
  await submit(page, "Add credit", { Amount: "5" }, "Add credit");
  await page.getByText(/credited already.*15\.00.*not confirmed it yet: proxy-b/).waitFor();
  assert.equal((await admin("GET", `/tenants/${id}/ledger`)).data.length, 2);
});

inTab("a change waits as a proposal, which only another operator can approve", {}, async (page) => {
  const changes = [{ kind: "model", name: setup.model, field: "price.input", from: "0.2", to: "0.3" }];
  const proposal = (id, proposer) => ({ id, proposer, proposed_at: "2031-01-05T09:12:35Z", changes, overrides: [] });
  let pending = [proposal(7, "ann"), proposal(8, "bob")];
  await stub(page, "/identity", { json: { name: "bob", role: "approver", single_operator: false } });
  await stub(page, "/proposals", (route) => route.fulfill({ json: { data: pending, next: null } }));
  await stub(page, `/models/${setup.model}/prices`, failure(428, "approval_required", "it waits", { proposal: 8 }));
  await stub(page, "/proposals/7/approve", (route) => {
    pending = pending.slice(1);
    return route.fulfill({ json: proposal(7, "ann") });
  });
  await signIn(page);
  await visit(page, `catalog/${encodeURIComponent(setup.model)}`, setup.model);
  await submit(page, "Change prices", { Input: "0.3" }, "Set prices");
  await page.getByText("Nothing has changed yet").getByRole("link", { name: "proposal 8" }).click();
  await page.getByRole("region", { name: "Models" }).waitFor();
  assert.deepEqual(await page.getByRole("article").getByRole("button").allTextContents(), [
    "Reject",
    "Approve",
    "Withdraw",
  ]);
  await screenshot(page, "approvals");
  await submit(page, "Approve proposal 7", {}, "Approve");
  await page.getByRole("article", { name: "Proposal 7" }).waitFor({ state: "detached" });
  assert.ok(await isFocused(page.getByRole("heading", { name: "Pending approvals" })));
});

inTab("typing outlasts refreshes and outages, and a refused token signs out", {}, async (page) => {
  const { id } = await newTenant("paged");
  const tenant = await admin("GET", `/tenants/${id}`);
  await stub(page, "/tenants", (route) => {
    const isFirst = !new URL(route.request().url()).searchParams.has("after");
    return route.fulfill({
      json: { data: [{ ...tenant, id: isFirst ? "one" : "two" }], next: isFirst ? "one" : null },
    });
  });
  await signIn(page);
  await visit(page, "tenants", "Tenants");
  for (const [step, row] of [
    ["Next", "two"],
    ["Previous", "one"],
  ]) {
    await button(page, step).click();
    await page.getByRole("link", { name: row, exact: true }).waitFor();
  }
  const finder = page.getByLabel("Tenant's id");
  await finder.fill("half-typ");
  await stub(page, "/tenants", failure(503, "standby", "this daemon does not lead"));
  await page.getByRole("alert").getByText("This daemon does not lead. What follows may be out of date.").waitFor();
  assert.deepEqual([await finder.inputValue(), await isFocused(finder)], ["half-typ", true]);
  await stub(page, "/tenants", failure(401, "unauthorized", "this token has been revoked"));
  await page.getByRole("alert").getByText("You were signed out. This token has been revoked.").waitFor();
});

inTab("the latest requests are found among many, though the API lists oldest first", {}, async (page) => {
  const { id } = await newTenant("busy");
  const row = { key: "key", model: "model", outcome: "completed", cost: "1", refunded: "0" };
  const monthAgo = Date.now() - 30 * 86_400_000;
  const rows = Array.from({ length: 5000 }, (_, n) => ({
    ...row,
    request_id: `r${n}`,
    admitted_at: new Date(monthAgo + n).toISOString(),
  }));
  await stub(page, "/usage", (route) => {
    const { from = "", limit } = Object.fromEntries(new URL(route.request().url()).searchParams);
    const found = rows.filter(({ admitted_at }) => admitted_at >= from);
    return route.fulfill({ json: { data: found.slice(0, limit), next: found.length > limit ? "more" : null } });
  });
  await signIn(page);
  await visit(page, `tenants/${id}`, id);
  const shown = await page.getByRole("table", { name: "Recent requests" }).locator("code").allTextContents();
  assert.deepEqual(
    shown,
    rows
      .slice(-10)
      .reverse()
      .map(({ request_id }) => request_id),
  );
});
