// A job's bars, laid out in a lane for each host. Times are microseconds since the job was submitted.

/**
 * @typedef {{id: string, sls: string, function: string, file: string, line: number, p50_ms: number, max_ms: number,
 *   slowest_minion: string, label: string}} StateSummary
 * @typedef {{jid: string, function: string, args: unknown[], kwargs: Record<string, unknown>, target: string,
 *   target_type: string, user: string, created: string, cause: string | null}} Call
 * @typedef {{batch: string | null, batch_wait_ms: number, canary: string | null, max_failures: string | null}} Rollout
 * @typedef {Call & {snapshot: string | null, rollout: Rollout | null, parent: string | null, retry_of: string | null,
 *   plan?: string, runs_states: boolean, is_plan: boolean, can_repeat: boolean, is_open: boolean, killed_by: string[],
 *   commits: string[], steps: Call[], repeats: {jid: string, is_retry: boolean, minions: string[]}[]}} Outline
 * @typedef {{id: string, status: string, error?: string, planned: number | null, start_us: number, end_us: number,
 *   return_us: number, bars: number[][]}} ChartMinion
 * @typedef {{job: Outline, call: string, wall_ms: number, causes: [string, number][], outcomes: string[],
 *   states: StateSummary[], minions: ChartMinion[]}} Chart
 * @typedef {{state: StateSummary, index: number, start: number, end: number, outcome: string, critical: boolean,
 *   row: number}} Bar
 * @typedef {{minion: ChartMinion, bars: Bar[], rows: number, slowest: boolean, top: number, height: number}} Lane
 */

/** Parallel states get a row each, and past this many the rows get thinner. */
const ROWS_AT_FULL_HEIGHT = 6;
export const LANE_PADDING = 5;

/**
 * @param {Chart} chart
 * @returns {Lane[]}
 */
export function lanesOf(chart) {
  const slowest = chart.minions.reduce((one, other) => (other.end_us > one.end_us ? other : one));
  return chart.minions.map((minion) => {
    /** @type {number[]} */
    const rowEnds = [];
    const bars = minion.bars.map(([state, index, start, length, outcome, critical]) => {
      const free = rowEnds.findIndex((end) => end <= start);
      const [row, end] = [free < 0 ? rowEnds.length : free, start + length];
      rowEnds[row] = end;
      return {
        state: chart.states[state],
        index,
        start,
        end,
        outcome: chart.outcomes[outcome],
        critical: !!critical,
        row,
      };
    });
    const rows = Math.max(1, rowEnds.length);
    return { minion, bars, rows, slowest: minion === slowest && minion.end_us > 0, top: 0, height: 0 };
  });
}

/**
 * Puts the lanes below one another, and returns their height.
 * @param {Lane[]} lanes
 */
export function stack(lanes) {
  let top = 0;
  for (const lane of lanes) {
    const rowHeight = lanes.length > 24 || lane.rows > 1 ? 14 : 22;
    lane.top = top;
    lane.height = Math.min(lane.rows, ROWS_AT_FULL_HEIGHT) * rowHeight + 2 * LANE_PADDING;
    top += lane.height;
  }
  return top;
}

/**
 * The bar that is closest to a moment. Of two that are as close, the shorter.
 * @param {Bar[]} bars
 * @param {number} time
 * @param {number} within
 */
export function nearestBar(bars, time, within = Infinity) {
  const distance = (/** @type {Bar} */ bar) => Math.max(bar.start - time, time - bar.end, 0);
  const near = bars.filter((bar) => distance(bar) <= within);
  // A failure of a millisecond is drawn wider than it is, and must be as easy to hit.
  const failed = within < Infinity ? near.filter((bar) => bar.outcome === "failed") : [];
  const byCloseness = (/** @type {Bar} */ a, /** @type {Bar} */ b) =>
    distance(a) - distance(b) || a.end - a.start - (b.end - b.start);
  return (failed.length > 0 ? failed : near).sort(byCloseness).at(0);
}

/**
 * Those of the hosts that no retry has taken, or no job that applies the plan.
 * @param {string[]} ids
 * @param {Outline} job
 * @param {boolean} isRetry
 */
export function notRepeated(ids, job, isRetry) {
  const taken = new Set(job.repeats.filter((later) => later.is_retry === isRetry).flatMap((later) => later.minions));
  return ids.filter((id) => !taken.has(id));
}
