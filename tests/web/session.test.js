// Tokens, tabs, a master that does not answer, and a proxy.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { request } from "node:http";
import { createServer } from "node:https";
import { test } from "node:test";

import { openPage, signIn } from "./browser.js";
import { Fleet } from "./fleet.js";

const fleet = await Fleet.of(["web1", "db1"], {}, { "states/app.sls": "change: test.succeed_with_changes" });
const { page, region, link, button, sees, go, fits } = await openPage(fleet);
const token = (...words) => fleet.master("token", "create", ...words);
const signedOut = (tab) => tab.getByRole("heading", { name: "Sign in" }).waitFor();
const sections = () => page.getByRole("navigation", { name: "Sections" }).getByRole("link").allTextContents();

test("a frozen master is not live, and a search shows that it is loading", async () => {
  await link("db1").waitFor();
  fleet.daemons.get("master").kill("SIGSTOP");
  await page.getByLabel("Target expression").fill("web*");
  await page.keyboard.press("Enter");
  await page.locator("[aria-busy=true]").waitFor();
  await sees("No answer");
  await sees("may be out of date", page.getByRole("alert"));
  await fits("frozen");
  fleet.daemons.get("master").kill("SIGCONT");
  await sees(/^Live$/);
  await link("db1").waitFor({ state: "detached" });
});

test("revoking the token signs the page out, and a wrong one is refused", async () => {
  await fleet.master("token", "revoke", "operator");
  await signedOut(page);
  await signIn(page, "brine_wröng");
  await sees("The token is unknown");
});

test("a read-only token is named as such, leads to the link that was opened, and has no controls", async () => {
  await fleet.offer("new1");
  await go(`/jobs/${await fleet.run("*", "state.sls", "app", "test=True")}`);
  await signIn(page, ` ${await token("reader", "--read-only")} `);
  await sees("read-only");
  await sees("1 state would change", region("Plan"));
  assert.equal(await page.getByRole("button", { name: /…$/ }).count(), 0);
  assert.deepEqual(await sections(), ["Fleet", "Jobs", "Diff", "Automation", "Masters"]);
  await go("/fleet?show=approval");
  await sees("new1", region("Keys"));
  assert.equal(await page.getByRole("button", { name: /…$/ }).count(), 0);
});

test("a limited token says what it covers, and sees only that", async () => {
  await button("Sign out").click();
  await go("/run?target=*");
  await signIn(page, await token("web", "--allow", "test.* on web*"));
  await sees("test.* on web*");
  await sees("1 host:");
  assert.deepEqual(await sections(), ["Fleet", "Jobs", "Run"]);
  await page.getByLabel("Function").fill("cmd.run");
  await sees("This token may not run cmd.run.");
  await button("Sign out").click();
});

test("the theme follows the system until one is chosen", async () => {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await button("Switch between light and dark").click();
  assert.equal(await background(), light);
});

test("two tabs sign in, change their token and sign out together", async () => {
  const other = await page.context().newPage();
  await Promise.all([other.goto(fleet.url), go("/fleet")]);
  const stay = async (tab, name) => {
    await tab.getByLabel("Stay signed in").check();
    await signIn(tab, await token(name));
    for (const each of [page, other]) await each.locator(".token", { hasText: name }).waitFor();
  };
  await stay(page, "ann");
  await button("Sign out", other).click();
  await signedOut(page);
  await stay(other, "bob");
  await fleet.master("token", "revoke", "bob");
  for (const tab of [page, other]) await signedOut(tab);
  await stay(page, "eve");
  await other.close();
});

test("the page works behind TLS under a prefix, with a token of its own", async (context) => {
  const pem = `${fleet.root}/proxy.pem`;
  const subject = ["-subj", "/CN=localhost", "-keyout", pem, "-out", pem];
  execFileSync("openssl", ["req", "-x509", "-newkey", "rsa:2048", "-nodes", ...subject], { stdio: "ignore" });
  const proxy = createServer({ key: fleet.read("proxy.pem"), cert: fleet.read("proxy.pem") }, (asked, answer) => {
    if (!asked.url.startsWith("/ops/brine/")) return answer.writeHead(500).end();
    const { method, headers } = asked;
    const onward = request(fleet.url + asked.url.slice("/ops/brine/".length), { method, headers }, (reply) => {
      reply.on("error", () => {}).pipe(answer.writeHead(reply.statusCode, reply.headers));
    });
    answer.on("close", () => onward.destroy());
    asked.pipe(onward.on("error", () => answer.destroy()));
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  context.after(() => proxy.close().unref());
  await page.goto(`https://127.0.0.1:${proxy.address().port}/ops/brine/#/jobs`);
  await signIn(page, await token("remote"));
  await sees(/^Live$/);
  await fleet.run("*", "state.sls", "app", "queue=True");
  await link("state.sls app queue=true").click();
  await sees("change", region("Slowest states"));
  await page.goto("about:blank");
});
