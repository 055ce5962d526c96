// Signs in, and shows the view that the address names.

import { follow, get, request, session, storeToken, storedToken } from "./api.js";
import { compareView } from "./compare.js";
import { button, el, empty, fill, muted, problem } from "./dom.js";
import { fleetView } from "./fleet.js";
import { JobView } from "./job.js";
import { jobsView } from "./jobs.js";
import { here, jobLink, withQuery } from "./links.js";
import { minionView } from "./minion.js";

/** @import { Call, Chart } from "./lanes.js" */
/** @import { View } from "./links.js" */

const THEME_KEY = "brine-theme";
/** Events that come within this time make one refresh. */
const GATHER_MS = 700;

const part = (/** @type {string} */ id) => document.getElementById(id) ?? document.body;
const [main, sections, account] = ["view", "sections", "session"].map(part);
const liveness = el("span", { class: "live", role: "status" });

/** @type {{name: string, read_only: boolean} | null} */
let token = null;
/** @type {{path: string, leave: AbortController, view?: View} | null} */
let shown = null;
let listening = new AbortController();

function themeButton() {
  const toggle = () => {
    const theme = getComputedStyle(document.documentElement).colorScheme === "dark" ? "light" : "dark";
    localStorage.setItem(THEME_KEY, (document.documentElement.dataset.theme = theme));
  };
  return button("◐", toggle, { class: "plain", "aria-label": "Switch between light and dark", title: "Light or dark" });
}

/** @param {string} [reason] */
function showSignIn(reason) {
  storeToken(null);
  shown?.leave.abort();
  listening.abort();
  [token, shown, document.title] = [null, null, "Sign in · Brine"];
  sections.replaceChildren();
  account.replaceChildren(themeButton());
  const secret = el("input", { id: "token", type: "password", required: true, autocomplete: "off" });
  const lasting = el("input", { type: "checkbox" });
  const form = el(
    "form",
    { class: "card sign-in" },
    el("h1", {}, "Sign in"),
    el("p", { class: "muted" }, "Make a token on the master with ", el("code", {}, "master token create NAME"), "."),
    reason && problem(reason),
    el("label", { for: "token" }, "Token"),
    secret,
    el("label", { class: "check" }, lasting, "Stay signed in on this browser"),
    el("button", { class: "primary" }, "Sign in"),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    storeToken(secret.value.trim(), lasting.checked);
    enter();
  });
  main.replaceChildren(form);
  secret.focus();
}

async function enter() {
  try {
    token = await get("token");
  } catch (error) {
    if (storedToken()) main.replaceChildren(problem(error), button("Try again", enter));
    return;
  }
  account.replaceChildren(
    liveness,
    muted(token?.name),
    themeButton(),
    button("Sign out", () => showSignIn(), { class: "plain" }),
  );
  listen();
  route();
}

/** A hidden tab lets go of its stream, since a browser has only six connections to a host. */
function listen() {
  listening.abort();
  if (!token || document.hidden) return;
  listening = new AbortController();
  /** @type {Set<string> | null} */
  let due = null;
  const schedule = (/** @type {(string | undefined)[]} */ jids) => {
    if (!due) {
      setTimeout(() => {
        shown?.view?.refresh(due ?? new Set());
        due = null;
      }, GATHER_MS);
    }
    due = new Set([...(due ?? []), ...jids.filter((jid) => jid !== undefined)]);
  };
  follow(listening.signal, {
    events: (events) => schedule(events.map((event) => event.jid)),
    connected(is) {
      liveness.dataset.connected = String(is);
      fill(liveness, is ? "Live" : "Reconnecting");
      // Anything may have happened while there was no stream.
      if (is) schedule([here().path.split("/").at(2)]);
    },
  });
}

/**
 * @param {Chart} chart
 * @param {boolean} isRunning
 */
function jobActions({ job }, isRunning) {
  const complain = (/** @type {Error} */ error) => alert(error.message);
  const kill = () => {
    const isSure = confirm(`End ${job.function} on every host that is still running it?`);
    if (isSure) request(`jobs/${job.jid}/kill`, { method: "POST" }).catch(complain);
  };
  const compare = async () => {
    /** @type {Call[]} */
    const earlier = await get(withQuery("jobs", { before: job.jid, function: job.function }));
    const onSameHosts = earlier.filter((other) => other.target === job.target && other.kwargs.test === job.kwargs.test);
    const previous = onSameHosts.find((other) => JSON.stringify(other.args) === JSON.stringify(job.args));
    if (!previous) throw new Error("No earlier job made the same call. Pick any two in the list of jobs.");
    location.hash = `#/compare/${previous.jid}/${job.jid}`;
  };
  if (isRunning) return [!token?.read_only && button("Kill job", kill, { class: "danger" })];
  return [job.function.startsWith("state.") && button("Compare with previous", () => compare().catch(complain))];
}

/**
 * @param {HTMLElement} root
 * @param {string[]} path
 * @param {AbortSignal} gone
 * @returns {Promise<View | undefined>}
 */
async function open(root, [section, first, second], gone) {
  if (section === "fleet") return fleetView(root);
  if (section === "minions" && first) return minionView(root, first);
  if (section === "compare" && second) return compareView(root, first, second, gone);
  if (section !== "jobs") throw new Error("there is no such page");
  if (!first) return jobsView(root);
  const reload = () => get(`jobs/${encodeURIComponent(first)}/timeline`);
  const details = (/** @type {string} */ id) =>
    get(`jobs/${encodeURIComponent(first)}/minions/${encodeURIComponent(id)}`);
  /** @type {Chart} */
  const chart = await reload();
  if (gone.aborted) return undefined;
  if (chart.job.jid === first) return new JobView(root, { chart, reload, details, actions: jobActions }, gone);
  // `last` would be another job later.
  location.replace(jobLink(chart.job.jid, Object.fromEntries(here().params)));
  return undefined;
}

async function route() {
  const path = here().path.replace(/^\/?$/, "/fleet");
  if (!token) return;
  if (shown?.path === path) return shown.view?.update();
  shown?.leave.abort();
  /** @type {NonNullable<typeof shown>} */
  const page = (shown = { path, leave: new AbortController() });
  const inFleet = /^\/(fleet|minions)/.test(path);
  sections.replaceChildren(
    el("a", { href: "#/fleet", "aria-current": inFleet && "page" }, "Fleet"),
    el("a", { href: "#/jobs", "aria-current": !inFleet && "page" }, "Jobs"),
  );
  const root = el("div", {}, empty("Loading…"));
  main.replaceChildren(root);
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  try {
    page.view = await open(root, path.split("/").slice(1).map(decodeURIComponent), page.leave.signal);
  } catch (error) {
    fill(root, problem(error));
  }
}

const theme = localStorage.getItem(THEME_KEY);
if (theme) document.documentElement.dataset.theme = theme;
session.addEventListener("refused", (event) => storedToken() && showSignIn(/** @type {CustomEvent} */ (event).detail));
addEventListener("hashchange", route);
document.addEventListener("visibilitychange", listen);
// Ages such as "2 min ago" move on without an event.
setInterval(() => document.hidden || shown?.view?.refresh(new Set()), 60_000);
if (storedToken()) enter();
else showSignIn();
