// Two runs on one scale, and what differs between them.

import { h } from "preact";
import { useMemo } from "preact/hooks";

import { get } from "./api.js";
import { badge, card, code, el, heading, link, muted, notice, stacked, tile } from "./dom.js";
import { commit, count, duration, moment, source } from "./format.js";
import { lanesOf } from "./lanes.js";
import { jobLink } from "./links.js";
import { longTable } from "./lists.js";
import { useLoad, whenLoaded } from "./load.js";
import { Timeline } from "./timeline.js";
import { TimelineView, legend, zoomButtons } from "./timeline-view.js";

/** @import { Child } from "./dom.js" */
/** @import { Chart } from "./lanes.js" */

/**
 * @typedef {{label: string, file: string, line: number, minion: string, index: number}} Named
 * @typedef {Named & {before_ms: number, after_ms: number}} Shift
 * @typedef {object} Comparison
 * @property {Record<string, {before_ms: number, after_ms: number}>} phases
 * @property {{jid: string, unfinished: number}} before
 * @property {{jid: string, unfinished: number}} after
 * @property {Shift[]} slower
 * @property {Shift[]} faster
 * @property {(Named & {max_ms: number})[]} appeared
 * @property {(Named & {max_ms: number})[]} went
 * @property {{url: string, tree: string, before: string | null, after: string | null}[]} [commits]
 * @property {{saltenv: string, path: string, change: string}[] | null} files
 */

const NOTICEABLE_MS = 20;

/**
 * @param {number} before
 * @param {number} after
 */
function difference(before, after) {
  const tone = Math.abs(after - before) < NOTICEABLE_MS ? "muted" : after > before ? "worse" : "better";
  return el("span", { class: tone }, (after > before ? "+" : "−") + duration(Math.abs(after - before)));
}

/**
 * @template Item
 * @param {string} title
 * @param {string[]} headings
 * @param {Item[]} items
 * @param {(item: Item) => Child[]} row
 */
function listCard(title, headings, items, row) {
  return items.length > 0 && card(title, longTable(headings, items, row, 20));
}

/** @param {{title: string, chart: Chart, length: number}} props */
function Picture({ title, chart, length }) {
  const { jid, created } = chart.job;
  const timeline = useMemo(() => new Timeline(), []);
  const lanes = useMemo(() => lanesOf(chart).sort((one, other) => other.minion.end_us - one.minion.end_us), [chart]);
  timeline.onOpen = ({ minion, index }) => (location.hash = jobLink(jid, { minion, state: index }));
  const about = el("span", { class: "about" }, link(jobLink(jid), chart.call), " · ", moment(created));
  return [
    el("div", { class: "tools" }, el("h2", {}, title), about, zoomButtons(timeline)),
    h(TimelineView, { timeline, lanes, length }),
  ];
}

/** @param {[Comparison, Chart, Chart]} loaded */
function show([{ slower, faster, appeared, went, files, commits = [], phases, ...jobs }, before, after]) {
  const name = (/** @type {Named} */ state, /** @type {Chart} */ { job }) =>
    stacked(link(jobLink(job.jid, { minion: state.minion, state: state.index }), state.label), source(state));
  const shift = (/** @type {Shift} */ state) => [
    name(state, after),
    state.minion,
    `${duration(state.before_ms)} → ${duration(state.after_ms)}`,
    difference(state.before_ms, state.after_ms),
  ];
  const single = (/** @type {Chart} */ chart) => (/** @type {Named & {max_ms: number}} */ state) => [
    name(state, chart),
    state.minion,
    duration(state.max_ms),
  ];
  const cutShort = [jobs.before, jobs.after].filter((job) => job.unfinished > 0);
  const states = `${slower.length} slower, ${faster.length} faster, ${appeared.length} new, ${went.length} gone`;
  const length = Math.max(before.wall_ms, after.wall_ms) * 1000;
  const id = (/** @type {string | null} */ it) => (it ? commit(it) : muted("none"));
  return [
    cutShort.map(({ jid, unfinished }) =>
      notice("warn", `Job ${jid} did not run all its states on ${count(unfinished, "host")}, so not all are compared.`),
    ),
    el(
      "div",
      { class: "tiles" },
      tile("Before", duration(before.wall_ms), { note: count(before.minions.length, "host") }),
      tile("After", duration(after.wall_ms), { note: count(after.minions.length, "host") }),
      tile("Difference", difference(before.wall_ms, after.wall_ms), { note: `States: ${states}` }),
      tile("Files that differ", files?.length ?? "unknown", { note: "Pillar may differ too" }),
    ),
    el(
      "section",
      { class: "card pair", "aria-label": "Timelines" },
      h(Picture, { title: "Before", chart: before, length }),
      h(Picture, { title: "After", chart: after, length }),
      legend(),
    ),
    el(
      "div",
      { class: "columns" },
      listCard("Slower", ["State", "Most on", "?>Time", ">Change"], slower, shift),
      listCard("Faster", ["State", "Most on", "?>Time", ">Change"], faster, shift),
      listCard("Appeared", ["State", "Slowest on", ">Time"], appeared, single(after)),
      listCard("Went", ["State", "Slowest on", ">Time"], went, single(before)),
      listCard("Commits that differ", ["Repository", "Before", "After"], commits, (it) => [
        stacked(it.url, it.tree),
        id(it.before),
        id(it.after),
      ]),
      listCard("Files that differ", ["File", "Environment", "Change"], files ?? [], (file) => [
        code(file.path),
        file.saltenv,
        badge(file.change),
      ]),
      listCard(
        "Phases on the slowest host",
        ["Phase", ">Before", ">After", ">Change"],
        Object.entries(phases).filter(([, times]) => Math.max(times.before_ms, times.after_ms) >= 1),
        ([phase, { before_ms: was, after_ms: is }]) => [
          phase.replace("_", " "),
          duration(was),
          duration(is),
          difference(was, is),
        ],
      ),
    ),
  ];
}

/** @param {{earlier: string, later: string}} props */
export function ComparePage({ earlier, later }) {
  const [one, other] = [earlier, later].map((jid) => `jobs/${encodeURIComponent(jid)}`);
  const load = (/** @type {AbortSignal} */ signal) =>
    Promise.all([
      get(`${one}/compare/${encodeURIComponent(later)}`, signal),
      get(`${one}/timeline`, signal),
      get(`${other}/timeline`, signal),
    ]);
  const loaded = useLoad(one + other, load, { concerns: (_, [, ...charts]) => charts.some((it) => it.job.is_open) });
  return [heading("Two runs compared"), whenLoaded(loaded, show)];
}
