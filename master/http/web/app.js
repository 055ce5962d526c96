// Signs in, and frames the view that the address names.

import { h, render } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

import { follow, get, session, storeToken, storedToken } from "./api.js";
import { dismiss } from "./confirm.js";
import { badge, button, code, el, problem } from "./dom.js";
import { moment } from "./format.js";
import { bound, checkbox, form, labelled } from "./forms.js";
import { here, useAddress } from "./links.js";
import { announce, useLoad, whenLoaded } from "./load.js";
import { navigation, route } from "./routes.js";
import { keepScrollPositions } from "./scroll.js";
import { SignedIn, rightsOf } from "./token.js";

/** @import { Child } from "./dom.js" */
/** @import { Token } from "./token.js" */

const THEME_KEY = "brine-theme";
/** Ages such as "2 min ago" move on without an event. */
const REFRESH_MS = 30_000;

function toggleTheme() {
  const theme = getComputedStyle(document.documentElement).colorScheme === "dark" ? "light" : "dark";
  localStorage.setItem(THEME_KEY, (document.documentElement.dataset.theme = theme));
}

/** @param {{sections?: Child, status?: Child, account?: Child}} parts */
function header({ sections, status, account }) {
  return el(
    "header",
    { class: "top" },
    el(
      "a",
      { class: "brand", href: "#/fleet" },
      el("img", { src: "web/icon.svg", alt: "", width: 22, height: 22 }),
      "Brine",
    ),
    sections,
    el(
      "div",
      { class: "session" },
      status,
      button("◐", toggleTheme, {
        class: "plain",
        "aria-label": "Switch between light and dark",
        title: "Light or dark",
      }),
      account,
    ),
  );
}

/** @param {{reason?: string}} props */
function SignIn({ reason }) {
  const [[secret, setSecret], [lasting, setLasting]] = [useState(""), useState(false)];
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  useLayoutEffect(() => {
    document.title = "Sign in · Brine";
    input.current?.focus();
  }, []);
  const signIn = form(
    () => storeToken(secret.trim(), { lasting }),
    { class: "card sign-in" },
    el("h1", {}, "Sign in"),
    el("p", { class: "muted" }, "Make a token on the master with ", code("master token create NAME"), "."),
    reason && problem(reason),
    labelled("Token", el("input", { ref: input, type: "password", required: true, ...bound(secret, setSecret) })),
    checkbox("Stay signed in on this browser", lasting, setLasting),
    el("button", { class: "primary" }, "Sign in"),
  );
  return [header({}), el("main", {}, signIn)];
}

/**
 * Follows the master's events, and tells the views of them. A hidden tab lets go of its stream, since a browser has only
 * six connections to a host.
 */
function useConnection() {
  const [state, setState] = useState(/** @type {{isLive?: boolean, lastHeard?: string}} */ ({}));
  useEffect(() => {
    let [listening, lastHeard, hasBeenLive] = [new AbortController(), new Date().toISOString(), false];
    const listen = () => {
      listening.abort();
      setState({});
      if (document.hidden) return;
      listening = new AbortController();
      let isLive = false;
      follow(listening.signal, {
        events(events) {
          const functions = new Set(events.filter(({ event }) => event === "job_submitted").map((job) => job.function));
          announce({ jids: new Set(events.map((event) => event.jid)), functions });
        },
        heard() {
          lastHeard = new Date().toISOString();
          if (isLive) return;
          // Anything may have happened while there was no stream.
          announce({ hasReconnected: hasBeenLive });
          isLive = hasBeenLive = true;
          setState({ isLive });
        },
        lost() {
          [isLive, hasBeenLive] = [false, true];
          setState({ isLive, lastHeard });
        },
      });
    };
    listen();
    document.addEventListener("visibilitychange", listen);
    const timer = setInterval(announce, REFRESH_MS);
    return () => {
      listening.abort();
      clearInterval(timer);
      document.removeEventListener("visibilitychange", listen);
    };
  }, []);
  return state;
}

/** @param {Token} token */
function tokenLabel({ name, read_only: isReadOnly, allow }) {
  return el(
    "span",
    { class: "list", title: allow?.join("; ") },
    el("span", { class: "muted token" }, name),
    isReadOnly && badge("limit", "read-only"),
    allow && badge("limit", "limited"),
  );
}

/** @param {{token: Token}} props */
function Frame({ token }) {
  useAddress();
  const [{ path }, may, { isLive, lastHeard }] = [here(), rightsOf(token), useConnection()];
  const { section, title, view } = route(path, may);
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => {
    document.title = title ? `${title} · Brine` : "Brine";
    main.current?.focus({ preventScroll: true });
    return dismiss;
  }, [path]);
  const word = isLive ? "Live" : lastHeard ? "No answer" : "Connecting";
  const status = [
    el("span", { class: "live", role: "status", "data-connected": String(isLive) }, word),
    tokenLabel(token),
  ];
  const account = button("Sign out", () => storeToken(null), { class: "plain" });
  const outage = lastHeard && [
    "The master has not answered since ",
    moment(lastHeard),
    ". What you see may be out of date.",
  ];
  return [
    header({ sections: navigation(section, may), status, account }),
    outage && el("p", { class: "outage", role: "alert" }, outage),
    token.allow && el("p", { class: "scope" }, `This token sees and may use only: ${token.allow.join("; ")}`),
    el(
      "main",
      { key: path, ref: main, tabindex: -1, class: outage ? "out-of-date" : "" },
      h(SignedIn, { value: token }, view),
    ),
  ];
}

function Session() {
  const loaded = useLoad("", (signal) => get("token", signal), { concerns: () => false });
  useEffect(() => {
    const timer = loaded.error ? setInterval(announce, 2000) : undefined;
    return () => clearInterval(timer);
  }, [loaded.error]);
  if (loaded.data) return h(Frame, { token: loaded.data });
  const account = button("Sign out", () => storeToken(null), { class: "plain" });
  return [
    header({ account }),
    el(
      "main",
      {},
      whenLoaded(loaded, () => null),
    ),
  ];
}

/** @param {string} [reason] why the last token was refused */
function show(reason) {
  const secret = storedToken();
  render(secret ? h(Session, { key: secret }) : h(SignIn, { reason }), document.getElementById("app") ?? document.body);
}

const theme = localStorage.getItem(THEME_KEY);
if (theme) document.documentElement.dataset.theme = theme;
keepScrollPositions();
session.addEventListener("change", (event) => show(/** @type {CustomEvent} */ (event).detail ?? undefined));
show();
