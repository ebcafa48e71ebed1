// OpenAI's Node SDK on /v1/responses and /v1/embeddings.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import OpenAI from "openai";
import { zodResponsesFunction, zodTextFormat } from "openai/helpers/zod";
import { assertPriced, CRASH, DIMENSIONS, FORECAST, Forecast, QUESTION, REPLY, THINK } from "./scenes.js";
import { ask, client, collect, model, setup } from "./stack.js";

const funded = client();

async function streamed(input, fields = {}) {
  const stream = funded.responses.stream({ model, input, ...fields });
  const deltas = [];
  stream.on("response.output_text.delta", ({ delta }) => deltas.push(delta));
  const response = await stream.finalResponse();
  assert.deepEqual([response.status, response.output_text], ["completed", deltas.join("")]);
  assertPriced(response.usage);
  return response;
}

describe("OpenAI's SDK", () => {
  test("a response is the same streamed or not", async () => {
    const whole = await funded.responses.create({ model, instructions: "Be brief.", input: QUESTION });
    const gathered = await streamed(QUESTION, { instructions: "Be brief." });
    assert.deepEqual([whole.output_text, gathered.output_text], [REPLY, REPLY]);
    assert.equal(whole.usage.total_tokens, gathered.usage.total_tokens);
    assertPriced(whole.usage);
  });

  test("a streamed tool round trip", async () => {
    const tools = [zodResponsesFunction({ name: "weather", parameters: Forecast })];
    const [call] = (await streamed(QUESTION, { tools })).output;
    assert.deepEqual([call.name, call.parsed_arguments], ["weather", FORECAST]);
    // The SDK's own item goes back, with all that the SDK added to it.
    const result = { type: "function_call_output", call_id: call.call_id, output: "It is sunny." };
    assert.equal((await streamed([...ask(QUESTION), call, result], { tools })).output_text, REPLY);
  });

  test("structured output", async () => {
    const text = { format: zodTextFormat(Forecast, "forecast") };
    const whole = await funded.responses.parse({ model, input: QUESTION, text });
    assert.deepEqual(whole.output_parsed, FORECAST);
    const next = await streamed([...ask(QUESTION), ...whole.output, ...ask("And tomorrow?")], { text });
    assert.deepEqual(next.output_parsed, FORECAST);
  });

  test("reasoning goes back in a second turn", async () => {
    const { output } = await streamed(THINK);
    assert.deepEqual(output.map(({ type }) => type), ["reasoning", "message"]);
    assert.equal((await streamed([...ask(THINK), ...output, ...ask("Go on.")])).output_text, REPLY);
  });

  test("a broken stream raises", async () => {
    const failure = { constructor: OpenAI.APIError, type: "server_error" };
    await assert.rejects(streamed(CRASH), failure);
    await assert.rejects(collect(await funded.responses.create({ model, input: CRASH, stream: true })), failure);
  });

  test("stored state is refused", async () => {
    const request = funded.responses.create({ model, input: QUESTION, previous_response_id: "resp_1" });
    await assert.rejects(request, { constructor: OpenAI.BadRequestError, param: "previous_response_id" });
  });

  test("embeddings hold the same values as floats and in base64", async () => {
    const request = { model: setup.embedding_model, input: ["Oslo", "Lima"] };
    // Left to itself, the SDK asks for base64 and decodes it.
    const decoded = await funded.embeddings.create(request);
    const floats = await funded.embeddings.create({ ...request, encoding_format: "float" });
    const vectors = decoded.data.map(({ embedding }) => embedding);
    assert.deepEqual(vectors.map(({ length }) => length), [DIMENSIONS, DIMENSIONS]);
    assert.notDeepEqual(...vectors);
    assert.deepEqual(floats.data.map(({ embedding }) => embedding.map(Math.fround)), vectors);
    assertPriced(decoded.usage);
  });
});
