// One job: its timeline, its failures and its slowest states. The exported file shows the same.

import { hostDetails, stateDetails } from "./details.js";
import { badge, button, card, el, empty, fill, link, meter, muted, problem, table, tile } from "./dom.js";
import { count, duration, isActive, isFailure, moment } from "./format.js";
import { lanesOf } from "./lanes.js";
import { here, varied } from "./links.js";
import { Timeline, failures, legend } from "./timeline.js";

/** @import { Details } from "./details.js" */
/** @import { Child } from "./dom.js" */
/** @import { Chart, Lane, StateSummary } from "./lanes.js" */
/** @import { View } from "./links.js" */

/**
 * @typedef {object} JobSource
 * @property {Chart} chart
 * @property {() => Promise<Chart>} [reload] absent where the job cannot change
 * @property {(minion: string) => Promise<Details>} details
 * @property {(chart: Chart, isRunning: boolean) => Child[]} [actions]
 */

const ROWS_SHOWN = 10;
const QUICKEST_RELOAD_MS = 400;

/** @implements {View} */
export class JobView {
  /** @type {Lane[]} */
  lanes = [];
  /** @type {{minion: string, details: Promise<Details>} | null} */
  opened = null;
  isLoading = false;
  isStale = false;
  /** @type {number | undefined} */
  addressTimer;

  heading = el("header", { class: "heading" });
  notice = el("div");
  tiles = el("div", { class: "tiles" });
  filter = el("input", { type: "search", placeholder: "Filter hosts", "aria-label": "Filter hosts" });
  order = el(
    "select",
    { "aria-label": "Order of hosts" },
    el("option", { value: "" }, "Slowest first"),
    el("option", { value: "failed" }, "Failed first"),
    el("option", { value: "name" }, "By name"),
  );
  panel = el("aside", { class: "card panel", tabindex: "-1", "aria-label": "Details", hidden: true });
  legend = legend();
  findings = el("div", { class: "columns" });

  /**
   * @param {HTMLElement} root
   * @param {JobSource} source
   * @param {AbortSignal} gone
   */
  constructor(root, source, gone) {
    this.source = source;
    this.gone = gone;
    this.chart = source.chart;
    this.timeline = new Timeline(gone, {
      changed: () => this.onTimelineChange(),
      opened: (_, byKey) => byKey && this.panel.focus(),
    });
    this.filter.addEventListener("input", () => this.arrange());
    this.order.addEventListener("change", () => this.arrange());
    this.panel.addEventListener("keydown", (event) => event.key === "Escape" && this.closePanel());
    const tools = el(
      "div",
      { class: "tools" },
      el("h2", {}, "Timeline"),
      this.filter,
      this.order,
      this.timeline.zoomButtons(),
    );
    const chart = el("section", { class: "card", "aria-label": "Timeline" }, tools, this.timeline.element, this.legend);
    root.replaceChildren(
      this.heading,
      this.notice,
      this.tiles,
      el("div", { class: "split" }, chart, this.panel),
      this.findings,
    );
    this.render();
    this.update();
    if (this.isRunning()) this.reload();
  }

  isRunning() {
    return this.chart.minions.some((minion) => isActive(minion.status));
  }

  update() {
    const { params } = here();
    const [minion, state, from, to] = ["minion", "state", "from", "to"].map((name) => params.get(name));
    [this.filter.value, this.order.value] = [params.get("hosts") ?? "", params.get("order") ?? ""];
    if (minion && !minion.toLowerCase().includes(this.filter.value.trim().toLowerCase())) this.filter.value = "";
    this.arrange();
    const isZoomed = Number(from) >= 0 && Number(to) > Number(from);
    this.timeline.look(isZoomed ? Number(from) : 0, isZoomed ? Number(to) - Number(from) : Infinity);
    this.timeline.choose(minion ? { minion, index: state ? Number(state) : undefined } : null);
    if (minion) this.panel.focus();
  }

  /** @param {Set<string>} jids */
  refresh(jids) {
    const mayChange = this.chart.minions.some(({ status }) =>
      ["waiting", "queued", "running", "offline", "lost"].includes(status),
    );
    if (mayChange && jids.has(this.chart.job.jid)) this.reload();
  }

