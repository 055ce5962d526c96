// What a view shows is all in the address's fragment, so every view has a link.

import { useEffect, useReducer } from "preact/hooks";

/** @typedef {Record<string, string | number | null | undefined>} Changes */

const REPLACED = "addressreplaced";

export function here() {
  const [path, ...query] = location.hash.slice(1).split("?");
  return { path, params: new URLSearchParams(query.join("?")) };
}

/** Renders the component again whenever the address changes. */
export function useAddress() {
  const [, changed] = useReducer((/** @type {number} */ times) => times + 1, 0);
  useEffect(() => {
    const gone = new AbortController();
    for (const name of ["hashchange", REPLACED]) addEventListener(name, () => changed(null), { signal: gone.signal });
    return () => gone.abort();
  }, []);
}

/**
 * @param {string} path
 * @param {Changes} changes an empty value removes its parameter
 * @param {URLSearchParams} params
 */
export function withQuery(path, changes, params = new URLSearchParams()) {
  for (const [name, value] of Object.entries(changes)) {
    if (value === null || value === undefined || value === "") params.delete(name);
    else params.set(name, String(value));
  }
  const query = params.toString();
  return query ? `${path}?${query}` : path;
}

/**
 * The link to this view with other parameters.
 * @param {Changes} changes
 */
export function varied(changes) {
  const { path, params } = here();
  return withQuery(`#${path}`, changes, params);
}

/**
 * Changes the parameters without adding to the browser's history.
 * @param {Changes} changes
 */
export function replaceParams(changes) {
  const address = varied(changes);
  if (address === (location.hash || "#")) return;
  history.replaceState(history.state, "", address);
  dispatchEvent(new Event(REPLACED));
}

/**
 * @param {string} jid
 * @param {Changes} changes
 */
export function jobLink(jid, changes = {}) {
  return withQuery(`#/jobs/${encodeURIComponent(jid)}`, changes);
}

/** @param {string} id */
export function minionLink(id) {
  return `#/minions/${encodeURIComponent(id)}`;
}
