/** @import {Status, Step} from "./api.js" */
import * as api from "./api.js";
import { element, find, keyed, messageOf, show } from "./dom.js";
import { splitImage, verdictBadge } from "./words.js";

// Of each stream. The tab freezes while it lays out a megabyte of short lines.
const outputLimitKiB = 16;

const choice = find("environment", HTMLSelectElement);
const runButton = find("run", HTMLButtonElement);
const cancelButton = find("cancel", HTMLButtonElement);

/** @type {Status | undefined} */
let latest;
/** @type {AbortController | undefined} */
let running;

/**
 * A chosen environment stays chosen after it is deleted, since a command must not run in another one unasked.
 * @param {Status} status
 */
export function offerEnvironments(status) {
  latest = status;
  const chosen = choice.value;
  const labels = new Map(status.executionEnvironments.map(({ id, image }) => [String(id), splitImage(image).name]));
  if (chosen && !labels.has(chosen)) labels.set(chosen, status.ready ? "deleted" : "not read yet");
  show("environment", ...[...labels].map(([id, label]) => keyed(id, new Option(`${id}: ${label}`, id))));
  if (chosen && choice.value !== chosen) choice.value = chosen;
  showObstacle();
}

/** Says why nothing can run in the chosen environment, if so. */
function obstacle() {
  if (!latest?.ready) return "The environments have not been read from Nomad yet.";
  if (latest.executionEnvironments.some(({ id }) => String(id) === choice.value)) return "";
  return choice.value ? `Environment ${choice.value} has been deleted. Choose another.` : "There is no environment to run in.";
}

// A button that is truly disabled would lose the keyboard's focus.
function showObstacle() {
  show("notice", obstacle());
  runButton.ariaDisabled = String(running !== undefined || obstacle() !== "");
}

choice.addEventListener("change", showObstacle);

cancelButton.addEventListener("click", () => {
  running?.abort(new Error("Cancelled."));
  runButton.focus();
});

find("console", HTMLFormElement).addEventListener("submit", async (event) => {
  event.preventDefault();
  if (running) return;
  show("output");
  if (obstacle()) return show("result", element("span", "bad-text", "Nothing was run."));
  running = new AbortController();
  cancelButton.hidden = false;
  showObstacle();
  show("result", "Running…");
  try {
    showStep(await api.run(Number(choice.value), enteredStep(), outputLimitKiB * 1024, running.signal));
  } catch (error) {
    show("result", element("span", "bad-text", messageOf(error)));
  } finally {
    running = undefined;
    cancelButton.hidden = true;
    showObstacle();
  }
});

function enteredStep() {
  const input = find("stdin", HTMLTextAreaElement).value;
  return {
    command: find("command", HTMLInputElement).value,
    stdin: input === "" || input.endsWith("\n") ? input : `${input}\n`, // a shell's read fails on a line without its end
    timeLimit: find("time-limit", HTMLInputElement).valueAsNumber,
  };
}

/** @param {Step} step */
function showStep({ stdout, stderr, stdoutTruncated, stderrTruncated, verdict, usage }) {
  const remarks = [verdict.cause, usage && `${Math.round(usage.wallMs)}\u00a0ms, ${(usage.peakMemoryBytes / 2 ** 20).toFixed(1)}\u00a0MiB`];
  show("result", verdictBadge(verdict), element("span", "dim", ` ${remarks.filter(Boolean).join(" · ")}`));
  show("output", stream("stdout", stdout, stdoutTruncated), stream("stderr", stderr, stderrTruncated));
}

/**
 * @param {string} name
 * @param {string} text
 * @param {boolean | undefined} cut
 */
function stream(name, text, cut) {
  if (text === "") return "";
  const caption = cut ? `${name}, cut after ${outputLimitKiB} KiB` : name;
  return element("figure", name, element("figcaption", "", caption), element("pre", "", text));
}
