/** @import {Environment, Step} from "./api.js" */
import * as api from "./api.js";
import { badge, element, find, messageOf, show } from "./dom.js";

const choice = find("environment", HTMLSelectElement);
const button = find("run", HTMLButtonElement);
const output = find("output", HTMLPreElement);

/** @param {Environment[]} environments */
export function offerEnvironments(environments) {
  const chosen = choice.value;
  show("environment", ...environments.map(({ id, image }) => new Option(`${id}: ${image}`, String(id))));
  choice.selectedIndex = Math.max(0, environments.findIndex(({ id }) => String(id) === chosen));
}

find("console", HTMLFormElement).onsubmit = async (event) => {
  event.preventDefault();
  button.disabled = output.hidden = true;
  show("result", "Running…");
  try {
    const command = find("command", HTMLInputElement).value;
    const stdin = find("stdin", HTMLTextAreaElement).value;
    const timeLimit = find("time-limit", HTMLInputElement).valueAsNumber;
    showStep(await api.run(Number(choice.value), { command, stdin, timeLimit }));
  } catch (error) {
    show("result", element("span", "bad-text", messageOf(error)));
  } finally {
    button.disabled = false;
  }
};

/** @param {Step} step */
function showStep({ stdout, stderr, stdoutTruncated, stderrTruncated, verdict, usage }) {
  const remarks = [
    verdict.cause,
    usage && `${Math.round(usage.wallMs)}\u00a0ms, ${(usage.peakMemoryBytes / 2 ** 20).toFixed(1)}\u00a0MiB`,
    (stdoutTruncated || stderrTruncated) && "output cut short",
  ];
  show("result", badge(api.headline(verdict), verdict.expected), element("span", "dim", ` ${remarks.filter(Boolean).join(" · ")}`));
  show("output", stdout, element("span", "stderr", stderr));
  output.hidden = stdout + stderr === "";
}
