// The timeline's elements: its canvas, its tooltip, its legend and its buttons.

import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { badge, button, el, muted } from "./dom.js";
import { duration } from "./format.js";

/** @import { Lane } from "./lanes.js" */
/** @import { Hovered, Timeline } from "./timeline.js" */

const KEYS = "Arrow keys: move. Enter: open. F: next failure. Plus, minus and 0: zoom.";
const TIP_ROOM = { width: 376, height: 110 };

export function legend(hasStates = true) {
  const kinds = ["preparing", "unchanged", "changed", "would_change", "failed", "not_run", "running", "critical"];
  const name = (/** @type {string} */ kind) => (kind === "critical" ? "critical path" : kind.replace("_", " "));
  const items = hasStates && kinds.map((kind) => el("li", { "data-kind": kind }, name(kind)));
  const help = el("li", { class: "help" }, "Ctrl + scroll zooms, drag pans. Keys: ← → ↑ ↓ Enter F + − 0");
  return el("ul", { class: "legend" }, items, help);
}

/** @param {Timeline} timeline */
export function zoomButtons(timeline) {
  return el(
    "div",
    { class: "group" },
    button("−", () => timeline.zoom(2), { "aria-label": "Zoom out" }),
    button("+", () => timeline.zoom(0.5), { "aria-label": "Zoom in" }),
    button("Fit", () => timeline.look(0, timeline.length)),
  );
}

/** @param {Hovered} hovered */
function tip({ lane: { minion }, bar, x, y }) {
  const [left, top] = [Math.min(x + 14, innerWidth - TIP_ROOM.width), Math.min(y + 14, innerHeight - TIP_ROOM.height)];
  return el(
    "div",
    { class: "tip", role: "tooltip", style: { left: `${Math.max(0, left)}px`, top: `${top}px` } },
    el("strong", {}, bar ? bar.state.label : minion.id),
    muted(bar ? `${bar.state.function} on ${minion.id}` : minion.error),
    el(
      "div",
      {},
      badge(bar?.outcome ?? minion.status),
      " ",
      duration((bar ? bar.end - bar.start : minion.end_us) / 1000),
    ),
  );
}

/** @param {{timeline: Timeline, lanes: Lane[], length: number}} props */
export function TimelineView({ timeline, lanes, length }) {
  const scroller = useRef(/** @type {HTMLElement | null} */ (null));
  const [hovered, setHovered] = useState(/** @type {Hovered | null} */ (null));
  const [spoken, setSpoken] = useState("");
  [timeline.onHover, timeline.onSpeak] = [setHovered, setSpoken];
  useLayoutEffect(() => {
    const gone = new AbortController();
    if (scroller.current) timeline.attach(scroller.current, gone.signal);
    return () => gone.abort();
  }, [timeline]);
  const height = `${timeline.show(lanes, length)}px`;
  const attributes = { class: "scroller", tabindex: 0, role: "application", "aria-label": `Timeline. ${KEYS}` };
  return el(
    "div",
    { class: "timeline" },
    el(
      "div",
      { ref: scroller, ...attributes },
      el("div", { style: { height } }, el("canvas", { "aria-hidden": "true" })),
    ),
    hovered && tip(hovered),
    el("p", { class: "spoken", "aria-live": "polite" }, spoken),
  );
}
