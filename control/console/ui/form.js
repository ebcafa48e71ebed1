// Labelled fields, and a form that is sent once at a time and says what went wrong.

import { h } from "./dom.js";

/** @typedef {import("./dom.js").Content} Content */
/** @typedef {import("./dom.js").Attributes} Attributes */

let fieldsMade = 0;

/**
 * @param {string} title
 * @param {HTMLElement} control
 * @param {Content} [hint]
 * @returns {HTMLElement}
 */
export function labelled(title, control, hint) {
  const id = `field-${++fieldsMade}`;
  control.id = id;
  if (hint) control.setAttribute("aria-describedby", `${id}-hint`);
  return h(
    "div",
    { class: "field" },
    h("label", { for: id }, title),
    control,
    hint && h("p", { class: "hint", id: `${id}-hint` }, hint),
  );
}

/**
 * @param {string} title
 * @param {Attributes} attributes
 * @param {Content} [hint]
 * @returns {HTMLElement}
 */
export function field(title, attributes, hint) {
  const verbatim = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  return labelled(title, h("input", { ...verbatim, ...attributes }), hint);
}

/**
 * @param {string} title
 * @param {{name: string, options: [value: string, text: string][], chosen?: string}} menu
 * @param {Content} [hint]
 * @returns {HTMLElement}
 */
export function choice(title, { name, options, chosen }, hint) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return labelled(title, h("select", { name }, options.map(option)), hint);
}

/**
 * @param {string} title
 * @param {Attributes} attributes
 * @returns {HTMLElement}
 */
export function checkbox(title, attributes) {
  return h("label", { class: "checkbox" }, h("input", { type: "checkbox", ...attributes }), title);
}

/**
 * @param {...Content} fields
 * @returns {HTMLElement} The fields, two abreast where there is room.
 */
export function abreast(...fields) {
  return h("div", { class: "abreast" }, fields);
}

/**
 * @param {FormData} values
 * @param {string} name
 * @returns {string | undefined} Nothing for a blank field, which JSON then leaves out.
 */
export function filled(values, name) {
  return values.get(name).trim() || undefined;
}

/**
 * @param {object} parts
 * @param {Content} parts.fields
 * @param {string} parts.action The text of its button.
 * @param {(values: FormData) => Promise<void>} parts.submit
 * @param {boolean} [parts.isHarsh] Whether the action stops someone's traffic, or cannot be undone.
 * @param {Content} [parts.cancel]
 * @param {string | null} [parts.problem]
 * @returns {HTMLElement}
 */
export function form({ fields, action, submit, isHarsh, cancel, problem }) {
  const alert = h("p", { class: "banner bad", role: "alert" }, problem);
  const send = h("button", { class: isHarsh ? "harsh" : "primary" }, action);
  // A button that is `disabled` would lose the focus.
  const onsubmit = async (event) => {
    event.preventDefault();
    if (send.ariaDisabled) return;
    send.ariaDisabled = "true";
    alert.replaceChildren();
    await submit(new FormData(event.target)).catch((error) => alert.append(error.message));
    send.ariaDisabled = null;
  };
  return h("form", { onsubmit }, fields, alert, h("div", { class: "actions" }, cancel, send));
}
