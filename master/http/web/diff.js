// What would compile differently in another version of the trees, as `master diff` says.

import { h } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";

import { post } from "./api.js";
import { article, badge, card, code, el, heading, muted, notice, sentence, table } from "./dom.js";
import { asText, count } from "./format.js";
import { form, labelled, useFields } from "./forms.js";
import { here, minionLink, varied } from "./links.js";
import { gradually, hostList } from "./lists.js";
import { useLoad, whenLoaded } from "./load.js";
import { output } from "./values.js";

/**
 * @typedef {{name: string, action: string}} Service
 * @typedef {{id: string, function: string, sls: string, change: string, secret_changed: boolean, moved: string | null,
 *   arguments: {name: string, from: unknown, to: unknown}[], files: {path: string, diff: string}[],
 *   triggered_by: string[], service: Service | null, error: string | null}} StateDiff
 * @typedef {{side: string, error: string, minions: string[]}} CompileError
 * @typedef {{from: string, to: string, groups: {minions: string[], states: StateDiff[]}[], unchanged: string[],
 *   uncertain: string[], services: (Service & {minions: string[]})[], errors: CompileError[],
 *   possible_errors: CompileError[], unknown: {what: string, minions: string[]}[], warnings: string[]}} Diff
 */

const SIDES = new Map([
  ["from", "the old side"],
  ["to", "the new side"],
]);

/** @param {StateDiff} state */
function stateView(state) {
  const value = (/** @type {unknown} */ it) => (it === null ? muted("none") : code(asText(it).slice(0, 2000)));
  const remarks = [
    state.secret_changed && "Something that is hidden here has changed.",
    state.moved && `It now runs ${state.moved}.`,
    state.triggered_by.length > 0 && `It would react to ${state.triggered_by.join(", ")}.`,
    state.service && `It would ${state.service.action} ${state.service.name}.`,
  ].filter(Boolean);
  const changes = state.arguments.map(({ name, from, to }) => [name, value(from), value(to)]);
  return el(
    "li",
    {},
    el("p", {}, badge(state.change), ` ${state.id} `, el("small", {}, `${state.function} · ${state.sls}`)),
    remarks.length > 0 && el("p", { class: "comment" }, sentence(remarks.join(" "))),
    state.error && notice("bad", "It would fail: ", sentence(state.error)),
    changes.length > 0 && table(["Argument", "Before", "After"], changes),
    state.files.map(({ path, diff }) => [el("h3", {}, path), output(diff, { isDiff: true })]),
  );
}

/**
 * @template {{minions: string[]}} Item
 * @param {string} title
 * @param {Item[]} items
 * @param {(item: Item) => import("./dom.js").Child} body
 */
function byHosts(title, items, body) {
  const part = (/** @type {Item} */ item, /** @type {number} */ at) =>
    article(at, [el("strong", {}, count(item.minions.length, "host")), hostList(item.minions, minionLink)], body(item));
  return (
    items.length > 0 &&
    card(
      title,
      gradually(items, 20, (shown) => shown.map(part)),
    )
  );
}

/** @param {Diff} diff */
function show(diff) {
  const differing = diff.groups.reduce((sum, group) => sum + group.minions.length, 0);
  const broken = new Set(diff.errors.flatMap((error) => error.minions)).size;
  const error = (/** @type {CompileError} */ it) => [
    muted(`On ${SIDES.get(it.side) ?? "both sides"}:`),
    output(it.error),
  ];
  const tallies = [
    `${count(differing, "host")} would change`,
    `${diff.unchanged.length} would not`,
    diff.uncertain.length > 0 && `${diff.uncertain.length} may`,
    broken > 0 && `${broken} cannot be compiled`,
  ];
  return [
    notice(
      broken > 0 ? "bad" : "plain",
      sentence(`From ${diff.from} to ${diff.to}: ${tallies.filter(Boolean).join(", ")}.`),
    ),
    diff.warnings.map((warning) => notice("warn", sentence(warning))),
    byHosts("Errors", diff.errors, error),
    byHosts("Differences", diff.groups, ({ states }) =>
      gradually(states, 20, (shown) => el("ul", { class: "states" }, shown.map(stateView))),
    ),
    byHosts("Services", diff.services, ({ name, action }) => el("p", {}, code(name), ` would ${action}.`)),
    byHosts("Possible errors", diff.possible_errors, error),
    byHosts("Not known without the hosts", diff.unknown, ({ what }) => el("p", {}, sentence(what))),
  ];
}

/** @param {{to: string, from: string, target: string}} props */
function Differences({ to, from, target }) {
  const body = { to, from: from || undefined, target: target || "*", target_type: "compound" };
  // Each one fetches the remotes and compiles for every host, so it is made only on request.
  return whenLoaded(
    useLoad("", (signal) => post("diff", body, { signal }), { concerns: () => false }),
    show,
  );
}

export function DiffPage() {
  const [to, from, target] = ["to", "from", "target"].map((name) => here().params.get(name) ?? "");
  const { values, setValues, field } = useFields({ to, from, target });
  useLayoutEffect(() => setValues({ to, from, target }), [to, from, target]);
  const [requests, setRequests] = useState(0);
  const submit = () => {
    const address = varied({ to: values.to.trim(), from: values.from.trim(), target: values.target.trim() });
    if (address === location.hash) setRequests(requests + 1);
    location.hash = address;
  };
  return [
    heading("Diff", { about: "What a branch would change, found on the master without touching any host." }),
    form(
      submit,
      { class: "card fields padded" },
      labelled("Branch or environment", el("input", { required: true, placeholder: "git:feature", ...field("to") })),
      labelled("Against", el("input", { placeholder: "base", ...field("from") })),
      labelled("Target", el("input", { placeholder: "*", ...field("target") })),
      el("button", { class: "primary" }, "Compare"),
    ),
    to && h(Differences, { key: JSON.stringify([to, from, target, requests]), to, from, target }),
  ];
}
