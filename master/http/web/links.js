// What a view shows is all in the address's fragment, so every view has a link.

/** @typedef {Record<string, string | number | null | undefined>} Changes */

/**
 * @typedef {object} View
 * @property {() => void} update the parameters in the address have changed
 * @property {(jids: Set<string>) => void} refresh something has happened on the master, in these jobs among others
 */

export function here() {
  const [path, ...query] = location.hash.slice(1).split("?");
  return { path, params: new URLSearchParams(query.join("?")) };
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
