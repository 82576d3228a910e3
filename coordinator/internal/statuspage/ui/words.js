// How the page words times, counts, images and verdicts.

/** @import {Verdict} from "./api.js" */
import { badge } from "./dom.js";

// Sweden writes dates as ISO 8601 does.
const dateFormat = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "medium" });

/** @param {string | number} time */
export const dated = (time) => dateFormat.format(new Date(time));

/** @param {number} count */
export const grouped = (count) => count.toLocaleString("en");

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

/**
 * Parts an image's name and tag, which tell it from others, from the registry and path that many share.
 * @param {string} image
 */
export function splitImage(image) {
  const start = image.lastIndexOf("/") + 1;
  return { path: image.slice(0, start), name: image.slice(start).replace(/(@sha256:\w{12})\w+/, "$1…") };
}

/**
 * A program that exits with an error has ended as it meant to, and has not succeeded.
 * @param {Verdict} verdict
 */
export function toneOf({ expected, reason, exitCode }) {
  if (!expected) return "bad";
  return reason === "exited" && exitCode !== 0 ? "doubtful" : "good";
}

/**
 * A verdict in a word or two, such as "exited 137".
 * @param {Verdict} verdict
 */
export function verdictBadge(verdict) {
  const { reason, exitCode, signal, runnerReason, inferred } = verdict;
  const detail = { exited: exitCode, failed: exitCode, signaled: signal, runner_ended: runnerReason }[reason];
  return badge(`${reason}${detail === undefined ? "" : ` ${detail}`}${inferred ? " (inferred)" : ""}`, toneOf(verdict));
}
