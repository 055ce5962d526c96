// Output, diffs and nested data, however large.

import { h } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { button, code, el, muted } from "./dom.js";
import { asText, figure } from "./format.js";
import { gradually } from "./lists.js";

/** @import { Child } from "./dom.js" */

/** A browser lays out this much text at once without a stall. */
const CHARACTERS_PER_PART = 50_000;
const LONGEST_INLINE = 100;

/**
 * A removed line may itself begin with dashes, so only what comes before the first hunk is a header.
 * @param {string} text
 * @param {boolean} isFirstPart
 */
function diffLines(text, isFirstPart) {
  const lines = text.split("\n");
  const firstHunk = isFirstPart ? lines.findIndex((line) => line.startsWith("@@")) : 0;
  return lines.map((line, at) => {
    const kind = at < firstHunk || line.startsWith("@@") ? "hunk" : { "+": "added", "-": "removed" }[line.charAt(0)];
    return el("span", { class: kind }, `${line}\n`);
  });
}

/** @param {string} text */
function download(text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: "output.txt" }).click();
  URL.revokeObjectURL(href);
}

/**
 * Where a part begins: after a line's end if there is one nearby.
 * @param {string} text
 * @param {number} part
 */
function startOf(text, part) {
  const offset = part * CHARACTERS_PER_PART;
  return part === 0 || offset >= text.length ? offset : offset + text.slice(offset, offset + 2000).indexOf("\n") + 1;
}

/** @param {{text: string, isDiff?: boolean, isGrowing?: boolean}} props */
function Output({ text: latest, isDiff, isGrowing }) {
  const [box, held] = [useRef(/** @type {HTMLElement | null} */ (null)), useRef(latest)];
  const [chosen, choose] = useState(0);
  // Changing a text would end its selection.
  const selection = getSelection();
  if (!selection || selection.isCollapsed || !box.current?.contains(selection.anchorNode)) held.current = latest;
  const [text, old] = [held.current, box.current];
  const wasAtEnd = !old || old.scrollTop + old.clientHeight >= old.scrollHeight - 2;
  useLayoutEffect(() => {
    if (isGrowing && wasAtEnd) box.current?.scrollTo(0, box.current.scrollHeight);
  });

  const parts = Math.max(1, Math.ceil(text.length / CHARACTERS_PER_PART));
  const part = Math.min(chosen, parts - 1);
  const shown = text.slice(startOf(text, part), startOf(text, part + 1)).replace(/\n$/, "");
  const turn = (/** @type {string} */ label, /** @type {number} */ to) =>
    button(label, () => choose(to), { disabled: to === part || to < 0 || to >= parts });
  const content = isDiff ? diffLines(shown, part === 0) : shown;
  return el(
    "div",
    {},
    el("pre", { key: part, ref: box, class: isDiff && "diff", tabindex: 0 }, content),
    parts > 1 &&
      el(
        "div",
        { class: "parts" },
        muted(`Part ${figure(part + 1)} of ${figure(parts)}`),
        turn("Previous", part - 1),
        turn("Next", part + 1),
        turn("Last", parts - 1),
        button("Download", () => download(text)),
      ),
  );
}

/**
 * @param {string} text
 * @param {{isDiff?: boolean, isGrowing?: boolean}} options
 */
export function output(text, options = {}) {
  return h(Output, { text, ...options });
}

/** @param {unknown} value */
function isShort(value) {
  if (value instanceof Object) return Object.keys(value).length === 0;
  return !asText(value).includes("\n") && asText(value).length <= LONGEST_INLINE;
}

/**
 * Any data, as a tree in which text keeps its lines.
 * @param {unknown} value
 * @param {string} [name] its key
 * @returns {Child}
 */
export function nested(value, name) {
  if (value === "") return muted("empty");
  if (typeof value === "string" && (!isShort(value) || name === "stdout" || name === "stderr")) {
    return output(value, { isDiff: name === "diff" || /^--- .*\n\+\+\+ .*\n@@/.test(value.slice(0, 2000)) });
  }
  if (!(value instanceof Object) || isShort(value)) return code(asText(value));
  if (Array.isArray(value)) {
    if (!value.every(isShort)) {
      return gradually(value, 50, (shown) =>
        el("ul", { class: "tree" }, ...shown.map((it) => el("li", {}, nested(it)))),
      );
    }
    const line = value.map(asText).join(", ");
    const isClear = !value.some((item) => asText(item).includes(","));
    return isClear && line.length <= LONGEST_INLINE ? code(line) : output(value.map(asText).join("\n"));
  }
  const entry = (/** @type {[string, unknown]} */ [key, inner]) => {
    const content = nested(inner, key);
    const isBeside = content instanceof Object && "type" in content && ["code", "span"].includes(String(content.type));
    return el("div", { key, class: isBeside ? "beside" : "below" }, el("dt", {}, key), el("dd", {}, content));
  };
  return gradually(Object.entries(value), 100, (shown) => el("dl", { class: "tree" }, shown.map(entry)));
}

/**
 * @param {string} title
 * @param {string | null | undefined} text
 * @param {{isGrowing?: boolean}} [options]
 */
export function block(title, text, options) {
  return text && el("div", { key: title }, el("h3", {}, title), output(text, options));
}
