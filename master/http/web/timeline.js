// The timeline: a canvas that scrolls, zooms and selects, by pointer and by keyboard.

import { duration, isFailure } from "./format.js";
import { LANE_PADDING, nearestBar, stack } from "./lanes.js";
import { AXIS_HEIGHT, Painter } from "./paint.js";

/** @import { Bar, Lane } from "./lanes.js" */

/** @typedef {{minion: string, index?: number}} Choice a host, or one state on it */
/** @typedef {{lane: Lane, bar?: Bar, x: number, y: number}} Hovered */

/** For the time that follows each lane. */
const RIGHT_MARGIN = 104;
const NARROWEST_US = 50;

export class Timeline {
  /** @type {Lane[]} */
  lanes = [];
  /** The whole job. */
  length = 1;
  /** @type {[number, number] | null} what is in view, where that is not the whole */
  range = null;
  /** @type {Choice | null} */
  choice = null;
  namesWidth = 100;
  isDue = false;

  /** @type {HTMLElement | null} */
  scroller = null;
  /** @type {HTMLCanvasElement | null} */
  canvas = null;
  /** The selection or the zoom has changed. */
  onChange = () => {};
  /** @type {(choice: Choice, byKey: boolean) => void} */
  onOpen = () => {};
  /** @type {(hovered: Hovered | null) => void} */
  onHover = () => {};
  /** @type {(text: string) => void} */
  onSpeak = () => {};

