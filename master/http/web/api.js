// The page's only way to the master. Paths are relative, so that a proxy may put it under a prefix.

const TOKEN_KEY = "brine-token";
const RECONNECT_MS = 2000;

/** Tells of `refused` when the token is no longer good. */
export const session = new EventTarget();

export function storedToken() {
  return sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY);
}

/**
 * @param {string | null} token
 * @param {boolean} lasting beyond this tab
 */
export function storeToken(token, lasting = false) {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(TOKEN_KEY);
  if (token) (lasting ? localStorage : sessionStorage).setItem(TOKEN_KEY, token);
}

/**
 * @param {string} path
 * @param {{method?: string, signal?: AbortSignal}} options
 */
export async function request(path, options = {}) {
  const headers = { Authorization: `Bearer ${encodeURIComponent(storedToken() ?? "")}` };
  const response = await fetch(`api/v1/${path}`, { ...options, headers }).catch(() => {
    throw new Error("the master cannot be reached");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: `the master answered with ${response.status}` }));
  if (response.status === 401) session.dispatchEvent(new CustomEvent("refused", { detail: error }));
  throw new Error(error);
}

/**
 * @param {string} path
 * @returns {Promise<any>}
 */
export async function get(path) {
  return (await request(path)).json();
}

/**
 * Follows the master's events until `gone`, across its restarts. `EventSource` cannot send a token.
 * @param {AbortSignal} gone
 * @param {{events: (events: {jid?: string}[]) => void, connected: (is: boolean) => void}} listener
 */
export async function follow(gone, listener) {
  while (!gone.aborted) {
    try {
      const body = (await request("events", { signal: gone })).body ?? new ReadableStream();
      const reader = body.pipeThrough(new TextDecoderStream()).getReader();
      listener.connected(true);
      let unfinished = "";
      for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
        const lines = (unfinished + piece.value).split("\n");
        unfinished = lines.pop() ?? "";
        const data = lines.filter((line) => line.startsWith("data: "));
        if (data.length > 0) listener.events(data.map((line) => JSON.parse(line.slice("data: ".length))));
      }
    } catch {
      // The header shows that the master is away, and the next round tries again.
    }
    if (!gone.aborted) listener.connected(false);
    await new Promise((resume) => setTimeout(resume, RECONNECT_MS));
  }
}

/**
 * Wraps a load so that only one is under way at a time. Calls that come meanwhile make one more.
 * @template Loaded
 * @param {() => Promise<Loaded>} load
 * @param {(loaded: Loaded) => void} show
 * @param {(error: unknown) => void} fail
 */
export function loader(load, show, fail) {
  let [isLoading, isStale] = [false, false];
  return async () => {
    isStale = true;
    while (isStale && !isLoading) {
      [isLoading, isStale] = [true, false];
      await load().then(show, fail);
      isLoading = false;
    }
  };
}
