// What one state did on one host, or what the host did as a whole.

import { badge, button, el, facts, link, meter, muted, table } from "./dom.js";
import { duration } from "./format.js";
import { varied } from "./links.js";

/** @import { Child } from "./dom.js" */

/**
 * @typedef {{index: number, id: string, name: string, function: string, file: string, line: number, outcome: string,
 *   comment: string, changes: Record<string, unknown>, warnings: string[], start_ms: number, duration_ms: number,
 *   guards_ms: number, retries_ms: number, lock_ms: number, waited_ms: number, waited_for: string | null,
 *   slowest_guard: string | null}} StateDetails
 * @typedef {{id: string, command: string | null, waiting_for: string | null, output: string}} Running
 * @typedef {{minion: string, status: string, error: string | null, warnings: string[], return: unknown, wall_ms: number,
 *   phases: Record<string, number>, states: StateDetails[], running: Running[]}} Details
 */

/** A browser lays out this much text at once without a stall. */
const CHARACTERS_AT_FIRST = 100_000;
const DIFF_LINES_COLOURED = 5000;

/** @param {string} line */
function diffLine(line) {
  const kind = /^(@@|\+\+\+ |--- )/.test(line) ? "hunk" : { "+": "added", "-": "removed" }[line.charAt(0)];
  return el("span", { class: kind }, `${line}\n`);
}

/**
 * @param {string} title
 * @param {unknown} value
 * @returns {Child}
 */
function block(title, value) {
  if (value === null || value === undefined || value === "") return null;
  const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
  const content = (/** @type {string} */ part) =>
    title === "diff" && part.split("\n").length <= DIFF_LINES_COLOURED
      ? el("pre", { class: "diff", tabindex: "0" }, ...part.split("\n").map(diffLine))
      : el("pre", { tabindex: "0" }, part);
  const heading = el("h3", {}, title);
  const section = el("div", {}, heading, content(text.slice(0, CHARACTERS_AT_FIRST).replace(/\n$/, "")));
  const showAll = () => section.replaceChildren(heading, content(text));
  if (text.length > CHARACTERS_AT_FIRST) section.append(button("Show the rest", showAll));
  return section;
}

/**
 * Short values as facts, and the others each under its own heading, so that output keeps its lines.
 * @param {object} values
 * @returns {Child[]}
 */
function fields(values) {
  const isShort = (/** @type {[string, unknown]} */ [, value]) => ["number", "boolean"].includes(typeof value);
  const [short, long] = [true, false].map((wanted) => Object.entries(values).filter((one) => isShort(one) === wanted));
  return [
    ...long.map(([name, value]) => block(name, value)),
    facts(short.map(([name, value]) => [name, String(value)])),
  ];
}

/** @param {Running} running */
function progress(running) {
  const { command, waiting_for: awaited, output } = running;
  return [block("command", command), block("waiting for", awaited), block("output so far", output)];
}

/**
 * @param {Details} host
 * @param {StateDetails} state
 * @returns {Child[]}
 */
export function stateDetails(host, state) {
  const spent = (/** @type {number} */ ms, /** @type {string | null} */ on = null) =>
    ms >= 1 && (on ? `${duration(ms)} (${on})` : duration(ms));
  const running = state.outcome === "running" ? host.running.filter((one) => one.id === state.id) : [];
  return [
    el("h2", {}, state.id),
    el(
      "p",
      {},
      badge(state.outcome),
      ` ${duration(state.duration_ms)} on `,
      link(varied({ state: null }), host.minion),
    ),
    facts([
      ["Function", el("code", {}, state.function)],
      ["Name", state.name !== state.id && el("code", {}, state.name)],
      ["Source", state.file && el("code", {}, `${state.file}:${state.line}`)],
      ["Started at", duration(state.start_ms)],
      ["Waited", spent(state.waited_ms, state.waited_for)],
      ["Guards", spent(state.guards_ms, state.slowest_guard)],
      ["Retries", spent(state.retries_ms)],
      ["Locked out", spent(state.lock_ms)],
    ]),
    state.outcome !== "running" && block("comment", state.comment),
    block("warnings", state.warnings.join("\n")),
    ...running.flatMap(progress),
    ...fields(state.changes),
  ];
}

/**
 * @param {Details} host
 * @returns {Child[]}
 */
export function hostDetails(host) {
  const returned = host.return;
  const isLines = Array.isArray(returned) && returned.every((line) => typeof line === "string");
  const isCommand = returned instanceof Object && "stdout" in returned;
  const phases = Object.entries(host.phases).map(([name, ms]) => [
    name.replace("_", " "),
    duration(ms),
    meter(ms / host.wall_ms),
  ]);
  const notable = host.states.filter((state) => state.outcome !== "unchanged");
  const row = (/** @type {StateDetails} */ state) => [
    link(varied({ state: state.index }), state.id),
    badge(state.outcome),
  ];
  return [
    el("h2", {}, host.minion),
    el("p", {}, badge(host.status), host.wall_ms > 0 && ` ${duration(host.wall_ms)}`),
    block("error", host.error),
    block("warnings", host.warnings.join("\n")),
    ...(isCommand ? fields(returned) : [block("return", isLines ? returned.join("\n") : returned)]),
    ...host.running.flatMap(progress),
    host.wall_ms > 0 && table(["Phase", ">Time", ""], phases),
    notable.length > 0 && table(["State", "Outcome"], notable.map(row)),
    host.states.length > notable.length && el("p", {}, muted(`${host.states.length - notable.length} unchanged.`)),
  ];
}
