// The header and the warnings: whether all is well, and how old the figures are.

/** @import {Status} from "./api.js" */
import { badge, element, keyed, show } from "./dom.js";
import { isTroubled } from "./nodes.js";
import { counted, dated } from "./words.js";

/** @type {number | undefined} */
let lastAnswer;

/** @param {Status} status */
export function showHealth({ ready, nomad, executionEnvironments, nodes, linkProblem, incomplete, leader, leadProblem }) {
  lastAnswer = Date.now();
  endOutage();
  show(
    "health",
    problemLink("pools", "pool", executionEnvironments.filter(({ pool }) => pool.problem).length),
    problemLink("nodes", "node", nodes.filter(isTroubled).length),
    badge(ready ? "Coordinator ready" : "Coordinator not ready", ready ? "good" : "bad"),
    badge(nomad.reachable ? "Nomad reachable" : "Nomad out of reach", nomad.reachable ? "good" : "bad"),
  );
  const warnings = [
    !nomad.reachable && `Nomad's state is not being read: ${nomad.problem ?? "no answer yet"}`,
    nomad.reachable && nomad.problem && `Nomad's events are missing, so its changes show late: ${nomad.problem}`,
    linkProblem && `Links: ${linkProblem}`,
    ready && incomplete && `Counts may be too low: ${incomplete}`,
    nomad.reachable && !leader && "No coordinator leads, so pools get no new slots.",
    nomad.reachable && leadProblem && `This coordinator failed to ${leadProblem}`,
  ];
  show("warnings", ...warnings.flatMap((text) => (text ? [element("div", "", text)] : [])));
  const nomadIsOld = ready && !nomad.reachable;
  show("pools-age", ready ? "charts cover up to two minutes" : "");
  show("nodes-age", nomadIsOld ? "Nomad's column is as last known" : "");
  show("coordinators-age", nomadIsOld ? "the others are as last known" : "");
}

/**
 * @param {string} section
 * @param {string} noun
 * @param {number} count
 */
function problemLink(section, noun, count) {
  if (count === 0) return "";
  const link = element("a", "badge bad", `${counted(count, noun)} with a problem`);
  link.href = `#${section}`;
  return keyed(section, link);
}

/**
 * Marks all figures as old, until the next status is shown.
 * @param {string} cause
 */
export function showOutage(cause) {
  const asOf = lastAnswer === undefined ? "" : `as of ${dated(lastAnswer)}`;
  document.body.classList.add("stale");
  document.title = "No answer · Nereus";
  show("health");
  show("outage", element("b", "", "No answer from the coordinator"), ` (${cause}). `, asOf && `All figures are ${asOf}.`);
  for (const section of ["pools", "nodes", "coordinators"]) show(`${section}-age`, asOf);
}

export function endOutage() {
  document.body.classList.remove("stale");
  document.title = "Nereus";
  show("outage");
}
