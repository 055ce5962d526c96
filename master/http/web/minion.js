// One host: what is wrong with it now, its own results, its history of changes, and its grains.

import { h } from "preact";

import { get } from "./api.js";
import { grainChanges } from "./approvals.js";
import { returnOf, stateList, stateTitle } from "./details.js";
import {
  article,
  badge,
  card,
  el,
  empty,
  heading,
  link,
  muted,
  notice,
  pager,
  sentence,
  stacked,
  table,
} from "./dom.js";
import { statusBadges } from "./fleet.js";
import { ago, callText, commit, count, moment } from "./format.js";
import { jobRow } from "./jobs.js";
import { here, jobLink, varied, withQuery } from "./links.js";
import { longTable } from "./lists.js";
import { useLoad, whenLoaded } from "./load.js";
import { useRights } from "./token.js";
import { nested } from "./values.js";

/** @import { Details } from "./details.js" */
/** @import { Drifted, Minion } from "./fleet.js" */
/** @import { JobSummary } from "./jobs.js" */
/** @import { Call } from "./lanes.js" */
/** @import { Loaded } from "./load.js" */

/**
 * @typedef {{time: string, user: string, jid: string, commit: string | null, folders: boolean, id: string | null,
 *   sls: string | null, function: string, name: string | null, result: boolean, changes: object | null, job: Call}} Change
 */

const JOBS_SHOWN = 10;
const CHANGES_SHOWN = 20;

/** @param {{id: string, jid: string}} props */
function HighstateFindings({ id, jid }) {
  /** @type {Loaded<Details>} */
  const loaded = useLoad(jid, (signal) => get(`jobs/${jid}/minions/${encodeURIComponent(id)}`, signal), {
    concerns: () => false,
  });
  return whenLoaded(loaded, (run) => {
    const wrong = run.states.filter((state) => ["failed", "would_change"].includes(state.outcome));
    wrong.sort((one, other) => Number(one.blocked) - Number(other.blocked));
    if (wrong.length === 0 && run.status === "succeeded") return null;
    return article(
      undefined,
      [muted("Found by the highstate ", link(jobLink(jid, { minion: id }), jid))],
      run.error && el("p", { class: "comment" }, sentence(run.error)),
      returnOf(run),
      stateList(wrong, (state) => jobLink(jid, { minion: id, state: state.index })),
    );
  });
}

/**
 * @param {string} id
 * @param {Minion} minion
 */
function troubleCard(id, { status, highstate, drift, drift_count: drifted }) {
  const row = (/** @type {Drifted} */ state) => [
    stacked(stateTitle(state), `${state.function} · ${state.sls}`),
    ago(state.since),
    state.repair,
  ];
  return (
    (drifted > 0 || ["failed", "drifted"].includes(status)) &&
    card(
      status === "failed" ? "Present failures" : "Present drift",
      drifted > 0 && longTable(["State that no longer holds", "Since", "Repair"], drift, row, 10),
      drifted > drift.length && empty(`And ${count(drifted - drift.length, "more state")}.`),
      highstate && h(HighstateFindings, { id, jid: highstate.jid }),
    )
  );
}

/** @param {{id: string}} props */
function RecentJobs({ id }) {
  const loaded = useLoad(id, (signal) => get(withQuery("jobs", { only: id, limit: JOBS_SHOWN }), signal));
  const show = (/** @type {JobSummary[]} */ jobs) => {
    if (jobs.length === 0) return empty("No jobs.");
    const rows = jobs.map((job) => ({ key: job.jid, cells: jobRow(job, id) }));
    return [
      table(["Job", "?Target", "Result", "?>Took", "When", "?By"], rows),
      pager(link(withQuery("#/jobs", { only: id }), `All jobs of ${id}`)),
    ];
  };
  return card("Recent jobs", whenLoaded(loaded, show));
}

/**
 * @param {string} id
 * @param {Change} change
 */
function changeRow(id, change) {
  const title =
    change.id === null ? callText(change.job) : stateTitle({ id: change.id, name: change.name ?? change.id });
  const what = stacked(
    [title, !change.result && [" ", badge("failed")]],
    change.sls && `${change.function} · ${change.sls}`,
  );
  const from = change.commit ? [commit(change.commit), change.folders && muted(" or a folder")] : muted("none");
  return {
    key: [change.jid, change.id, change.function, change.name].join(),
    cells: [
      change.changes ? el("details", {}, el("summary", {}, what), nested(change.changes)) : what,
      link(jobLink(change.jid, { minion: id }), ago(change.time)),
      change.user,
      from,
    ],
  };
}

/** @param {{id: string}} props */
function History({ id }) {
  const before = here().params.get("changes_before");
  const path = withQuery("changes", { target: id, target_type: "list", before, limit: CHANGES_SHOWN });
  const show = (/** @type {Change[]} */ changes) => [
    changes.length > 0
      ? longTable(["Change", "When", "By", "?Commit"], changes, (change) => changeRow(id, change), CHANGES_SHOWN)
      : empty(before ? "No older change is kept." : "No job that is kept has changed this host."),
    pager(
      before && link(varied({ changes_before: null }), "Newest changes"),
      changes.length >= CHANGES_SHOWN && link(varied({ changes_before: changes.at(-1)?.jid }), "Older changes"),
    ),
  ];
  const loaded = useLoad(path, (signal) => get(path, signal));
  return card("History of changes", whenLoaded(loaded, show));
}

/** @param {{id: string}} props */
function ChangedGrains({ id }) {
  const may = useRights();
  const { data } = useLoad(id, (signal) => get(withQuery("grain-changes", { minion: id }), signal));
  const own = Object.entries(data ?? {}).find(([minion]) => minion === id);
  return own ? card("Grains that are not approved", grainChanges(id, own[1], may)) : null;
}

/** @param {Minion} minion */
function about({ connected, last_seen: seen, address, release, master, highstate }) {
  if (!seen) return "It has never connected.";
  const converged = highstate?.last_converged;
  return [
    `${address} · release ${release}`,
    master && ` · at ${master}`,
    !connected && [" · last seen ", moment(seen)],
    converged && [" · last converged ", ago(converged)],
  ];
}

/** @param {{id: string}} props */
export function MinionPage({ id }) {
  const may = useRights();
  /** @type {Loaded<Minion & {grains: Record<string, unknown>}>} */
  const loaded = useLoad(id, (signal) => get(`minions/${encodeURIComponent(id)}`, signal));
  const start = (/** @type {string} */ page, /** @type {string} */ label) =>
    el("a", { class: "button", href: withQuery(page, { target: `L@${id}` }) }, label);
  const actions = [may.run("state.apply") && start("#/plan", "Plan"), may.write && start("#/run", "Run a function")];
  return whenLoaded(loaded, (minion) => {
    const { status, last_run: run, clone } = minion;
    const grains = Object.entries(minion.grains).sort(([one], [other]) => one.localeCompare(other));
    return [
      heading([el("span", {}, id), statusBadges(minion)], { about: about(minion), actions }),
      status === "lost" &&
        run &&
        notice(
          "warn",
          "The host went away during ",
          link(jobLink(run.jid), run.function),
          ", so its state is not known.",
        ),
      clone && notice("warn", `A second host, at ${clone}, has this id and key.`),
      troubleCard(id, minion),
      may.seeAll && h(ChangedGrains, { id }),
      h(RecentJobs, { id }),
      h(History, { id }),
      card("Grains", el("div", { class: "padded" }, nested(Object.fromEntries(grains)))),
    ];
  });
}
