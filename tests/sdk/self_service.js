// OpenRouter's SDK, which validates every field of a reply, on the self-service routes.

import assert from "node:assert/strict";
import { before, describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { OpenRouter } from "@openrouter/sdk";
import * as errors from "@openrouter/sdk/models/errors";
import { QUESTION } from "./scenes.js";
import { client, model, origin, setup } from "./stack.js";

// By default the SDK retries a server error for an hour.
const router = (key, path = "/api/v1") =>
  new OpenRouter({ serverURL: origin + path, apiKey: setup.keys[key], retryConfig: { strategy: "none" } });
const funded = router("funded");
const manager = router("manager");

// A bill reaches the ledger after its reply.
async function generation(id) {
  for (let attempt = 1; ; attempt++) {
    try {
      return (await funded.generations.getGeneration({ id })).data;
    } catch (error) {
      if (error.statusCode !== 404 || attempt === 120) throw error;
      await sleep(500);
    }
  }
}

describe("OpenRouter's SDK", () => {
  let response, bill;

  before(async () => {
    response = await client().responses.create({ model, input: QUESTION });
    bill = await generation(response._request_id);
  });

  test("a generation is found by either id, and costs what its reply said", async () => {
    const { input_tokens, output_tokens, cost } = response.usage;
    for (const found of [bill, await generation(response.id)]) {
      assert.deepEqual([found.tokensPrompt, found.tokensCompletion], [input_tokens, output_tokens]);
      assert.equal(found.totalCost, cost);
      assert.deepEqual([found.model, found.streamed, found.cancelled], [model, false, false]);
    }
  });

  test("the caller's key, under either prefix", async () => {
    for (const path of ["/api/v1", "/v1"]) {
      const { data } = await router("funded", path).apiKeys.getCurrentKeyMetadata();
      assert.ok(data.usage >= bill.totalCost);
      assert.deepEqual([data.limit, data.isManagementKey], [null, false]);
    }
  });

  test("credits", async () => {
    const { data } = await manager.credits.getCredits();
    assert.ok(data.totalUsage >= bill.totalCost && data.totalCredits > data.totalUsage);
  });

  test("activity", async () => {
    const { data } = await manager.analytics.getUserActivity();
    assert.ok(data.some((day) => day.model === model && day.requests > 0 && day.usage >= bill.totalCost));
  });

  test("models", async () => {
    const { result } = await funded.models.list({});
    const { contextLength, pricing, supportedParameters } = result.data.find(({ id }) => id === model);
    assert.ok(contextLength > 0 && supportedParameters.includes("tools"));
    for (const price of [pricing.prompt, pricing.completion, pricing.inputCacheRead]) assert.match(price, /^0\.\d+$/);
  });

  test("a key is created, listed, changed and revoked", async () => {
    const keys = manager.apiKeys;
    const requestBody = { name: "forecaster", limit: 0.25, limitReset: "daily", expiresAt: new Date("2099-01-01") };
    const { data: created, key } = await keys.create({ requestBody });
    const { hash, name, limit, limitReset, expiresAt } = created;
    assert.deepEqual({ name, limit, limitReset, expiresAt }, requestBody);
    assert.ok(key);
    assert.equal((await keys.get({ hash })).data.limitRemaining, 0.25);
    const listed = async () => (await keys.list()).data.some((each) => each.hash === hash);
    assert.ok(await listed());

    const { data: changed } = await keys.update({ hash, requestBody: { name: "almanac", limit: null } });
    assert.deepEqual([changed.name, changed.limit], ["almanac", null]);
    assert.deepEqual(await keys.delete({ hash }), { deleted: true });
    assert.ok(!(await listed()));
  });

  test("each refusal has its class", async () => {
    await assert.rejects(router("unknown").apiKeys.getCurrentKeyMetadata(), errors.UnauthorizedResponseError);
    await assert.rejects(funded.apiKeys.create({ requestBody: { name: "unearned" } }), errors.ForbiddenResponseError);
    const stranger = router("padded").generations.getGeneration({ id: response._request_id });
    await assert.rejects(stranger, errors.NotFoundResponseError);
  });
});
