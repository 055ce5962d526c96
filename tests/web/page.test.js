// The web page in headless Chromium, against a real master and minions. The tests build on one another.

import assert from "node:assert/strict";
import { rmSync, writeFileSync } from "node:fs";
import { after, afterEach, test } from "node:test";

import { fleet, launch, master, signIn, submit, url } from "./browser.js";

const SCRIPT = "<script>window.hacked = true</script>";
const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1400, height: 900 }, colorScheme: "light" });
page.setDefaultTimeout(60_000);
const details = page.getByRole("complementary", { name: "Details" });
const timeline = page.getByRole("application");
const sees = (text, within = page) => within.getByText(text).first().waitFor();
const address = (pattern) => page.waitForURL(pattern, { waitUntil: "commit" });
const jobs = [];

const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
// A refusal by the API is logged too, and is no fault of the page.
page.on(
  "console",
  (line) => line.type() === "error" && !/status of 40[01]/.test(line.text()) && faults.push(line.text()),
);
page.on(
  "request",
  (request) => /^file:/.test(request.url()) || request.url().startsWith(url) || faults.push(request.url()),
);

afterEach(async () => {
  assert.deepEqual(faults.splice(0), []);
  assert.equal(await page.evaluate(() => window.hacked), undefined);
});
after(() => browser.close());

/** Waits until the canvas has a colour of the style sheet, and returns a point in the middle of it. */
async function painted(colour) {
  const find = (name) => {
    const canvas = document.querySelector("canvas");
    const wanted = parseInt(getComputedStyle(canvas).getPropertyValue(`--${name}`).slice(1), 16);
    if (!canvas.height) return null;
    const pixels = new DataView(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer);
    const found = [];
    for (let at = 0; at < pixels.byteLength / 4; at++) {
      // The first columns hold the hosts' names and status dots.
      if (at % canvas.width > 80 && pixels.getUint32(at * 4) >>> 8 === wanted) found.push(at);
    }
    const middle = found[found.length >> 2];
    return found.length > 20 && { x: middle % canvas.width, y: Math.floor(middle / canvas.width) };
  };
  await page.locator("canvas").first().waitFor({ state: "attached" });
  for (let tries = 0; tries < 600; tries++) {
    const point = await page.evaluate(find, colour);
    if (point) return point;
    await page.waitForTimeout(100);
  }
  assert.fail(`nothing on the canvas is ${colour}`);
}

test("a wrong token is refused, and a good one leads to the link that was opened", async () => {
  await page.goto(`${url}#/fleet?target=G%40role%3Adb`);
  await signIn(page, "brine_wröng");
  await sees("The token is unknown");
  await signIn(page, ` ${master("token", "create", "operator")} `);
  await page.getByRole("link", { name: "db1" }).waitFor();
  assert.equal(await page.locator("tbody tr").count(), 1);
});

test("a run is watched from its submission to its end", async () => {
  await page.getByRole("link", { name: "Jobs" }).click();
  await sees("No jobs.");
  jobs.push(submit("*", "state.sls", "deploy"));
  await page.getByRole("link", { name: "state.sls deploy" }).click();
  await sees("running", page.locator("h1"));
  await page.locator("canvas").click({ position: await painted("running") });
  await sees("output so far", details);
  writeFileSync(`${fleet}/go`, "");
  await sees("failed", page.locator("h1"));
  await sees("retcode", details);
  await painted("critical");
});

test("a click on the failed state shows its output, and that view has a link", async () => {
  await page.getByRole("button", { name: "Close the details" }).click();
  await details.waitFor({ state: "hidden" });
  await page.evaluate(() => new Promise((drawn) => setTimeout(() => requestAnimationFrame(drawn), 100)));
  await page.locator("canvas").click({ position: await painted("failed") });
  await details.getByText("port 80 refused the connection", { exact: true }).waitFor();
  await address(/minion=web2&state=3/);
  await page.reload();
  await details.getByRole("heading", { name: "smoke-test" }).waitFor();
});

