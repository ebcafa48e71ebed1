// The running stack that tests/e2e/sdk.rs describes in SALTGATE_SDK_SETUP.

import { appendFileSync } from "node:fs";
import OpenAI from "openai";

export const setup = JSON.parse(process.env.SALTGATE_SDK_SETUP);
export const model = setup.model;
export const origin = new URL(setup.base_url).origin;

export function client(key = "funded", options = {}) {
  return new OpenAI({ baseURL: setup.base_url, apiKey: setup.keys[key], maxRetries: 0, timeout: 120_000, ...options });
}

export function ask(content) {
  return [{ role: "user", content }];
}

export async function collect(stream, chunks = []) {
  for await (const chunk of await stream) chunks.push(chunk);
  return chunks;
}

// The caller compares each receipt with the bill.
export function keepReceipt(request_id, usage) {
  appendFileSync(setup.receipts, JSON.stringify({ request_id, usage }) + "\n");
}
