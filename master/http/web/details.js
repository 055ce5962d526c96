// What one state did on one host, or what the host did as a whole.

import { badge, code, el, facts, link, meter, muted, notice, sentence, table } from "./dom.js";
import { duration, source } from "./format.js";
import { jobLink, varied } from "./links.js";
import { gradually, longTable } from "./lists.js";
import { block, nested, output } from "./values.js";

/** @import { Child } from "./dom.js" */

/**
 * @typedef {{index: number, id: string, name: string, function: string, file: string, line: number, outcome: string,
 *   blocked: boolean, job?: string, comment: string, changes: Record<string, unknown>, warnings: string[],
 *   start_ms: number, duration_ms: number, guards_ms: number, retries_ms: number, lock_ms: number, waited_ms: number,
 *   waited_for: string | null, slowest_guard: string | null}} StateDetails
 * @typedef {{id: string, command: string | null, waiting_for: string | null, output: string}} Running
 * @typedef {{minion: string, status: string, error: string | null, warnings: string[], return: unknown,
 *   retcode?: number, wall_ms: number, phases: Record<string, number>, states: StateDetails[], running?: Running[],
 *   phase?: string, phase_detail?: string | null}} Details
 * @typedef {(jid: string, changes?: Record<string, string>) => string | undefined} JobAddress an exported file has none
 */

const BLOCKED = "One or more requisite failed";

/** @param {StateDetails} state */
export function outcomeOf(state) {
  return badge(state.blocked ? "not_run" : state.outcome);
}

/** @param {{id: string, name: string}} state */
export function stateTitle({ id, name }) {
  return [id, name !== id && !name.includes("\n") && muted(" ", name.slice(0, 120))];
}

/** @param {Running} running */
function progress({ command, waiting_for: awaited, output }) {
  return [
    block("command", command),
    block("waiting for", awaited),
    block("output so far", output, { isGrowing: true }),
  ];
}

/**
 * What a step of an orchestration got back from each host. Of a state run, only the failures are shown.
 * @param {StateDetails} step
 * @param {JobAddress} address
 */
function returnsOfStep({ job, changes }, address) {
  const failuresOf = (/** @type {any} */ returned) => {
    const states = changes.out === "highstate" && returned instanceof Object ? Object.values(returned) : [];
    return states.length > 0 && states.every((state) => state?.__id__ !== undefined)
      ? states.filter((state) => state.result === false && !String(state.comment).startsWith(BLOCKED))
      : null;
  };
  const hosts = Object.entries(changes.ret ?? {}).map(([id, returned]) => ({
    id,
    returned,
    failed: failuresOf(returned),
  }));
  hosts.sort((one, other) => Number(one.failed?.length === 0) - Number(other.failed?.length === 0));
  const host = (/** @type {(typeof hosts)[0]} */ { id, returned, failed }) => {
    const failure = (/** @type {any} */ state) => [
      el("p", {}, badge("failed"), " ", String(state.__id__)),
      output([state.comment, state.changes?.stderr].filter(Boolean).join("\n")),
    ];
    const title = el("h3", {}, el("a", { href: job && address(job, { minion: id }) }, id));
    return el(
      "div",
      { key: id },
      title,
      failed ? failed.map(failure) : nested(returned),
      failed?.length === 0 && badge("succeeded"),
    );
  };
  return gradually(hosts, 10, (shown) => shown.map(host));
}

/**
 * @param {StateDetails} state
 * @param {JobAddress} address
 */
export function changesOf(state, address = jobLink) {
  if (state.job && state.changes.ret instanceof Object) return returnsOfStep(state, address);
  return Object.keys(state.changes).length > 0 && nested(state.changes);
}

/**
 * States with their comments and changes, one below another.
 * @param {StateDetails[]} states
 * @param {(state: StateDetails) => string} href
 */
export function stateList(states, href) {
  const item = (/** @type {StateDetails} */ state) =>
    el(
      "li",
      { key: state.index },
      el("p", {}, outcomeOf(state), " ", link(href(state), stateTitle(state)), " ", el("small", {}, source(state))),
      el("p", { class: "comment" }, [state.comment, ...state.warnings].join("\n").slice(0, 2000)),
      changesOf(state),
    );
  return gradually(states, 20, (shown) => el("ul", { class: "states" }, shown.map(item)));
}

