// Users write commands, images and causes. They reach the page only as text nodes, through these functions.

/** @typedef {Node | string} Content */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Content[]} children
 */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

/**
 * Names what an element stands for, so that `show` knows it again at another place in its list.
 * @template {HTMLElement} Type
 * @param {string | number} key
 * @param {Type} node
 */
export function keyed(key, node) {
  node.dataset.key = String(key);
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
 * Gives an element its content. It changes only what differs, which keeps the reader's focus, selection and open menus.
 * @param {string} id
 * @param {Content[]} children
 */
export function show(id, ...children) {
  patchChildren(find(id, HTMLElement), element("div", "", ...children.filter((child) => child !== "")));
}

/**
 * @param {Element} present
 * @param {Element} wanted
 */
function patchChildren(present, wanted) {
  /** @type {(node: Node, place: number) => string} */
  const identity = (node, place) => `${node.nodeName} ${(node instanceof HTMLElement && node.dataset.key) || `at ${place}`}`;
  const known = new Map([...present.childNodes].map((node, place) => [identity(node, place), node]));
  const children = new Set([...wanted.childNodes].map((node, place) => patch(known.get(identity(node, place)), node)));
  for (const node of [...present.childNodes]) if (!children.has(node)) node.remove();
  let next = present.firstChild;
  for (const node of children) {
    if (node === next) next = node.nextSibling;
    else present.insertBefore(node, next);
  }
}

/**
 * @param {ChildNode | undefined} present
 * @param {ChildNode} wanted
 */
function patch(present, wanted) {
  if (!present || present.isEqualNode(wanted)) return present ?? wanted;
  if (!(present instanceof Element && wanted instanceof Element)) return wanted;
  for (const name of present.getAttributeNames()) if (!wanted.hasAttribute(name)) present.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (present.getAttribute(name) !== value) present.setAttribute(name, value);
  patchChildren(present, wanted);
  return present;
}

/**
 * Fills a table. Each cell knows its heading, which a narrow screen shows beside it.
 * @param {string} id
 * @param {string[]} headings
 * @param {{key: string, cells: Content[]}[]} rows
 */
export function showTable(id, headings, rows) {
  /** @type {(content: Content, column: number) => HTMLElement} */
  const cell = (content, column) => {
    const node = element("td", "", content);
    node.dataset.heading = headings[column];
    return node;
  };
  show(
    id,
    element("thead", "", element("tr", "", ...headings.map((heading) => element("th", "", heading)))),
    element("tbody", "", ...rows.map(({ key, cells }) => keyed(key, element("tr", "", ...cells.map(cell))))),
  );
}

/**
 * @param {string} text
 * @param {"good" | "doubtful" | "bad" | "neutral"} tone
 */
export const badge = (text, tone) => element("span", `badge ${tone}`, text);

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {number} milliseconds */
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
