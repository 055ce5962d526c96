// What the masters do by themselves, and which of them there are.

import { get, post } from "./api.js";
import { badge, card, code, el, empty, heading, inline, link, muted, notice, sentence, stacked } from "./dom.js";
import { ago, count, figure, moment } from "./format.js";
import { statusCounts } from "./jobs.js";
import { jobLink } from "./links.js";
import { longTable } from "./lists.js";
import { useLoad, whenLoaded } from "./load.js";

/** @import { Child } from "./dom.js" */
/** @import { JobSummary } from "./jobs.js" */

/**
 * @typedef {{when: string, runs: string, next: string | null, last_job: JobSummary | null}} Schedule
 * @typedef {{time: string, jid: string, function: string, target: string, cause: string,
 *   minions: Record<string, number>}} Reaction
 * @typedef {{time: string, outcome: string, file: string, cause: number, tag: string, reason: string}} Problem
 * @typedef {{name: string, this: boolean, status: string, release: string, started: string, minions: number,
 *   states: string | null, pillar: string | null, differs: boolean, duties: string[]}} Master
 */

const REACTIONS_SHOWN = 100;

/**
 * @template Item
 * @param {string[]} headings
 * @param {Item[]} items
 * @param {(item: Item) => Child[] | import("./dom.js").Row} row
 * @param {string} none
 */
function listed(headings, items, row, none) {
  return items.length > 0 ? longTable(headings, items, row, 20) : empty(none);
}

/** @param {[string, Schedule]} entry */
function scheduleRow([name, { when, runs, next, last_job: last }]) {
  return [
    stacked(name, when),
    code(runs),
    next && moment(next),
    last ? inline(link(jobLink(last.jid), ago(last.created)), statusCounts(last.statuses)) : muted("never"),
  ];
}

/** @param {Reaction} job */
function reactionRow(job) {
  const call = [link(jobLink(job.jid), job.function), ` on ${job.target.slice(0, 200)}`];
  return {
    key: job.jid,
    cells: [stacked(call, sentence(job.cause ?? "")), inline(statusCounts(job.minions)), ago(job.time)],
  };
}

/** @param {Problem} problem */
function problemRow({ time, outcome, file, cause, tag, reason }) {
  return [stacked(file, `event ${cause} (${tag})`), el("div", {}, badge(outcome), " ", sentence(reason)), ago(time)];
}

/** @param {AbortSignal} signal */
async function loadReactor(signal) {
  const run = async (/** @type {string} */ name, kwargs = {}) =>
    (await post("runner", { function: name, kwargs }, { signal })).return;
  /** @type {[Record<string, string[]>[], {jobs: Reaction[], problems: Problem[]}]} */
  const [rules, history] = await Promise.all([run("reactor.list"), run("reactor.history", { limit: REACTIONS_SHOWN })]);
  return { rules: rules.flatMap(Object.entries), ...history };
}

export function AutomationPage() {
  const schedules = whenLoaded(
    useLoad("", (signal) => get("schedules", signal)),
    (all) =>
      listed(
        ["Schedule", "Runs", "?Next", "Last job"],
        Object.entries(all),
        scheduleRow,
        "master.yaml has no schedule.",
      ),
  );
  const rule = (/** @type {[string, string[]]} */ [tag, files]) => [code(tag), [files].flat().join(", ")];
  const reactor = whenLoaded(useLoad("", loadReactor), ({ rules, jobs, problems }) => [
    problems.length > 0 &&
      card("Reactions that failed or were stopped", longTable(["File", "Why", "?When"], problems, problemRow, 10)),
    card("Reactions", listed(["Job and cause", "Hosts", "?When"], jobs, reactionRow, "No reaction has run yet.")),
    card("Reactor rules", listed(["Tag", "Files"], rules, rule, "master.yaml has no reactor.")),
  ]);
  return [
    heading("Automation", { about: "The master's schedules, and its reactions to events." }),
    card("Schedules", schedules),
    reactor,
  ];
}

/** @param {Master} master */
function masterRow(master) {
  const cells = [
    stacked(master.name, master.this && "serves this page"),
    inline(badge(master.status), master.differs && badge("drifted", "other files")),
    figure(master.minions),
    ago(master.started),
    master.release,
    stacked(code(master.states ?? "unread"), "pillar ", master.pillar ?? "unread"),
    muted(master.duties.join(", ")),
  ];
  return { key: master.name + master.started, cells };
}

export function MastersPage() {
  const show = (/** @type {Master[]} */ masters) => {
    const differing = masters.filter((master) => master.differs).length;
    return [
      differing > 0 && notice("warn", `The files of ${count(differing, "master")} differ from this one's.`),
      el(
        "section",
        { class: "card" },
        longTable(["Master", "Status", ">Minions", "?Started", "?Release", "?Files", "?Duties"], masters, masterRow),
      ),
    ];
  };
  return [
    heading("Masters"),
    whenLoaded(
      useLoad("", (signal) => get("masters", signal)),
      show,
    ),
  ];
}
