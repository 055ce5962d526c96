// The page's only way to the master. Paths are relative, so that a proxy may put it under a prefix.

import { parseJson } from "./format.js";

/** Two masters may be served under different prefixes of one origin, and neither may be sent the other's token. */
const TOKEN_KEY = `brine-token ${location.pathname}`;
const RECONNECT_MS = 2000;
/** The master writes to a stream every two seconds. */
const SILENCE_MS = 8000;

/** Tells of a `change` of the token, in this tab or another. Its `detail` is the master's reason for refusing it. */
export const session = new EventTarget();

export function storedToken() {
  return sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY);
}

/**
 * @param {string | null} token
 * @param {{lasting?: boolean, reason?: string}} options a lasting token outlives the tab, and is shared with the others
 */
export function storeToken(token, { lasting = false, reason } = {}) {
  const present = sessionStorage.getItem(TOKEN_KEY) === null ? localStorage : sessionStorage;
  present.removeItem(TOKEN_KEY);
  if (token) (lasting ? localStorage : sessionStorage).setItem(TOKEN_KEY, token);
  // Signing out must not fall back to a token that another tab has stored since.
  else localStorage.removeItem(TOKEN_KEY);
  session.dispatchEvent(new CustomEvent("change", { detail: reason }));
}

addEventListener("storage", ({ key }) => {
  if (key === TOKEN_KEY || key === null) session.dispatchEvent(new CustomEvent("change"));
});

/** @param {Response} response */
async function refusal(response) {
  const { error, hint } = await response.json().catch(() => ({ error: `the master answered with ${response.status}` }));
  if (/^(Invalid URL|Failed to deserialize query)/.test(error)) return "this link is not valid";
  // The hints that name routes are for programs.
  return hint && !hint.includes("/api/v1/") ? `${error}\n${hint.charAt(0).toUpperCase()}${hint.slice(1)}` : error;
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
export async function request(path, options = {}) {
  const token = storedToken();
  const headers = { ...options.headers, Authorization: `Bearer ${encodeURIComponent(token ?? "")}` };
  const response = await fetch(`api/v1/${path}`, { ...options, headers }).catch(() => {
    throw new Error("the master cannot be reached");
  });
  if (response.ok) return response;
  const reason = await refusal(response);
  if (response.status === 401 && token && token === storedToken()) storeToken(null, { reason });
  throw Object.assign(new Error(reason), { status: response.status });
}

/**
 * @param {string} path
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function get(path, signal) {
  return parseJson(await (await request(path, { signal })).text());
}

/**
 * @param {string} path
 * @param {object} body
 * @param {{key?: string, signal?: AbortSignal}} options a request that is repeated with its key starts no second job
 * @returns {Promise<any>}
 */
export async function post(path, body = {}, { key, signal } = {}) {
  const headers = key ? { "Idempotency-Key": key } : undefined;
  return (await request(path, { method: "POST", body: JSON.stringify(body), headers, signal })).json();
}

/** @typedef {{events: (events: {event: string, jid?: string, function?: string}[]) => void, heard: () => void, lost: () => void}} Listener */

/**
 * Reads one stream until it ends or falls silent. A master that is frozen keeps its connections open.
 * @param {AbortSignal} gone
 * @param {Listener} listener
 */
async function readEvents(gone, listener) {
  const silence = new AbortController();
  const watch = () => setTimeout(() => silence.abort(), SILENCE_MS);
  let timer = watch();
  try {
    const { body } = await request("events", { signal: AbortSignal.any([gone, silence.signal]) });
    const reader = (body ?? new ReadableStream()).pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
      clearTimeout(timer);
      timer = watch();
      listener.heard();
      const lines = (unfinished + piece.value).split("\n");
      unfinished = lines.pop() ?? "";
      const data = lines.filter((line) => line.startsWith("data: "));
      if (data.length > 0) listener.events(data.map((line) => JSON.parse(line.slice("data: ".length))));
    }
  } finally {
    clearTimeout(timer);
  }
}

/**
 * Follows the master's events until `gone`, across its restarts. `EventSource` cannot send a token.
 * @param {AbortSignal} gone
 * @param {Listener} listener
 */
export async function follow(gone, listener) {
  while (!gone.aborted) {
    // The header shows that the master is away, and the next round tries again.
    await readEvents(gone, listener).catch(() => {});
    if (!gone.aborted) listener.lost();
    await new Promise((resume) => setTimeout(resume, RECONNECT_MS));
  }
}
