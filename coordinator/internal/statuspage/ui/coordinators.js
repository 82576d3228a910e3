/** @import {Status} from "./api.js" */
import { badge, element, row, show } from "./dom.js";

/** @param {Status} status */
export function showCoordinators({ instance, coordinators, nodes }) {
  const reached = new Set(coordinators.flatMap(({ links }) => links));
  const rows = coordinators.map((coordinator) => {
    const links = new Set(coordinator.links);
    const unlinked = (nodes ?? []).filter(({ id }) => reached.has(id) && !links.has(id)).map(({ name }) => name);
    return row(
      element("span", "", element("b", "", coordinator.instance), coordinator.instance === instance ? " (this one)" : ""),
      element("span", "", coordinator.leader ? badge("leader", true) : "follower", coordinator.leaving ? ", leaving" : ""),
      coordinator.host,
      coordinator.address,
      coordinator.version,
      new Date(coordinator.started).toLocaleString("sv"),
      element("span", "", String(links.size), unlinked.length > 0 ? element("span", "bad-text", `, not ${unlinked.join(", ")}`) : ""),
    );
  });
  show("coordinators", ...rows);
}
