/** @import {ClusterNode} from "./api.js" */
import { badge, element, row, show } from "./dom.js";

/** @param {ClusterNode[]} nodes */
export function showNodes(nodes) {
  show("nodes", ...(nodes.length > 0 ? nodes.map(nodeRow) : [row("No node with the driver is known. nereus doctor says why.")]));
}

/** @param {ClusterNode} node */
function sandboxCell({ sandbox, ociRuntime, sandboxCause }) {
  const name = sandbox === "direct" ? `direct (${ociRuntime})` : (sandbox ?? "–");
  return element("span", "", name, sandboxCause ? element("span", "dim", `: ${sandboxCause}`) : "");
}

/** @param {ClusterNode} node */
function nodeRow(node) {
  const since = node.since ? ` since ${new Date(node.since).toLocaleString("sv")}` : "";
  return row(
    element("b", "", node.name),
    node.draining ? element("span", "badge waiting", "draining") : badge(node.status, node.status === "ready"),
    element("span", "dim", badge(node.linked ? "up" : "down", node.linked), since),
    node.driverVersion ?? "–",
    node.docker ?? "–",
    sandboxCell(node),
    String(node.idle),
    String(node.used),
    String(node.vacant),
    node.problem ? element("span", "bad-text", node.problem) : "–",
  );
}
