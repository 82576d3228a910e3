/** @import {Status} from "./api.js" */
import { badge, element, showTable } from "./dom.js";
import { dated } from "./words.js";

const headings = ["Coordinator", "Role", "Host", "Address", "Version", "Started", "Links"];

/** @param {Status} status */
export function showCoordinators({ instance, coordinators, nodes, nomad }) {
  const reached = new Set(coordinators.flatMap(({ links }) => links));
  const rows = coordinators.map((coordinator) => {
    const links = new Set(coordinator.links);
    const unlinked = nodes.filter(({ id }) => reached.has(id) && !links.has(id)).map(({ name }) => name);
    const role = coordinator.leader ? badge("leader", nomad.reachable ? "good" : "neutral") : "follower";
    const cells = [
      element("span", "", element("b", "", coordinator.instance), coordinator.instance === instance ? " (this one)" : ""),
      element("span", "", role, coordinator.leaving ? ", leaving" : ""),
      coordinator.host,
      coordinator.address,
      coordinator.version,
      dated(coordinator.started),
      element("span", "", String(links.size), unlinked.length > 0 ? element("span", "bad-text", `, not ${unlinked.join(", ")}`) : ""),
    ];
    return { key: coordinator.instance, cells };
  });
  showTable("coordinators", headings, rows);
}
