// A chat with a model, through the gateway and at a tenant's cost. Its key and its text are kept only in memory.

import { all } from "../api.js";
import { stateOf } from "../catalog/lifecycle.js";
import { may } from "../session.js";
import { h } from "../ui/dom.js";
import { field, filled, labelled } from "../ui/form.js";
import { banner, button, empty, link, pageHead } from "../ui/parts.js";
import { converse } from "./exchange.js";

const HEAD = {
  title: "Playground",
  about: "Real requests, with the limits and at the cost of the tenant whose key you give.",
};
/** The transcript follows a reply unless the reader has scrolled further than this from its end. */
const FOLLOW_PX = 48;

/** @type {HTMLFormElement | undefined} It outlives a visit, so that the chat is still there after a look elsewhere. */
let playground;

/** @param {string} key */
export function tryKey(key) {
  playground = chatForm();
  playground.elements.key.value = key;
}

/** @returns {HTMLElement} */
function settings() {
  const where = ["Make one on ", link("#/tenants", "a tenant's page"), ". It is never stored."];
  return h(
    "section",
    { class: "card", "aria-label": "Settings" },
    field("API key", { name: "key", type: "password", required: true }, where),
    labelled("Model", h("select", { name: "model", required: true })),
    field("Output limit (optional)", { name: "max_tokens", inputmode: "numeric", pattern: "[0-9]{1,9}" }, "In tokens."),
    labelled("System prompt (optional)", h("textarea", { name: "system", rows: 3 })),
  );
}

/**
 * @param {FormData} values
 * @param {object[]} history
 * @returns {{key: string, model: string, messages: object[], max_tokens?: number}}
 */
function requestOf(values, history) {
  const [system, limit] = [filled(values, "system"), filled(values, "max_tokens")];
  const messages = [
    system && { role: "system", content: system },
    ...history,
    { role: "user", content: values.get("message") },
  ];
  return {
    key: values.get("key").trim(),
    model: values.get("model"),
    messages: messages.filter(Boolean),
    max_tokens: limit && Number(limit),
  };
}

/** @param {KeyboardEvent} event */
function sendOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

/** @returns {HTMLFormElement} */
function chatForm() {
  const invitation = empty("Nothing has been sent yet.", "Each reply shows its tokens, its speed and its cost.");
  const transcript = h(
    "div",
    { class: "transcript", role: "log", "aria-label": "Conversation", tabindex: 0 },
    invitation,
  );
  const message = h("textarea", { name: "message", rows: 2, required: true, placeholder: "Ask something", onkeydown: sendOnEnter });
  const send = h("button", { class: "primary" }, "Send");
  const stop = button("Stop", () => reply?.abort(), { name: "stop", "aria-disabled": "true" });
  let history = [];
  /** @type {AbortController | null} */
  let reply = null;

  const setReply = (controller) => {
    reply = controller;
    [send.ariaDisabled, stop.ariaDisabled] = [String(Boolean(reply)), String(!reply)];
  };
  const follow = (change) => {
    const isAtEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < FOLLOW_PX;
    change();
    if (isAtEnd) transcript.scrollTop = transcript.scrollHeight;
  };
  const add = (node) => {
    invitation.remove();
    transcript.append(node);
    transcript.scrollTop = transcript.scrollHeight;
  };
  const clear = () => {
    reply?.abort();
    history = [];
    transcript.replaceChildren(invitation);
  };
  const onsubmit = async (event) => {
    event.preventDefault();
    if (reply) return;
    const [turns, request] = [history, requestOf(new FormData(event.target), history)];
    message.value = "";
    setReply(new AbortController());
    const { question, text, error } = await converse(request, reply.signal, { add, follow });
    if (text) turns.push({ role: "user", content: question }, { role: "assistant", content: text });
    else if (error) message.value ||= question;
    setReply(null);
  };

  const composer = labelled("Message", message, "Enter sends. Shift+Enter starts a new line.");
  const actions = h("div", { class: "actions" }, button("Clear", clear), stop, send);
  const chat = h("section", { class: "card", "aria-label": "Chat" }, transcript, composer, actions);
  return h("form", { class: "playground", onsubmit }, settings(), chat);
}

/**
 * @param {HTMLSelectElement} menu
 * @returns {Promise<void>}
 */
async function offerModels(menu) {
  const chats = (await all("/models")).filter(
    (model) => model.class !== "embedding" && !model.killed && stateOf(model) !== "retired",
  );
  if (chats.length === 0) throw new Error("No model can chat. Add one to the catalog.");
  const chosen = menu.value || chats.find(({ state }) => state === "live")?.name;
  const option = ({ name, state }) =>
    h("option", { value: name, selected: name === chosen }, name, state !== "live" && ` (${state})`);
  menu.replaceChildren(...chats.map(option));
}

/**
 * @param {AbortSignal} signal
 * @returns {HTMLElement}
 */
export function playgroundPage(signal) {
  const head = pageHead(HEAD);
  if (!may("operator")) {
    const refusal = empty(
      "The playground spends a tenant's money.",
      "Sign in with the role operator, or a higher one.",
    );
    return h("div", { class: "page" }, head, h("div", { class: "card" }, refusal));
  }
  const form = (playground ??= chatForm());
  signal.addEventListener("abort", () => form.elements.stop.click());
  offerModels(form.elements.model).catch((error) => head.after(banner("bad", error.message)));
  return h("div", { class: "page" }, head, form);
}
