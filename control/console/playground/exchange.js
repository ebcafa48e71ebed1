// One message and its reply: the text as it streams, and then what it took and what it cost.

import { get, path } from "../api.js";
import { count, duration } from "../format.js";
import { money } from "../money.js";
import { h } from "../ui/dom.js";
import { aside, banner, code, link, terms } from "../ui/parts.js";
import { patch } from "../ui/patch.js";
import { openChat } from "./stream.js";

const SETTLEMENT_POLL_MS = 500;
const SETTLEMENT_POLLS = 20;

/**
 * @typedef {object} Exchange
 * @property {string} question
 * @property {string} model
 * @property {string} text
 * @property {string} reasoning
 * @property {boolean} isOpen
 * @property {string} [remark] Why the reply is not whole.
 * @property {Error} [error]
 * @property {string} [requestId]
 * @property {string} [tenant] Known once the request is in the books.
 * @property {number} [firstTokenMs]
 * @property {number} [totalMs]
 * @property {{prompt_tokens: number, cached_tokens?: number, completion_tokens: number, cost?: string}} [usage]
 */

/**
 * @param {Exchange} exchange
 * @returns {import("../ui/dom.js").Content}
 */
function receipt({ usage, firstTokenMs, totalMs, requestId, tenant }) {
  return [
    terms("figures compact", [
      [
        "Prompt tokens",
        count(usage?.prompt_tokens),
        usage?.cached_tokens > 0 && `${count(usage.cached_tokens)} cached`,
      ],
      ["Output tokens", count(usage?.completion_tokens)],
      ["First token", duration(firstTokenMs)],
      ["Whole reply", duration(totalMs)],
      ["Cost", usage?.cost ? money(usage.cost) : "Not settled"],
    ]),
    aside("Request ", code(requestId), tenant && [", charged to ", link(path`#/tenants/${tenant}`, tenant)]),
  ];
}

/**
 * @param {Exchange} exchange
 * @returns {HTMLElement}
 */
function render(exchange) {
  const { question, model, text, reasoning, isOpen, remark, error, requestId } = exchange;
  return h(
    "article",
    { class: "exchange", "aria-busy": String(isOpen) },
    h("p", { class: "question" }, h("span", { class: "unseen" }, "You: "), question),
    h(
      "div",
      { class: "reply" },
      aside(model),
      reasoning &&
        h(
          "p",
          { class: "reasoning", "data-key": "reasoning" },
          h("span", { class: "unseen" }, "Reasoning: "),
          reasoning,
        ),
      (text || isOpen) && h("p", { class: "answer", "data-key": "answer" }, text),
      remark && h("p", { class: "hint" }, remark),
      error && banner("bad", error.message, error.code && [" ", code(String(error.code))]),
      !isOpen && requestId && receipt(exchange),
    ),
  );
}

/**
 * @param {Exchange} exchange
 * @param {object} chunk
 * @param {number} elapsedMs
 */
function absorb(exchange, { choices, usage }, elapsedMs) {
  const { delta, finish_reason } = choices?.[0] ?? {};
  exchange.text += delta?.content ?? "";
  exchange.reasoning += delta?.reasoning ?? delta?.reasoning_content ?? "";
  if (exchange.text || exchange.reasoning) exchange.firstTokenMs ??= elapsedMs;
  if (finish_reason === "length") exchange.remark = "The reply reached its output limit.";
  if (usage) exchange.usage = { ...usage, cached_tokens: usage.prompt_tokens_details?.cached_tokens };
}

/**
 * A reply that ends early has no last chunk, so only the books know its cost.
 * @param {Exchange} exchange
 * @returns {Promise<void>}
 */
async function findCharge(exchange) {
  for (let poll = 0; poll < SETTLEMENT_POLLS && !exchange.tenant; poll++) {
    await new Promise((resolve) => setTimeout(resolve, SETTLEMENT_POLL_MS));
    const page = await get("/usage", { request_id: exchange.requestId }).catch(() => null);
    const charge = page?.data[0];
    exchange.tenant = charge?.tenant;
    if (charge && !exchange.usage?.cost) exchange.usage = charge;
  }
}

/**
 * @param {{key: string, model: string, messages: object[], max_tokens?: number}} request
 * @param {AbortSignal} signal Stops the reply.
 * @param {object} transcript
 * @param {(node: HTMLElement) => void} transcript.add
 * @param {(change: () => void) => void} transcript.follow Makes a change, and keeps the end in view.
 * @returns {Promise<Exchange>} Once the reply has ended, in whatever way.
 */
export async function converse(request, signal, { add, follow }) {
  const exchange = {
    question: request.messages.at(-1).content,
    model: request.model,
    text: "",
    reasoning: "",
    isOpen: true,
  };
  const node = render(exchange);
  const draw = () => follow(() => patch(node, render(exchange)));
  const startMs = performance.now();
  add(node);
  try {
    const { requestId, chunks } = await openChat(request, signal);
    exchange.requestId = requestId;
    for await (const chunk of chunks) {
      absorb(exchange, chunk, performance.now() - startMs);
      draw();
    }
  } catch (error) {
    if (signal.aborted) exchange.remark = "Stopped.";
    else exchange.error = error;
  }
  Object.assign(exchange, { isOpen: false, totalMs: performance.now() - startMs });
  draw();
  if (exchange.requestId) findCharge(exchange).then(draw);
  return exchange;
}
