// Making elements. A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number>} Attributes */

/**
 * Spells out the characters that could hide or reorder the text around them.
 * @param {string} text
 */
export const printable = (text) => text.replace(/[\p{Cc}\p{Cf}]/gu, (it) => `\\u{${it.codePointAt(0)?.toString(16)}}`);

/** @param {Child[]} children */
const nodes = (children) =>
  children.flatMap((it) => (!it ? [] : typeof it === "string" ? new Text(printable(it)) : it));

/** @param {string} namespace */
const maker =
  (namespace) =>
  /** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
  (tag, attributes = {}, ...children) => {
    const element = document.createElementNS(namespace, tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, printable(String(value)));
    element.append(...nodes(children));
    return element;
  };

export const html = maker("http://www.w3.org/1999/xhtml");
export const svg = maker("http://www.w3.org/2000/svg");

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} id */
export const field = (id) => /** @type {HTMLInputElement} */ (byId(id));
/** @param {Child[]} children */
export const quiet = (...children) => html("span", { class: "quiet" }, ...children);
/** @param {string} tone @param {string} text */
export const toned = (tone, text) => html("span", { class: `toned ${tone}` }, text);
/** @param {string} text */
export const remark = (text) => html("p", { class: "empty" }, text);

/**
 * The nearest element with a `data-NAME` around an event's target.
 * @param {Event} event @param {string} name
 */
export const marked = (event, name) =>
  /** @type {HTMLElement | null} */ (event.target instanceof Element ? event.target.closest(`[data-${name}]`) : null);

/**
 * Replaces an element's children, unless they are the same. The focus stays on the same `data-key`.
 * @param {string} id @param {Child[]} children
 */
export function fill(id, ...children) {
  const [parent, fresh] = [byId(id), nodes(children)];
  const old = parent.childNodes;
  if (fresh.length === old.length && fresh.every((node, at) => node.isEqualNode(old[at]))) return;
  const key = parent.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  parent.replaceChildren(...fresh);
  const heir = key && parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (heir instanceof HTMLElement || heir instanceof SVGElement) heir.focus({ preventScroll: true });
}

/**
 * @param {Record<string, string>} columns The classes of each, by its heading.
 * @param {Child[][]} rows
 */
export function table(columns, rows) {
  const classes = Object.values(columns);
  const headings = Object.keys(columns).map((name, at) => html("th", { class: classes[at], scope: "col" }, name));
  /** @param {Child} child @param {number} at */
  const cell = (child, at) => {
    const made = html("td", { class: classes[at] }, child);
    // It may be cut short.
    if (!classes[at].includes("number")) made.setAttribute("title", made.textContent ?? "");
    return made;
  };
  const body = rows.map((row) => html("tr", {}, ...row.map(cell)));
  return html("table", {}, html("thead", {}, html("tr", {}, ...headings)), html("tbody", {}, ...body));
}
