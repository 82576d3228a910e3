export const series = /** @type {const} */ (["idle", "used", "waiting"]);
// How long a sample is taken to hold if no other follows it.
const holdMs = 1000;

/** @typedef {{idle: number, used: number, waiting: number, at: number, afterGap: boolean}} Sample */

/**
 * Draws the samples over the whole width, so that a page that has just been opened already shows something.
 * @param {Sample[]} samples
 * @param {number} size
 */
export function chart(samples, size) {
  const first = samples[0].at;
  const span = samples[samples.length - 1].at + holdMs - first;
  const top = Math.max(1, size, ...samples.flatMap((sample) => series.map((name) => sample[name])));
  const x = (/** @type {number} */ at) => Math.round((10_000 * (at - first)) / span) / 100;
  const svg = shape("svg", { class: "chart", viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" });
  let drawnUpTo = 0;
  for (const stretch of withoutGaps(samples)) {
    const [left, right] = [x(stretch[0].at), x(stretch[stretch.length - 1].at + holdMs)];
    const ends = [...stretch.slice(1).map(({ at }) => x(at)), right];
    if (left > drawnUpTo) svg.append(shape("rect", { class: "gap", x: `${drawnUpTo}`, width: `${left - drawnUpTo}`, height: "100" }));
    drawnUpTo = right;
    for (const name of series.toReversed()) {
      const y = (/** @type {Sample} */ sample) => Math.round(100 - (100 * sample[name]) / top);
      const points = stretch.map((sample, place) => `${x(sample.at)},${y(sample)} ${ends[place]},${y(sample)}`).join(" ");
      svg.append(shape("polygon", { class: name, points: `${left},100 ${points} ${right},100` }), shape("polyline", { class: name, points }));
    }
  }
  return svg;
}

/** @param {Sample[]} samples */
function withoutGaps(samples) {
  const starts = samples.flatMap(({ afterGap }, place) => (afterGap || place === 0 ? [place] : []));
  return starts.map((start, place) => samples.slice(start, starts[place + 1]));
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
