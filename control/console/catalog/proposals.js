// Changes that wait for a second operator.

import { change, path } from "../api.js";
import { counted, instant, NONE } from "../format.js";
import { identity, may } from "../session.js";
import { askToChange } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { aside, banner, button, card, code, empty } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** Whoever holds the admin token. */
const ROOT_OPERATOR = "admin";

/**
 * @param {object} proposal
 * @returns {string | null} Why this operator cannot approve it.
 */
function obstacle({ proposer, changes }) {
  if (proposer === identity.name) return "Another operator must approve your own proposal.";
  if (identity.name === ROOT_OPERATOR) return "The admin token cannot approve. Sign in with an approver's own token.";
  // An operator may approve a change to operators while its proposer is the only approver. Control knows if that is so.
  const least = changes.every(({ kind }) => kind === "operator") ? "operator" : "approver";
  return may(least) ? null : "It takes the role approver to approve it.";
}

/**
 * @param {object} proposal
 * @returns {import("../ui/dom.js").Content}
 */
function decisions(proposal) {
  const { id, proposer, changes } = proposal;
  const decide = (action, verb, about, outcome) => {
    const ask = () =>
      askToChange({
        title: `${action} proposal ${id}?`,
        about,
        action,
        isHarsh: verb === "reject",
        make: () => change("POST", path`/proposals/${id}/${verb}`),
        done: () => `Proposal ${id} is ${outcome}.`,
      });
    return button(action, ask, { class: verb === "approve" && "primary", "aria-label": `${action} proposal ${id}` });
  };
  const dropped = "Nothing changes. It can be proposed again.";
  return [
    proposer === identity.name
      ? may("operator") && decide("Withdraw", "reject", dropped, "withdrawn")
      : may("approver") && decide("Reject", "reject", dropped, "rejected"),
    !obstacle(proposal) &&
      decide(
        "Approve",
        "approve",
        `This makes ${proposer}'s ${counted(changes.length, "change")} at once.`,
        "approved",
      ),
  ];
}

/**
 * @param {object} proposal
 * @returns {HTMLElement}
 */
function proposalView(proposal) {
  const { id, proposer, proposed_at, changes, overrides } = proposal;
  const shown = (value) => (value === null ? NONE : code(JSON.stringify(value)));
  const about = h("p", { class: "muted" }, `From ${proposer}, at ${instant(proposed_at)} UTC. `, obstacle(proposal));
  return h(
    "article",
    { class: "part", "data-key": id, "aria-label": `Proposal ${id}` },
    h(
      "div",
      { class: "head" },
      h("div", {}, h("h3", {}, `Proposal ${id}`), about),
      h("div", { class: "actions" }, decisions(proposal)),
    ),
    overrides.length > 0 && banner("warn", `It overrides the price bounds: ${overrides.join("; ")}.`),
    table(`Changes of proposal ${id}`, changes, ({ kind, name, field }) => `${kind} ${name} ${field}`, [
      ["Field", ({ kind, name, field }) => [code(field), aside(`${kind} ${name}`)]],
      ["From", ({ from }) => shown(from)],
      ["To", ({ to }) => shown(to)],
    ]),
  );
}

/**
 * @param {object[]} proposals
 * @returns {HTMLElement}
 */
export function proposalsCard(proposals) {
  const why = identity.single_operator
    ? "This deployment is single-operator, so every change takes effect at once."
    : "A change to prices or to what is served appears here until a second operator approves it.";
  return card(
    { title: "Pending approvals" },
    proposals.length ? proposals.map(proposalView) : empty("Nothing waits for approval.", why),
  );
}
