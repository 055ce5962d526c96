// Which view an address names.

import { h } from "preact";

import { ComparePage } from "./compare.js";
import { DiffPage } from "./diff.js";
import { el, link, problem } from "./dom.js";
import { FleetPage } from "./fleet.js";
import { JobPage } from "./job-page.js";
import { JobsPage } from "./jobs.js";
import { AutomationPage, MastersPage } from "./master.js";
import { MinionPage } from "./minion.js";
import { PlanPage, RunPage } from "./start.js";

/** @import { Child } from "./dom.js" */
/** @import { Rights } from "./token.js" */

/** @type {{name: string, title: string, page: import("preact").FunctionComponent, needs?: (may: Rights) => boolean}[]} */
const SECTIONS = [
  { name: "fleet", title: "Fleet", page: FleetPage },
  { name: "jobs", title: "Jobs", page: JobsPage },
  { name: "plan", title: "Plan", page: PlanPage, needs: (may) => may.run("state.apply") },
  { name: "run", title: "Run", page: RunPage, needs: (may) => may.write },
  { name: "diff", title: "Diff", page: DiffPage, needs: (may) => may.seeAll },
  { name: "automation", title: "Automation", page: AutomationPage, needs: (may) => may.seeAll },
  { name: "masters", title: "Masters", page: MastersPage, needs: (may) => may.seeAll },
];

/** @param {string} path */
function partsOf(path) {
  try {
    return path.split("/").filter(Boolean).map(decodeURIComponent);
  } catch {
    return [path];
  }
}

/**
 * @param {string} path
 * @param {Rights} may
 * @returns {{section?: string, title?: string, view: Child}} a view without a title sets its own
 */
export function route(path, may) {
  const [name = "fleet", first, second, ...rest] = partsOf(path);
  const section = SECTIONS.find((section) => section.name === name);
  const refuse = (/** @type {string} */ why) => ({
    title: "Not found",
    view: [problem(why), link("#/fleet", "Go to the fleet")],
  });
  if (name === "minions" && first && !second)
    return { section: "fleet", title: first, view: h(MinionPage, { id: first }) };
  if (name === "jobs" && first && !second) return { section: "jobs", view: h(JobPage, { jid: first }) };
  if (name === "compare" && second && rest.length === 0) {
    return { section: "jobs", title: "Two runs", view: h(ComparePage, { earlier: first, later: second }) };
  }
  if (!section || first) return refuse("there is no such page");
  if (section.needs?.(may) === false) return refuse("this token may not use this page");
  return { section: name, title: section.title, view: h(section.page, {}) };
}

/**
 * @param {string | undefined} current
 * @param {Rights} may
 */
export function navigation(current, may) {
  const item = (/** @type {(typeof SECTIONS)[0]} */ { name, title }) =>
    el("a", { href: `#/${name}`, "aria-current": name === current ? "page" : undefined }, title);
  const shown = SECTIONS.filter((section) => section.needs?.(may) ?? true);
  return el("nav", { class: "sections", "aria-label": "Sections" }, shown.map(item));
}
