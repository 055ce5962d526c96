// Builds elements. Text only ever becomes a text node, so nothing that a minion sends can be markup.

/** @typedef {Node | string | number | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | boolean | undefined>} attributes
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Child[]} children */
function nodes(children) {
  const present = children.filter((child) => child !== null && child !== undefined && child !== false);
  return present.map((child) => (child instanceof Node ? child : visible(String(child))));
}

/**
 * Shows the characters that would hide or reorder text.
 * @param {string} text
 */
export function visible(text) {
  const escaped = (/** @type {string} */ character) => `\\u{${character.charCodeAt(0).toString(16)}}`;
  return text.replace(/(?![\n\t]|\r\n)[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, escaped);
}

/**
 * Replaces an element's content. A live update leaves the keyboard's place alone, and what has not changed too.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const fresh = el("div", {}, ...children).childNodes;
  const old = parent.childNodes;
  if (old.length === fresh.length && [...fresh].every((node, place) => node.isEqualNode(old[place]))) return;
  const focusable = () => [...parent.querySelectorAll("a, button, input")];
  const identity = (/** @type {Element} */ one) => one.getAttribute("href") ?? one.ariaLabel ?? one.textContent;
  const focused = focusable().find((one) => one === document.activeElement);
  parent.replaceChildren(...fresh);
  const successor = focused && focusable().find((one) => identity(one) === identity(focused));
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
}

/**
 * @param {string} label
 * @param {() => void} act
 * @param {Record<string, string | boolean | undefined>} attributes
 */
export function button(label, act, attributes = {}) {
  const element = el("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", act);
  return element;
}

/**
 * @param {string} href
 * @param {Child[]} children
 */
export function link(href, ...children) {
  return el("a", { href }, ...children);
}

/** @param {Child} text */
export function muted(text) {
  return el("span", { class: "muted" }, text);
}

/**
 * @param {string} status of a minion, a job or a state
 * @param {string} [label]
 */
export function badge(status, label = status) {
  return el("span", { class: "badge", "data-status": status }, label.replaceAll("_", " "));
}

/**
 * @param {string[]} headings one that starts with `>` heads numbers
 * @param {Child[][]} rows
 */
export function table(headings, rows) {
  const kind = (/** @type {number} */ column) => (headings[column].startsWith(">") ? "number" : undefined);
  const head = headings.map((text, column) => el("th", { scope: "col", class: kind(column) }, text.replace(">", "")));
  const body = rows.map((row) => el("tr", {}, ...row.map((cell, column) => el("td", { class: kind(column) }, cell))));
  const whole = el("table", {}, el("thead", {}, el("tr", {}, ...head)), el("tbody", {}, ...body));
  return el("div", { class: "table" }, whole);
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function card(title, ...children) {
  return el("section", { class: "card", "aria-label": title }, el("h2", {}, title), ...children);
}

/**
 * A headline figure, which with `href` is also a filter.
 * @param {string} label
 * @param {Child} figure
 * @param {{note?: Child, bad?: boolean, href?: string, current?: boolean}} options
 */
export function tile(label, figure, { note, bad, href, current } = {}) {
  const attributes = { class: bad ? "tile bad" : "tile", href, "aria-current": current && "true" };
  return el(href ? "a" : "div", attributes, muted(label), el("strong", {}, figure), note && el("small", {}, note));
}

/** @param {[string, Child][]} pairs those without a value are left out */
export function facts(pairs) {
  const present = pairs.filter(([, value]) => value || value === 0);
  return el("dl", {}, ...present.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
}

/** @param {number} fraction */
export function meter(fraction) {
  const part = el("span");
  part.style.width = `${Math.max(1, Math.min(100, fraction * 100)).toFixed(1)}%`;
  return el("span", { class: "meter", "aria-hidden": "true" }, part);
}

/** @param {string} text */
export function empty(text) {
  return el("p", { class: "empty" }, text);
}

/** @param {unknown} error */
export function problem(error) {
  const text = error instanceof Error ? error.message : String(error);
  return el("p", { class: "problem", role: "alert" }, text.charAt(0).toUpperCase() + text.slice(1));
}
