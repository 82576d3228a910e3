/** @import {ClusterNode, Status} from "./api.js" */
import { badge, element, show, showTable } from "./dom.js";
import { counted, dated } from "./words.js";

const headings = ["Node", "Nomad", "Link", "Driver", "Docker", "Sandbox", "Idle", "Used", "Vacant", "Remarks"];

/** @param {ClusterNode} node */
export const isTroubled = ({ status, linked, problem, runtimeProblem }) =>
  !linked || !["ready", ""].includes(status) || Boolean(problem || runtimeProblem);

/** @param {Status} status */
export function showNodes({ nodes, ready, nomad }) {
  if (nodes.length === 0) {
    const why = ready ? "No node with the driver is known. nereus doctor says why." : "The nodes have not been read from Nomad yet.";
    return show("nodes", element("caption", "dim", why));
  }
  const troubledFirst = nodes.toSorted((a, b) => Number(isTroubled(b)) - Number(isTroubled(a)));
  showTable("nodes", headings, troubledFirst.map((node) => ({ key: node.id, cells: cellsOf(node, nomad.reachable) })));
}

/**
 * @param {ClusterNode} node
 * @param {boolean} current
 */
function nomadCell({ status, scheduling = "eligible" }, current) {
  const tone = status === "ready" ? "good" : "bad";
  const limit = scheduling === "eligible" ? "" : badge(scheduling, current ? "doubtful" : "neutral");
  return element("span", "", badge(status || "not known", current && status ? tone : "neutral"), " ", limit);
}

/**
 * @param {ClusterNode} node
 * @param {boolean} nomadReachable
 */
function cellsOf(node, nomadReachable) {
  const { linked, driverVersion, sandbox, sandboxCause, pendingSnapshots } = node;
  // These come over the link. So they are old while it is down, and unknown if it has never been up.
  const reported = [
    driverVersion,
    node.docker,
    (sandbox === "direct" ? `direct (${node.ociRuntime})` : (sandbox ?? "")) + (sandboxCause ? `: ${sandboxCause}` : ""),
    ...[node.idle, node.used, node.vacant].map(String),
  ];
  const remarks = [
    ...[node.problem, node.runtimeProblem].map((problem) => problem && element("div", "bad-text", problem)),
    pendingSnapshots && element("div", "", `${counted(pendingSnapshots, "snapshot")} not stored yet`),
    !linked && driverVersion && element("div", "dim", "figures as last reported"),
  ].flatMap((remark) => remark || []);
  return [
    element("b", "", node.name),
    nomadCell(node, nomadReachable),
    element("span", "dim", badge(linked ? "up" : "down", linked ? "good" : "bad"), node.since ? ` since ${dated(node.since)}` : ""),
    ...reported.map((text) => element("span", linked ? "" : "old", (driverVersion && text) || "–")),
    element("div", "", ...(remarks.length > 0 ? remarks : ["–"])),
  ];
}
