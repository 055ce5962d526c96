// A new page starts at its top, and Back returns to where the reader was, although the content comes later.

import { here } from "./links.js";

/** A change to any other parameter, such as the selected state, stays on the same page. */
const PAGE_PARAMS = ["page", "before"];
const LONGEST_RESTORE_MS = 10_000;

/** @type {Map<number, number>} by the id of an entry of the history */
const positions = new Map();
let restoring = new AbortController();

function pageKey() {
  const { path, params } = here();
  return [path, ...PAGE_PARAMS.map((name) => params.get(name))].join();
}

function entryId() {
  if (history.state?.entry === undefined) history.replaceState({ entry: Math.random() }, "");
  return history.state.entry;
}

/** @param {number} top */
function restore(top) {
  const { signal } = restoring;
  const growth = new ResizeObserver(() => scrollTo(0, top));
  growth.observe(document.body);
  const stop = restoring.abort.bind(restoring);
  signal.addEventListener("abort", () => growth.disconnect());
  for (const name of ["wheel", "pointerdown", "keydown"]) addEventListener(name, () => stop(), { signal });
  setTimeout(stop, LONGEST_RESTORE_MS);
}

export function keepScrollPositions() {
  history.scrollRestoration = "manual";
  let [entry, page] = [entryId(), pageKey()];
  addEventListener("hashchange", () => {
    positions.set(entry, scrollY);
    restoring.abort();
    restoring = new AbortController();
    const isOtherPage = page !== pageKey();
    [entry, page] = [entryId(), pageKey()];
    const known = positions.get(entry);
    if (!isOtherPage) return;
    if (known) restore(known);
    else scrollTo(0, 0);
  });
}
