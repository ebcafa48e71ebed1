// What the agent suites ask, and what the simulated engine answers.

import assert from "node:assert/strict";
import { z } from "zod";

export const QUESTION = "What is the weather in Oslo?";
export const REPLY = "This is a simulated reply from saltgate's built-in engine. No model is running.";
// tests/e2e/sdk.rs makes the engine reason before it answers the first, and fail while it answers the second.
export const THINK = "Think first.";
export const CRASH = "Crash midway.";
export const DIMENSIONS = 16;

export const Forecast = z.object({ city: z.enum(["Oslo", "Lima"]), priority: z.enum(["low", "high"]) });
// The simulated engine takes the first of each choice.
export const FORECAST = { city: "Oslo", priority: "low" };

export function weatherStation() {
  const calls = [];
  return {
    description: "The weather in a city.",
    report: (input) => (calls.push(input), "It is sunny."),
    assertRoundTrip: (answer) => assert.deepEqual([calls, answer], [[FORECAST], REPLY]),
  };
}

export function assertPriced(usage) {
  assert.equal(typeof usage.cost, "number");
  assert.ok(usage.cost > 0);
}
