// Every host's result at once, with the equal ones grouped. For a dry run, that is the plan, which can be applied here.

import { h } from "preact";
import { useState } from "preact/hooks";

import { get, post } from "./api.js";
import { ask, openJob } from "./confirm.js";
import { exitStatus, returnOf, stateList } from "./details.js";
import { article, badge, card, code, el, muted, notice, sentence } from "./dom.js";
import { count, isActive } from "./format.js";
import { checkbox, form, useFields } from "./forms.js";
import { notRepeated } from "./lanes.js";
import { minionLink, varied } from "./links.js";
import { gradually, hostList } from "./lists.js";
import { useLoad, whenLoaded } from "./load.js";
import { describeRollout, rolloutFields, rolloutOf } from "./rollout.js";
import { useRights } from "./token.js";

/** @import { Details } from "./details.js" */
/** @import { Chart, Outline } from "./lanes.js" */

/** @typedef {{minions: string[], status: string, result: Details | null}} Group */

/** @param {Group} group */
function pendingStates({ result }) {
  return result?.states.filter((state) => state.outcome === "would_change" || Object.keys(state.changes).length > 0);
}

/**
 * @param {Outline} job
 * @param {Group} group
 */
function groupView(job, group) {
  const { minions, status, result } = group;
  const pending = job.is_plan && status === "succeeded" ? pendingStates(group)?.length : undefined;
  const verdict = pending ? badge("would_change", `${count(pending, "state")} would change`) : badge(status);
  const exit = result && exitStatus(result, job.function);
  return article(
    `${status} ${minions[0]}`,
    [
      el("strong", {}, count(minions.length, "host")),
      pending === 0 ? badge("converged", "nothing to change") : verdict,
      exit && muted(exit),
      hostList(minions, (minion) => varied({ minion, state: null })),
    ],
    result?.error && el("p", { class: "comment" }, sentence(result.error)),
    result ? returnOf(result) : muted("The results are too large to show together. Open a host to read this one."),
    result &&
      result.states.length > 0 &&
      stateList(result.states, (state) => varied({ minion: minions[0], state: state.index })),
  );
}

/** @param {{job: Outline, groups: Group[]}} props */
function ApplyForm({ job, groups }) {
  const { values, field } = useFields({ canary: "1", batch: "25%", batch_wait: "", max_failures: "" });
  const [withFailed, setWithFailed] = useState(false);
  const changing = (/** @type {string} */ status) =>
    notRepeated(
      groups
        .filter((group) => group.status === status && pendingStates(group)?.length !== 0)
        .flatMap((it) => it.minions),
      job,
      false,
    );
  const failed = changing("failed");
  const hosts = [...changing("succeeded"), ...(withFailed ? failed : [])].sort();
  if (hosts.length + failed.length === 0) return null;
  const [rollout, isExact] = [rolloutOf(values), groups.every((group) => group.result)];
  const submit = () =>
    ask({
      title: `Apply this plan to ${isExact ? "" : "at most "}${count(hosts.length, "host")}?`,
      body: [
        el("p", {}, "The run uses the files of the dry run, snapshot ", code(job.snapshot?.slice(0, 12)), "."),
        el("p", {}, describeRollout(rollout)),
        hostList(hosts, minionLink),
      ],
      label: "Apply",
      act: (key) => post(`jobs/${job.jid}/apply`, { ...rollout, include_failed: withFailed }, { key }).then(openJob),
    });
  return form(
    submit,
    { class: "fields apply", "aria-label": "Apply the plan" },
    rolloutFields(field, "0"),
    failed.length > 0 &&
      checkbox(`Also on the ${count(failed.length, "host")} where a state failed`, withFailed, setWithFailed),
    el("button", { class: "primary", disabled: hosts.length === 0 }, `Apply to ${count(hosts.length, "host")}…`),
  );
}

/** @param {{chart: Chart}} props */
export function Results({ chart: { job } }) {
  const may = useRights();
  /** @type {import("./load.js").Loaded<Group[]>} */
  const loaded = useLoad(job.jid, (signal) => get(`jobs/${job.jid}/groups`, signal), {
    concerns: ({ jids, hasReconnected }) => Boolean(hasReconnected || jids?.has(job.jid)),
    isMoving: (/** @type {Group[]} */ groups) => groups.some((group) => isActive(group.status)),
  });
  const isPlan = job.is_plan;
  const mayApply = isPlan && job.can_repeat && may.run(job.function.replace("state.test", "state.apply"));
  const show = (/** @type {Group[]} */ groups) => {
    const hasEnded = !groups.some((group) => isActive(group.status));
    const areUnchanged = groups.every((group) => group.status === "succeeded" && pendingStates(group)?.length === 0);
    return [
      isPlan && areUnchanged && notice("good", "Every host is as it should be, so there is nothing to apply."),
      gradually(groups, 20, (shown) => shown.map((group) => groupView(job, group))),
      mayApply && hasEnded && h(ApplyForm, { job, groups }),
    ];
  };
  return card(isPlan ? "Plan" : "Output", whenLoaded(loaded, show));
}
