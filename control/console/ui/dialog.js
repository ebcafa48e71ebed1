// Every change is made in a modal dialog, which lies outside the page and so is never refreshed.

import { h } from "./dom.js";
import { form } from "./form.js";
import { refresh } from "./live.js";
import { notify, notifyChanged } from "./notices.js";
import { button, link } from "./parts.js";

let dialogsMade = 0;

/**
 * @param {string} title
 * @param {(close: () => void) => import("./dom.js").Content} body
 * @returns {HTMLDialogElement}
 */
export function openDialog(title, body) {
  const id = `dialog-${++dialogsMade}`;
  const dialog = h(
    "dialog",
    { "aria-labelledby": id, onclose: () => dialog.remove() },
    h("h2", { id }, title),
    body(() => dialog.close()),
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * @param {object} change
 * @param {string} change.title
 * @param {import("./dom.js").Content} [change.about]
 * @param {import("./dom.js").Content} [change.fields]
 * @param {string} change.action
 * @param {boolean} [change.isHarsh]
 * @param {(values: FormData) => Promise<any>} change.make Calls the API.
 * @param {(reply: any) => string} change.done Says what has happened.
 * @param {(reply: any) => void} [change.next]
 */
export function askToChange({ title, about, fields, action, isHarsh, make, done, next }) {
  const submit = async (values) => {
    try {
      const reply = await make(values);
      dialog.close();
      notifyChanged(done(reply), reply);
      next?.(reply);
    } catch (error) {
      if (error.code === "approval_required") {
        dialog.close();
        const proposal = link("#/catalog", `proposal ${error.proposal}`);
        notify("warn", "Nothing has changed yet: another operator must approve ", proposal, ".");
      } else if (dialog.open) throw error;
      else notify("bad", `${title}: ${error.message}`);
    } finally {
      refresh();
    }
  };
  const dialog = openDialog(title, (close) => [
    about && h("p", { class: "muted" }, about),
    form({ fields, action, isHarsh, submit, cancel: button("Cancel", close) }),
  ]);
}
