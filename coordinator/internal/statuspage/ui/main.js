/** @import {Status} from "./api.js" */
import * as api from "./api.js";
import { offerEnvironments } from "./console.js";
import { showCoordinators } from "./coordinators.js";
import { find, messageOf, pause, show } from "./dom.js";
import { followEndings } from "./endings.js";
import { endOutage, showHealth, showOutage } from "./health.js";
import { showNodes } from "./nodes.js";
import { interruptCharts, showPools } from "./pools.js";

const pollMs = 1000;
// A coordinator that hangs takes much longer to fail a request than its figures stay true.
const slowAnswerMs = 3000;

const signInForm = find("sign-in", HTMLFormElement);
const tokenInput = find("token", HTMLInputElement);
const signOut = find("sign-out", HTMLButtonElement);

/**
 * The name and role for which the page was filled.
 * @type {string | undefined}
 */
let shownCaller;
let tokenEntered = () => {};

signInForm.addEventListener("submit", (event) => {
  event.preventDefault();
  api.token.set(tokenInput.value.trim());
  signInForm.reset();
  show("refusal");
  tokenEntered();
});

signOut.addEventListener("click", () => {
  api.token.forget();
  location.reload();
});

/** Resolves once a token has been entered. The form takes further ones until one is accepted. */
function askForToken() {
  endOutage();
  show("refusal", api.token.get() === null ? "" : "The token was refused.");
  api.token.forget();
  signOut.hidden = true;
  signInForm.hidden = false;
  tokenInput.focus();
  return new Promise((resolve) => {
    tokenEntered = () => resolve(undefined);
  });
}

/** @param {Status} status */
function openDashboard({ caller }) {
  signInForm.hidden = true;
  find("dashboard", HTMLElement).hidden = false;
  signOut.hidden = api.token.get() === null;
  show("caller", caller && !signOut.hidden ? `${caller.name} (${caller.role})` : "");
  for (const section of document.querySelectorAll("section")) {
    if (section.dataset.notFor) section.hidden = section.dataset.notFor === caller?.role;
  }
  if (caller?.role !== "observer") void followEndings();
}

/** @param {Status} status */
function showStatus(status) {
  const caller = `${status.caller?.name} ${status.caller?.role}`;
  if (shownCaller === undefined) openDashboard(status);
  else if (shownCaller !== caller) location.reload(); // the page holds what the earlier role could see
  shownCaller = caller;
  show("version", status.version);
  showHealth(status);
  showPools(status);
  showNodes(status);
  showCoordinators(status);
  offerEnvironments(status);
}

for (;;) {
  const offered = api.token.get();
  const slow = setTimeout(() => showOutage("it is slow to answer"), slowAnswerMs);
  try {
    const status = await api.status().finally(() => clearTimeout(slow));
    if (offered !== api.token.get()) continue;
    showStatus(status);
  } catch (error) {
    if (offered !== api.token.get()) continue;
    if (!(error instanceof api.Unauthorized)) {
      showOutage(messageOf(error));
      interruptCharts();
      signOut.hidden = offered === null;
    } else if (shownCaller === undefined) {
      await askForToken();
      continue;
    } else {
      location.reload(); // the token has been withdrawn, and all that it could see goes with it
    }
  }
  await pause(pollMs);
}
