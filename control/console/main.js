// Signs in with whatever token is at hand, and then hands over to the router.

import { identify } from "./api.js";
import { startRouter } from "./router.js";
import * as session from "./session.js";
import { signInPage } from "./sign-in.js";

const main = document.querySelector("main");

/**
 * @param {string} token
 * @returns {Promise<void>} Rejects if control does not take the token.
 */
async function enter(token) {
  session.begin(token, await identify(token));
  startRouter(main);
}

/** @param {string | null} problem */
function askForToken(problem) {
  document.title = "Sign in · saltgate";
  main.replaceChildren(signInPage(enter, problem));
  main.querySelector("input").focus();
}

/** A link with a token does not load the page again if the console is open already. */
function followTokenLink() {
  const linked = session.takeLinkedToken();
  if (linked) session.restartWith(linked);
}

addEventListener("hashchange", followTokenLink);
const token = session.takeLinkedToken() ?? session.storedToken();
if (token) enter(token).catch((error) => askForToken(error.message));
else askForToken(session.takeFarewell());
