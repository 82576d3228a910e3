/** @import {Ending} from "./api.js" */
import * as api from "./api.js";
import { badge, element, find, messageOf, pause, row, show } from "./dom.js";

const kept = 1000;
const listed = 100;

/**
 * Oldest first, by subject: a refined verdict replaces the first.
 * @type {Map<string, Ending>}
 */
const endings = new Map();
let chosenReason = "";

/** Follows the verdicts for as long as the page is open. */
export async function followEndings() {
  find("reasons", HTMLElement).onclick = (event) => {
    const reason = buttonValue(event);
    chosenReason = reason === chosenReason ? "" : reason;
    showEndings();
  };
  find("endings", HTMLElement).onclick = (event) => openTimeline(endings.get(buttonValue(event)));
  showEndings();
  for (let after = "0"; ; await pause(1000)) {
    try {
      for await (const batch of api.endings(after)) {
        after = batch.at(-1)?.id ?? after;
        remember(batch);
        showEndings();
      }
    } catch {
      // The header already shows that the coordinator is out of reach.
    }
  }
}

/** @param {Event} event */
const buttonValue = ({ target }) => (target instanceof Element ? target.closest("button")?.value : "") ?? "";

/** @param {Ending[]} batch */
function remember(batch) {
  for (const ending of batch) endings.set(ending.subject, ending);
  for (const subject of endings.keys()) {
    if (endings.size <= kept) break;
    endings.delete(subject);
  }
}

function showEndings() {
  const newestFirst = [...endings.values()].reverse();
  const byReason = [...Map.groupBy(newestFirst, (ending) => ending.verdict.reason)].sort(([a], [b]) => a.localeCompare(b));
  show("reasons", ...byReason.map(([reason, group]) => reasonButton(reason, group)));
  const chosen = byReason.find(([reason]) => reason === chosenReason)?.[1] ?? newestFirst;
  show("endings", ...(chosen.length > 0 ? chosen.slice(0, listed).map(endingButton) : [element("span", "dim", "Nothing has ended yet.")]));
}

/**
 * @param {string} reason
 * @param {Ending[]} group
 */
function reasonButton(reason, group) {
  const tone = group.every((ending) => ending.verdict.expected) ? "good" : "bad";
  const button = element("button", `badge ${tone}`, `${reason} · ${group.length}`);
  button.value = reason;
  button.ariaPressed = String(reason === chosenReason);
  return button;
}

/** @param {Ending} ending */
function endingButton({ kind, subject, command, jobId, verdict }) {
  const button = element(
    "button",
    "ending",
    element("span", "code dim", new Date(verdict.time).toLocaleTimeString("sv")),
    badge(api.headline(verdict), verdict.expected),
    element("span", "dim", kind),
    element("span", "code cut", command ?? (kind === "task" && jobId ? jobId : subject)),
  );
  button.value = subject;
  return button;
}

/** @param {Ending | undefined} ending */
async function openTimeline(ending) {
  if (!ending) return;
  const { kind, subject, verdict } = ending;
  const timeline = await api.lookup(subject).then(
    (found) => found.timeline ?? [],
    (error) => [...verdict.evidence, { source: "", time: new Date().toISOString(), fact: `No more is known: ${messageOf(error)}` }],
  );
  show("timeline-title", badge(api.headline(verdict), verdict.expected), " ", verdict.cause ?? "");
  show("timeline-subject", `${kind} ${subject}`);
  show("facts", ...timeline.map(({ source, time, fact }) => row(element("span", "code dim", exactly(time)), element("span", "badge", source), fact)));
  find("timeline", HTMLDialogElement).showModal();
}

/** @param {string} time */
const exactly = (time) => `${new Date(time).toLocaleString("sv")}.${String(new Date(time).getMilliseconds()).padStart(3, "0")}`;
