/** @import {Entry} from "./history.js" */
import * as api from "./api.js";
import { element, find, keyed, messageOf, pause, show } from "./dom.js";
import { keptPerGroup, newestFirst, remember, tally } from "./history.js";
import { openTimeline } from "./timeline.js";
import { counted, dated, grouped, toneOf, verdictBadge } from "./words.js";

const pageSize = 100;
const refreshMs = 250;
const unexpected = "unexpected";

const browser = find("browser", HTMLElement);
const list = find("endings", HTMLElement);
const query = find("query", HTMLInputElement);
const older = find("older", HTMLButtonElement);
const newer = find("newer", HTMLButtonElement);

/** The history as the list shows it, which lags while someone reads. */
let shown = { entries: newestFirst(), ...tally };
let outdated = false;
let chosenGroup = "";
let listed = pageSize;

/** Follows the verdicts for as long as the page is open. */
export async function followEndings() {
  draw();
  setInterval(refresh, refreshMs);
  for (let after = "0"; ; await pause(1000)) {
    try {
      for await (const batch of api.endings(after)) {
        show("feed-problem");
        after = batch.at(-1)?.id ?? after;
        batch.forEach(remember);
        outdated ||= batch.length > 0;
      }
    } catch (error) {
      show("feed-problem", `not live: ${messageOf(error)}`);
    }
  }
}

/** No row or filter may move under the pointer, the keyboard's focus, or the eyes of one who has scrolled. */
const isBeingRead = () =>
  browser.matches(":hover, :has(:focus-visible)") || list.scrollTop > 0 || find("timeline", HTMLDialogElement).open;

function refresh() {
  if (!outdated) return;
  if (shown.entries.length === 0 || !isBeingRead()) return catchUp();
  newer.hidden = tally.received === shown.received;
  show("newer", `Paused: show ${grouped(tally.received - shown.received)} new`);
}

function catchUp() {
  shown = { entries: newestFirst(), ...tally };
  outdated = false;
  newer.hidden = true;
  draw();
}

function draw() {
  const words = query.value.trim().toLowerCase();
  const found = shown.entries.filter((entry) => isChosen(entry) && (!words || mentions(entry, words)));
  const rows = found.slice(0, listed).map(row);
  if (rows.length > 0) rows[0].tabIndex = 0; // the list is one stop for Tab, and the arrows move within it
  const nothing = words || chosenGroup ? "None of these endings matches. “Look up id” asks the nodes." : "No ending is known.";
  show("reasons", ...filters());
  show("endings", ...(rows.length > 0 ? rows : [element("p", "dim", nothing)]));
  older.hidden = found.length === rows.length;
  const extent = [
    found.length > 0 && `Listed: ${grouped(rows.length)} of ${grouped(found.length)}.`,
    shown.dropped > 0 && `The page keeps ${keptPerGroup} of each reason, and has dropped ${grouped(shown.dropped)}.`,
    shown.gaps > 0 && `Endings may be missing in ${counted(shown.gaps, "gap")}, last before ${dated(shown.lastGap)}.`,
  ];
  show("extent", extent.filter(Boolean).join(" "));
}

/** @param {Entry} entry */
const isChosen = ({ group, verdict }) => (chosenGroup === unexpected ? !verdict.expected : ["", group].includes(chosenGroup));

/**
 * @param {Entry} entry
 * @param {string} words
 */
const mentions = ({ subject, runnerId, allocationId, jobId, command, caller, nodeName }, words) =>
  [subject, runnerId, allocationId, jobId, command, caller, nodeName].some((text) => text?.toLowerCase().includes(words));

function filters() {
  const groups = [...Map.groupBy(shown.entries, ({ group }) => group)].sort(([a], [b]) => a.localeCompare(b));
  const mishaps = shown.entries.filter(({ verdict }) => !verdict.expected);
  if (mishaps.length > 0) groups.unshift([unexpected, mishaps]);
  // A refined verdict can empty the chosen group, whose button must stay to be switched off.
  if (chosenGroup && !groups.some(([group]) => group === chosenGroup)) groups.push([chosenGroup, []]);
  return groups.map(([group, entries]) => {
    const worst = entries.find(({ verdict }) => !verdict.expected) ?? entries.at(0);
    const button = element("button", `badge ${worst ? toneOf(worst.verdict) : "neutral"}`, `${group} · ${grouped(entries.length)}`);
    button.ariaPressed = String(group === chosenGroup);
    return keyed(group, button);
  });
}

/** @param {Entry} entry */
function row({ kind, subject, command, jobId, caller, verdict, at, afterGap }) {
  const name = command ?? (kind === "task" && jobId ? jobId : subject);
  const button = element(
    "button",
    "ending",
    element("span", "time", dated(at)),
    verdictBadge(verdict),
    element("span", "subject code cut", element("span", "dim", kind === "execution" ? "$ " : `${kind} `), name),
    element("span", "caller dim cut", caller ?? ""),
    afterGap ? element("span", "gap", "Endings before this one may be missing") : "",
  );
  button.tabIndex = -1;
  return keyed(subject, button);
}

/** @param {Event} event */
const keyOfButton = ({ target }) => (target instanceof Element ? target.closest("button")?.dataset.key : undefined);

function listFromTop() {
  listed = pageSize;
  list.scrollTop = 0;
  draw();
}

find("reasons", HTMLElement).addEventListener("click", (event) => {
  const group = keyOfButton(event);
  if (group === undefined) return;
  chosenGroup = group === chosenGroup ? "" : group;
  listFromTop();
});

query.addEventListener("input", listFromTop);

find("search", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  if (query.value.trim()) void openTimeline(query.value.trim());
});

list.addEventListener("click", (event) => {
  const subject = keyOfButton(event);
  if (subject) void openTimeline(subject, shown.entries.find((entry) => entry.subject === subject));
});

list.addEventListener("keydown", (event) => {
  const current = document.activeElement;
  const moves = { ArrowDown: current?.nextElementSibling, ArrowUp: current?.previousElementSibling, Home: list.firstChild, End: list.lastChild };
  const next = new Map(Object.entries(moves)).get(event.key);
  if (!(next instanceof HTMLElement)) return;
  event.preventDefault();
  next.focus();
});

older.addEventListener("click", () => {
  listed += pageSize;
  draw();
  const firstAdded = list.children[listed - pageSize];
  if (firstAdded instanceof HTMLElement) firstAdded.focus();
});

newer.addEventListener("click", () => {
  list.scrollTop = 0;
  catchUp();
});
