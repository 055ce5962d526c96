// Times, counts and calls as people read them.

import { code, el } from "./dom.js";

/** @import { Call } from "./lanes.js" */

/**
 * About three significant digits, as on the command line.
 * @param {number} ms
 */
export function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  const twoDigits = (/** @type {number} */ number) => String(number).padStart(2, "0");
  if (ms < 0.1 && ms > 0) return `${Math.round(ms * 1000)} µs`;
  if (ms < 10) return `${ms.toFixed(1)} ms`;
  if (ms < 1000) return `${Math.floor(ms)} ms`;
  if (seconds < 60) return `${(ms / 1000).toFixed(seconds < 10 ? 2 : 1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${twoDigits(seconds % 60)}s`;
  return `${Math.floor(seconds / 3600)}h ${twoDigits(Math.floor(seconds / 60) % 60)}m`;
}

/** @param {number} number */
export function figure(number) {
  return number.toLocaleString("en");
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun) {
  return `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
}

const DATE_AND_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });

/** @param {string} time in RFC 3339 */
export function moment(time) {
  return el("time", { datetime: time }, DATE_AND_TIME.format(new Date(time)));
}

/** @param {string} time in RFC 3339 */
export function ago(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  const [hours, days] = [Math.floor(minutes / 60), Math.floor(minutes / 1440)];
  const age = days > 1 ? count(days, "day") : hours > 0 ? count(hours, "hour") : `${minutes} min`;
  const title = DATE_AND_TIME.format(new Date(time));
  return el("time", { datetime: time, title }, minutes < 1 ? "just now" : `${age} ago`);
}

/** @param {string} id */
export function commit(id) {
  return el("span", { title: id }, code(id.slice(0, 12)));
}

/**
 * Reads JSON. An integer that is too large for a number keeps its digits, which `asText` gives.
 * @param {string} text
 */
export function parseJson(text) {
  const { rawJSON } = /** @type {JSON & {rawJSON?: (source: string) => object}} */ (JSON);
  const exact = (/** @type {string} */ _, /** @type {unknown} */ value, { source = "" } = {}) =>
    rawJSON && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? rawJSON(source) : value;
  // A reviver makes a large timeline several times as slow to read.
  return JSON.parse(text, /[:,[]-?\d{16}/.test(text) ? exact : undefined);
}

/** @param {unknown} value */
export function asText(value) {
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** @param {Call} job */
export function callText({ function: name, args, kwargs }) {
  const named = Object.entries(kwargs).map(([key, value]) => `${key}=${asText(value)}`);
  return [name, ...args.map(asText), ...named].join(" ").slice(0, 200);
}

/**
 * Where a state is written, and what it calls.
 * @param {{function?: string, file: string, line: number}} state
 */
export function source(state) {
  return [state.function, state.file && `${state.file}:${state.line}`].filter(Boolean).join(" · ");
}

/** @param {string} status */
export function isActive(status) {
  return status === "waiting" || status === "queued" || status === "running";
}

/** @param {string} status */
export function isFailure(status) {
  return ["failed", "timed_out", "killed", "interrupted"].includes(status);
}

/**
 * A test for a glob with `*`, `?` and `[...]`.
 * @param {string} pattern
 * @param {string} flags
 */
export function globTest(pattern, flags = "") {
  const translated = pattern.replace(/\[!?[\w.-]+\]|\*+|\W/g, (part) => {
    if (part.startsWith("*")) return ".*";
    return part === "?" ? "." : part.length > 1 ? part.replace("[!", "[^") : `\\${part}`;
  });
  try {
    const expression = new RegExp(`^${translated}$`, flags);
    return (/** @type {string} */ text) => expression.test(text);
  } catch {
    // A range such as `[9-1]` matches nothing.
    return () => false;
  }
}
