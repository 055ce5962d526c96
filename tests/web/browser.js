// What the browser's tests share. tests/web.sh starts the fleet and names it in the environment.

import { execFileSync, spawnSync } from "node:child_process";
import { chromium } from "playwright-core";

export const { BRINE_URL: url, BRINE_FLEET: fleet, BRINE_BIN_DIR: binaries } = process.env;

/** Runs `master`, whatever its exit code, and returns what it printed. */
export function master(...words) {
  return spawnSync(`${binaries}/master`, ["-c", `${fleet}/master`, ...words], {
    encoding: "utf8",
    maxBuffer: Infinity,
  }).stdout.trim();
}

export function submit(...words) {
  return JSON.parse(master("run", "--async", "--out", "json", ...words)).jid;
}

export function launch() {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

export async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
}
