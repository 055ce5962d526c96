// A job on the master: it is followed as it runs, and can be stopped, killed, retried and compared.

import { h } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";

import { get, post } from "./api.js";
import { ask, openJob, warningsOfJobs } from "./confirm.js";
import { changesOf, outcomeOf, returnOf } from "./details.js";
import { article, badge, button, capital, card, el, link, muted, notice, problem, sentence } from "./dom.js";
import { callText, count, duration, isActive, source } from "./format.js";
import { JobView } from "./job.js";
import { notRepeated } from "./lanes.js";
import { here, jobLink, varied, withQuery } from "./links.js";
import { hostList } from "./lists.js";
import { useLoad, whenLoaded } from "./load.js";
import { Results } from "./results.js";
import { useRights } from "./token.js";

/** @import { Details } from "./details.js" */
/** @import { JobSummary } from "./jobs.js" */
/** @import { Call, Chart } from "./lanes.js" */
/** @import { Loaded } from "./load.js" */

/** These change how a run goes, and not which files it runs. The value of `pillar` is not kept. */
const INCIDENTAL_ARGUMENTS = ["parallel", "max_parallel", "queue", "concurrent", "failhard", "pillar", "aggregate"];
const JOBS_SEARCHED = 1000;

/** @param {Call} job */
function essence({ args, kwargs, target, target_type: kind }) {
  const matters = (/** @type {[string, unknown]} */ [name, value]) =>
    !INCIDENTAL_ARGUMENTS.includes(name) && (name !== "test" || Boolean(value));
  return JSON.stringify([args, Object.entries(kwargs).filter(matters).sort(), target, kind]);
}

/** @param {Call} job */
async function compareWithPrevious(job) {
  /** @type {JobSummary[]} */
  const earlier = await get(withQuery("jobs", { before: job.jid, function: job.function, limit: JOBS_SEARCHED }));
  const ranToItsEnd = (/** @type {JobSummary} */ { statuses }) =>
    ("succeeded" in statuses || "failed" in statuses) &&
    Object.keys(statuses).every((status) => ["succeeded", "failed", "offline", "expired"].includes(status));
  for (const { jid } of earlier.filter((other) => essence(other) === essence(job) && ranToItsEnd(other))) {
    // A run that has failed may not even have compiled.
    const { before } = await get(`jobs/${jid}/compare/${job.jid}`);
    if (before.unfinished < before.hosts) return void (location.hash = `#/compare/${jid}/${job.jid}`);
  }
  throw new Error("No earlier job made the same call and ran to its end. Pick any two in the list of jobs.");
}

/** @param {{chart: Chart, complain: (error: unknown) => void}} props */
function Actions({ chart: { job, minions, call }, complain }) {
  const may = useRights();
  const having = (/** @type {(status: string) => boolean} */ test) =>
    minions.filter((minion) => test(minion.status)).map((minion) => minion.id);
  const [active, waiting] = [having(isActive), having((status) => status === "waiting")];
  const unfinished = notRepeated(
    having((status) => status !== "succeeded"),
    job,
    true,
  );
  const stop = () =>
    ask({
      title: "Stop the rollout?",
      body: `The hosts that are at work will finish, and those still waiting are skipped. You can retry the rest later.`,
      label: "Stop",
      act: () => post(`jobs/${job.jid}/stop`),
    });
  const kill = () =>
    ask({
      title: "Kill the job?",
      body: `This ends ${job.function} and its processes on every host that has not finished it, even in the middle of a state.`,
      label: "Kill",
      isDangerous: true,
      act: () => post(`jobs/${job.jid}/kill`),
    });
  const retry = () =>
    ask({
      title: `Run the job again on ${count(unfinished.length, "host")}?`,
      body: [
        el("p", {}, `This runs ${call} with the files that it had then, where it has not succeeded.`),
        hostList(unfinished, (minion) => varied({ minion, state: null })),
      ],
      label: "Retry",
      act: (key) => post(`jobs/${job.jid}/retry`, {}, { key }).then(openJob),
    });
  const hasEnded = active.length === 0;
  return [
    may.write && waiting.length > 0 && button("Stop rollout…", stop),
    may.write && job.is_open && button("Kill job…", kill, { class: "danger" }),
    hasEnded && job.can_repeat && unfinished.length > 0 && may.run(job.function) && button("Retry the rest…", retry),
    hasEnded &&
      job.function.startsWith("state.") &&
      button("Compare with previous", () => compareWithPrevious(job).catch(complain)),
  ];
}