/**
 * @param {Details} host
 * @param {StateDetails} state
 * @param {JobAddress} address
 * @returns {Child[]}
 */
export function stateDetails(host, state, address) {
  const spent = (/** @type {number} */ ms, /** @type {string | null} */ on = null) =>
    ms >= 1 && (on ? `${duration(ms)} (${on})` : duration(ms));
  const running = state.outcome === "running" ? host.running?.find((one) => one.id === state.id) : undefined;
  return [
    el("h2", {}, state.id),
    el("p", {}, outcomeOf(state), ` ${duration(state.duration_ms)} on `, link(varied({ state: null }), host.minion)),
    facts([
      ["Job", state.job && el("a", { href: address(state.job) }, state.job)],
      ["Function", code(state.function)],
      ["Name", state.name !== state.id && code(state.name)],
      ["Source", state.file && code(`${state.file}:${state.line}`)],
      ["Started at", duration(state.start_ms)],
      ["Waited", spent(state.waited_ms, state.waited_for)],
      ["Guards", spent(state.guards_ms, state.slowest_guard)],
      ["Retries", spent(state.retries_ms)],
      ["Locked out", spent(state.lock_ms)],
    ]),
    state.outcome !== "running" && block("comment", state.comment),
    block("warnings", state.warnings.join("\n")),
    running && progress(running),
    el("div", { class: "changes" }, changesOf(state, address)),
  ];
}

/**
 * A function's return, or why a state run did not compile.
 * @param {Details} host
 */
export function returnOf({ return: returned }) {
  if (returned === null || returned === undefined) return null;
  if (Array.isArray(returned) && returned.length > 0 && returned.every((line) => typeof line === "string")) {
    return output(returned.join("\n"));
  }
  return typeof returned === "string" && returned !== "" ? output(returned) : nested(returned);
}

/**
 * Only a command that has made its function fail leaves a status, and `cmd.run_all` returns its own.
 * @param {Details} host
 * @param {string} called the job's function
 */
export function exitStatus({ retcode, status }, called) {
  const known = retcode ?? (status === "succeeded" && ["cmd.run", "cmd.shell"].includes(called) ? 0 : undefined);
  return known !== undefined && (known < 0 ? `ended by signal ${-known}` : `exit status ${known}`);
}

/**
 * @param {Details} host
 * @param {JobAddress} address
 */
function presentPhase({ phase, phase_detail: detail }, address) {
  const linked = (/** @type {string} */ part, /** @type {number} */ at) =>
    at % 2 ? el("a", { href: address(part) }, part) : part;
  return detail && notice("plain", `${phase}: `, detail.split(/\b(\d{20})\b/).map(linked));
}

/**
 * @param {Details} host
 * @param {string} called the job's function
 * @param {JobAddress} address
 * @returns {Child[]}
 */
export function hostDetails(host, called, address) {
  const phases = Object.entries(host.phases).map(([name, ms]) => [
    name.replace("_", " "),
    duration(ms),
    meter(ms / host.wall_ms),
  ]);
  const notable = host.states.filter((state) => state.outcome !== "unchanged");
  const row = (/** @type {StateDetails} */ state) => [
    link(varied({ state: state.index }), stateTitle(state)),
    outcomeOf(state),
  ];
  const exit = exitStatus(host, called);
  return [
    el("h2", {}, host.minion),
    el("p", {}, badge(host.status), host.wall_ms > 0 && ` ${duration(host.wall_ms)}`, exit && ` · ${exit}`),
    presentPhase(host, address),
    host.error && notice("warn", sentence(host.error)),
    block("warnings", host.warnings.join("\n")),
    el("div", { class: "changes" }, returnOf(host)),
    (host.running ?? []).map((running) => el("div", { key: running.id }, progress(running))),
    host.wall_ms > 0 && table(["Phase", ">Time", ""], phases),
    notable.length > 0 && longTable(["State", "Outcome"], notable, row),
    host.states.length > notable.length && el("p", {}, muted(`${host.states.length - notable.length} unchanged.`)),
  ];
}
