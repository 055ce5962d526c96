// Who is online, and how each minion's last state run went.

import { get, loader } from "./api.js";
import { badge, el, empty, fill, link, muted, problem, table, tile } from "./dom.js";
import { ago, count, duration, isFailure } from "./format.js";
import { here, jobLink, minionLink, varied, withQuery } from "./links.js";

/** @import { View } from "./links.js" */

/**
 * @typedef {{jid: string, function: string, created: string, status: string, wall_ms: number}} LastRun
 * @typedef {{connected: boolean, last_seen: string | null, address: string | null, release: string | null,
 *   jobs: string[], last_run: LastRun | null}} Minion
 */

const MINIONS_PER_PAGE = 100;

/** @type {{key: string, label: string, holds: (minion: Minion) => boolean, bad?: boolean}[]} */
const GROUPS = [
  { key: "", label: "Minions", holds: () => true },
  { key: "online", label: "Online", holds: (minion) => minion.connected },
  { key: "offline", label: "Offline", holds: (minion) => !minion.connected, bad: true },
  { key: "failed", label: "Last run failed", holds: (minion) => isFailure(minion.last_run?.status ?? ""), bad: true },
];

/** @param {[string, Minion]} entry */
function row([id, minion]) {
  const { connected, last_run: run, last_seen: seen, jobs } = minion;
  const since = !connected && el("span", { class: "muted" }, ...(seen ? ["seen ", ago(seen)] : ["never seen"]));
  const outcome = run && link(jobLink(run.jid, { minion: id }), badge(run.status), " ", run.function);
  return [
    link(minionLink(id), id),
    el(
      "span",
      { class: "list" },
      badge(connected ? "online" : "offline"),
      since,
      ...jobs.slice(-1).map((jid) => link(jobLink(jid), badge("running", "at work"))),
    ),
    outcome ?? muted("none"),
    run && ago(run.created),
    run && duration(run.wall_ms),
    muted(minion.address),
    muted(minion.release),
  ];
}

/**
 * @param {HTMLElement} root
 * @returns {View}
 */
export function fleetView(root) {
  document.title = "Fleet · Brine";
  const placeholder = "Target, such as web* and G@os:Debian";
  const search = el("input", {
    type: "search",
    class: "wide",
    placeholder,
    "aria-label": "Target expression",
    spellcheck: "false",
  });
  const form = el("form", { class: "tools", role: "search" }, search, el("button", {}, "Search"));
  const [tiles, list] = [el("div", { class: "tiles" }), el("div")];
  const submit = () => (location.hash = varied({ target: search.value.trim(), page: null }));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    submit();
  });
  search.addEventListener("input", () => search.value === "" && submit());
  root.replaceChildren(
    el("header", { class: "heading" }, el("h1", {}, "Fleet")),
    tiles,
    el("section", { class: "card" }, form, list),
  );

  /** @param {Record<string, Minion>} minions */
  function show(minions) {
    const { params } = here();
    const all = Object.entries(minions);
    const members = (/** @type {(typeof GROUPS)[0]} */ group) => all.filter(([, minion]) => group.holds(minion));
    const current = GROUPS.find((group) => group.key === params.get("show")) ?? GROUPS[0];
    const figures = GROUPS.map((group) => {
      const [size, href] = [members(group).length, varied({ show: group.key, page: null })];
      return tile(group.label, size.toLocaleString("en"), {
        href,
        current: group === current,
        bad: group.bad && size > 0,
      });
    });
    fill(tiles, ...figures);
    const chosen = members(current);
    const pages = Math.ceil(chosen.length / MINIONS_PER_PAGE);
    const page = Math.max(1, Math.min(pages, Math.floor(Number(params.get("page"))) || 1));
    const rows = chosen.slice((page - 1) * MINIONS_PER_PAGE, page * MINIONS_PER_PAGE).map(row);
    const pager = el(
      "nav",
      { class: "pager", "aria-label": "Pages" },
      muted(`Page ${page} of ${pages}, ${count(chosen.length, "minion")}`),
      page > 1 && link(varied({ page: page - 1 }), "Previous"),
      page < pages && link(varied({ page: page + 1 }), "Next"),
    );
    const nobody =
      all.length > 0 || params.has("target")
        ? "No minion matches."
        : "No minion yet. Accept one with: master key accept NAME";
    const headings = ["Minion", "Status", "Last state run", "When", ">Took", "Address", "Release"];
    fill(list, rows.length > 0 ? table(headings, rows) : empty(nobody), pages > 1 && pager);
  }

  const load = () => get(withQuery("minions", { target: here().params.get("target"), target_type: "compound" }));
  const refresh = loader(load, show, (error) => fill(list, problem(error)));
  const update = () => {
    search.value = here().params.get("target") ?? "";
    refresh();
  };
  update();
  return { update, refresh };
}
