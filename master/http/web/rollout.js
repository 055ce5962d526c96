// The fields that spread a job over its hosts in time.

import { el } from "./dom.js";
import { labelled } from "./forms.js";

/** @import { Attributes } from "./dom.js" */

const NAMES = ["canary", "batch", "batch_wait", "max_failures"];

/**
 * @param {(name: string) => Attributes} field
 * @param {string} tolerated what holds if the field is left empty
 */
export function rolloutFields(field, tolerated) {
  const input = (/** @type {string} */ name, /** @type {string} */ placeholder) =>
    el("input", { class: "short", placeholder, ...field(name) });
  return [
    labelled("Canary", input("canary", "none")),
    labelled("Batch", input("batch", "all")),
    labelled("Wait after each", input("batch_wait", "0s")),
    labelled("Failures tolerated", input("max_failures", tolerated)),
  ];
}

/**
 * The settings that are given, as the API takes them.
 * @param {Record<string, string>} values
 */
export function rolloutOf(values) {
  return Object.fromEntries(NAMES.map((name) => [name, values[name].trim()]).filter(([, value]) => value));
}

/** @param {Record<string, string>} rollout */
export function describeRollout({ canary, batch }) {
  const rest = batch ? `in batches of ${batch}` : "all at once";
  return canary
    ? `A canary of ${canary} goes first. If it succeeds, the others follow ${rest}.`
    : `The hosts run ${rest}.`;
}
