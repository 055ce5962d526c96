// One job, two compared, and the exported file.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { SCRIPT, openPage } from "./browser.js";
import { Fleet, until } from "./fleet.js";

const DEPLOY = `
config:
  file.managed:
    - name: @ROOT@/{{ grains.id }}/app.conf
    - contents: |
        workers = 4
        {{ '-- a comment' if not pillar.get('port') else '# none' }}
        port = {{ pillar.get('port', 80) }}
${SCRIPT}:
  cmd.run:
    - name: echo '<img src=x onerror="window.hacked = true">'
migrate:
  cmd.run:
    - name: echo $$ >@ROOT@/{{ grains.id }}/pid; seq 150; ${Fleet.gate("go").replace("sleep", "echo $i; sleep")}
smoke-test:
  cmd.run:
    - name: {{ 'sleep 0.3; echo "port 80 refused the connection" >&2; exit 7' if grains.id == 'web2' else 'sleep 0.1' }}
announce:
  test.nop: [require: [smoke-test]]
`;
const ORCHESTRATION = "roll out: {salt.state: [tgt: 'web*', sls: deploy]}";
const files = { "states/deploy.sls": DEPLOY, "states/orch.sls": ORCHESTRATION, "states/other.sls": "other: test.nop" };
const fleet = await Fleet.of(["web1", "web2", "db1"], {}, files);
const { page, faults, details, region, link, button, sees, go, address, agree, fits, painted } = await openPage(fleet);
const [timeline, title, jobs] = [page.getByRole("application"), page.locator("h1"), []];

test("a run is watched from its submission, and its output stays where it is scrolled to", async () => {
  await link("Jobs").click();
  await sees("No jobs.");
  jobs.push(await fleet.submit("*", "state.sls", "deploy"));
  await link("state.sls deploy").click();
  await sees("running", title);
  await page.locator("canvas").click({ position: await painted("running") });
  await sees("output so far", details);
  const output = details.locator("pre").last();
  await until("the output to scroll", () => output.evaluate((pre) => pre.scrollTop > 40));
  await output.evaluate((pre) => pre.scrollTo(0, 30));
  const before = await output.textContent();
  await until("more output", async () => (await output.textContent()) !== before);
  assert.equal(await output.evaluate((pre) => pre.scrollTop), 30);
  assert.equal(await page.locator("canvas").evaluate((canvas) => canvas.height), 28 + 3 * 32, "one row for each host");
});

test("a click that is held across updates still counts", async () => {
  await link("config", region("Slowest states")).hover();
  await page.mouse.down();
  await page.waitForResponse(/timeline$/);
  await page.waitForTimeout(600);
  await page.mouse.up();
  await details.getByRole("heading", { name: "config" }).waitFor();
});

test("a queued host names the job before it", async () => {
  await go(`/jobs/${await fleet.submit("db1", "state.sls", "other")}?minion=db1`);
  await link(jobs[0], details).click();
  fleet.write("go");
  await sees("failed", title);
});

test("failures are apart from what never ran, and the main cost is named", async () => {
  await sees("smoke-test", region("Failures"));
  assert.equal(await region("Failures").getByText("announce").count(), 0);
  await sees("announce", region("Not run, since a requisite failed"));
  await sees(/migrate.* on the median host/, region("Where the time went"));
  await painted("critical");
});

test("a click on the failed state shows its output, also on a narrow screen, and that view has a link", async () => {
  await page.setViewportSize({ width: 800, height: 600 });
  await page.waitForTimeout(200);
  await page.locator("canvas").click({ position: await painted("failed") });
  await details.getByText("port 80 refused the connection", { exact: true }).waitFor();
  const { y, height } = await details.boundingBox();
  assert.ok(y >= 0 && y + height <= 601);
  await address(/minion=web2&state=3/);
  await page.reload();
  await details.getByRole("heading", { name: "smoke-test" }).waitFor();
  await fits("job");
});

test("the keyboard reaches every state, and markup in one is shown as text", async () => {
  await timeline.focus();
  for (const key of ["Home", "ArrowRight", "Enter"]) await page.keyboard.press(key);
  await details.getByRole("heading", { name: SCRIPT }).waitFor();
  await details.getByText('<img src=x onerror="window.hacked = true">', { exact: true }).waitFor();
  assert.equal(await page.locator("main script, main img").count(), 0);
  await page.locator(".panel:focus").waitFor();
  for (const key of ["Escape", "f", "+"]) await page.keyboard.press(key);
  await address(/minion=web2&state=3&from=\d+&to=\d+/);
  for (const key of ["0", "ArrowDown"]) await page.keyboard.press(key);
  await address(/minion=(web1|db1)&state=3$/);
});

test("hosts are filtered by a glob, and a name's tooltip has all of it", async () => {
  await page.getByLabel("Filter hosts").fill("w*1");
  await until("one lane", () => page.locator("canvas").evaluate((canvas) => canvas.height === 28 + 32));
  await page.locator("canvas").hover({ position: { x: 40, y: 44 } });
  await sees("web1", page.getByRole("tooltip"));
});

