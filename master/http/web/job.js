// One job: what it was, its timeline and its findings. The exported file shows the same.

import { h } from "preact";
import { useEffect, useLayoutEffect, useMemo, useRef } from "preact/hooks";

import { hostDetails, stateDetails } from "./details.js";
import { badge, button, capital, code, el, empty, heading, notice, problem, sentence } from "./dom.js";
import { causeCard, figures, hostsCard, slowestCard, statesCard } from "./findings.js";
import { commit, count, duration, globTest, isActive, isFailure, moment } from "./format.js";
import { bound, searchBox, select } from "./forms.js";
import { lanesOf } from "./lanes.js";
import { here, replaceParams } from "./links.js";
import { useLoad, whenLoaded } from "./load.js";
import { Timeline } from "./timeline.js";
import { TimelineView, legend, zoomButtons } from "./timeline-view.js";

/** @import { Details, JobAddress } from "./details.js" */
/** @import { Child } from "./dom.js" */
/** @import { Chart, Lane } from "./lanes.js" */

/**
 * @typedef {object} JobSource
 * @property {(minion: string, signal: AbortSignal) => Promise<Details>} details
 * @property {JobAddress} address
 * @property {string} missing why a state that has a bar may have no details
 */

/** A browser limits how often the address may change, and a held key repeats. */
const ADDRESS_PAUSE_MS = 60;

/** @param {Chart} chart */
function statusOf({ job, minions }) {
  const statuses = new Set(minions.map((minion) => minion.status));
  if ([...statuses].some(isActive)) return "running";
  if (job.killed_by.length > 0) return "killed";
  const failure = ["failed", "interrupted", "timed_out", "killed"].find((status) => statuses.has(status));
  if (failure) return failure;
  if (job.is_open) return "waiting";
  if (statuses.has("skipped")) return "stopped";
  return statuses.size === 1 && statuses.has("succeeded") ? "succeeded" : "incomplete";
}

/**
 * @param {Chart} chart
 * @param {JobAddress} address
 */
function about({ job }, address) {
  const related = (/** @type {string} */ words, /** @type {string | null | undefined} */ jid) =>
    jid && [` · ${words} `, el("a", { href: address(jid) }, jid)];
  const target = job.target.length > 200 ? `${job.target.slice(0, 200)}…` : job.target;
  return [
    job.target !== "_master" && ["Target ", code(target), job.target_type !== "glob" && ` (${job.target_type})`, " · "],
    `by ${job.user} · `,
    moment(job.created),
    ` · Job ${job.jid}`,
    job.commits.map((id) => [" · commit ", commit(id)]),
    related("step of the orchestration", job.parent),
    related("retry of", job.retry_of),
    related("applies the plan", job.plan),
  ];
}

/**
 * @param {Chart} chart
 * @param {JobAddress} address
 */
function notices({ job, minions }, address) {
  const { rollout } = job;
  const settings = rollout && [
    rollout.canary && `canary ${rollout.canary}`,
    rollout.batch && `batches of ${rollout.batch}`,
    rollout.batch_wait_ms > 0 && `${duration(rollout.batch_wait_ms)} between hosts`,
    rollout.max_failures === "0" ? "stops at the first failure" : `tolerates ${rollout.max_failures ?? "all"} failures`,
  ];
  const stopped = minions.find((minion) => minion.status === "skipped")?.error;
  return [
    job.cause && notice("plain", sentence(`Started by ${job.cause}.`)),
    settings && notice("plain", `Rollout: ${settings.filter(Boolean).join(", ")}.`),
    job.repeats.map(({ jid, is_retry: isRetry, minions }) =>
      notice(
        "plain",
        `${isRetry ? "Retried" : "Applied"} on ${count(minions.length, "host")} by job `,
        el("a", { href: address(jid) }, jid),
        ".",
      ),
    ),
    job.killed_by.length > 0 && notice("bad", `Killed by ${job.killed_by.join(" and ")}.`),
    stopped && notice("warn", sentence(`${capital(stopped)}.`)),
  ];
}

/**
 * The lanes that the filters in the address leave, in their order. The selected host is always among them.
 * @param {Lane[]} lanes
 */
