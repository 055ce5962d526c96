// Lists that may be long.

import { h } from "preact";
import { useState } from "preact/hooks";

import { button, el, inline, link, table } from "./dom.js";
import { figure } from "./format.js";

/** @import { Child, Row } from "./dom.js" */

const HOSTS_AT_FIRST = 6;
const HOSTS_LINKED = 500;

/**
 * @template Item
 * @param {{items: Item[], step: number, show: (items: Item[]) => Child}} props
 */
function Gradual({ items, step, show }) {
  const [shown, setShown] = useState(step);
  const rest = items.length - shown;
  const more = rest > 0 && button(`Show more (${figure(rest)} left)`, () => setShown(shown + Math.max(step, 50)));
  return el("div", {}, show(items.slice(0, shown)), more && el("div", { class: "more" }, more));
}

/**
 * Shows the first items, and more on request.
 * @template Item
 * @param {Item[]} items
 * @param {number} step
 * @param {(items: Item[]) => Child} show
 */
export function gradually(items, step, show) {
  return h(Gradual, { items, step, show: /** @type {(items: unknown[]) => Child} */ (show) });
}

/**
 * @template Item
 * @param {string[]} headings
 * @param {Item[]} items
 * @param {(item: Item) => Row | Child[]} row
 * @param {number} step
 */
export function longTable(headings, items, row, step = 50) {
  return gradually(items, step, (shown) => table(headings, shown.map(row)));
}

/** @param {{ids: string[], href: (id: string) => string}} props */
function Hosts({ ids, href }) {
  const [isOpen, setOpen] = useState(false);
  const shown = ids.slice(0, isOpen ? HOSTS_LINKED : HOSTS_AT_FIRST);
  const toggle = (/** @type {string} */ label) =>
    button(label, () => setOpen(!isOpen), { class: "link", "aria-expanded": isOpen });
  const rest = ids.length - HOSTS_AT_FIRST;
  // A browser offers its clipboard only over TLS or loopback, so the list is shown as a text to select.
  const asTarget = { readonly: true, value: ids.join(","), "aria-label": "These hosts, as a list to copy" };
  const selectAll = (/** @type {Event} */ event) => /** @type {HTMLInputElement} */ (event.target).select();
  return inline(
    shown.map((id) => el("span", { key: id }, link(href(id), id))),
    ids.length > 1 && toggle(isOpen ? "less" : rest > 0 ? `and ${figure(rest)} more` : "copy"),
    isOpen && el("input", { class: "copy", ...asTarget, onFocus: selectAll }),
  );
}

/**
 * @param {string[]} ids
 * @param {(id: string) => string} href
 */
export function hostList(ids, href) {
  return h(Hosts, { ids, href });
}
