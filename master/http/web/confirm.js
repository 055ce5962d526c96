// Asks before a change. The question is fixed when it opens, so that no live update can change what is agreed to.

import { h, render } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { button, el, problem } from "./dom.js";
import { jobLink } from "./links.js";
import { announce } from "./load.js";

/** @import { Child } from "./dom.js" */

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {Child} body
 * @property {string} label of the button that agrees
 * @property {boolean} [isDangerous]
 * @property {(key: string) => Promise<unknown>} act is given the same key at each attempt
 */

/** @type {Map<string, string[]>} what the master said when this tab started each job */
export const warningsOfJobs = new Map();

/** @param {{jid: string, warnings?: string[]}} started */
export function openJob({ jid, warnings = [] }) {
  warningsOfJobs.set(jid, warnings);
  location.hash = jobLink(jid);
}

export function dismiss() {
  render(null, document.getElementById("dialog") ?? document.body);
}

/** @param {Question & {attemptKey: string}} question */
function Dialog({ title, body, label, isDangerous, act, attemptKey }) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  const [{ isBusy, error }, setState] = useState({ isBusy: false, error: /** @type {unknown} */ (null) });
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const close = () => dialog.current?.close();
  const agree = async () => {
    setState({ isBusy: true, error: null });
    await act(attemptKey).then(close, (error) => setState({ isBusy: false, error }));
    announce();
  };
  return el(
    "dialog",
    { ref: dialog, onClose: dismiss, "aria-label": title },
    el("h2", {}, title),
    el("div", { class: "body" }, body),
    Boolean(error) && problem(error),
    el(
      "div",
      { class: "actions" },
      button("Cancel", close, { autofocus: true }),
      button(label, agree, { class: isDangerous ? "primary danger" : "primary", disabled: isBusy }),
    ),
  );
}

/** @param {Question} question */
export function ask(question) {
  const attemptKey = crypto.getRandomValues(new Uint32Array(4)).join("-");
  dismiss();
  render(h(Dialog, { ...question, attemptKey }), document.getElementById("dialog") ?? document.body);
}
