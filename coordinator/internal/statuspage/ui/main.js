/** @import {Status} from "./api.js" */
import * as api from "./api.js";
import { offerEnvironments } from "./console.js";
import { showCoordinators } from "./coordinators.js";
import { badge, element, find, messageOf, pause, show } from "./dom.js";
import { followEndings } from "./endings.js";
import { showNodes } from "./nodes.js";
import { showPools } from "./pools.js";

const dashboard = find("dashboard", HTMLElement);
const signInForm = find("sign-in", HTMLFormElement);
const signOut = find("sign-out", HTMLButtonElement);

signOut.onclick = () => {
  api.token.forget();
  location.reload();
};

/** Resolves once a token has been entered. */
async function signIn() {
  const input = find("token", HTMLInputElement);
  show("refusal", api.token.get() === null ? "" : "The token was refused.");
  api.token.forget();
  dashboard.hidden = signOut.hidden = true;
  signInForm.hidden = false;
  input.focus();
  await new Promise((resolve) => {
    signInForm.onsubmit = (event) => resolve(event.preventDefault());
  });
  api.token.set(input.value.trim());
  signInForm.reset();
}

/** @param {Status} status */
function showStatus(status) {
  const { version, ready, nomad, executionEnvironments, nodes, linkProblem, incomplete, leader, leadProblem } = status;
  signInForm.hidden = true;
  dashboard.hidden = false;
  signOut.hidden = api.token.get() === null;
  show("version", version);
  show(
    "health",
    badge(ready ? "Coordinator ready" : "Coordinator not ready", ready),
    badge(nomad.reachable ? "Nomad reachable" : `Nomad out of reach: ${nomad.problem ?? "no answer yet"}`, nomad.reachable),
  );
  showWarnings([
    linkProblem && `Links: ${linkProblem}`,
    ready && incomplete && `Counts may be too low: ${incomplete}`,
    nomad.reachable && !leader && "No coordinator leads, so pools get no new slots.",
    nomad.reachable && leadProblem && `This coordinator failed to ${leadProblem}`,
  ]);
  showCoordinators(status);
  showPools(executionEnvironments ?? []);
  offerEnvironments(executionEnvironments ?? []);
  showNodes(nodes ?? []);
}

/** @param {(string | false | undefined)[]} warnings */
function showWarnings(warnings) {
  const lines = warnings.flatMap((text) => (text ? [element("div", "", text)] : []));
  find("warnings", HTMLElement).hidden = lines.length === 0;
  show("warnings", ...lines);
}

let following = false;
for (;;) {
  try {
    showStatus(await api.status());
    if (!following) {
      following = true;
      void followEndings();
    }
  } catch (error) {
    if (error instanceof api.Unauthorized) {
      await signIn();
      continue;
    }
    show("health", badge(`No answer from the coordinator: ${messageOf(error)}`, false));
    signOut.hidden = api.token.get() === null;
  }
  await pause(1000);
}
