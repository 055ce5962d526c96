// The list of jobs, from which two can be picked to compare.

import { useState } from "preact/hooks";

import { request } from "./api.js";
import { badge, button, capital, el, empty, heading, inline, link, muted, pager, stacked, table } from "./dom.js";
import { ago, callText, duration, figure, isActive } from "./format.js";
import { form, searchBox, select, useFilters } from "./forms.js";
import { here, jobLink, minionLink, varied, withQuery } from "./links.js";
import { useLoad, whenLoaded } from "./load.js";

/** @import { Child } from "./dom.js" */
/** @import { Call } from "./lanes.js" */

/** @typedef {Call & {statuses: Record<string, number>, wall_ms: number | null, changed: number | null}} JobSummary */

const JOBS_PER_PAGE = 50;
const STATUSES =
  "running queued waiting succeeded failed timed_out killed interrupted skipped offline lost expired".split(" ");

/**
 * @param {Record<string, number>} statuses
 * @param {boolean} isOfOne
 */
export function statusCounts(statuses, isOfOne = false) {
  return Object.entries(statuses).map(([status, number]) =>
    badge(status, isOfOne ? status : `${figure(number)} ${status}`),
  );
}

/**
 * @param {JobSummary} job
 * @param {string | null} only the one host that the job was counted for
 * @returns {Child[]}
 */
export function jobRow(job, only) {
  const hasEnded = !Object.keys(job.statuses).some(isActive);
  const isDry = Boolean(job.kwargs.test) || job.function === "state.test";
  const changed = Boolean(job.changed) && muted(`${figure(job.changed ?? 0)} ${isDry ? "would change" : "changed"}`);
  return [
    stacked(el("a", { class: "clipped", href: jobLink(job.jid, { minion: only }) }, callText(job)), job.jid),
    el("code", { class: "clipped" }, job.target.slice(0, 200)),
    inline(statusCounts(job.statuses, only !== null), changed),
    hasEnded && job.wall_ms !== null && duration(job.wall_ms),
    ago(job.created),
    el("span", { class: "muted clipped", title: job.cause }, job.user),
  ];
}

/** @param {Record<string, string>} filters */
function nothingFound(filters) {
  const exact = ["function", "minion"].find((name) => filters[name] && !/[*?]/.test(filters[name]));
  if (!exact) return empty(Object.values(filters).some(Boolean) ? "No job matches." : "No jobs.");
  const wider = `*${filters[exact]}*`;
  return empty(`No job matches. A ${exact} is matched as a whole: try `, link(varied({ [exact]: wider }), wider), ".");
}

/**
 * The API pages only towards older jobs, so the address keeps where each newer page began.
 * @param {JobSummary[]} jobs
 * @param {boolean} hasMore
 */
function pages(jobs, hasMore) {
  const { params } = here();
  const [before, newer] = [params.get("before"), params.get("newer")?.split(",") ?? []];
  return pager(
    before && newer.length > 0 && link(varied({ before: null, newer: null }), "Newest"),
    before && link(varied({ before: newer.at(-1), newer: newer.slice(0, -1).join() }), "Newer"),
    hasMore &&
      link(varied({ before: jobs.at(-1)?.jid, newer: [...newer, ...(before ? [before] : [])].join() }), "Older"),
  );
}

/**
 * The ticks are listed, since a filter or a new job may take their rows off the page.
 * @param {string[]} picked
 * @param {(jid: string) => void} toggle
 */
function comparison(picked, toggle) {
  const compare = () => (location.hash = `#/compare/${picked.toSorted().join("/")}`);
  const hint = ["Tick two jobs to compare them.", "Tick one more.", ""][picked.length] ?? "Keep only two.";
  return [
    picked.map((jid) =>
      button(`${jid} ×`, () => toggle(jid), { key: jid, class: "chip", "aria-label": `Untick ${jid}` }),
    ),
    muted(hint),
    button("Compare two", compare, { disabled: picked.length !== 2 }),
  ];
}

export function JobsPage() {
  const { applied, field, submit } = useFilters(["function", "minion", "status"], { before: null, newer: null });
  const [before, only] = ["before", "only"].map((name) => here().params.get(name));
  const path = withQuery("jobs", { ...applied, before, only, limit: JOBS_PER_PAGE });
  const loaded = useLoad(path, async (signal) => {
    const response = await request(path, { signal });
    return { jobs: /** @type {JobSummary[]} */ (await response.json()), hasMore: response.headers.has("link") };
  });
  const [picked, setPicked] = useState(/** @type {string[]} */ ([]));
  const toggle = (/** @type {string} */ jid) =>
    setPicked((old) => (old.includes(jid) ? old.filter((other) => other !== jid) : [...old, jid]));
  const row = (/** @type {JobSummary} */ job) => {
    const attributes = { type: "checkbox", "aria-label": `Compare job ${job.jid}`, checked: picked.includes(job.jid) };
    return {
      key: job.jid,
      cells: [el("input", { ...attributes, onChange: () => toggle(job.jid) }), ...jobRow(job, only)],
    };
  };
  /** @type {[string, string][]} */
  const statuses = STATUSES.map((status) => [status, capital(status.replace("_", " "))]);
  const filters = form(
    submit,
    { class: "tools", role: "search" },
    searchBox("Function", "Function, such as state.*", field("function")),
    searchBox("Minion", "Minion, such as web*", field("minion")),
    select([["", "Any status"], ...statuses], { "aria-label": "Status", ...field("status", true) }),
    el("button", {}, "Filter"),
  );
  const headings = ["", "Job", "?Target", only ? "Result" : "Hosts", "?>Took", "When", "?By"];
  const list = whenLoaded(loaded, ({ jobs, hasMore }) => [
    jobs.length > 0 ? table(headings, jobs.map(row)) : nothingFound(applied),
    pages(jobs, hasMore),
  ]);
  const about = only && [
    "Only the results of ",
    link(minionLink(only), only),
    ". ",
    link(varied({ only: null }), "Show all hosts"),
  ];
  return [
    heading("Jobs", { about, actions: comparison(picked, toggle) }),
    el("section", { class: "card" }, filters, list),
  ];
}
