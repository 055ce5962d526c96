// Draws the lanes that are in view, and nothing else, so a frame costs the same for ten hosts as for thousands.

import { visible } from "./dom.js";
import { duration, isActive, isFailure } from "./format.js";
import { LANE_PADDING } from "./lanes.js";

/** @import { Bar, Lane } from "./lanes.js" */

/**
 * @typedef {object} Frame
 * @property {number} width
 * @property {number} height
 * @property {number} left where the names end and time begins
 * @property {number} right
 * @property {number} scroll
 * @property {number} from
 * @property {number} to
 * @property {Lane} [lane] the selected one
 * @property {Bar} [bar]
 */

export const AXIS_HEIGHT = 28;
const FACE = "system-ui, sans-serif";
const SECOND = 1_000_000;
/** The distances between ticks, up to a day. */
const TICK_STEPS = [1, 10, 100, 1000, 10_000, 100_000, SECOND]
  .flatMap((step) => [step, 2 * step, 5 * step])
  .concat([10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 86_400].map((seconds) => seconds * SECOND));

/**
 * @param {number} time
 * @param {number} step
 */
function tickLabel(time, step) {
  if (time === 0) return "0";
  if (step >= SECOND && time >= 60 * SECOND) return duration(time / 1000);
  return time >= SECOND ? `${time / SECOND} s` : `${time / 1000} ms`;
}