test("the policy stops markup from being made of text", async () => {
  await assert.rejects(
    page.evaluate(() => document.body.setHTMLUnsafe("<b>")),
    /TrustedHTML/,
  );
  await page.reload();
  faults.length = 0;
});

test("a killed job says who killed it", async () => {
  fleet.remove("go");
  await go(`/jobs/${await fleet.submit("*", "state.sls", "deploy")}`);
  await painted("running");
  await button("Kill job…").click();
  await agree("Kill");
  await sees("killed", title);
  await sees("Killed by token:operator");
  await go(`/jobs/${await fleet.run("db1", "state.sls", "deploy", "--time-limit", "1s")}`);
  await sees("timed out", title);
});

test("the state in which a worker died is shown", async () => {
  fleet.remove("db1/pid");
  const jid = await fleet.submit("db1", "state.sls", "deploy");
  await go(`/jobs/${jid}`);
  await until("migrate", async () => (await fleet.json("jobs", "show", jid)).minions.db1.running[0]?.id === "migrate");
  await until("its command", async () => (await fleet.json("jobs", "show", jid)).minions.db1.running[0].output);
  const stat = (pid) => readFileSync(`/proc/${pid}/stat`, "utf8");
  let pid = fleet.read("db1/pid").trim();
  while (!stat(pid).includes("(brine-worker)")) pid = stat(pid).split(") ")[1].split(" ")[1];
  process.kill(Number(pid), "SIGKILL");
  await sees("interrupted", title);
  await sees("migrate", region("Failures"));
  fleet.write("go");
});

test("the previous run is the last whole one of the same call, and each row has its host and a link", async () => {
  await fleet.run("*", "state.sls", "mods=other");
  fleet.write("states/deploy.sls", "not: [valid");
  await fleet.run("*", "state.sls", "deploy");
  fleet.write("states/deploy.sls", DEPLOY);
  jobs.push(await fleet.run("*", "state.sls", "deploy", "pillar={port: 8080}"));
  await go("/jobs/last?minion=db1&state=0");
  await sees("+port = 8080", details.locator(".added"));
  await sees("--- a comment", details.locator(".removed"));
  await button("Compare with previous").click();
  await address(`${fleet.url}#/compare/${jobs.join("/")}`);
  await sees(/deploy\.sls:\d+/, region("Faster"));
  assert.equal(await timeline.count(), 2);
  assert.equal(await region("Slower").getByText("−").count(), 0);
  await fits("compare");
  await link("migrate", region("Faster")).click();
  await details.getByRole("heading", { name: "migrate" }).waitFor();
});

test("an orchestration leads to a step's job and back, and shows a host's error plainly", async () => {
  fleet.remove("go");
  const { jid } = await fleet.json("orchestrate", "orch", "--async");
  await go(`/jobs/${jid}`);
  await region("Steps")
    .getByRole("link", { name: /^\d{20}$/ })
    .click();
  await sees("state.sls", title);
  await link(jid).click();
  fleet.write("go");
  await sees("port 80 refused the connection", region("Steps").locator("pre"));
  assert.ok((await region("Steps").textContent()).length < 1000);
  await fits("orchestration");
  await link("web2", region("Steps")).click();
  await details.getByRole("heading", { name: "web2" }).waitFor();
  await link(jid).waitFor();
});

test("the diffs of a folder are diffs, and a huge output is read in parts", async () => {
  fleet.write("states/site/index.html", "new\n");
  fleet.write("www/index.html", "old\n");
  const jid = await fleet.run("db1", "state.single", "file.recurse", `${fleet.root}/www`, "source=salt://site");
  await go(`/jobs/${jid}?minion=db1&state=0`);
  await sees("+new", details.locator(".added"));
  await go(`/jobs/${await fleet.run("db1", "cmd.run", "seq 300000")}`);
  await button("Last").click();
  await sees(/299999\n300000$/, region("Output"));
  assert.ok((await region("Output").textContent()).length < 60_000);
});

test("the exported file shows the same job, asks nothing of the master, and says why details are missing", async () => {
  await fleet.master("jobs", "profile", jobs[0], "--html", `${fleet.root}/run.html`);
  await page.goto(`file://${fleet.root}/run.html`);
  page.on("request", (sent) => sent.url().startsWith("http") && faults.push(sent.url()));
  await painted("failed");
  await link("web2", region("Failures")).click();
  await details.getByText("port 80 refused the connection", { exact: true }).waitFor();
  await link(SCRIPT).click();
  await details.getByRole("heading", { name: SCRIPT }).waitFor();

  const large = await fleet.run("*", "cmd.run", "head -c 5000000 /dev/zero | tr '\\0' x");
  await fleet.master("jobs", "profile", large, "--html", `${fleet.root}/large.html`);
  await page.goto(`file://${fleet.root}/large.html#?minion=web2`);
  await sees("left out, to keep this file small", details);
});