test("the keyboard reaches every state, and markup in one is shown as text", async () => {
  await timeline.focus();
  for (const key of ["Home", "ArrowRight", "Enter"]) await page.keyboard.press(key);
  await details.getByRole("heading", { name: SCRIPT }).waitFor();
  await details.getByText('<img src=x onerror="window.hacked = true">', { exact: true }).waitFor();
  assert.equal(await page.locator("main script, main img").count(), 0);

  for (const key of ["Escape", "f", "+"]) await page.keyboard.press(key);
  await address(/minion=web2&state=3&from=\d+&to=\d+/);
  for (const key of ["0", "ArrowDown"]) await page.keyboard.press(key);
  await address(/minion=(web1|db1)&state=3$/);
});

test("the policy stops markup from being made of text", async () => {
  const inject = () => document.body.setHTMLUnsafe("<b>");
  await assert.rejects(page.evaluate(inject), /TrustedHTML/);
  await page.reload();
  faults.length = 0;
});

test("the timeline follows the theme", async () => {
  const light = await page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  await page.emulateMedia({ colorScheme: "dark" });
  await painted("surface");
  assert.notEqual(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), light);
  await page.getByRole("button", { name: "Switch between light and dark" }).click();
  await painted("surface");
  assert.equal(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), light);
});

test("the fleet shows who failed, and is searched by target expression", async () => {
  const minions = () => page.locator("tbody td:first-child").allTextContents();
  await page.getByRole("link", { name: "Fleet" }).click();
  await page.getByRole("link", { name: "Last run failed" }).click();
  await page.locator('[aria-current="true"]', { hasText: "Last run failed" }).waitFor();
  assert.deepEqual(await minions(), ["web2"]);
  await page.goto(`${url}#/fleet`);
  await page.getByLabel("Target expression").fill("web* and");
  await page.keyboard.press("Enter");
  await page.getByRole("alert").waitFor();
  await page.getByLabel("Target expression").fill("G@role:web and not web2");
  await page.keyboard.press("Enter");
  await page.getByRole("link", { name: "web1" }).waitFor();
  assert.deepEqual(await minions(), ["web1"]);
  await page.getByRole("link", { name: "web1" }).click();
  await sees("os_family", page.getByRole("region", { name: "Grains" }));
});

test("a second run shows a diff, and is compared with the first", async () => {
  jobs.push(submit("*", "state.sls", "deploy", "pillar={port: 8080}"));
  master("jobs", "wait", jobs[1]);
  await page.goto(`${url}#/jobs/last?minion=db1&state=0`);
  await sees("+port = 8080", details.locator(".added"));
  await page.getByRole("button", { name: "Compare with previous" }).click();
  await address(`${url}#/compare/${jobs.join("/")}`);
  await sees("migrate", page.getByRole("region", { name: "Faster" }));
  assert.equal(await timeline.count(), 2);
});

test("a job is killed from its page", async () => {
  rmSync(`${fleet}/go`);
  await page.goto(`${url}#/jobs/${submit("db1", "state.sls", "deploy")}`);
  page.once("dialog", (dialog) => dialog.accept());
  await page.getByRole("button", { name: "Kill job" }).click();
  await sees("1 killed");
});

test("revoking the token signs the page out", async () => {
  master("token", "revoke", "operator");
  await page.getByRole("heading", { name: "Sign in" }).waitFor();
});

test("the exported file shows the same job, and asks nothing of the master", async () => {
  master("jobs", "profile", jobs[0], "--html", `${fleet}/run.html`);
  await page.goto(`file://${fleet}/run.html`);
  page.on("request", (request) => faults.push(request.url()));
  await painted("failed");
  await page.getByRole("region", { name: "Failures" }).getByRole("link", { name: "web2" }).click();
  await details.getByText("port 80 refused the connection", { exact: true }).waitFor();
  await page.getByRole("link", { name: SCRIPT }).click();
  await details.getByRole("heading", { name: SCRIPT }).waitFor();
});
