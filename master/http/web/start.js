// The forms that start a job: a dry run, which becomes a plan, and any function.

import { useEffect, useState } from "preact/hooks";

import { get, post } from "./api.js";
import { ask, openJob } from "./confirm.js";
import { code, el, heading, link, muted, notice, problem } from "./dom.js";
import { count, figure } from "./format.js";
import { form, labelled, useFields } from "./forms.js";
import { here, minionLink, replaceParams, withQuery } from "./links.js";
import { useLoad, whenLoaded } from "./load.js";
import { describeRollout, rolloutFields, rolloutOf } from "./rollout.js";
import { useRights } from "./token.js";

/** @import { Overview } from "./fleet.js" */

const TYPING_PAUSE_MS = 250;
const HOSTS_NAMED = 30;

/** @param {string} text */
function lines(text) {
  return text.split("\n").filter((line) => line.trim() !== "");
}

/**
 * @param {string} target
 * @param {Overview} overview
 */
function matched(target, { counts: { all, offline }, minions }) {
  const names = minions.slice(0, HOSTS_NAMED).map(([id]) => link(minionLink(id), id));
  return el(
    "div",
    { class: "list" },
    el(
      "strong",
      {},
      all === 0 ? "No host matches." : `${count(all, "host")}${offline ? `, ${figure(offline)} offline` : ""}:`,
    ),
    names,
    all > names.length && link(withQuery("#/fleet", { target }), `and ${figure(all - names.length)} more`),
  );
}

/**
 * The field for a target, with whom it matches. `overview` is absent until that is known for the present text.
 * @param {ReturnType<typeof useFields>} fields
 */
function useTarget({ values: { target: text }, setValues, field }) {
  useEffect(() => {
    const follow = () => setValues((old) => ({ ...old, target: here().params.get("target") ?? "" }));
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  const [settled, settle] = useState(text.trim());
  useEffect(() => {
    const timer = setTimeout(() => {
      settle(text.trim());
      replaceParams({ target: text.trim() });
    }, TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [text]);
  /** @type {import("./load.js").Loaded<Overview | null>} */
  const loaded = useLoad(settled, async (signal) =>
    settled ? get(withQuery("fleet", { target: settled }), signal) : null,
  );
  const isStale = loaded.isStale || settled !== text.trim();
  const preview = whenLoaded({ ...loaded, isStale }, (overview) =>
    overview ? matched(settled, overview) : muted("Type a target to see whom it matches."),
  );
  const input = el("input", { required: true, placeholder: "web* and G@os:Debian", ...field("target") });
  return {
    overview: isStale || loaded.error ? null : loaded.data,
    view: [
      labelled("Target", input),
      el("div", { class: "preview", role: "status", "aria-label": "Matching hosts" }, preview),
    ],
  };
}

export function PlanPage() {
  const fields = useFields({ target: here().params.get("target") ?? "", sls: "", words: "" });
  const [{ values, field }, { overview, view }] = [fields, useTarget(fields)];
  const [{ isBusy, error }, setState] = useState({ isBusy: false, error: /** @type {unknown} */ (null) });
  const submit = () => {
    const own = lines(values.words).filter((word) => !/^\s*test\s*=/.test(word));
    const words = [...lines(values.sls.replace(/\s*,\s*|\s+/g, ",").replace(/^,|,$/g, "")), ...own, "test=True"];
    setState({ isBusy: true, error: null });
    post("jobs", { target: values.target.trim(), target_type: "compound", function: "state.apply", words }).then(
      openJob,
      (error) => setState({ isBusy: false, error }),
    );
  };
  return [
    heading("Plan", {
      about: "A dry run shows what would change. You can then apply exactly those files, a few hosts at a time.",
    }),
    form(
      submit,
      { class: "card start" },
      view,
      labelled("SLS files", el("input", { placeholder: "All that the top file assigns", ...field("sls") })),
      labelled("Other arguments", el("textarea", { rows: 2, ...field("words") }), [
        "One on each line, such as ",
        code("saltenv=dev"),
      ]),
      Boolean(error) && problem(error),
      el("button", { class: "primary", disabled: isBusy || !overview?.counts.all }, "Make a dry run"),
    ),
  ];
}

export function RunPage() {
  const may = useRights();
  const rollout = { canary: "", batch: "", batch_wait: "", max_failures: "" };
  const fields = useFields({
    target: here().params.get("target") ?? "",
    function: "",
    words: "",
    ...rollout,
  });
  const [{ values, field }, { overview, view }] = [fields, useTarget(fields)];
  const [target, name] = [values.target.trim(), values.function.trim()];
  const isForbidden = name.includes(".") && !may.run(name);
  const submit = () => {
    if (!overview) return;
    const [words, spread] = [lines(values.words), rolloutOf(values)];
    const job = { target, target_type: "compound", function: name, words, expect: overview.digest, ...spread };
    ask({
      title: `Run ${name} on ${count(overview.counts.all, "host")}?`,
      body: [
        words.length > 0 && el("pre", {}, words.join("\n")),
        el("p", {}, describeRollout(spread)),
        matched(target, overview),
      ],
      label: "Run",
      act: (key) => post("jobs", job, { key }).then(openJob),
    });
  };
  return [
    heading("Run a function", { about: "All hosts' output is shown together, with the equal ones grouped." }),
    form(
      submit,
      { class: "card start" },
      view,
      labelled("Function", el("input", { required: true, placeholder: "cmd.run", ...field("function") })),
      isForbidden && notice("warn", `This token may not run ${name}.`),
      labelled("Arguments", el("textarea", { rows: 3, placeholder: "uptime", ...field("words") }), [
        "One on each line, without a shell's quotes. A line such as ",
        code("cwd=/srv"),
        " is a keyword.",
      ]),
      el("div", { class: "fields" }, rolloutFields(field, "default")),
      el("button", { class: "primary", disabled: isForbidden || !overview?.counts.all }, "Run…"),
    ),
  ];
}
