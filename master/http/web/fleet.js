// Whether the fleet is as it should be, and which hosts and states are not.

import { h } from "preact";

import { get } from "./api.js";
import { Approvals } from "./approvals.js";
import { badge, card, code, el, empty, heading, inline, link, muted, pager, stacked, table, tile } from "./dom.js";
import { ago, count, figure, isFailure } from "./format.js";
import { form, searchBox, useFilters } from "./forms.js";
import { here, jobLink, minionLink, varied, withQuery } from "./links.js";
import { hostList, longTable } from "./lists.js";
import { useLoad, whenLoaded } from "./load.js";
import { useRights } from "./token.js";

/** @import { Loaded } from "./load.js" */

/**
 * @typedef {{jid: string, function: string, created: string, status: string}} LastRun
 * @typedef {{id: string, sls: string, function: string, name: string, since: string, repair: string}} Drifted
 * @typedef {{connected: boolean, status: string, needs_approval: boolean, last_seen: string | null,
 *   address: string | null, release: string | null, master: string | null, clone: string | null, jobs: string[],
 *   last_run: LastRun | null, drift_count: number, drift: Drifted[],
 *   highstate: {jid: string, checked: string, last_converged: string | null} | null}} Minion
 * @typedef {{counts: Record<string, number>, digest: string, pending_keys: number | null, page: number, pages: number,
 *   minions: [string, Minion][]}} Overview
 * @typedef {{status: string, id: string, sls: string, function: string, count: number, minions: string[]}} Finding
 */

const FILTERS = [
  { key: "all", label: "All hosts", tone: "" },
  { key: "converged", label: "Converged", tone: "good" },
  { key: "drifted", label: "Drifted", tone: "warn" },
  { key: "failed", label: "Failed", tone: "bad" },
  { key: "unknown", label: "Not known", tone: "" },
  { key: "offline", label: "Offline", tone: "warn" },
  { key: "approval", label: "Waiting for approval", tone: "warn" },
];

/**
 * What was true when an absent host was last seen may not be now, so it is never green.
 * @param {Minion} minion
 */
export function statusBadges({ status, connected, needs_approval: needsApproval, clone, last_run: run }) {
  return [
    badge(status === "converged" && !connected ? "stale" : status, status),
    status === "converged" && isFailure(run?.status ?? "") && badge("failed", "last run failed"),
    !connected && badge("offline"),
    needsApproval && badge("pending", "needs approval"),
    clone && badge("pending", "cloned"),
  ];
}

/** @param {[string, Minion]} entry */
function row([id, minion]) {
  const { connected, last_run: run, last_seen: seen, highstate, jobs } = minion;
  const cells = [
    link(minionLink(id), id),
    inline(statusBadges(minion), ...jobs.slice(-1).map((jid) => link(jobLink(jid), badge("running", "at work")))),
    highstate ? link(jobLink(highstate.jid, { minion: id }), ago(highstate.checked)) : muted("never"),
    run
      ? link(
          jobLink(run.jid, { minion: id }),
          `${run.function} `,
          run.status === "succeeded" ? run.status : badge(run.status),
        )
      : muted("none"),
    connected ? "now" : seen ? ago(seen) : muted("never"),
    muted(minion.address),
    muted(minion.release),
  ];
  return { key: id, cells };
}

/**
 * @param {Overview} overview
 * @param {boolean} isFiltered
 */
function summary({ counts: { all, well }, pending_keys: keys }, isFiltered) {
  const hosts = count(all, isFiltered ? "matching host" : "host");
  const waiting = keys ? ` ${count(keys, "key")} ${keys === 1 ? "is" : "are"} waiting to be accepted.` : "";
  if (all === 0) return waiting;
  if (well === all)
    return `${all === 1 ? "The" : "All"} ${hosts} ${all === 1 ? "is" : "are"} online and converged.${waiting}`;
  return `${figure(all - well)} of ${hosts} ${all - well === 1 ? "needs" : "need"} attention.${waiting}`;
}

