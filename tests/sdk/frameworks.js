// The Vercel AI SDK and the Agents SDK.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import * as ai from "ai";
import {
  assertPriced, CRASH, DIMENSIONS, FORECAST, Forecast, QUESTION, REPLY, THINK, weatherStation,
} from "./scenes.js";
import { ask, collect, model, setup } from "./stack.js";

// The Agents SDK uploads traces by default, and reads this as it loads.
process.env.OPENAI_AGENTS_DISABLE_TRACING = "1";
const agents = await import("@openai/agents");
// Vercel's SDK warns on every call that it does not know the model.
globalThis.AI_SDK_LOG_WARNINGS = false;

const access = { baseURL: setup.base_url, apiKey: setup.keys.funded };
const openai = createOpenAI(access);
const thinking = { type: "enabled", budgetTokens: 1024 };

// Vercel's SDK reports a failure as a part of the stream.
async function streamText(request) {
  const result = ai.streamText({ ...request, onError() {} });
  for await (const part of result.fullStream) {
    if (part.type === "error") throw part.error;
  }
  return result;
}

async function secondTurn(settings) {
  const first = await streamText({ ...settings, prompt: THINK });
  assert.ok(await first.reasoningText);
  return streamText({ ...settings, messages: [...ask(THINK), ...(await first.response).messages, ...ask("Go on.")] });
}

for (const [name, provider, providerOptions, failureType] of [
  ["OpenAI", openai, { openai: { store: false } }, "server_error"],
  ["Anthropic", createAnthropic(access), { anthropic: { thinking } }, "api_error"],
]) {
  describe(`Vercel's ${name} provider`, () => {
    const settings = { model: provider(model) };

    test("a streamed tool round trip", async () => {
      const { description, report, assertRoundTrip } = weatherStation();
      const tools = { weather: ai.tool({ description, inputSchema: Forecast, execute: report }) };
      const stopWhen = ai.stepCountIs(3);
      const result = await streamText({ ...settings, system: "Be brief.", prompt: QUESTION, tools, stopWhen });
      assertRoundTrip(await result.text);
      const steps = await result.steps;
      assert.deepEqual(steps.map(({ finishReason }) => finishReason), ["tool-calls", "stop"]);
      for (const { usage } of steps) {
        assert.ok(usage.inputTokens > 0 && usage.outputTokens > 0);
        assertPriced(usage.raw);
      }
    });

    test("structured output", async () => {
      const request = { ...settings, prompt: QUESTION, output: ai.Output.object({ schema: Forecast }) };
      assert.deepEqual((await ai.generateText(request)).output, FORECAST);
      assert.deepEqual(await (await streamText(request)).output, FORECAST);
    });

    test("reasoning, and a second turn", async () => {
      assert.ok((await ai.generateText({ ...settings, providerOptions, prompt: THINK })).reasoningText);
      assert.equal(await (await secondTurn({ ...settings, providerOptions })).text, REPLY);
    });

    test("a broken stream raises", async () => {
      const reading = streamText({ ...settings, prompt: CRASH });
      await assert.rejects(reading, (failure) => (failure.error ?? failure).type === failureType);
    });
  });
}

describe("Vercel's OpenAI provider alone", () => {
  // Without `store: false` it sends the id of an earlier reply in place of its text.
  test("a reference to an earlier reply is refused with the remedy", async () => {
    await assert.rejects(secondTurn({ model: openai(model) }), { statusCode: 400, message: /store/ });
  });

  test("embeddings", async () => {
    const request = { model: openai.embedding(setup.embedding_model), values: ["Oslo", "Lima"] };
    const { embeddings, usage } = await ai.embedMany(request);
    assert.deepEqual(embeddings.map(({ length }) => length), [DIMENSIONS, DIMENSIONS]);
    assert.ok(usage.tokens > 0);
  });
});

describe("the Agents SDK", () => {
  const runner = new agents.Runner({ modelProvider: new agents.OpenAIProvider(access) });

  async function streamed(input, settings = {}) {
    const run = await runner.run(new agents.Agent({ name: "Forecaster", model, ...settings }), input, { stream: true });
    await Promise.all([collect(run), run.completed]);
    return run;
  }

  test("a streamed tool round trip", async () => {
    const { description, report, assertRoundTrip } = weatherStation();
    const tools = [agents.tool({ name: "weather", description, parameters: Forecast, execute: report })];
    assertRoundTrip((await streamed(QUESTION, { instructions: "Be brief.", tools })).finalOutput);
  });

  test("structured output", async () => {
    assert.deepEqual((await streamed(QUESTION, { outputType: Forecast })).finalOutput, FORECAST);
  });

  test("reasoning goes back in a second turn", async () => {
    const { history } = await streamed(THINK);
    assert.ok(history.some(({ type }) => type === "reasoning"));
    assert.equal((await streamed([...history, ...ask("Go on.")])).finalOutput, REPLY);
  });

  test("a broken stream raises", async () => {
    await assert.rejects(streamed(CRASH), { type: "server_error" });
  });
});
