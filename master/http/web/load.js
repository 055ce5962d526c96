// Loads a view's data, and keeps it up to date.

import { useEffect, useRef, useState } from "preact/hooks";

import { el, empty, problem } from "./dom.js";

/** @import { Child } from "./dom.js" */

/**
 * What has happened on the master. `functions` are those of new jobs.
 * @typedef {{jids?: Set<string | undefined>, functions?: Set<string | undefined>, hasReconnected?: boolean}} News
 */

/**
 * @template Data
 * @typedef {object} Loaded
 * @property {Data} [data]
 * @property {unknown} [error]
 * @property {boolean} isStale `data` is that of an earlier key
 */

const QUICKEST_RELOAD_MS = 400;
const PAUSE_AFTER_ERROR_MS = 3000;

/** @type {Set<(news: News) => void>} */
const listeners = new Set();

/** @param {News} news */
export function announce(news = {}) {
  listeners.forEach((listener) => listener(news));
}

/** A click counts only if it ends on the element where it began, so nothing may move while a button is held. */
let released = Promise.resolve();
addEventListener("pointerdown", () => {
  released = new Promise((resume) => {
    const done = new AbortController();
    const release = () => {
      done.abort();
      setTimeout(resume);
    };
    for (const name of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
      addEventListener(name, release, { signal: done.signal });
    }
  });
});

/**
 * Loads whenever `key` changes, and again when there is news. The longer a load takes, the less often it is made.
 * @template Data
 * @param {string} key
 * @param {(signal: AbortSignal) => Promise<Data>} load
 * @param {object} options
 * @param {(news: News, data: Data) => boolean} [options.concerns] whether the news may have changed the data
 * @param {(data: Data) => boolean} [options.isMoving] whether it changes even without news
 * @returns {Loaded<Data>}
 */
export function useLoad(key, load, { concerns = () => true, isMoving = () => false } = {}) {
  const [state, setState] = useState(/** @type {{key?: string, data?: Data, error?: unknown}} */ ({}));
  const latest = useRef({ load, concerns, isMoving });
  latest.current = { load, concerns, isMoving };
  useEffect(() => {
    /** @type {Data | undefined} */
    let data;
    let [attempt, isBusy, isDue, isGone] = [new AbortController(), false, false, false];
    const loadOnce = async () => {
      const [started, { signal }] = [performance.now(), (attempt = new AbortController())];
      const failure = await latest.current.load(signal).then(
        (loaded) => void (data = loaded),
        (/** @type {Error & {status?: number}} */ error) => error,
      );
      const took = performance.now() - started;
      await released;
      if (signal.aborted) return 0;
      setState({ key, data, error: failure });
      isDue ||= data !== undefined && latest.current.isMoving(data);
      return failure ? PAUSE_AFTER_ERROR_MS : Math.max(QUICKEST_RELOAD_MS, 2 * took);
    };
    const refresh = async () => {
      isDue = true;
      if (isBusy) return;
      isBusy = true;
      while (isDue && !isGone) {
        // A hidden tab hears no news, and is told of a reconnection when it is shown again.
        if (document.hidden && data !== undefined) break;
        isDue = false;
        const pause = await loadOnce();
        await new Promise((resume) => setTimeout(resume, pause));
      }
      isBusy = false;
    };
    const listener = (/** @type {News} */ news) => {
      if (data !== undefined && !latest.current.concerns(news, data)) return;
      // A request that was made on a connection which has died may never end.
      if (news.hasReconnected) attempt.abort();
      refresh();
    };
    listeners.add(listener);
    refresh();
    return () => {
      isGone = true;
      attempt.abort();
      listeners.delete(listener);
    };
  }, [key]);
  const isStale = state.key !== key;
  return { data: state.data, error: isStale ? undefined : state.error, isStale };
}

/**
 * Shows the data, with a sign while it is that of an earlier search, and with the error of a load that has failed.
 * @template Data
 * @param {Loaded<Data>} loaded
 * @param {(data: Data) => Child} show
 */
export function whenLoaded({ data, error, isStale }, show) {
  const content = data === undefined ? !error && empty("Loading…") : show(data);
  return el("div", { class: "loaded", "aria-busy": isStale }, Boolean(error) && problem(error), content);
}
