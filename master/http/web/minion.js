// One minion: its recent jobs and its grains.

import { get, loader } from "./api.js";
import { badge, card, el, empty, facts, fill, problem, table } from "./dom.js";
import { moment } from "./format.js";
import { JOB_HEADINGS, jobRow } from "./jobs.js";
import { withQuery } from "./links.js";

/** @import { Minion } from "./fleet.js" */
/** @import { JobSummary } from "./jobs.js" */
/** @import { View } from "./links.js" */

/**
 * @param {HTMLElement} root
 * @param {string} id
 * @returns {View}
 */
export function minionView(root, id) {
  document.title = `${id} · Brine`;

  /** @param {[Minion & {grains: Record<string, unknown>}, JobSummary[]]} loaded */
  function show([minion, jobs]) {
    const { connected, last_seen: seen, address, release, grains } = minion;
    const about = seen
      ? [`${address} · release ${release}`, !connected && " · last seen ", !connected && moment(seen)]
      : ["It has never connected."];
    const title = el("h1", {}, el("span", {}, id), badge(connected ? "online" : "offline"));
    const text = (/** @type {unknown} */ value) =>
      [value]
        .flat()
        .map((item) => (typeof item === "string" ? item : JSON.stringify(item)))
        .join(", ");
    const names = Object.keys(grains).sort();
    const rows = jobs.map((job) => jobRow(job, { minion: id }));
    fill(
      root,
      el("header", { class: "heading" }, el("div", {}, title, el("p", { class: "muted" }, ...about))),
      card("Recent jobs", rows.length > 0 ? table(JOB_HEADINGS, rows) : empty("No jobs.")),
      card("Grains", facts(names.map((name) => [name, el("code", {}, text(grains[name]))]))),
    );
  }

  const load = () =>
    Promise.all([get(`minions/${encodeURIComponent(id)}`), get(withQuery("jobs", { minion: id, limit: 10 }))]);
  const refresh = loader(load, show, (error) => fill(root, problem(error)));
  refresh();
  return { update: refresh, refresh };
}
