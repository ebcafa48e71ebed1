// A model's state, its promotion and its kill switch.

import { change, now, path } from "../api.js";
import { label } from "../format.js";
import { askToChange } from "../ui/dialog.js";
import { badge, button } from "../ui/parts.js";

const STATE_TONES = { staging: "plain", live: "good", deprecated: "warn", retired: "plain" };

/**
 * @param {object} model
 * @returns {string} From its sunset on, a model counts as retired.
 */
export function stateOf({ state, sunset_at }) {
  return sunset_at && Date.parse(sunset_at) <= now() ? "retired" : state;
}

/**
 * @param {object} model
 * @returns {import("../ui/dom.js").Content}
 */
export function stateBadges(model) {
  const state = stateOf(model);
  return [badge(STATE_TONES[state], label(state)), model.killed && [" ", badge("bad", "Switched off")]];
}

/**
 * @param {object} model
 * @returns {import("../ui/dom.js").Content}
 */
export function lifecycleButtons({ name, state, killed }) {
  const step = (action, body, about, outcome) =>
    button(action, () =>
      askToChange({
        title: `${action} ${name}?`,
        about,
        action,
        isHarsh: body.killed,
        make: () => change("POST", path`/models/${name}/lifecycle`, body),
        done: () => `${name} is ${outcome}.`,
      }),
    );
  return [
    state === "staging" &&
      step("Promote", { state: "live" }, "It goes live. A model with a revision must have passed the gate.", "live"),
    killed
      ? step("Switch on", { killed: false }, "Its requests are served again.", "switched on")
      : step(
          "Switch off",
          { killed: true },
          "New requests get 503, and open ones end at once. Its engines keep running.",
          "switched off",
        ),
  ];
}
