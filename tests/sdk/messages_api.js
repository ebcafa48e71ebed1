// Anthropic's Node SDK on /v1/messages.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import Anthropic from "@anthropic-ai/sdk";
import { betaZodTool } from "@anthropic-ai/sdk/helpers/beta/zod";
import { zodOutputFormat } from "@anthropic-ai/sdk/helpers/zod";
import { z } from "zod";
import { assertPriced, CRASH, FORECAST, Forecast, QUESTION, REPLY, THINK, weatherStation } from "./scenes.js";
import { ask, collect, model, origin, setup } from "./stack.js";

const client = (key, options = {}) => new Anthropic({ baseURL: origin, apiKey: setup.keys[key], ...options });
const funded = client("funded");
const hello = { model, max_tokens: 2048, messages: ask(QUESTION) };
const tools = [{ name: "weather", input_schema: z.toJSONSchema(Forecast) }];

// Anthropic's `input_tokens` leaves out what was cached.
const promptTokens = ({ usage }) =>
  usage.input_tokens + (usage.cache_read_input_tokens ?? 0) + (usage.cache_creation_input_tokens ?? 0);

async function streamed(fields) {
  const stream = funded.messages.stream({ ...hello, ...fields });
  // The helper's final message keeps only the usage fields that the SDK knows.
  assertPriced((await collect(stream)).find(({ type }) => type === "message_delta").usage);
  return stream.finalMessage();
}

describe("Anthropic's SDK", () => {
  test("a streamed tool round trip", async () => {
    const { content, stop_reason } = await streamed({ tools });
    const [call] = content;
    assert.deepEqual([stop_reason, call.name, call.input], ["tool_use", "weather", FORECAST]);
    const result = { type: "tool_result", tool_use_id: call.id, content: "It is sunny." };
    const messages = [...ask(QUESTION), { role: "assistant", content }, ...ask([result])];
    const answer = await streamed({ tools, messages });
    assert.deepEqual([answer.stop_reason, answer.content[0].text], ["end_turn", REPLY]);
  });

  // It asks for a thread on the server first, and sends the whole history once that is refused.
  test("the tool runner does without a thread", async () => {
    const { description, report, assertRoundTrip } = weatherStation();
    const weather = betaZodTool({ name: "weather", description, inputSchema: Forecast, run: report });
    const turns = [];
    for await (const stream of funded.beta.messages.toolRunner({ ...hello, tools: [weather], stream: true })) {
      turns.push(await stream.finalMessage());
    }
    const [call, answer] = turns;
    assertRoundTrip(answer.content[0].text);
    assert.ok(promptTokens(answer) > promptTokens(call));
  });

  test("structured output", async () => {
    const output_config = { format: zodOutputFormat(Forecast) };
    assert.deepEqual((await funded.messages.parse({ ...hello, output_config })).parsed_output, FORECAST);
    assert.deepEqual((await streamed({ output_config })).parsed_output, FORECAST);
  });

  test("thinking goes back in a second turn", async () => {
    const thinking = { type: "adaptive" };
    const { content } = await streamed({ thinking, messages: ask(THINK) });
    assert.deepEqual(content.map(({ type }) => type), ["thinking", "text"]);
    const messages = [...ask(THINK), { role: "assistant", content }, ...ask("Go on.")];
    assert.equal((await streamed({ thinking, messages })).content.at(-1).text, REPLY);
  });

  test("the count is the prompt", async () => {
    const prompt = { model, system: "Be brief.", messages: ask(QUESTION), tools };
    const message = await funded.messages.create({ ...hello, ...prompt });
    assert.equal((await funded.messages.countTokens(prompt)).input_tokens, promptTokens(message));
    assertPriced(message.usage);
  });

  test("either header carries the key", async () => {
    // The SDK sends a bearer token unless told otherwise. Its older versions send only `x-api-key`.
    const older = { authorization: null, "x-api-key": setup.keys.funded };
    for (const [expected, headers] of [["authorization", {}], ["x-api-key", older]]) {
      let sent;
      const watching = (url, request) => ((sent = new Headers(request.headers)), fetch(url, request));
      const message = await client("funded", { fetch: watching }).messages.create(hello, { headers });
      assert.deepEqual(["authorization", "x-api-key"].filter((name) => sent.has(name)), [expected]);
      assert.equal(message.content[0].text, REPLY);
    }
  });

  test("a broken stream raises", async () => {
    await assert.rejects(streamed({ messages: ask(CRASH) }), { constructor: Anthropic.APIError, type: "api_error" });
  });

  for (const [key, fields, kind, type] of [
    ["funded", { cache_salt: "a" }, Anthropic.BadRequestError, "invalid_request_error"],
    ["unknown", {}, Anthropic.AuthenticationError, "authentication_error"],
    ["suspended", {}, Anthropic.PermissionDeniedError, "permission_error"],
    ["funded", { model: "no/such-model" }, Anthropic.NotFoundError, "not_found_error"],
  ]) {
    test(`${type} has its class`, async () => {
      for (const stream of [false, true]) {
        await assert.rejects(client(key).messages.create({ ...hello, ...fields, stream }), { constructor: kind, type });
      }
    });
  }
});
