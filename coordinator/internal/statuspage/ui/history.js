// The endings that the page remembers.

/** @import {Ending, Verdict} from "./api.js" */

/** @typedef {Ending & {at: number, group: string}} Entry */

// Each reason has its own room, so that a flood of one pushes out no other. So have its unexpected endings, as of runner_ended.
export const keptPerGroup = 500;

/**
 * By room, and then by subject in the order of arrival.
 * @type {Map<string, Map<string, Entry>>}
 */
const rooms = new Map();

/** What the page has had and what it lacks. `lastGap` is the time of the ending that followed the latest gap. */
export const tally = { received: 0, dropped: 0, gaps: 0, lastGap: 0 };

/** @param {Verdict} verdict */
function groupOf({ reason, exitCode }) {
  if (reason !== "exited") return reason;
  return exitCode === 0 ? "exited 0" : "exited non-zero";
}

/** @param {Entry} entry */
const roomOf = ({ group, verdict }) => `${group} ${verdict.expected}`;

/**
 * An ending may come again: with a refined verdict, or from another coordinator.
 * @param {Ending} ending
 */
export function remember(ending) {
  const earlier = [...rooms.values()].find((room) => room.has(ending.subject))?.get(ending.subject);
  const afterGap = ending.afterGap || earlier?.afterGap;
  const entry = { ...ending, afterGap, at: Date.parse(ending.verdict.time), group: groupOf(ending.verdict) };
  if (earlier) rooms.get(roomOf(earlier))?.delete(earlier.subject);
  else tally.received++;
  if (afterGap && !earlier?.afterGap) {
    tally.gaps++;
    tally.lastGap = Math.max(tally.lastGap, entry.at);
  }
  const room = rooms.get(roomOf(entry)) ?? new Map();
  rooms.set(roomOf(entry), room.set(entry.subject, entry));
  if (room.size > keptPerGroup) {
    room.delete(room.keys().next().value);
    tally.dropped++;
  }
}

/** By the time of their ends, since those of an unlinked node arrive late. */
export const newestFirst = () =>
  [...rooms.values()]
    .flatMap((room) => [...room.values()])
    .sort((a, b) => a.at - b.at || Number(a.kind !== "execution") - Number(b.kind !== "execution"))
    .reverse();
