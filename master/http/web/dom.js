// The small pieces that views are made of. Text only ever becomes a text node, so nothing that a minion sends can be markup.

import { h } from "preact";

/** @typedef {import("preact").ComponentChildren} Child */
/** @typedef {Record<string, unknown>} Attributes */

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function el(tag, attributes = {}, ...children) {
  /** @type {(child: Child) => Child} */
  const shown = (child) =>
    Array.isArray(child) ? child.map(shown) : typeof child === "string" ? visible(child) : child;
  return h(tag, attributes, ...children.map(shown));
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
 * @param {string} label
 * @param {() => void} onClick
 * @param {Attributes} attributes
 */
export function button(label, onClick, attributes = {}) {
  return el("button", { type: "button", onClick, ...attributes }, label);
}

/**
 * @param {string} href
 * @param {Child[]} children
 */
export function link(href, ...children) {
  return el("a", { href }, ...children);
}

/** @param {Child[]} children */
export function muted(...children) {
  return el("span", { class: "muted" }, ...children);
}

/** @param {Child} text */
export function code(text) {
  return el("code", {}, text);
}

/**
 * Something with a smaller line below it.
 * @param {Child} main
 * @param {Child[]} note
 */
export function stacked(main, ...note) {
  return el("span", { class: "stacked" }, el("span", {}, main), el("small", {}, ...note));
}

/** @param {Child[]} children */
export function inline(...children) {
  return el("span", { class: "list" }, ...children);
}

/**
 * @param {string} status of a minion, a job or a state
 * @param {string} [label]
 */
export function badge(status, label = status) {
  return el("span", { class: "badge", "data-status": status }, label.replaceAll("_", " "));
}

/**
 * A sentence of the master's, in which backticks mark code.
 * @param {string} text
 */
export function sentence(text) {
  const parts = text.split("`").map((part, place) => (place % 2 ? code(part) : part));
  return el("span", { class: "sentence" }, parts);
}

/**
 * A row with a key keeps its elements, and with them any focus or selection, when the rows around it change.
 * @typedef {{key?: string | number, cells: Child[]}} Row
 */

/**
 * @param {string[]} headings `>` before one marks numbers, and `?` a column that a narrow screen leaves out
 * @param {(Row | Child[])[]} rows
 */
export function table(headings, rows) {
  const kinds = headings.map((text) => `${/^\??>/.test(text) ? "number" : ""} ${text[0] === "?" ? "optional" : ""}`);
  const head = headings.map((text, at) => el("th", { scope: "col", class: kinds[at] }, text.replace(/^\??>?/, "")));
  const line = (/** @type {Row} */ { key, cells }) =>
    el("tr", { key }, ...cells.map((cell, at) => el("td", { class: kinds[at] }, cell)));
  const body = rows.map((row) => line(Array.isArray(row) ? { cells: row } : row));
  return el("div", { class: "table" }, el("table", {}, el("thead", {}, el("tr", {}, head)), el("tbody", {}, body)));
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function card(title, ...children) {
  return el("section", { key: title, class: "card", "aria-label": title }, el("h2", {}, title), ...children);
}

/**
 * One of several parts of a card, with a line at its top.
 * @param {string | number | undefined} key
 * @param {Child[]} header
 * @param {Child[]} children
 */
export function article(key, header, ...children) {
  return el("article", { key, class: "result" }, el("header", {}, ...header), ...children);
}

/**
 * @param {Child} title
 * @param {{about?: Child, actions?: Child}} parts
 */
export function heading(title, { about, actions } = {}) {
  const words = el("div", {}, el("h1", {}, title), about && el("p", { class: "muted" }, about));
  return el("header", { class: "heading" }, words, el("div", { class: "actions" }, actions));
}

/**
 * A headline figure, which with `href` is also a filter.
 * @param {string} label
 * @param {Child} figure
 * @param {{note?: Child, tone?: string | false, href?: string, current?: boolean}} options
 */
export function tile(label, figure, { note, tone, href, current } = {}) {
  const attributes = { key: label, class: `tile ${tone || ""}`, href, "aria-current": current || undefined };
  return el(href ? "a" : "div", attributes, muted(label), el("strong", {}, figure), note && el("small", {}, note));
}

/** @param {[string, Child][]} pairs those without a value are left out */
export function facts(pairs) {
  const present = pairs.filter(([, value]) => value || value === 0);
  return el("dl", {}, ...present.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
}

/** @param {number} fraction */
export function meter(fraction) {
  const style = { width: `${Math.max(1, Math.min(100, fraction * 100)).toFixed(1)}%` };
  return el("span", { class: "meter", "aria-hidden": "true" }, el("span", { style }));
}

/** @param {Child[]} children */
export function empty(...children) {
  return el("p", { class: "empty" }, ...children);
}

/**
 * @param {"good" | "warn" | "bad" | "plain"} tone
 * @param {Child[]} children
 */
export function notice(tone, ...children) {
  return el("p", { class: `notice ${tone}` }, ...children);
}

/** @param {string} text */
export function capital(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** @param {unknown} error */
export function problem(error) {
  const text = capital(error instanceof Error ? error.message : String(error));
  return el("p", { class: "notice bad", role: "alert" }, sentence(text));
}

/** @param {Child[]} children */
export function pager(...children) {
  return children.some(Boolean) && el("nav", { class: "pager", "aria-label": "Pages" }, ...children);
}
