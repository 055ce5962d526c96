// Starts the file that `master jobs profile --html` writes, from the data inside it.

import { JobView } from "./job.js";

/** @import { Details } from "./details.js" */
/** @import { Chart } from "./lanes.js" */

/** @type {{chart: Chart, details: Record<string, Details>}} */
const embedded = JSON.parse(document.getElementById("job")?.textContent ?? "");

/** @param {string} minion */
async function embeddedDetails(minion) {
  if (Object.hasOwn(embedded.details, minion)) return embedded.details[minion];
  throw new Error(`the details of ${minion} were left out, to keep this file small`);
}

const report = new JobView(
  document.querySelector("main") ?? document.body,
  { chart: embedded.chart, details: embeddedDetails },
  new AbortController().signal,
);
addEventListener("hashchange", () => report.update());