  /** Follows the job to its end. The larger it is, the less often it is fetched. */
  async reload() {
    this.isStale = true;
    if (this.isLoading || !this.source.reload) return;
    this.isLoading = true;
    let pause = QUICKEST_RELOAD_MS;
    while (this.isStale) {
      await new Promise((resume) => setTimeout(resume, pause));
      if (this.gone.aborted) return;
      if (document.hidden) continue;
      const started = performance.now();
      this.isStale = false;
      try {
        const chart = await this.source.reload();
        if (this.gone.aborted) return;
        const status = (/** @type {Chart} */ of) => of.minions.find(({ id }) => id === this.opened?.minion)?.status;
        if (isActive(status(chart) ?? "") || status(chart) !== status(this.chart)) this.opened = null;
        this.chart = chart;
        this.render();
        fill(this.notice);
        pause = Math.max(QUICKEST_RELOAD_MS, 2 * (performance.now() - started));
      } catch (error) {
        fill(this.notice, problem(error));
        pause = 5 * QUICKEST_RELOAD_MS;
      }
      this.isStale ||= this.isRunning();
    }
    this.isLoading = false;
  }

  render() {
    const { chart } = this;
    const statuses = chart.minions.map((minion) => minion.status);
    const ending = statuses.every((status) => status === "succeeded") ? "succeeded" : "incomplete";
    const status = this.isRunning() ? "running" : statuses.some(isFailure) ? "failed" : ending;
    const { jid, target, target_type: kind, user, created } = chart.job;
    document.title = `${chart.job.function} ${status} · Brine`;
    const about = [
      "Target ",
      el("code", {}, target.slice(0, 200)),
      kind !== "glob" && ` (${kind})`,
      ` · by ${user} · `,
      moment(created),
      ` · Job ${jid}`,
    ];
    fill(
      this.heading,
      el("div", {}, el("h1", {}, el("span", {}, chart.call), badge(status)), el("p", { class: "muted" }, ...about)),
      el("div", { class: "actions" }, ...(this.source.actions?.(chart, this.isRunning()) ?? [])),
    );
    this.lanes = lanesOf(chart);
    this.legend.classList.toggle("stateless", !chart.job.function.startsWith("state."));
    fill(this.tiles, ...figures(chart, this.lanes));
    fill(this.findings, failureCard(this.lanes), causeCard(chart), slowestCard(chart, this.lanes));
    this.arrange();
  }

  arrange() {
    const wanted = this.filter.value.trim().toLowerCase();
    const lanes = this.lanes.filter((lane) => lane.minion.id.toLowerCase().includes(wanted));
    const hasFailed = (/** @type {Lane} */ lane) => Number(isFailure(lane.minion.status));
    // Hosts that are still at work all count as equally slow, so that their lanes stay where they are.
    const took = (/** @type {Lane} */ { minion }) =>
      isActive(minion.status) ? Number.MAX_SAFE_INTEGER : minion.end_us;
    if (this.order.value !== "name") lanes.sort((one, other) => took(other) - took(one));
    if (this.order.value === "failed") lanes.sort((one, other) => hasFailed(other) - hasFailed(one));
    this.timeline.show(lanes, this.chart.wall_ms * 1000);
    this.onTimelineChange();
  }

  /** It waits for a pause, since a browser limits how often the address may change, and a held key repeats. */
  onTimelineChange() {
    this.panel.hidden = !this.timeline.choice;
    clearTimeout(this.addressTimer);
    const { path } = here();
    this.addressTimer = setTimeout(() => {
      if (this.gone.aborted || here().path !== path) return;
      const { choice, range } = this.timeline;
      const view = { hosts: this.filter.value, order: this.order.value, from: range?.[0], to: range?.[1] };
      const address = varied({ minion: choice?.minion, state: choice?.index, ...view });
      if (address !== (location.hash || "#")) history.replaceState(null, "", address);
      this.showDetails();
    }, 60);
  }

  closePanel() {
    this.timeline.choose(null);
    this.timeline.scroller.focus();
  }

  async showDetails() {
    const { choice } = this.timeline;
    if (!choice) return fill(this.panel);
    const { minion, index } = choice;
    if (this.opened?.minion !== minion) this.opened = { minion, details: this.source.details(minion) };
    let content;
    try {
      const host = await this.opened.details;
      const state = host.states.find((state) => state.index === index);
      if (index !== undefined && !state) throw new Error(`there are no details of this state on ${minion}`);
      content = state ? stateDetails(host, state) : hostDetails(host);
    } catch (error) {
      [this.opened, content] = [null, [problem(error)]];
    }
    const close = button("×", () => this.closePanel(), { class: "close", "aria-label": "Close the details" });
    if (choice === this.timeline.choice) fill(this.panel, close, ...content);
  }
}

