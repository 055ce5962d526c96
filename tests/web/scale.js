// Measures the page with 10,000 simulated minions, and with a run of 200 states on 1,000 of them. It asserts nothing about time.

import { spawn } from "node:child_process";
import { statSync } from "node:fs";

import { launch, signIn } from "./browser.js";
import { Fleet, binaries, until } from "./fleet.js";

const MINIONS = 10_000;
const fleet = await Fleet.of([], { auto_accept: true });
fleet.daemons.set(
  "swarm",
  spawn(`${binaries}/swarm`, ["--master", fleet.address, "--count", MINIONS], { stdio: "ignore" }),
);
await until("the swarm", () => fleet.read("master/log").split(" connected from ").length > MINIONS);
const [run, ping] = [await fleet.run("sim00*", "state.apply"), await fleet.run("*", "test.ping")];

const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1600, height: 1000 } });
await page.goto(`${fleet.url}#/masters`);
await signIn(page, await fleet.master("token", "create", "scale"));
await page.getByText("serves this page").waitFor();
const figures = {};
async function time(name, fragment, shown) {
  const started = performance.now();
  await page.goto(`${fleet.url}#${fragment}`);
  await shown.waitFor();
  figures[`${name}, ms`] = performance.now() - started;
}
await time("the fleet of 10,000", "/fleet", page.getByText("Page 1 of 100"));
await time("one host's page", "/minions/sim00001", page.getByText("All jobs of"));
await time("the grouped output of 10,000", `/jobs/${ping}`, page.getByText("10,000 hosts"));
await time("the timeline of 1,000 x 200 states", `/jobs/${run}`, page.getByText("Slowest states"));
await page.getByRole("application").focus();
const frames = await page.evaluate(async () => {
  const frames = [];
  for (let step = 0; step < 200; step++) {
    const started = performance.now();
    const key = ["PageDown", "+", "ArrowRight", "-"][step % 4];
    document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key }));
    await new Promise(requestAnimationFrame);
    frames.push(performance.now() - started);
  }
  return frames.sort((one, other) => one - other);
});
figures["from a key to its frame, median ms"] = frames[100];
figures["from a key to its frame, 95th percentile ms"] = frames[190];
await browser.close();
await fleet.master("jobs", "profile", run, "--html", `${fleet.root}/run.html`);
figures["exported file, MB"] = statSync(`${fleet.root}/run.html`).size / 1e6;
for (const [name, figure] of Object.entries(figures)) console.log(`${figure.toFixed(1).padStart(9)}  ${name}`);
fleet.end();
