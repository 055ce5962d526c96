// The fleet, a host's page, the list of jobs, and approvals.

import assert from "node:assert/strict";
import { test } from "node:test";

import { openPage } from "./browser.js";
import { Fleet, until } from "./fleet.js";

const APP = `
config: {file.managed: [name: '@ROOT@/{{ grains.id }}/app.conf', contents: port = 80]}
check: {cmd.run: [name: exit 3, onlyif: 'test -e @ROOT@/{{ grains.id }}/broken']}`;
const files = {
  "states/top.sls": "base: {'*': [app]}",
  "states/app.sls": APP,
  "states/slow.sls": { slow: { "cmd.run": [{ name: Fleet.gate("go") }] } },
  "pillar/top.sls": "base: {'role:vault': [match: grain, vault]}",
  "pillar/vault.sls": "password: tiger-4711-secret",
};
const fleet = await Fleet.of(["web1", "web2", "db1"], { lost_after: "1s" }, files);
const { page, region, link, button, sees, go, address, agree, fits } = await openPage(fleet);
const tile = (name) => page.locator(".tile", { hasText: name });
const counts = (name, number) => tile(name).getByText(String(number), { exact: true }).waitFor();
const row = (text) => region("Hosts").getByRole("row").filter({ hasText: text });

test("a host that has drifted is counted and filtered, with the state", async () => {
  await counts("Not known", 3);
  await fleet.run("*", "state.apply");
  await sees("All 3 hosts are online and converged.");
  fleet.write("web2/app.conf", "port = 81\n");
  await fleet.run("*", "state.apply", "test=True");
  await counts("Drifted", 1);
  await sees("config", region("States that failed or drifted most"));
  await tile("Drifted").click();
  await row("web1").waitFor({ state: "detached" });
  await sees("drifted", row("web2"));
});

test("neither a dry run nor another state clears a failure, and each status is that of the command line", async () => {
  fleet.write("db1/broken");
  await fleet.run("-L", "db1,web1", "state.apply");
  fleet.remove("db1/broken");
  await fleet.run("db1", "state.apply", "test=True");
  await fleet.run("db1", "state.single", "test.nop", "other");
  await go("/fleet");
  await sees("state.single succeeded", row("db1"));
  await counts("Failed", 1);
  await sees("check", region("States that failed or drifted most"));
  const listed = await fleet.master("minions");
  for (const id of ["db1", "web1", "web2"]) {
    assert.match(listed, new RegExp(`^${id} .* ${await row(id).locator(".badge").first().textContent()} `, "m"));
  }
  await fits("fleet");
});

test("a host's page has its own results, its drift, its changes and its nested grains", async () => {
  await link("web2", region("Hosts")).click();
  await sees("-port = 81", region("Present drift"));
  await region("History of changes").locator("summary").click();
  await sees((await fleet.json("jobs", "list"))[0].user, region("History of changes"));
  await region("Grains").locator("dl dl dl").getByText("row").waitFor();
  await fits("minion");
  await go("/minions/web1");
  await sees("succeeded", region("Recent jobs"));
  assert.equal(await region("Recent jobs").getByText("failed").count(), 0);
  await link("All jobs of web1").click();
  await sees("Only the results of");
});

test("a search takes a target, and a wrong one leaves no old numbers", async () => {
  await go("/fleet");
  await page.getByLabel("Target expression").fill("G@role:web and not web2");
  await page.keyboard.press("Enter");
  await counts("All hosts", 1);
  await page.getByLabel("Target expression").fill("web* and");
  await page.keyboard.press("Enter");
  await page.getByRole("alert").waitFor();
  assert.equal(await page.locator(".tile").count(), 0);
  await page.keyboard.press("Escape");
  await counts("All hosts", 3);
});

