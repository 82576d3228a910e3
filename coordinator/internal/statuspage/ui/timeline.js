// The dialog that says all that is known of one id.

/** @import {Ending, Evidence, Lookup, Task, Verdict} from "./api.js" */
import * as api from "./api.js";
import { badge, element, find, messageOf, pause, show } from "./dom.js";
import { counted, dated, verdictBadge } from "./words.js";

const listedFacts = 300;
const refreshMs = 2000;
const dialog = find("timeline", HTMLDialogElement);

/** Counts the openings, so that a late answer cannot fill the dialog of another id. */
let openings = 0;

/**
 * Opens at once with what the feed has said, and follows the nodes' record until that is final.
 * @param {string} id
 * @param {Ending} [ending]
 */
export async function openTimeline(id, ending) {
  const opening = ++openings;
  const isOpen = () => dialog.open && opening === openings;
  showTitle(ending?.verdict, "Look-up");
  showDetails([[ending?.kind ?? "id", id], ["command", ending?.command], ["caller", ending?.caller], ["node", ending?.nodeName]]);
  showFacts(ending?.verdict.evidence ?? []);
  show("timeline-note", "Asking the nodes…");
  dialog.showModal();
  try {
    for (; isOpen(); await pause(refreshMs)) {
      const found = await api.lookup(id);
      if (!isOpen()) return;
      showLookup(found, ending);
      if (found.verdict && !found.runners.at(-1)?.snapshotPending) return;
    }
  } catch (error) {
    if (isOpen()) show("timeline-note", `No more is known: ${messageOf(error)}`);
  }
}

/**
 * @param {Lookup} found
 * @param {Ending | undefined} ending
 */
function showLookup({ id, kind, verdict, runners, tasks, timeline }, ending) {
  const runner = runners.at(-1);
  const task = runner ?? tasks.at(-1);
  const facts = timeline ?? [];
  showTitle(verdict, "It has not ended");
  showDetails([
    [kind, id],
    ["command", runner?.executions?.find((execution) => execution.id === id)?.command ?? ending?.command],
    ["runner", kind === "runner" ? undefined : runner?.id],
    ["job", runner || kind === "job" ? undefined : task?.jobId],
    ["caller", runner?.caller],
    ["environment", runner?.executionEnvironmentId?.toString()],
    ["image", task?.image],
    ["node", task?.nodeName],
    ["snapshot", runner && kind !== "execution" ? snapshotOf(runner) : undefined],
  ]);
  showFacts(facts.slice(-listedFacts));
  const cut = facts.length - listedFacts;
  show("timeline-note", cut > 0 ? `Left out: ${counted(cut, "earlier fact")}. nereus why shows all.` : "");
}

/** @param {Task} runner */
function snapshotOf({ state, caller, snapshotId, snapshotPending, snapshotError }) {
  if (state !== "ended" || !caller) return undefined;
  if (snapshotPending) return `not stored yet: ${snapshotPending}`;
  return snapshotId ?? `none: ${snapshotError ?? "its claim did not set snapshotOnEnd"}`;
}

/**
 * @param {Verdict | undefined} verdict
 * @param {string} otherwise
 */
function showTitle(verdict, otherwise) {
  show("timeline-title", ...(verdict ? [verdictBadge(verdict), " ", verdict.cause ?? ""] : [otherwise]));
}

/** @param {[string, string | undefined][]} details */
function showDetails(details) {
  show("details", ...details.flatMap(([name, value]) => (value ? [element("dt", "dim", name), element("dd", "code", value)] : [])));
}

/** @param {Evidence[]} facts */
function showFacts(facts) {
  const lines = facts.map(({ source, time, fact }) => {
    const exactly = `${dated(time)}.${String(new Date(time).getMilliseconds()).padStart(3, "0")}`;
    return element("li", "", element("span", "time", exactly), badge(source, "neutral"), element("span", "fact", fact));
  });
  show("facts", ...lines);
}
