// Builds and updates nodes. Keys are untrusted, so text enters the page only as text nodes.

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {(Node | string)[]} children
 */
export function element(tag, attributes, ...children) {
  const isSvg = ["svg", "g", "polygon", "polyline"].includes(tag);
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
  node.append(...children);
  return node;
}

/**
 * Gives a node these children. It changes the old ones in place, so that focus and scrolling outlast a poll,
 * and leaves text alone while it is selected.
 * @param {Node} parent
 * @param {Node[]} children
 */
export function fill(parent, children) {
  [...parent.childNodes].slice(children.length).forEach((node) => node.remove());
  children.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.appendChild(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old instanceof Element && fresh instanceof Element) update(old, fresh);
    else if (old.nodeValue !== fresh.nodeValue && !isSelected(old)) old.nodeValue = fresh.nodeValue;
  });
}

/** @param {Element} old @param {Element} fresh */
function update(old, fresh) {
  // Whether a <details> is open is the reader's choice.
  const gone = old.getAttributeNames().filter((name) => name !== "open" && !fresh.hasAttribute(name));
  gone.forEach((name) => old.removeAttribute(name));
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  fill(old, [...fresh.childNodes]);
}

/** @param {Node} node */
function isSelected(node) {
  const selection = getSelection();
  return selection !== null && !selection.isCollapsed && selection.containsNode(node, true);
}

/**
 * Fills a list with a row for each item. While the reader is using the list, each row keeps its item and its
 * place, and new items go last. Pointing counts as use only where there is something to click.
 * @template T
 * @param {HTMLElement} list
 * @param {T[]} items
 * @param {(item: T) => string} identify
 * @param {(item: T) => Element} draw
 */
export function fillSteadily(list, items, identify, draw) {
  const rows = new Map(items.map((item) => [identify(item), draw(item)]));
  rows.forEach((row, id) => row.setAttribute("data-id", id));
  const isInUse = list.matches(":hover:has(summary), :focus-within, :has([open])") || isSelected(list);
  const kept = (isInUse ? [...list.children] : []).map((old) => {
    const id = old.getAttribute("data-id") ?? "";
    const row = rows.get(id) ?? old.cloneNode(true);
    rows.delete(id);
    return row;
  });
  fill(list, [...kept, ...rows.values()].slice(0, Math.max(kept.length, 2 * items.length)));
}

/** @param {string} text @param {string} tone */
export const tag = (text, tone) => element("span", { class: `tag ${tone}` }, text);

/**
 * A labelled number. `meaning` shows when the pointer rests on it.
 * @param {string} label
 * @param {string} value
 */
export const figure = (label, value, tone = "", meaning = "") =>
  element("div", { title: meaning }, element("dt", {}, label), element("dd", { class: tone }, value));
