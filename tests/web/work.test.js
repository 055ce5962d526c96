// Plans, rollouts, functions, and what the master does by itself.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { after, test } from "node:test";

import { SCRIPT, openPage } from "./browser.js";
import { Fleet, until } from "./fleet.js";

const app = (port) => `
config: {file.managed: [name: '@ROOT@/{{ grains.id }}/app.conf', contents: port = ${port}]}
restart:
  cmd.run: [name: '${Fleet.gate("go")}', onchanges: [config]]`;
const repository = mkdtempSync(`${tmpdir()}/brine-web-`);
after(() => rmSync(repository, { recursive: true }));
const git = (...words) =>
  execFileSync("git", ["-c", "user.name=Test", "-c", "user.email=test@example.com", ...words], { cwd: repository });
git("init", "--quiet");
for (const [branch, text] of Object.entries({ main: "hello", feature: "goodbye" })) {
  git("checkout", "--quiet", "-b", branch);
  writeFileSync(`${repository}/motd.sls`, `${repository}/motd: {file.managed: [contents: ${text}]}`);
  git("add", "motd.sls");
  git("commit", "--quiet", "--message", text);
}
git("checkout", "--quiet", "main");
const settings = {
  gitfs_remotes: [`file://${repository}`],
  schedule: { nightly: { cron: "0 3 1 1 *", target: "*", function: "test.ping" } },
  reactor: [{ "deploy/done": ["salt://react.sls"] }, { "deploy/broken": ["salt://broken.sls"] }],
};
const files = {
  "states/top.sls": "base: {'web*': [app], db1: [motd]}",
  "states/app.sls": app(8080),
  "states/react.sls": "greet: {local.test.echo: [tgt: db1, arg: [hello]]}",
  "states/broken.sls": "not: [valid",
};
const fleet = await Fleet.of(["web1", "web2", "web3", "db1"], settings, files);
const { page, region, link, button, sees, go, agree, fits } = await openPage(fleet);
const [title, preview] = [page.locator("h1"), page.getByRole("status", { name: "Matching hosts" })];
const isWritten = (id) => existsSync(`${fleet.root}/${id}/app.conf`);

test("a plan shows whom its target matches, and what would change", async () => {
  await link("Plan", page.getByRole("navigation")).click();
  await page.getByLabel("Target").fill("web*");
  await sees("3 hosts:", preview);
  await fits("plan");
  await button("Make a dry run").click();
  await sees("2 states would change", region("Plan"));
  await button("Apply to 3 hosts…").waitFor();
  await fits("dry-run");
  assert.ok(!isWritten("web1"));
});

test("it is applied with its own files and a canary, and the rollout is stopped", async () => {
  fleet.write("states/app.sls", app(1));
  await page.getByLabel("Batch").fill("1");
  await button("Apply to 3 hosts…").click();
  await fits("question");
  await agree("Apply");
  await sees("Rollout: canary 1, batches of 1, stops at the first failure.");
  await sees("applies the plan");
  await until("the canary", () => isWritten("web1"));
  await button("Stop rollout…").click();
  await agree("Stop");
  await sees("The rollout was stopped by token:operator.");
  fleet.write("go");
  await sees("stopped", title);
  assert.deepEqual([fleet.read("web1/app.conf"), isWritten("web2")], ["port = 8080\n", false]);
});

test("the skipped hosts are filtered and copied, and a retry does them", async () => {
  const hosts = region("Hosts that have not succeeded");
  await button("copy", hosts).click();
  assert.equal(await hosts.getByRole("textbox").inputValue(), "web2,web3");
  await link("2 skipped", hosts).click();
  await until("two lanes", () => page.locator("canvas").evaluate((canvas) => canvas.height === 28 + 2 * 32));
  await fits("rollout");
  await button("Retry the rest…").click();
  await agree("Retry");
  await sees("succeeded", title);
  await page
    .getByRole("link", { name: /^\d{20}$/ })
    .last()
    .click();
  await sees("Applied on 3 hosts");
  await sees("2 states would change");
  assert.equal(await page.getByRole("button", { name: /^Apply/ }).count(), 0);
  assert.equal(fleet.read("web3/app.conf"), "port = 8080\n");
  assert.match(await fleet.master("audit"), /token:operator +plan applied[^]*rollout stopped[^]*job retried/);
});

