// The keys and the changed grains that wait for an operator.

import { get, post } from "./api.js";
import { ask } from "./confirm.js";
import { article, badge, button, card, code, el, empty, link, muted, table } from "./dom.js";
import { asText, count, figure } from "./format.js";
import { minionLink, withQuery } from "./links.js";
import { gradually } from "./lists.js";
import { useLoad, whenLoaded } from "./load.js";
import { useRights } from "./token.js";

/** @import { Rights } from "./token.js" */

/**
 * @typedef {{id: string, state: string, fingerprint: string}} Key
 * @typedef {{refused: boolean, hash: string, grains: Record<string, {old: unknown, new: unknown}>}} GrainChanges
 */

const KEYS_SHOWN = 50;

/**
 * @param {Key} key
 * @param {Rights} may
 */
function keyView({ id, state, fingerprint }, may) {
  const change = (/** @type {string} */ verb) => () =>
    post(withQuery(`keys/${encodeURIComponent(id)}/${verb}`, { fingerprint }));
  const shown = el("p", {}, code(fingerprint));
  const accept = () =>
    ask({
      title: `Accept the key of ${id}?`,
      body: [
        el(
          "p",
          {},
          "The host will get its pillar and its jobs. Check that ",
          code("minion fingerprint"),
          " prints this there:",
        ),
        shown,
      ],
      label: "Accept",
      act: change("accept"),
    });
  const reject = () =>
    ask({ title: `Reject the key of ${id}?`, body: shown, label: "Reject", isDangerous: true, act: change("reject") });
  const controls =
    state === "denied"
      ? muted("Another key has this id.")
      : may.approve &&
        el("div", { class: "group" }, button("Accept…", accept), button("Reject…", reject, { class: "danger" }));
  return article(fingerprint + id, [el("strong", {}, id), badge(state), controls], el("p", {}, code(fingerprint)));
}

/**
 * @param {string} id
 * @param {GrainChanges} changes
 * @param {Rights} may
 */
export function grainChanges(id, { refused, hash, grains, ...given }, may) {
  const value = (/** @type {unknown} */ it) => (it === null ? muted("none") : code(asText(it)));
  const changes = () =>
    table(
      ["Grain", "Approved", "Now"],
      [
        ...Object.entries(grains).map(([name, change]) => [name, value(change.old), value(change.new)]),
        ...Object.entries(given).map(([name, argument]) => [`its own ${name}=`, value(null), value(argument)]),
      ],
    );
  const approve = () =>
    ask({
      title: `Approve the grains of ${id}?`,
      body: [el("p", {}, "The host will get every secret that these values select."), changes()],
      label: "Approve",
      act: () => post(`minions/${encodeURIComponent(id)}/grains/approve`, { hash }),
    });
  return article(
    id,
    [
      el("strong", {}, link(minionLink(id), id)),
      refused ? badge("pending", "its pillar was refused") : muted("These have selected no new secret so far."),
      may.approve && button("Approve…", approve),
    ],
    changes(),
  );
}

/** @param {AbortSignal} signal */
async function loadKeys(signal) {
  const { pending, denied } = await get("keys", signal);
  const ids = [...new Set([...pending, ...denied])];
  /** @type {Key[][]} */
  const keys = await Promise.all(ids.slice(0, KEYS_SHOWN).map((id) => get(`keys/${encodeURIComponent(id)}`, signal)));
  return {
    keys: keys.flat().filter((key) => ["pending", "denied"].includes(key.state)),
    more: ids.length - KEYS_SHOWN,
  };
}

export function Approvals() {
  const may = useRights();
  const keys = whenLoaded(useLoad("keys", loadKeys), ({ keys, more }) => [
    keys.length > 0 ? keys.map((key) => keyView(key, may)) : empty("No key is waiting."),
    more > 0 && empty(`The keys of ${count(more, "more host")} follow once these ${figure(KEYS_SHOWN)} are done.`),
  ]);
  const grains = whenLoaded(
    useLoad("grains", (signal) => get("grain-changes", signal)),
    (/** @type {Record<string, GrainChanges>} */ all) =>
      Object.keys(all).length === 0
        ? empty("No host has been refused its pillar.")
        : gradually(Object.entries(all), 20, (shown) => shown.map(([id, changes]) => grainChanges(id, changes, may))),
  );
  return [card("Keys", keys), card("Grains", grains)];
}
