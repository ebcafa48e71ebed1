// Sends a chat through the gateway, and reads the server-sent events of its reply.

import { ApiError, checked, send } from "../api.js";

/** Quotes inside a JSON string are escaped, so this matches only a field, never a reply's text. */
const COST = /("cost"\s*:\s*)([0-9][0-9.eE+-]*)/g;

/**
 * @param {ReadableStream<Uint8Array>} body
 * @returns {AsyncGenerator<string>} The data of each event. The gateway writes each on one line.
 */
async function* events(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  // A broken connection ends the events early, which the caller notices.
  const read = () => reader.read().catch(() => ({ done: true }));
  let partial = "";
  for (let piece = await read(); !piece.done; piece = await read()) {
    const lines = (partial + piece.value).split("\n");
    partial = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield line.slice("data:".length).trim();
  }
}

/**
 * @param {Response} response
 * @returns {AsyncGenerator<object>} Its chunks, with `usage.cost` as the text that was sent: a float would round it.
 */
async function* chunks(response) {
  for await (const data of events(response.body)) {
    if (data === "[DONE]") return;
    const chunk = JSON.parse(data.replace(COST, '$1"$2"'));
    if (chunk.error) throw new ApiError(response.status, { message: "the engine failed", ...chunk.error });
    yield chunk;
  }
  throw new ApiError(0, { message: "the reply broke off" });
}

/**
 * @param {{key: string, model: string, messages: object[], max_tokens?: number}} body
 * @param {AbortSignal} signal
 * @returns {Promise<{requestId: string | null, chunks: AsyncGenerator<object>}>}
 */
export async function openChat(body, signal) {
  const response = await checked(await send("/playground", { method: "POST", body, signal }));
  return { requestId: response.headers.get("x-request-id"), chunks: chunks(response) };
}