test("a host that is lost in a run is not shown as converged, and its job goes on when it returns", async () => {
  const jid = await fleet.submit("web1", "state.sls", "slow");
  await until("the state", async () => (await fleet.json("jobs", "show", jid)).minions.web1.status === "running");
  await fleet.stop("web1");
  await sees("state.sls lost", row("web1"));
  await counts("Converged", 0);
  await counts("Offline", 1);
  await go(`/jobs/${await fleet.submit("web1", "test.ping", "--offline-ttl", "1h")}`);
  await button("Kill job…").click();
  await agree("Kill");
  await sees("killed", page.locator("h1"));
  await go(`/jobs/${jid}`);
  await button("Kill job…").waitFor();
  fleet.write("go");
  fleet.start("web1");
  await sees("succeeded", page.locator("h1"));
});

test("a key is accepted by its fingerprint, and grains are approved, each after a question", async () => {
  await go("/fleet");
  await fleet.offer("new1");
  await fleet.command("minion", "web2", "call", "grains.setval", "role", "vault");
  await fleet.run("web2", "pillar.items");
  await counts("Waiting for approval", 2);
  await tile("Waiting for approval").click();
  await sees("vault", region("Grains"));
  await sees(await fleet.command("minion", "new1", "fingerprint"), region("Keys"));
  await fits("approvals");
  await button("Accept…").click();
  await button("Cancel").click();
  assert.deepEqual((await fleet.json("key", "list")).pending, ["new1"]);
  await button("Accept…").click();
  await agree("Accept");
  await sees("No key is waiting.");
  await button("Approve…").click();
  await agree("Approve");
  await counts("Waiting for approval", 0);
  assert.ok("password" in (await fleet.json("run", "web2", "pillar.items")).web2);
  assert.match(await fleet.master("audit"), /token:operator +key accepted[^]*token:operator +grains approved/);
});

test("the filters of jobs give a hint, are cleared by Esc, and leave ticks in sight", async () => {
  await go("/jobs");
  await page.getByRole("checkbox").first().check();
  await page.getByLabel("Function").fill("ping");
  await page.keyboard.press("Enter");
  await link("*ping*").click();
  await link("test.ping").waitFor();
  await sees("Tick one more.");
  await page.getByRole("button", { name: /^Untick/ }).waitFor();
  await page.getByLabel("Function").press("Escape");
  await address(/#\/jobs$/);
  for (const status of ["skipped", "waiting", "queued"]) await page.getByLabel("Status").selectOption(status);
  await sees("No job matches.");
});

test("a live update keeps a selection and a table's scroll position", async () => {
  await go("/jobs");
  await link("test.ping").waitFor();
  await fits("jobs");
  const table = page.locator(".table");
  await table.evaluate((box) => {
    box.firstChild.style.minWidth = "3000px";
    box.scrollTo(200, 0);
    getSelection().selectAllChildren(box.querySelector("small"));
  });
  const selected = await page.evaluate(() => String(getSelection()));
  await fleet.run("db1", "test.echo", "news");
  await link("test.echo news").waitFor();
  assert.deepEqual(await table.evaluate((box) => [box.scrollLeft, String(getSelection())]), [200, selected]);
  await page.reload();
});

test("the next page starts at its top, and Back returns to the place", async () => {
  for (let times = 0; times < 20; times++) await Promise.all([1, 2, 3].map(() => fleet.submit("db1", "test.ping")));
  await page.reload();
  await link("Older").scrollIntoViewIfNeeded();
  const place = await page.evaluate(() => scrollY);
  await link("Older").click();
  await link("Newer").waitFor();
  await link("test.echo news").waitFor();
  assert.equal(await page.evaluate(() => scrollY), 0);
  await page.goBack();
  await until("the old place", () => page.evaluate((top) => top > 1000 && Math.abs(scrollY - top) < 2, place));
  await link("Older").click();
  await link("Newer").click();
  await address(/#\/jobs$/);
});

test("a bad link is explained in plain words", async () => {
  for (const [fragment, words] of [
    ["/jobs/not%20a%20job", "This link is not valid"],
    ["/minions/%E0%A4%A", "There is no such page"],
    ["/jobs?status=odd", "This link is not valid"],
    ["/minions/nobody", "There is no accepted minion nobody"],
  ]) {
    await go(fragment);
    await sees(words, page.getByRole("alert"));
  }
});
