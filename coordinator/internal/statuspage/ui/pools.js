/** @import {Environment, Pool} from "./api.js" */
import { element, show } from "./dom.js";

const windowMs = 120_000;
const series = /** @type {const} */ (["idle", "used", "waiting"]);
/** @type {Pool} */
const emptyPool = { idle: 0, used: 0, waiting: 0, starting: 0, vacant: 0 };

/** @typedef {Pool & {at: number}} Sample */

/** @type {Map<number, Sample[]>} */
let history = new Map();

/** @param {Environment[]} environments */
export function showPools(environments) {
  const at = Date.now();
  history = new Map(
    environments.map(({ id, pool }) => {
      const recent = (history.get(id) ?? []).filter((sample) => sample.at > at - windowMs);
      return [id, [...recent, { ...(pool ?? emptyPool), at }]];
    }),
  );
  const hint = element("p", "card dim", "No environments. Create one with nereus env apply.");
  show("pools", ...(environments.length > 0 ? environments.map(card) : [hint]));
}

/** @param {Environment} environment */
function card({ id, image, prewarmingPoolSize: size, maxPoolSize, memoryLimit, processLimit, diskLimit, networkAccess, pool = emptyPool }) {
  const range = maxPoolSize && maxPoolSize > size ? `${size} to ${maxPoolSize}` : size;
  const counts = /** @type {const} */ ([...series, "starting", "vacant"]).map((name) =>
    element("span", name, element("b", "", String(pool[name])), name),
  );
  const facts = [
    `Pool of ${range}`,
    `${memoryLimit} MB`,
    processLimit && `${processLimit} processes`,
    diskLimit && `${diskLimit} MB of disk`,
    networkAccess ? "network" : "no network",
    pool.sandbox && `sandbox ${pool.sandbox}`,
  ];
  return element(
    "article",
    "card pool",
    element("h3", "", `Environment ${id}`, element("span", "code dim cut", image)),
    element("div", "counts", ...counts),
    chart(history.get(id) ?? [], size),
    element("p", "dim", facts.filter(Boolean).join(" · ")),
    pool.sandboxCause ? element("p", "dim", `In Docker: ${pool.sandboxCause}`) : "",
    pool.problem ? element("p", "bad-text", pool.problem) : "",
    pool.note ? element("p", "dim", pool.note) : "",
  );
}

/**
 * Draws the samples over the whole width, so that a page that has just been opened already shows something.
 * @param {Sample[]} samples
 * @param {number} size
 */
function chart(samples, size) {
  const first = samples[0].at;
  const span = Math.max(1, samples[samples.length - 1].at - first);
  const top = Math.max(1, size, ...samples.flatMap((sample) => series.map((name) => sample[name])));
  const svg = shape("svg", { class: "chart", viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" });
  for (const name of series.toReversed()) {
    const points = samples.map((sample) => `${(100 * (sample.at - first)) / span},${100 - (100 * sample[name]) / top}`).join(" ");
    svg.append(shape("polygon", { class: name, points: `0,100 ${points} 100,100` }), shape("polyline", { class: name, points }));
  }
  return svg;
}

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 */
function shape(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}