/**
 * @param {Overview} overview
 * @param {string} show
 */
function tiles({ counts, pending_keys: keys }, show) {
  return FILTERS.map(({ key, label, tone }) => {
    const size = counts[key] + (key === "approval" ? (keys ?? 0) : 0);
    const href = varied({ show: key === "all" ? null : key, page: null });
    return tile(label, figure(size), { href, current: key === show, tone: size > 0 && tone });
  });
}

/** @param {{target: string, show: string}} props */
function TroubledStates({ target, show }) {
  const path = withQuery("fleet/states", { target });
  /** @type {Loaded<Finding[]>} */
  const loaded = useLoad(path, (signal) => get(path, signal));
  const stateRow = (/** @type {Finding} */ state) => ({
    key: [state.status, state.sls, state.function, state.id].join(),
    cells: [
      stacked(state.id, `${state.function} · ${state.sls}`),
      badge(state.status, `${state.status} on ${figure(state.count)}`),
      [
        state.count > state.minions.length && muted(`The first ${state.minions.length}:`),
        hostList(state.minions, minionLink),
      ],
    ],
  });
  const list = (/** @type {Finding[]} */ all) => {
    const states = all.filter((state) => show === "all" || state.status === show);
    if (states.length === 0) return empty("No state is to blame. Open a host to see why its run failed.");
    return longTable(["State", "Found", "?Hosts"], states, stateRow, 6);
  };
  return card("States that failed or drifted most", whenLoaded(loaded, list));
}

/**
 * @param {Overview} overview
 * @param {boolean} isFiltered
 */
function hostTable({ minions, page, pages, counts }, isFiltered) {
  if (counts.all === 0 && !isFiltered) {
    return empty("There is no minion yet. Join one with ", code("minion join"), ", or accept its key.");
  }
  const headings = ["Host", "Status", "Checked", "?Last state run", "?Seen", "?Address", "?Release"];
  return [
    minions.length > 0 ? table(headings, minions.map(row)) : empty("No host matches."),
    pages > 1 &&
      pager(
        muted(`Page ${page} of ${pages}`),
        page > 1 && link(varied({ page: page - 1 }), "Previous"),
        page < pages && link(varied({ page: page + 1 }), "Next"),
      ),
  ];
}

export function FleetPage() {
  const [may, { params }] = [useRights(), here()];
  const { applied, field, submit } = useFilters(["target"], { page: null });
  const { target } = applied;
  const show = FILTERS.find(({ key }) => key === params.get("show"))?.key ?? "all";
  const page = /^\d{1,9}$/.exec(params.get("page") ?? "")?.[0];
  const path = withQuery("fleet", { target, show, page });
  /** @type {Loaded<Overview>} */
  const loaded = useLoad(path, (signal) => get(path, signal));
  const search = form(
    submit,
    { class: "search", role: "search" },
    searchBox("Target expression", "Target, such as web* and G@os:Debian", field("target")),
    el("button", {}, "Search"),
  );
  const plan = may.run("state.apply") && el("a", { class: "button", href: withQuery("#/plan", { target }) }, "Plan");
  const content = (/** @type {Overview} */ overview) => {
    const { failed, drifted } = overview.counts;
    const troubled = { all: failed + drifted, failed, drifted }[show];
    const isApproving = show === "approval" && may.seeAll;
    return [
      el("div", { class: "tiles" }, tiles(overview, show)),
      Boolean(troubled) && overview.page === 1 && h(TroubledStates, { target, show }),
      isApproving ? h(Approvals, {}) : card("Hosts", hostTable(overview, Boolean(target))),
    ];
  };
  const about = (loaded.data && !loaded.isStale && summary(loaded.data, Boolean(target))) || "\u00a0";
  return [heading("Fleet", { about, actions: [search, plan] }), whenLoaded(loaded, content)];
}