/**
 * @param {Chart} chart
 * @param {Lane[]} lanes
 */
function figures(chart, lanes) {
  /** @type {Map<string, number>[]} */
  const [hosts, states] = [new Map(), new Map()];
  for (const { minion, bars } of lanes) {
    hosts.set(minion.status, (hosts.get(minion.status) ?? 0) + 1);
    for (const { outcome } of bars) states.set(outcome, (states.get(outcome) ?? 0) + 1);
  }
  const listed = (/** @type {Map<string, number>} */ tally) =>
    [...tally].map(([name, number]) => `${number.toLocaleString("en")} ${name.replace("_", " ")}`).join(", ");
  const planned = lanes.reduce((sum, lane) => sum + (lane.minion.planned ?? 0), 0);
  const done = lanes.reduce((sum, lane) => sum + lane.bars.length, 0) - (states.get("running") ?? 0);
  const progress =
    done < planned ? `${done.toLocaleString("en")} of ${planned.toLocaleString("en")}` : done.toLocaleString("en");
  const failed = lanes.filter((lane) => isFailure(lane.minion.status)).length;
  const slowest = lanes.find((lane) => lane.slowest);
  return [
    tile("Wall time", duration(chart.wall_ms), { note: slowest && `set by ${slowest.minion.id}` }),
    tile("Hosts", lanes.length.toLocaleString("en"), { note: listed(hosts) }),
    planned > 0 && tile("States", progress, { note: listed(states) }),
    tile("Failed hosts", failed, {
      bad: failed > 0,
      note: states.has("failed") && count(states.get("failed") ?? 0, "failed state"),
    }),
  ];
}

/** @param {Lane[]} lanes */
function failureCard(lanes) {
  /** @type {Map<StateSummary | string, ReturnType<typeof failures>>} */
  const groups = new Map();
  for (const failure of failures(lanes)) {
    const cause = failure.bar?.state ?? failure.lane.minion.status;
    if (!groups.get(cause)?.push(failure)) groups.set(cause, [failure]);
  }
  const rows = [...groups].slice(0, 5 * ROWS_SHOWN).map(([cause, hits]) => {
    const links = hits
      .slice(0, 6)
      .map(({ lane, bar }) => link(varied({ minion: lane.minion.id, state: bar?.index }), lane.minion.id));
    const hosts = el("span", { class: "list" }, ...links, hits.length > 6 && muted(`and ${hits.length - 6} more`));
    return [typeof cause === "string" ? badge(cause) : stateName(cause, cause.id), hosts];
  });
  const others = groups.size > rows.length && empty(`And ${groups.size - rows.length} more.`);
  return rows.length > 0 && card("Failures", table(["What", "Hosts"], rows), others);
}

/**
 * @param {StateSummary} state
 * @param {Child} name
 */
function stateName(state, name) {
  return el("span", { class: "stacked" }, name, el("small", {}, `${state.function} · ${state.file}:${state.line}`));
}

/** @param {Chart} chart */
function causeCard(chart) {
  const marked = (/** @type {string} */ text) =>
    text.split("`").map((part, place) => (place % 2 ? el("code", {}, part) : part));
  const rows = chart.causes
    .slice(0, ROWS_SHOWN)
    .map(([text, cost]) => [duration(cost), el("span", { class: "cause" }, ...marked(text))]);
  return rows.length > 0 && card("Where the time went", table([">Cost", "Cause"], rows));
}

/**
 * @param {Chart} chart
 * @param {Lane[]} lanes
 */
function slowestCard(chart, lanes) {
  const rows = chart.states.slice(0, ROWS_SHOWN).map((state) => {
    const minion = state.slowest_minion;
    const bar = lanes.find((lane) => lane.minion.id === minion)?.bars.find((bar) => bar.state === state);
    const name = stateName(state, link(varied({ minion, state: bar?.index }), state.id));
    return [name, duration(state.p50_ms), duration(state.max_ms), meter(state.max_ms / chart.states[0].max_ms), minion];
  });
  return rows.length > 0 && card("Slowest states", table(["State", ">Median", ">Slowest", "", "On"], rows));
}
