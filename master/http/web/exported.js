// Starts the file that `master jobs profile --html` writes, from the data inside it.

import { h, render } from "preact";

import { parseJson } from "./format.js";
import { JobView } from "./job.js";
import { useAddress } from "./links.js";

/** @import { Details } from "./details.js" */
/** @import { Chart } from "./lanes.js" */

/** @type {{chart: Chart, details: Record<string, Details>}} */
const { chart, details } = parseJson(document.getElementById("job")?.textContent ?? "");
const missing = `these details were left out, to keep this file small. \`master jobs show ${chart.job.jid}\` has them.`;

/** @type {import("./job.js").JobSource} */
const source = {
  async details(minion) {
    if (Object.hasOwn(details, minion)) return details[minion];
    throw new Error(missing);
  },
  address: () => undefined,
  missing,
};

function Report() {
  useAddress();
  return h(JobView, { chart, source });
}

render(h(Report, {}), document.querySelector("main") ?? document.body);
