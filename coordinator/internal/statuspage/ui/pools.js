/** @import {Environment, Status} from "./api.js" */
/** @import {Sample} from "./chart.js" */
import { chart, series } from "./chart.js";
import { element, keyed, show } from "./dom.js";
import { splitImage } from "./words.js";

const windowMs = 120_000;
// Samples that lie further apart are not joined. The coordinator may have hung, or the browser have let the tab sleep.
const longestStepMs = 4000;

/** @type {Record<string, string>} */
const withoutEnvironments = { client: "No environment is open to this token.", observer: "No environments." };

/** @type {Map<number, Sample[]>} */
let history = new Map();
let lastSampled = 0;

/** Leaves a gap before the next sample. */
export function interruptCharts() {
  lastSampled = 0;
}

/** @param {Status} status */
export function showPools({ ready, executionEnvironments: environments, caller }) {
  if (!ready) {
    interruptCharts();
    return show("pools", element("p", "card wide dim", "The environments have not been read from Nomad yet."));
  }
  sample(environments);
  const hint = withoutEnvironments[caller?.role ?? ""] ?? "No environments. Create one with nereus env apply.";
  const troubledFirst = environments.toSorted((a, b) => Number(!a.pool.problem) - Number(!b.pool.problem));
  show("pools", ...(environments.length > 0 ? troubledFirst.map(card) : [element("p", "card wide dim", hint)]));
}

/** @param {Environment[]} environments */
function sample(environments) {
  const at = Date.now();
  const afterGap = at - lastSampled > longestStepMs;
  lastSampled = at;
  history = new Map(
    environments.map(({ id, pool: { idle, used, waiting } }) => {
      const recent = (history.get(id) ?? []).filter((earlier) => earlier.at > at - windowMs);
      return [id, [...recent, { idle, used, waiting, at, afterGap }]];
    }),
  );
}

/** @param {Environment} environment */
function card({ id, image, prewarmingPoolSize: size, maxPoolSize, memoryLimit, processLimit, diskLimit, networkAccess, pool }) {
  const range = maxPoolSize && maxPoolSize > size ? `${size} to ${maxPoolSize}` : size;
  const counts = /** @type {const} */ ([...series, "starting", "vacant"]).map((name) =>
    element("span", pool[name] > 0 ? name : "", element("b", "", String(pool[name])), name),
  );
  const facts = [
    `Pool of ${range}`,
    `${memoryLimit} MB`,
    processLimit && `${processLimit} processes`,
    diskLimit && `${diskLimit} MB of disk`,
    networkAccess ? "network" : "no network",
    pool.sandbox && `sandbox ${pool.sandbox}`,
  ];
  const { path, name } = splitImage(image);
  const origin = element("p", "dim cut", element("b", "", `Environment ${id}`), path && ` · ${path}`);
  origin.title = image;
  const article = element(
    "article",
    pool.problem ? "card pool troubled" : "card pool",
    element("h3", "", name),
    origin,
    element("p", "bad-text", pool.problem ?? ""),
    element("div", "counts", ...counts),
    chart(history.get(id) ?? [], size),
    element("p", "dim", facts.filter(Boolean).join(" · ")),
    element("p", "dim", pool.sandboxCause ? `In Docker: ${pool.sandboxCause}` : ""),
    element("p", "dim", pool.note ?? ""),
  );
  return keyed(id, article);
}
