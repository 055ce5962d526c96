// Measures the page with a run of 200 states on 1,000 simulated minions. It asserts nothing about time.

import { spawn } from "node:child_process";
import { statSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { binaries, fleet, launch, master, signIn, submit, url } from "./browser.js";

const MINIONS = 1000;
const swarm = spawn(`${binaries}/swarm`, ["--master", process.env.BRINE_MASTER, "--count", MINIONS], {
  stdio: "ignore",
});
process.on("exit", () => swarm.kill());
for (let tries = 0; (master("minions").match(/^sim\d+ +online/gm)?.length ?? 0) < MINIONS; tries++) {
  if (tries === 300) throw new Error("the swarm did not connect");
  master("key", "accept", "sim*", "-y");
  await sleep(1000);
}
const jid = submit("sim*", "state.apply");
master("jobs", "wait", jid, "--state-verbose", "false");
if (!master("jobs", "list").includes(`${MINIONS} succeeded`)) throw new Error("the run did not succeed everywhere");
swarm.kill();

const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1600, height: 1000 } });
page.setDefaultTimeout(300_000);
await page.goto(`${url}#/jobs/${jid}`);
await signIn(page, master("token", "create", "scale"));
await page.getByRole("application").focus();
const figures = await page.evaluate(async () => {
  const frame = () => new Promise(requestAnimationFrame);
  await frame();
  const [load] = performance.getEntriesByType("resource").filter((entry) => entry.name.endsWith("/timeline"));
  const shown = performance.now() - load.responseEnd;
  const frames = [];
  for (let step = 0; step < 200; step++) {
    const started = performance.now();
    const key = ["PageDown", "+", "ArrowRight", "-"][step % 4];
    document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key }));
    await frame();
    frames.push(performance.now() - started);
  }
  frames.sort((one, other) => one - other);
  return {
    "timeline, MB": load.decodedBodySize / 1e6,
    "the master's answer, ms": load.duration,
    "from the answer to the picture, ms": shown,
    "from a key to its frame, median ms": frames[100],
    "from a key to its frame, 95th percentile ms": frames[190],
  };
});
await browser.close();
master("jobs", "profile", jid, "--html", `${fleet}/run.html`);
figures["exported file, MB"] = statSync(`${fleet}/run.html`).size / 1e6;
for (const [name, figure] of Object.entries(figures)) console.log(`${figure.toFixed(1).padStart(9)}  ${name}`);
