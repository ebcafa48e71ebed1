// The Node SDK against the faults that tests/e2e/sdk.rs gives the simulated engine.

import assert from "node:assert/strict";
import { test } from "node:test";
import OpenAI from "openai";
import { ask, client, collect, keepReceipt, model, setup } from "./stack.js";

const chat = client().chat.completions;

async function engineHas(text) {
  const log = await fetch(`${setup.engine_url}/sim/requests`);
  return (await log.text()).includes(text);
}

test("an engine failure is a server error", async () => {
  for (const stream of [false, true]) {
    await assert.rejects(chat.create({ model, messages: ask("Always fail."), stream }), OpenAI.InternalServerError);
  }
});

test("the SDK retries a passing failure", async () => {
  const reply = await chat.create({ model, messages: ask("Fail once.") }, { maxRetries: 2 });
  keepReceipt(reply._request_id, reply.usage);
});

test("a broken stream raises after its chunks", async () => {
  for (const prompt of ["Crash midway.", "Vanish midway."]) {
    const chunks = [];
    const reading = collect(chat.create({ model, messages: ask(prompt), stream: true }), chunks);
    await assert.rejects(reading, { constructor: OpenAI.APIError, type: "server_error" });
    assert.equal(chunks.length, 3);
  }
});

test("a request is cancelled before its reply", { timeout: 60_000 }, async (context) => {
  const controller = new AbortController();
  const body = { model, messages: ask("Never answer.") };
  const request = client("leaving").chat.completions.create(body, { signal: controller.signal });
  const rejected = assert.rejects(request, OpenAI.APIUserAbortError);
  while (!context.signal.aborted && !(await engineHas("Never answer.")));
  controller.abort();
  await rejected;
});