export class Painter {
  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Frame} frame
   */
  constructor(context, frame) {
    this.context = context;
    this.frame = frame;
    this.style = getComputedStyle(context.canvas);
    /** @type {Map<string, string>} */
    this.colours = new Map();
  }

  /** @param {string} name of a variable in the style sheet */
  use(name) {
    const colour = this.colours.get(name) ?? this.style.getPropertyValue(`--${name.replace("_", "-")}`);
    this.colours.set(name, colour);
    this.context.fillStyle = this.context.strokeStyle = colour;
  }

  /** @param {number} time */
  x(time) {
    const { left, right, from, to } = this.frame;
    return left + ((time - from) / (to - from)) * (right - left);
  }

  /**
   * The part of a span that is in view, as its left edge and its width.
   * @param {number} start
   * @param {number} end
   * @param {number} least
   */
  extent(start, end, least = 1) {
    const { left, right, from, to } = this.frame;
    if (end < from || start > to) return null;
    const edge = Math.max(left, this.x(start));
    const width = Math.min(right, this.x(end)) - edge;
    return { edge, width: Math.max(least, width > 4 ? width - 1 : width) };
  }

  /**
   * @param {string} text
   * @param {number} x
   * @param {number} y
   * @param {number} room
   */
  label(text, x, y, room) {
    let shown = visible(text.slice(0, 200));
    const width = this.context.measureText(shown).width;
    if (width > room) shown = `${shown.slice(0, Math.max(0, Math.floor((shown.length * room) / width) - 2))}…`;
    if (shown.length > 2 || shown === text) this.context.fillText(shown, x, y, room);
  }

  /** @param {Lane[]} lanes */
  paint(lanes) {
    const { context, frame } = this;
    context.textBaseline = "middle";
    this.use("surface");
    context.fillRect(0, 0, frame.width, frame.height);
    const step = TICK_STEPS.find((step) => this.x(frame.from + step) - frame.left >= 84) ?? 10 * 86_400 * SECOND;
    const ticks = [];
    for (let time = Math.ceil(frame.from / step) * step; time <= frame.to; time += step) ticks.push(time);
    this.use("grid");
    for (const time of ticks) context.fillRect(Math.round(this.x(time)), 0, 1, frame.height);
    for (const lane of lanes) {
      const top = AXIS_HEIGHT + lane.top - frame.scroll;
      if (top + lane.height > AXIS_HEIGHT && top < frame.height) this.lane(lane, top);
    }

    this.use("surface");
    context.fillRect(0, 0, frame.width, AXIS_HEIGHT);
    this.use("line");
    context.fillRect(0, AXIS_HEIGHT - 1, frame.width, 1);
    this.use("muted");
    context.font = `11px ${FACE}`;
    context.textAlign = "center";
    for (const time of ticks) context.fillText(tickLabel(time, step), this.x(time), AXIS_HEIGHT / 2);
    context.textAlign = "left";
  }

  /**
   * @param {Lane} lane
   * @param {number} top
   */
  lane(lane, top) {
    const { context, frame } = this;
    const { minion } = lane;
    const rowHeight = (lane.height - 2 * LANE_PADDING) / lane.rows;
    const [inner, middle] = [top + LANE_PADDING, top + lane.height / 2];
    if (lane === frame.lane) {
      this.use("selection");
      context.fillRect(0, top, frame.width, lane.height);
    }
    this.use("grid");
    context.fillRect(0, top + lane.height - 1, frame.width, 1);

    const ending = minion.status === "succeeded" ? "changed" : "would_change";
    const tone = isFailure(minion.status) ? "failed" : isActive(minion.status) ? "running" : ending;
    this.use(minion.status === "succeeded" ? "good" : tone);
    context.beginPath();
    context.arc(18, middle, 3.5, 0, 2 * Math.PI);
    context.fill();
    this.use("text");
    context.font = `${lane.slowest ? 650 : 400} 12px ${FACE}`;
    this.label(minion.id, 29, middle + 0.5, frame.left - 37);
    context.font = `11px ${FACE}`;

    const firstState = lane.bars.at(0)?.start ?? minion.end_us - minion.return_us;
    const isPlainCall = minion.planned === null;
    this.span(0, minion.end_us, "line", middle - 0.5, 1);
    this.span(minion.start_us, firstState, isPlainCall ? tone : "preparing", inner, rowHeight - 1);
    // The more notable go last, so that where many share a pixel those are seen.
    for (const outcome of ["unchanged", "not_run", "changed", "would_change", "running", "failed"]) {
      for (const bar of lane.bars) {
        if (bar.outcome === outcome) this.bar(bar, inner + bar.row * rowHeight, rowHeight - 1);
      }
    }
    if (lane.slowest || lane === frame.lane) {
      for (const bar of lane.bars.filter((bar) => bar.critical)) {
        this.span(bar.start, bar.end, "critical", inner + (bar.row + 1) * rowHeight - 3, 3);
      }
    }
    const chosen = lane === frame.lane && frame.bar && this.extent(frame.bar.start, frame.bar.end, 3);
    if (chosen && frame.bar) {
      this.use("text");
      context.lineWidth = 2;
      context.strokeRect(chosen.edge - 1, inner + frame.bar.row * rowHeight - 1, chosen.width + 2, rowHeight + 1);
    }

    const end = Math.max(this.x(minion.end_us), frame.left) + 8;
    if (end < frame.right + 9) {
      const took = minion.end_us > 0 ? duration(minion.end_us / 1000) : "";
      const status = ["succeeded", "running"].includes(minion.status) ? "" : minion.status.replace("_", " ");
      this.use(isFailure(minion.status) ? "bad" : "muted");
      this.label(`${took} ${status}`.trim(), end, middle + 0.5, frame.width - end - 4);
    }
  }

  /**
   * @param {number} start
   * @param {number} end
   * @param {string} colour
   * @param {number} top
   * @param {number} height
   */
  span(start, end, colour, top, height) {
    const extent = end > start && this.extent(start, end);
    if (!extent) return;
    this.use(colour);
    this.context.fillRect(extent.edge, top, extent.width, height);
  }

  /**
   * @param {Bar} bar
   * @param {number} top
   * @param {number} height
   */
  bar(bar, top, height) {
    const hasFailed = bar.outcome === "failed";
    const extent = this.extent(bar.start, bar.end, hasFailed ? 5 : bar.outcome === "not_run" ? 3 : 1);
    if (!extent) return;
    this.use(bar.outcome);
    // A failure stands taller than the rest, for those who cannot tell it by its colour.
    const extra = hasFailed ? 3 : 0;
    this.context.fillRect(extent.edge, top - extra, extent.width, Math.max(1, height) + 2 * extra);
    if (extent.width > 30 && height >= 12) {
      this.use(["unchanged", "would_change"].includes(bar.outcome) ? "on-light" : "on-dark");
      this.label(bar.state.label, extent.edge + 5, top + height / 2, extent.width - 9);
    }
  }
}
