// The list of jobs, from which two can be picked to compare.

import { loader, request } from "./api.js";
import { badge, button, el, empty, fill, link, muted, problem, table } from "./dom.js";
import { ago, duration, isActive } from "./format.js";
import { here, jobLink, varied, withQuery } from "./links.js";

/** @import { Child } from "./dom.js" */
/** @import { Call } from "./lanes.js" */
/** @import { Changes, View } from "./links.js" */

/** @typedef {Call & {statuses: Record<string, number>, wall_ms: number | null}} JobSummary */

const JOBS_PER_PAGE = 50;
const STATUSES = ["running", "failed", "succeeded", "timed_out", "killed", "interrupted", "offline", "lost", "expired"];
export const JOB_HEADINGS = ["Job", "Target", "Minions", ">Took", "Submitted", "By"];

/** @param {Call} job */
function callText({ function: name, args, kwargs }) {
  const word = (/** @type {unknown} */ value) => (typeof value === "string" ? value : JSON.stringify(value));
  const named = Object.entries(kwargs).map(([key, value]) => `${key}=${word(value)}`);
  return [name, ...args.map(word), ...named].join(" ").slice(0, 200);
}

/**
 * @param {JobSummary} job
 * @param {Changes} selection what its link opens
 * @returns {Child[]}
 */
export function jobRow(job, selection = {}) {
  const statuses = Object.entries(job.statuses);
  const hasEnded = !statuses.some(([status]) => isActive(status));
  return [
    el(
      "span",
      { class: "stacked" },
      el("a", { class: "clipped", href: jobLink(job.jid, selection) }, callText(job)),
      el("small", {}, job.jid),
    ),
    el("code", { class: "clipped" }, job.target.slice(0, 200)),
    el("span", { class: "list" }, ...statuses.map(([status, number]) => badge(status, `${number} ${status}`))),
    hasEnded && job.wall_ms !== null && duration(job.wall_ms),
    ago(job.created),
    muted(job.user),
  ];
}

/**
 * @param {HTMLElement} root
 * @returns {View}
 */
export function jobsView(root) {
  document.title = "Jobs · Brine";
  const options = STATUSES.map((status) => el("option", { value: status }, status.replace("_", " ")));
  const filters = {
    function: el("input", { type: "search", placeholder: "Function, such as state.*", "aria-label": "Function" }),
    minion: el("input", { type: "search", placeholder: "Minion, such as web*", "aria-label": "Minion" }),
    status: el("select", { "aria-label": "Status" }, el("option", { value: "" }, "Any status"), ...options),
  };
  const form = el("form", { class: "tools", role: "search" }, ...Object.values(filters), el("button", {}, "Filter"));
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const values = Object.entries(filters).map(([name, field]) => [name, field.value.trim()]);
    location.hash = varied({ ...Object.fromEntries(values), before: null });
  };
  form.addEventListener("submit", submit);
  filters.status.addEventListener("change", submit);

  /** @type {Set<string>} */
  const picked = new Set();
  const compare = button("Compare two", () => (location.hash = `#/compare/${[...picked].sort().join("/")}`), {
    disabled: true,
  });
  const list = el("div");
  const heading = el("header", { class: "heading" }, el("h1", {}, "Jobs"), compare);
  root.replaceChildren(heading, el("section", { class: "card" }, form, list));

  /** @param {string} jid */
  function picker(jid) {
    const box = el("input", { type: "checkbox", "aria-label": `Compare job ${jid}`, checked: picked.has(jid) });
    box.addEventListener("change", () => {
      if (box.checked) picked.add(jid);
      else picked.delete(jid);
      compare.disabled = picked.size !== 2;
    });
    return box;
  }

  async function load() {
    const asked = ["function", "minion", "status", "before"].map((name) => [name, here().params.get(name)]);
    const response = await request(withQuery("jobs", { ...Object.fromEntries(asked), limit: JOBS_PER_PAGE }));
    return { jobs: /** @type {JobSummary[]} */ (await response.json()), hasMore: response.headers.has("link") };
  }

  /** @param {Awaited<ReturnType<typeof load>>} page */
  function show({ jobs, hasMore }) {
    const rows = jobs.map((job) => [picker(job.jid), ...jobRow(job)]);
    const newest = here().params.has("before") && link(varied({ before: null }), "Newest");
    const older = hasMore && link(varied({ before: jobs.at(-1)?.jid }), "Older");
    const pager = (newest || older) && el("nav", { class: "pager", "aria-label": "Pages" }, newest, older);
    fill(list, rows.length > 0 ? table(["", ...JOB_HEADINGS], rows) : empty("No jobs."), pager);
  }

  const refresh = loader(load, show, (error) => fill(list, problem(error)));
  const update = () => {
    for (const [name, field] of Object.entries(filters)) field.value = here().params.get(name) ?? "";
    refresh();
  };
  update();
  return { update, refresh };
}
