// Two runs on one scale, and what differs between them.

import { get } from "./api.js";
import { badge, card, el, empty, link, table, tile } from "./dom.js";
import { count, duration, moment } from "./format.js";
import { lanesOf } from "./lanes.js";
import { jobLink } from "./links.js";
import { Timeline, legend } from "./timeline.js";

/** @import { Child } from "./dom.js" */
/** @import { Chart } from "./lanes.js" */

/**
 * @typedef {{p50_ms: number, max_ms: number}} Times
 * @typedef {{id: string, sls: string}} Named
 * @typedef {object} Comparison
 * @property {Record<string, {before_ms: number, after_ms: number}>} phases
 * @property {(Named & {before: Times, after: Times})[]} slower
 * @property {(Named & {before: Times, after: Times})[]} faster
 * @property {(Named & Times)[]} appeared
 * @property {(Named & Times)[]} went
 * @property {{saltenv: string, path: string, change: string}[] | null} files
 */

const LONGEST_LIST = 50;

/**
 * @param {number} before
 * @param {number} after
 */
function difference(before, after) {
  const sign = after > before ? "+" : "−";
  const isNoticeable = Math.abs(after - before) >= 20;
  const tone = isNoticeable ? (after > before ? "worse" : "better") : "muted";
  return el("span", { class: tone }, sign + duration(Math.abs(after - before)));
}

/**
 * @param {string} title
 * @param {string[]} headings
 * @param {Child[][]} rows
 */
function listCard(title, headings, rows) {
  const others = rows.length > LONGEST_LIST && empty(`And ${rows.length - LONGEST_LIST} more.`);
  return rows.length > 0 && card(title, table(headings, rows.slice(0, LONGEST_LIST)), others);
}

/**
 * @param {HTMLElement} root
 * @param {string} earlier
 * @param {string} later
 * @param {AbortSignal} gone
 */
export async function compareView(root, earlier, later, gone) {
  document.title = "Two runs · Brine";
  const [one, other] = [earlier, later].map(encodeURIComponent);
  /** @type {[Comparison, Chart, Chart]} */
  const [comparison, before, after] = await Promise.all([
    get(`jobs/${one}/compare/${other}`),
    get(`jobs/${one}/timeline`),
    get(`jobs/${other}/timeline`),
  ]);

  const picture = (/** @type {string} */ title, /** @type {Chart} */ chart) => {
    const { jid, created } = chart.job;
    const timeline = new Timeline(gone, {
      opened: ({ minion, index }) => (location.hash = jobLink(jid, { minion, state: index })),
    });
    const lanes = lanesOf(chart).sort((a, b) => b.minion.end_us - a.minion.end_us);
    timeline.show(lanes, Math.max(before.wall_ms, after.wall_ms) * 1000);
    const about = el("span", { class: "about" }, link(jobLink(jid), chart.call), " · ", moment(created));
    return [el("div", { class: "tools" }, el("h2", {}, title), about, timeline.zoomButtons()), timeline.element];
  };
  const name = (/** @type {Named} */ state) => el("span", { class: "stacked" }, state.id, el("small", {}, state.sls));
  const change = (/** @type {Comparison["slower"][0]} */ state) => [
    name(state),
    `${duration(state.before.p50_ms)} → ${duration(state.after.p50_ms)}`,
    `${duration(state.before.max_ms)} → ${duration(state.after.max_ms)}`,
    difference(state.before.max_ms, state.after.max_ms),
  ];
  const single = (/** @type {Named & Times} */ state) => [name(state), duration(state.p50_ms), duration(state.max_ms)];
  const { slower, faster, appeared, went, files } = comparison;
  const phases = Object.entries(comparison.phases)
    .filter(([, times]) => Math.max(times.before_ms, times.after_ms) >= 1)
    .map(([phase, { before_ms: was, after_ms: is }]) => [
      phase.replace("_", " "),
      duration(was),
      duration(is),
      difference(was, is),
    ]);
  const states = `${slower.length} slower, ${faster.length} faster, ${appeared.length} new, ${went.length} gone`;

  root.replaceChildren(
    el("header", { class: "heading" }, el("h1", {}, "Two runs compared")),
    el(
      "div",
      { class: "tiles" },
      tile("Before", duration(before.wall_ms), { note: count(before.minions.length, "host") }),
      tile("After", duration(after.wall_ms), { note: count(after.minions.length, "host") }),
      tile("Difference", difference(before.wall_ms, after.wall_ms), { note: `States: ${states}` }),
      tile("Files that differ", files?.length ?? "unknown", { note: "Pillar is not kept, and may differ too" }),
    ),
    el(
      "section",
      { class: "card pair", "aria-label": "Timelines" },
      ...picture("Before", before),
      ...picture("After", after),
      legend(),
    ),
    el(
      "div",
      { class: "columns" },
      listCard("Slower", ["State", ">Median", ">Slowest", ">Change"], slower.map(change)),
      listCard("Faster", ["State", ">Median", ">Slowest", ">Change"], faster.map(change)),
      listCard("Appeared", ["State", ">Median", ">Slowest"], appeared.map(single)),
      listCard("Went", ["State", ">Median", ">Slowest"], went.map(single)),
      listCard(
        "Files that differ",
        ["File", "Environment", "Change"],
        (files ?? []).map((file) => [el("code", {}, file.path), file.saltenv, badge(file.change)]),
      ),
      listCard("Phases on the slowest host", ["Phase", ">Before", ">After", ">Change"], phases),
    ),
  );
  return undefined;
}