function arranged(lanes) {
  const [hosts, status, order, chosen] = ["hosts", "status", "order", "minion"].map((name) => here().params.get(name));
  const wanted = hosts?.trim() ?? "";
  const matches = globTest(/[*?[]/.test(wanted) ? wanted : `*${wanted}*`, "i");
  const shown = lanes.filter(
    ({ minion }) => minion.id === chosen || (matches(minion.id) && (!status || minion.status === status)),
  );
  // Hosts that are still at work all count as equally slow, so that their lanes stay where they are.
  const took = (/** @type {Lane} */ { minion }) => (isActive(minion.status) ? Number.MAX_SAFE_INTEGER : minion.end_us);
  const hasFailed = (/** @type {Lane} */ lane) => Number(isFailure(lane.minion.status));
  if (order !== "name") shown.sort((one, other) => took(other) - took(one));
  if (order === "failed") shown.sort((one, other) => hasFailed(other) - hasFailed(one));
  return shown;
}

/** @param {Chart} chart */
function filters(chart) {
  const param = (/** @type {string} */ name) =>
    bound(here().params.get(name) ?? "", (value) => replaceParams({ [name]: value, minion: null, state: null }));
  const statuses = new Set([...chart.minions.map((minion) => minion.status), here().params.get("status") ?? ""]);
  /** @type {[string, string][][]} */
  const [byStatus, orders] = [
    [["", "Any status"]],
    [
      ["", "Slowest first"],
      ["failed", "Failed first"],
      ["name", "By name"],
    ],
  ];
  for (const status of statuses) if (status) byStatus.push([status, capital(status.replace("_", " "))]);
  return [
    searchBox("Filter hosts", "Hosts, such as web*", param("hosts")),
    select(byStatus, { "aria-label": "Status of hosts", ...param("status") }),
    select(orders, { "aria-label": "Order of hosts", ...param("order") }),
  ];
}

/** @param {{chart: Chart, source: JobSource, minion: string, index?: number}} props */
function HostOrState({ chart, source, minion, index }) {
  const status = chart.minions.find(({ id }) => id === minion)?.status ?? "";
  const loaded = useLoad(status, (signal) => source.details(minion, signal), {
    concerns: ({ hasReconnected }) => Boolean(hasReconnected),
    isMoving: (host) => isActive(host.status),
  });
  return whenLoaded({ ...loaded, isStale: false }, (host) => {
    if (index === undefined) return hostDetails(host, chart.job.function, source.address);
    const state = host.states.find((state) => state.index === index);
    if (state) return el("div", { key: index }, stateDetails(host, state, source.address));
    return isActive(host.status) ? empty("Loading…") : problem(source.missing);
  });
}

/** The timeline's selection and zoom, which the address holds. */
function useTimeline() {
  const [timeline, timer] = [useMemo(() => new Timeline(), []), useRef(0)];
  const [minion, state, from, to] = ["minion", "state", "from", "to"].map((name) => here().params.get(name));
  const index = /^\d+$/.test(state ?? "") ? Number(state) : undefined;
  timeline.onChange = () => {
    clearTimeout(timer.current);
    const { path } = here();
    timer.current = setTimeout(() => {
      const { choice, range } = timeline;
      if (here().path !== path) return;
      replaceParams({ minion: choice?.minion, state: choice?.index, from: range?.[0], to: range?.[1] });
    }, ADDRESS_PAUSE_MS);
  };
  useLayoutEffect(() => {
    const isZoomed = Number(from) >= 0 && Number(to) > Number(from);
    timeline.look(isZoomed ? Number(from) : 0, isZoomed ? Number(to) - Number(from) : Infinity);
  }, [from, to]);
  return { timeline, minion, index };
}

/** @param {{chart: Chart, source: JobSource, lanes: Lane[]}} props */
function TimelineCard({ chart, source, lanes }) {
  const { timeline, minion, index } = useTimeline();
  const panel = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => {
    // A choice that the timeline has not made itself comes from a link, which may be far from the panel.
    if (timeline.choice?.minion === (minion ?? undefined) && timeline.choice?.index === index) return;
    timeline.choose(minion ? { minion, index } : null);
    panel.current?.focus();
  }, [minion, index]);
  timeline.onOpen = (_, byKey) => byKey && setTimeout(() => panel.current?.focus(), 2 * ADDRESS_PAUSE_MS);
  const close = () => {
    timeline.choose(null);
    timeline.scroller?.focus();
  };
  const onKeyDown = (/** @type {KeyboardEvent} */ event) => event.key === "Escape" && close();
  const shown = arranged(lanes);
  return el(
    "div",
    { class: "split" },
    el(
      "section",
      { class: "card", "aria-label": "Timeline" },
      el("div", { class: "tools" }, el("h2", {}, "Timeline"), filters(chart), zoomButtons(timeline)),
      h(TimelineView, { timeline, lanes: shown, length: chart.wall_ms * 1000 }),
      shown.length === 0 && empty("No host matches."),
      legend(chart.states.length > 0),
    ),
    minion &&
      el(
        "aside",
        { ref: panel, class: "card panel", tabindex: -1, "aria-label": "Details", onKeyDown },
        button("×", close, { class: "close", "aria-label": "Close the details" }),
        h(HostOrState, { key: minion, chart, source, minion, index }),
      ),
  );
}

/** @param {{chart: Chart, source: JobSource, actions?: Child, warnings?: Child, results?: Child}} props */
export function JobView({ chart, source, actions, warnings, results }) {
  const [lanes, status] = [useMemo(() => lanesOf(chart), [chart]), statusOf(chart)];
  useEffect(() => void (document.title = `${chart.job.function} ${status} · Brine`), [status]);
  const title = [el("span", {}, chart.call), badge(status), chart.job.is_plan && badge("dry", "dry run")];
  return el(
    "div",
    {},
    heading(title, { about: about(chart, source.address), actions }),
    el("div", {}, notices(chart, source.address), warnings),
    el("div", { class: "tiles" }, figures(chart, lanes)),
    results,
    h(TimelineCard, { chart, source, lanes }),
    el(
      "div",
      { class: "columns" },
      statesCard("Failures", lanes, "failed"),
      hostsCard(lanes),
      statesCard("Not run, since a requisite failed", lanes, "not_run"),
      causeCard(chart),
      slowestCard(chart, lanes),
    ),
  );
}