/** @param {{chart: Chart}} props */
function Steps({ chart: { job, minions } }) {
  /** @type {Loaded<Details>} */
  const loaded = useLoad(minions[0].status, (signal) => get(`jobs/${job.jid}/minions/_master`, signal), {
    concerns: () => job.is_open,
    isMoving: (master) => isActive(master.status),
  });
  const show = (/** @type {Details} */ master) => {
    const { states } = master;
    const ended = states.map((step) =>
      article(
        step.index,
        [
          el("strong", {}, link(varied({ minion: "_master", state: step.index }), step.id)),
          outcomeOf(step),
          muted(`${duration(step.duration_ms)} · ${source(step)}`),
          step.job && muted("Job ", link(jobLink(step.job), step.job)),
        ],
        step.outcome === "failed" && [el("p", { class: "comment" }, step.comment.slice(0, 500)), changesOf(step)],
      ),
    );
    const running = job.steps.filter(({ jid }) => !states.some((step) => step.job === jid));
    const jobs = running.map((step) =>
      article(step.jid, [
        el("strong", {}, callText(step)),
        badge("running"),
        muted(`on ${step.target.slice(0, 200)}`),
        muted("Job ", link(jobLink(step.jid), step.jid)),
      ]),
    );
    const errors = returnOf(master);
    return [...ended, ...jobs, errors && article("errors", [badge(master.status)], errors)];
  };
  return card("Steps", whenLoaded({ ...loaded, isStale: false }, show));
}

/** @param {Chart} chart */
function resultsOf(chart) {
  const { job } = chart;
  if (job.function === "state.orchestrate" && job.target === "_master") return h(Steps, { chart });
  return (job.is_plan || !job.runs_states || job.function.includes(",")) && h(Results, { chart });
}

/**
 * @param {import("./load.js").News} news
 * @param {Chart} chart
 */
function mayChange({ jids, functions, hasReconnected }, { job, minions }) {
  const mayBeRepeated = job.is_plan || minions.some((minion) => minion.status !== "succeeded");
  const mayBeRepeat = functions?.has(job.function) || (job.is_plan && functions?.has("state.apply"));
  // A lost host that returns is at work again before any event names the job.
  return job.is_open || Boolean(hasReconnected || jids?.has(job.jid) || (mayBeRepeated && mayBeRepeat));
}

/** @param {{jid: string}} props */
export function JobPage({ jid }) {
  const path = `jobs/${encodeURIComponent(jid)}`;
  /** @type {Loaded<Chart>} */
  const loaded = useLoad(jid, (signal) => get(`${path}/timeline`, signal), {
    concerns: mayChange,
    isMoving: (/** @type {Chart} */ chart) => chart.minions.some((minion) => isActive(minion.status)),
  });
  const [complaint, complain] = useState(/** @type {unknown} */ (null));
  const actual = loaded.data?.job.jid ?? jid;
  useEffect(() => {
    // `last` would be another job later.
    if (actual !== jid) location.replace(jobLink(actual, Object.fromEntries(here().params)));
  }, [actual]);
  const source = useMemo(() => {
    const details = (/** @type {string} */ id, /** @type {AbortSignal} */ signal) =>
      get(`${path}/minions/${encodeURIComponent(id)}`, signal);
    return { details, address: jobLink, missing: "this host has no such state in this job" };
  }, [path]);
  const warnings = [
    warningsOfJobs.get(jid)?.map((warning) => notice("warn", sentence(`${capital(warning)}.`))),
    Boolean(complaint) && problem(complaint),
  ];
  const show = (/** @type {Chart} */ chart) =>
    actual === jid &&
    h(JobView, { chart, source, warnings, actions: h(Actions, { chart, complain }), results: resultsOf(chart) });
  return whenLoaded(loaded, show);
}
