// What the token that is signed in may do. The master checks each request all the same.

import { createContext } from "preact";
import { useContext } from "preact/hooks";

import { globTest } from "./format.js";

/** @typedef {{name: string, read_only: boolean, allow: string[] | null}} Token */

export const SignedIn = createContext(/** @type {Token} */ ({ name: "", read_only: true, allow: [] }));

/** @param {Token} token */
export function rightsOf({ read_only: isReadOnly, allow }) {
  const globs = allow?.flatMap((grant) => grant.split(" on ")[0].split(",")) ?? ["*"];
  const allows = (/** @type {string} */ name) => globs.some((glob) => globTest(glob)(name));
  return {
    write: !isReadOnly,
    /** It is not limited to some minions. */
    seeAll: allow === null,
    approve: !isReadOnly && allow === null,
    run: (/** @type {string} */ functions) => !isReadOnly && functions.split(",").every(allows),
  };
}

/** @typedef {ReturnType<typeof rightsOf>} Rights */

export function useRights() {
  return rightsOf(useContext(SignedIn));
}