test("the wall time goes on while a rollout waits, and the wait is among the phases compared", async () => {
  const call = ["web[12]", "state.single", "test.nop", "a"];
  const waiting = await fleet.submit(...call, "-b", "1", "--batch-wait", "1h");
  await go(`/jobs/${waiting}`);
  await sees("1 succeeded, 1 waiting");
  const wall = page.locator(".tile strong").first();
  const before = await wall.textContent();
  await until("the time to move", async () => (await wall.textContent()) !== before);
  await fleet.master("jobs", "stop", waiting);
  await go(`/compare/${await fleet.run(...call, "-b", "1", "--batch-wait", "1s")}/${await fleet.run(...call)}`);
  await sees("rollout", region("Phases on the slowest host"));
});

test("a function's equal outputs are grouped, with their exit status, and by keyboard alone", async () => {
  await go("/run?target=*");
  await sees("4 hosts:", preview);
  await page.getByLabel("Function").focus();
  await page.keyboard.type("cmd.run");
  await page.keyboard.press("Tab");
  await page.keyboard.type(`echo '${SCRIPT}'; test {{ grains.role }} = web || exit 4\ntemplate=jinja`);
  await fits("run");
  await page.getByLabel("Function").press("Enter");
  await sees("Run cmd.run on 4 hosts?");
  for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
  await sees("exit status 4", region("Output").locator("article", { hasText: "1 host" }));
  const equal = region("Output").locator("article", { hasText: "3 hosts" });
  await sees("exit status 0", equal);
  await sees(SCRIPT, equal);
  await fits("output");
});

test("a function does not run on a host that the question did not name", async () => {
  await go("/run?target=*1");
  await sees("2 hosts:", preview);
  await page.getByLabel("Function").fill("test.ping");
  await button("Run…").click();
  await fleet.offer("new1");
  await fleet.master("key", "accept", "new1", "-y");
  await agree("Run");
  await sees("now matches other minions", page.getByRole("dialog"));
  await button("Cancel").click();
  await fleet.stop("new1");
  await fleet.master("key", "delete", "new1", "-y");
});

test("a compile error and a large number are shown as they are", async () => {
  await go(`/jobs/${await fleet.run("db1", "state.sls", "broken")}`);
  await sees("invalid YAML", region("Hosts that have not succeeded"));
  await go(`/jobs/${(await fleet.json("orchestrate", "broken", "--async")).jid}`);
  await sees("invalid YAML", region("Steps"));
  await go(`/jobs/${await fleet.run("db1", "test.arg", "9007199254740993")}`);
  await sees("9007199254740993", region("Output"));
});

test("a branch is compared, and a change names its commit", async () => {
  await link("Diff").click();
  await page.getByLabel("Branch or environment").fill("git:feature");
  await page.keyboard.press("Enter");
  await sees("1 host would change, 3 would not");
  await sees("+goodbye", region("Differences").locator(".added"));
  await fits("diff");
  await fleet.run("db1", "state.apply");
  await link("db1", region("Differences")).click();
  await sees(String(git("rev-parse", "main")).slice(0, 12), region("History of changes"));
});

test("schedules, reactions with their causes, and masters are listed", async () => {
  await link("Automation").click();
  await sees("nightly", region("Schedules"));
  for (const tag of ["deploy/done", "deploy/broken"]) await fleet.run("web1", "event.send", tag);
  await sees(/deploy\/done.*greet/, region("Reactions"));
  await sees("broken.sls", region("Reactions that failed or were stopped"));
  await fits("automation");
  await link("test.echo", region("Reactions")).click();
  await sees("Started by event");
  await link("Masters").click();
  await sees("serves this page");
  await fits("masters");
});
