// Times and counts as people read them.

import { el } from "./dom.js";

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

/**
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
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

/** @param {string} status */
export function isActive(status) {
  return status === "waiting" || status === "queued" || status === "running";
}

/** @param {string} status */
export function isFailure(status) {
  return ["failed", "timed_out", "killed", "interrupted"].includes(status);
}
