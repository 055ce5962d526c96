// What stands out in a job: its figures, its failures and its slowest states.

import { badge, card, link, meter, muted, sentence, stacked, table, tile } from "./dom.js";
import { count, duration, figure, isFailure, source } from "./format.js";
import { varied } from "./links.js";
import { hostList, longTable } from "./lists.js";

/** @import { Chart, Lane, StateSummary } from "./lanes.js" */

const ROWS_SHOWN = 10;

/**
 * @param {Chart} chart
 * @param {Lane[]} lanes
 */
export function figures(chart, lanes) {
  /** @type {Map<string, number>[]} */
  const [hosts, states] = [new Map(), new Map()];
  for (const { minion, bars } of lanes) {
    hosts.set(minion.status, (hosts.get(minion.status) ?? 0) + 1);
    for (const { outcome } of bars) states.set(outcome, (states.get(outcome) ?? 0) + 1);
  }
  const listed = (/** @type {Map<string, number>} */ tally) =>
    [...tally].map(([name, number]) => `${figure(number)} ${name.replace("_", " ")}`).join(", ");
  const planned = lanes.reduce((sum, lane) => sum + (lane.minion.planned ?? 0), 0);
  const done = lanes.reduce((sum, lane) => sum + lane.bars.length, 0) - (states.get("running") ?? 0);
  const failed = lanes.filter((lane) => isFailure(lane.minion.status)).length;
  const slowest = lanes.find((lane) => lane.slowest && lane.minion.end_us / 1000 >= chart.wall_ms - 1);
  if (chart.job.target === "_master") {
    return [
      tile("Wall time", duration(chart.wall_ms)),
      planned > 0 && tile("Steps", planned, { note: listed(states) }),
    ];
  }
  return [
    tile("Wall time", duration(chart.wall_ms), { note: slowest && `set by ${slowest.minion.id}` }),
    tile("Hosts", figure(lanes.length), { note: listed(hosts) }),
    planned > 0 &&
      tile("States", done < planned ? `${figure(done)} of ${figure(planned)}` : figure(done), { note: listed(states) }),
    tile("Failed hosts", figure(failed), {
      tone: failed > 0 && "bad",
      note: states.has("failed") && count(states.get("failed") ?? 0, "failed state"),
    }),
  ];
}

/**
 * @param {string} title
 * @param {Lane[]} lanes
 * @param {string} outcome
 */
export function statesCard(title, lanes, outcome) {
  /** @type {Map<StateSummary, Map<string, number>>} each host's index of the state */
  const groups = new Map();
  for (const { minion, bars } of lanes) {
    for (const bar of bars.filter((bar) => bar.outcome === outcome)) {
      groups.set(bar.state, (groups.get(bar.state) ?? new Map()).set(minion.id, bar.index));
    }
  }
  const row = (/** @type {[StateSummary, Map<string, number>]} */ [state, hosts]) => ({
    key: `${state.sls} ${state.function} ${state.label}`,
    cells: [
      stacked(state.label, source(state)),
      hostList([...hosts.keys()], (minion) => varied({ minion, state: hosts.get(minion) })),
    ],
  });
  const commonest = [...groups].sort(([, one], [, other]) => other.size - one.size);
  return groups.size > 0 && card(title, longTable(["State", "Hosts"], commonest, row, ROWS_SHOWN));
}

/**
 * The hosts that have not succeeded, unless a failed state of theirs says it all.
 * @param {Lane[]} lanes
 */
export function hostsCard(lanes) {
  const isExplained = (/** @type {Lane} */ { minion, bars }) =>
    ["succeeded", "running"].includes(minion.status) ||
    (minion.status === "failed" && bars.some((bar) => bar.outcome === "failed"));
  const others = lanes.filter((lane) => !isExplained(lane)).map((lane) => lane.minion);
  const byCause = Map.groupBy(others, (minion) => `${minion.status} ${minion.error}`);
  // Each absent host has a reason of its own, which says when it was last seen.
  const groups = byCause.size <= ROWS_SHOWN ? byCause : Map.groupBy(others, (minion) => minion.status);
  const rows = [...groups].map(([key, minions]) => {
    const [{ status, error }] = minions;
    const isShared = minions.every((minion) => minion.error === error);
    const why = error && muted(isShared ? "" : `${minions[0].id}: `, sentence(error));
    const ids = minions.map((minion) => minion.id);
    return {
      key,
      cells: [
        stacked(link(varied({ status }), badge(status, `${figure(ids.length)} ${status}`)), why),
        hostList(ids, (minion) => varied({ minion, state: null })),
      ],
    };
  });
  return rows.length > 0 && card("Hosts that have not succeeded", table(["Status", "Hosts"], rows));
}

/** @param {Chart} chart */
export function causeCard(chart) {
  const rows = chart.causes.slice(0, ROWS_SHOWN).map(([text, cost]) => [duration(cost), sentence(text)]);
  return rows.length > 0 && card("Where the time went", table([">Cost", "Cause"], rows));
}

/**
 * @param {Chart} chart
 * @param {Lane[]} lanes
 */
export function slowestCard(chart, lanes) {
  const rows = chart.states.slice(0, ROWS_SHOWN).map((state) => {
    const minion = state.slowest_minion;
    const bar = lanes.find((lane) => lane.minion.id === minion)?.bars.find((bar) => bar.state === state);
    const name = stacked(link(varied({ minion, state: bar?.index }), state.label), source(state));
    const share = meter(state.max_ms / chart.states[0].max_ms);
    const cells = [name, duration(state.p50_ms), duration(state.max_ms), share, minion];
    return { key: `${state.sls} ${state.function} ${state.label}`, cells };
  });
  return rows.length > 0 && card("Slowest states", table(["State", "?>Median", ">Slowest", "?", "On"], rows));
}
