// Users write commands, images and causes. They reach the page only as text nodes, through these functions.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

/**
 * @template {HTMLElement} Type
 * @param {string} id
 * @param {new () => Type} type
 */
export function find(id, type) {
  const node = document.getElementById(id);
  if (!(node instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return node;
}

/**
 * Replaces an element's content unless it would look the same, which keeps the reader's focus and selection.
 * @param {string} id
 * @param {(Node | string)[]} children
 */
export function show(id, ...children) {
  const target = find(id, HTMLElement);
  const wanted = /** @type {HTMLElement} */ (target.cloneNode());
  wanted.append(...children);
  if (!wanted.isEqualNode(target)) target.replaceChildren(...wanted.childNodes);
}

/** @param {(Node | string)[]} cells */
export const row = (...cells) => element("tr", "", ...cells.map((cell) => element("td", "", cell)));

/**
 * @param {string} text
 * @param {boolean} good
 */
export const badge = (text, good) => element("span", `badge ${good ? "good" : "bad"}`, text);

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {number} milliseconds */
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
