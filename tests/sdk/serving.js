// The Node SDK against any engine.

import assert from "node:assert/strict";
import { test } from "node:test";
import OpenAI from "openai";
import { ask, client, collect, keepReceipt, model, setup } from "./stack.js";

const funded = client();
const hello = { model, messages: ask("Say hello."), max_tokens: 8, temperature: 0 };
const story = { model, prompt: "Once upon a time", max_tokens: 8, temperature: 0 };
const cities = ["Oslo", "Lima"];
const forecast = {
  type: "object",
  properties: { city: { type: "string", enum: cities }, priority: { type: "string", enum: ["low", "high"] } },
  required: ["city", "priority"],
  additionalProperties: false,
};

function assertIsForecast(value) {
  assert.deepEqual(Object.keys(value), ["city", "priority"]);
  assert.ok(cities.includes(value.city));
}

test("models", async () => {
  assert.deepEqual((await collect(funded.models.list())).map(({ id }) => id), [model]);
  assert.equal((await funded.models.retrieve(model)).id, model);
});

test("chat is the same streamed or not", async () => {
  const whole = await funded.chat.completions.create(hello);
  keepReceipt(whole._request_id, whole.usage);
  const chunks = await collect(funded.chat.completions.create({ ...hello, stream: true }));
  assert.ok(whole.choices[0].message.content);
  assert.equal(chunks.map((chunk) => chunk.choices[0].delta.content).join(""), whole.choices[0].message.content);
  assert.equal(chunks.at(-1).choices[0].finish_reason, whole.choices[0].finish_reason);
});

test("a completion is the same streamed or not", async () => {
  const whole = await funded.completions.create(story);
  keepReceipt(whole._request_id, whole.usage);
  const chunks = await collect(funded.completions.create({ ...story, stream: true }));
  assert.ok(whole.choices[0].text);
  assert.equal(chunks.map((chunk) => chunk.choices[0].text).join(""), whole.choices[0].text);
});

test("padding changes nothing that is read", async () => {
  const padded = { ...hello, stream_options: { include_obfuscation: true } };
  const chunks = await collect(funded.chat.completions.create({ ...padded, stream: true }));
  assert.ok(chunks.every((chunk) => typeof chunk.obfuscation === "string"));
  const read = (request) => funded.chat.completions.stream(request).finalContent();
  assert.equal(await read(padded), await read(hello));
});

test("usage comes once and only on request", async () => {
  for (const [endpoint, request] of [[funded.chat.completions, hello], [funded.completions, story]]) {
    const unasked = await collect(endpoint.create({ ...request, stream: true }));
    assert.ok(unasked.length > 0 && unasked.every((chunk) => !chunk.usage));
    const asking = { ...request, stream: true, stream_options: { include_usage: true } };
    const { data, request_id } = await endpoint.create(asking).withResponse();
    const chunks = await collect(data);
    const last = chunks.pop();
    assert.ok(chunks.every((chunk) => !chunk.usage));
    assert.deepEqual(last.choices, []);
    keepReceipt(request_id, last.usage);
  }
});

for (const stream of [false, true]) {
  const complete = (request) =>
    stream ? funded.chat.completions.stream(request).finalChatCompletion() : funded.chat.completions.parse(request);

  test(`a tool round trip, with stream ${stream}`, async () => {
    const tools = [{ type: "function", function: { name: "weather", parameters: forecast, strict: true } }];
    const messages = ask("What is the weather in Oslo?");
    const tool_choice = { type: "function", function: { name: "weather" } };
    const { message } = (await complete({ ...hello, messages, tools, tool_choice, max_tokens: 120 })).choices[0];
    const [call] = message.tool_calls;
    assert.equal(call.function.name, "weather");
    assertIsForecast(call.function.parsed_arguments);
    // The SDK's own message goes back, with all that the SDK added to it.
    messages.push(message, { role: "tool", tool_call_id: call.id, content: "It is sunny." });
    const answer = await funded.chat.completions.create({ ...hello, messages, tools });
    assert.ok(answer.choices[0].message.content);
  });

  test(`structured output, with stream ${stream}`, async () => {
    const response_format = { type: "json_schema", json_schema: { name: "forecast", schema: forecast, strict: true } };
    const messages = ask("Give Oslo's forecast as JSON.");
    const reply = await complete({ ...hello, messages, response_format, max_tokens: 60 });
    assertIsForecast(JSON.parse(reply.choices[0].message.content));
  });
}

test("leaving a stream", async () => {
  const leaving = client("leaving");
  const endless = { model, max_tokens: 2000, stream: true, ignore_eos: true };
  for (const [endpoint, prompt] of [
    [leaving.chat.completions, { messages: ask("Count forever.") }],
    [leaving.completions, { prompt: "Count forever." }],
  ]) {
    let chunks = 0;
    for await (const _ of await endpoint.create({ ...endless, ...prompt })) {
      if (++chunks === 3) break;
    }
    assert.equal(chunks, 3);
  }
});

for (const [key, fields, kind, code] of [
  ["funded", { cache_salt: "a" }, OpenAI.BadRequestError, "invalid_request"],
  ["funded", { messages: ask("word ".repeat(9000)) }, OpenAI.BadRequestError, "context_length_exceeded"],
  ["unknown", {}, OpenAI.AuthenticationError, "invalid_api_key"],
  ["broke", {}, OpenAI.APIError, "insufficient_balance"],
  ["suspended", {}, OpenAI.PermissionDeniedError, "tenant_suspended"],
  ["funded", { model: "no/such-model" }, OpenAI.NotFoundError, "model_not_found"],
  ["funded", { messages: ask("a".repeat(setup.body_limit_bytes)) }, OpenAI.APIError, "body_too_large"],
]) {
  test(`${code} has its type and is not retried`, async () => {
    for (const stream of [false, true]) {
      let attempts = 0;
      const counting = (...request) => (attempts++, fetch(...request));
      const refused = client(key, { maxRetries: 2, fetch: counting });
      await assert.rejects(refused.chat.completions.create({ ...hello, ...fields, stream }), { constructor: kind, code });
      assert.equal(attempts, 1);
    }
  });
}

test("a bad field is named", async () => {
  const request = funded.chat.completions.create({ model, messages: [{ role: "function", content: "a" }] });
  await assert.rejects(request, { param: "messages[0].role" });
});

test("the engine's refusal of a stream is a status", async () => {
  await assert.rejects(funded.chat.completions.create({ ...hello, n: 2, stream: true }), OpenAI.BadRequestError);
});

test("a rate limit says how long to wait", async () => {
  const throttled = client("throttled");
  // The limit is one a minute, and a minute may end between two requests.
  const thrice = async () => {
    for (const _ of [1, 2, 3]) await throttled.completions.create({ ...story, max_tokens: 1 });
  };
  await assert.rejects(thrice, (error) => {
    assert.ok(error instanceof OpenAI.RateLimitError);
    assert.equal(error.code, "rpm");
    const wait = Number(error.headers.get("retry-after-ms"));
    return wait >= 1 && wait <= 60_000;
  });
});