  /**
   * @param {HTMLElement} scroller it holds the canvas
   * @param {AbortSignal} gone
   */
  attach(scroller, gone) {
    [this.scroller, this.canvas] = [scroller, scroller.querySelector("canvas")];
    const redraw = () => this.redraw();
    const [resizes, themes] = [new ResizeObserver(redraw), new MutationObserver(redraw)];
    resizes.observe(scroller);
    themes.observe(document.documentElement, { attributes: true });
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw, { signal: gone });
    gone.addEventListener("abort", () => [resizes, themes].forEach((observer) => observer.disconnect()));
    scroller.addEventListener("scroll", redraw);
    scroller.addEventListener("keydown", (event) => this.onKey(event));
    if (this.canvas) this.listenToPointer(this.canvas);
  }

  /**
   * Returns the height of the whole.
   * @param {Lane[]} lanes
   * @param {number} length
   */
  show(lanes, length) {
    [this.lanes, this.length] = [lanes, Math.max(length, NARROWEST_US)];
    const longestName = lanes.reduce((longest, lane) => Math.max(longest, lane.minion.id.length), 6);
    this.namesWidth = Math.min(240, 44 + 7.2 * longestName);
    this.redraw();
    return AXIS_HEIGHT + stack(lanes);
  }

  frame() {
    const { clientWidth: width = 0, clientHeight: height = 0, scrollTop: scroll = 0 } = this.scroller ?? {};
    const [from, to] = this.range ?? [0, this.length];
    const lane = this.lanes.find((lane) => lane.minion.id === this.choice?.minion);
    const bar = lane?.bars.find((bar) => bar.index === this.choice?.index);
    const left = Math.min(this.namesWidth, width / 3);
    return { width, height, scroll, from, to, lane, bar, left, right: Math.max(left + 1, width - RIGHT_MARGIN) };
  }

  redraw() {
    if (this.isDue) return;
    this.isDue = true;
    requestAnimationFrame(() => {
      this.isDue = false;
      const [frame, context] = [this.frame(), this.canvas?.getContext("2d")];
      if (!this.canvas || !context) return;
      [this.canvas.width, this.canvas.height] = [frame.width * devicePixelRatio, frame.height * devicePixelRatio];
      this.canvas.style.height = `${frame.height}px`;
      context.scale(devicePixelRatio, devicePixelRatio);
      new Painter(context, frame).paint(this.lanes);
    });
  }

  /**
   * @param {number} from
   * @param {number} width
   */
  look(from, width) {
    const shown = Math.max(width, NARROWEST_US);
    const start = Math.max(0, Math.min(from, this.length - shown));
    this.range = shown < this.length ? [Math.round(start), Math.round(start + shown)] : null;
    this.redraw();
    this.onChange();
  }

  /**
   * @param {number} factor
   * @param {number} [around] the moment that stays in its place
   */
  zoom(factor, around) {
    const { from, to, bar } = this.frame();
    const middle = bar ? (bar.start + bar.end) / 2 : -1;
    const fixed = around ?? (middle >= from && middle <= to ? middle : (from + to) / 2);
    this.look(fixed - (fixed - from) * factor, (to - from) * factor);
  }

  /**
   * Selects, and brings the selection into view.
   * @param {Choice | null} choice
   */
  choose(choice) {
    this.choice = choice;
    const { lane, bar, from, to, scroll, height } = this.frame();
    if (lane && this.scroller) {
      this.scroller.scrollTop = Math.min(lane.top, Math.max(scroll, lane.top + lane.height + AXIS_HEIGHT - height));
      const state = bar && `, ${bar.state.label}, ${bar.outcome}, ${duration((bar.end - bar.start) / 1000)}`;
      this.onSpeak(lane.minion.id + (state ?? `, ${lane.minion.status}`));
    }
    if (bar && (bar.end < from || bar.start > to)) this.look(bar.start - (to - from) / 4, to - from);
    this.redraw();
    this.onChange();
  }

  /** @param {MouseEvent} event */
  under(event) {
    const { left, right, from, to, scroll } = this.frame();
    const box = /** @type {Element} */ (event.target).getBoundingClientRect();
    const [x, y] = [event.clientX - box.left, event.clientY - box.top - AXIS_HEIGHT];
    const perPixel = (to - from) / (right - left);
    const time = from + (x - left) * perPixel;
    const lane = y < 0 ? undefined : this.lanes.find((lane) => lane.top + lane.height > y + scroll);
    if (!lane || x < left) return { lane, time, perPixel };
    const depth = (y + scroll - lane.top - LANE_PADDING) / (lane.height - 2 * LANE_PADDING);
    const row = Math.max(0, Math.min(lane.rows - 1, Math.floor(depth * lane.rows)));
    const inRow = lane.bars.filter((bar) => bar.row === row);
    return { lane, time, perPixel, bar: nearestBar(inRow, time, 5 * perPixel) };
  }

  /** @param {HTMLCanvasElement} canvas */
  listenToPointer(canvas) {
    /** @type {{x: number, from: number, to: number, moved: boolean} | null} */
    let drag = null;
    canvas.addEventListener("pointerdown", (event) => {
      const { from, to } = this.frame();
      drag = { x: event.clientX, from, to, moved: false };
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", (event) => {
      if (!drag || event.buttons !== 1) return this.hover(event);
      drag.moved ||= Math.abs(event.clientX - drag.x) > 4;
      if (drag.moved) this.look(drag.from - (event.clientX - drag.x) * this.under(event).perPixel, drag.to - drag.from);
    });
    canvas.addEventListener("pointerleave", () => this.onHover(null));
    canvas.addEventListener("click", (event) => {
      const { lane, bar } = this.under(event);
      if (drag?.moved || !lane) return;
      const choice = { minion: lane.minion.id, index: bar?.index };
      this.onHover(null);
      this.choose(choice);
      this.onOpen(choice, false);
    });
    const onWheel = (/** @type {WheelEvent} */ event) => {
      const [{ from, to }, { time, perPixel }] = [this.frame(), this.under(event)];
      if (event.ctrlKey || event.metaKey) this.zoom(2 ** Math.max(-0.5, Math.min(0.5, event.deltaY / 100)), time);
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.look(from + event.deltaX * perPixel, to - from);
      else return;
      event.preventDefault();
    };
    canvas.addEventListener("wheel", onWheel, { passive: false });
  }

  /** @param {PointerEvent} event */
  hover(event) {
    const { lane, bar } = this.under(event);
    /** @type {HTMLElement} */ (event.target).style.cursor = lane ? "pointer" : "";
    this.onHover(lane ? { lane, bar, x: event.clientX, y: event.clientY } : null);
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const { lane, bar } = this.frame();
    const bars = (lane ?? this.lanes.at(0))?.bars ?? [];
    const toBar = (/** @type {number} */ place) => {
      const minion = (lane ?? this.lanes.at(0))?.minion.id;
      if (minion) this.choose({ minion, index: bars[Math.min(place, bars.length - 1)]?.index });
    };
    const toLane = (/** @type {number} */ step) => {
      const next = this.lanes.at(
        lane ? Math.max(0, Math.min(this.lanes.length - 1, this.lanes.indexOf(lane) + step)) : 0,
      );
      const twin =
        bar && (next?.bars.find((other) => other.state === bar.state) ?? nearestBar(next?.bars ?? [], bar.start));
      if (next) this.choose({ minion: next.minion.id, index: twin?.index });
    };
    const place = bar ? bars.indexOf(bar) : -1;
    /** @type {Record<string, (() => void) | undefined>} */
    const actions = {
      ArrowRight: () => toBar(place + 1),
      ArrowLeft: () => toBar(place - 1),
      Home: () => toBar(0),
      End: () => toBar(Infinity),
      ArrowDown: () => toLane(1),
      ArrowUp: () => toLane(-1),
      PageDown: () => toLane(20),
      PageUp: () => toLane(-20),
      Enter: () => this.choice && this.onOpen(this.choice, true),
      Escape: () => this.choose(null),
      f: () => this.nextFailure(),
      F: () => this.nextFailure(),
      "+": () => this.zoom(0.5),
      "=": () => this.zoom(0.5),
      "-": () => this.zoom(2),
      0: () => this.look(0, this.length),
    };
    const action = actions[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  nextFailure() {
    const all = failures(this.lanes);
    const { lane, bar } = this.frame();
    const next = all.at((all.findIndex((one) => one.lane === lane && one.bar === bar) + 1) % all.length);
    if (next) this.choose({ minion: next.lane.minion.id, index: next.bar?.index });
  }
}

/**
 * Each failed state, and each host that failed without one.
 * @param {Lane[]} lanes
 * @returns {{lane: Lane, bar?: Bar}[]}
 */
function failures(lanes) {
  return lanes.flatMap((lane) => {
    const failed = lane.bars.filter((bar) => bar.outcome === "failed").map((bar) => ({ lane, bar }));
    return failed.length === 0 && isFailure(lane.minion.status) ? [{ lane }] : failed;
  });
}
