// Headless Chromium, with the checks that hold after every test.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, afterEach } from "node:test";
import { chromium } from "playwright-core";

import { PATIENCE_MS, until } from "./fleet.js";

export const SCRIPT = "<script>window.hacked = true</script>";

export function launch() {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

export async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
}

/** The elements that stick out of the window or out of their table cell. */
function overflows() {
  const wide = [...document.querySelectorAll("td, .tile, .card")].filter((it) => it.scrollWidth > it.clientWidth + 1);
  const page = document.documentElement.scrollWidth > innerWidth ? ["the page"] : [];
  return [...page, ...wide.map((element) => element.textContent.slice(0, 60))];
}

/** Opens a page that is signed in as `operator`. The tests of a file build on one another. */
export async function openPage(fleet) {
  const browser = await launch();
  const options = { viewport: { width: 1400, height: 900 }, colorScheme: "light", ignoreHTTPSErrors: true };
  const [context, faults] = [await browser.newContext(options), []];
  context.setDefaultTimeout(PATIENCE_MS);
  context.on("weberror", (error) => faults.push(error.error().message));
  // A refusal by the API is logged too, and is no fault of the page.
  context.on(
    "console",
    (line) => line.type() === "error" && !/status of 4\d\d/.test(line.text()) && faults.push(line.text()),
  );
  context.on(
    "request",
    (sent) => /^(file:|data:|blob:|https?:..127\.0\.0\.1:)/.test(sent.url()) || faults.push(sent.url()),
  );
  const page = await context.newPage();
  afterEach(async () => {
    assert.deepEqual(faults.splice(0), []);
    assert.equal(await page.evaluate(() => window.hacked), undefined);
  });
  after(async () => {
    await browser.close();
    fleet.end();
  });
  await page.goto(fleet.url);
  await signIn(page, await fleet.master("token", "create", "operator"));
  await page.getByText("Live", { exact: true }).waitFor();

  const button = (name, within = page) => within.getByRole("button", { name, exact: true });
  return {
    page,
    faults,
    button,
    details: page.getByRole("complementary", { name: "Details" }),
    region: (name) => page.getByRole("region", { name, exact: true }),
    link: (name, within = page) => within.getByRole("link", { name, exact: true }).first(),
    sees: (text, within = page) => within.getByText(text).first().waitFor(),
    go: (fragment) => page.goto(`${fleet.url}#${fragment}`),
    address: (pattern) => page.waitForURL(pattern, { waitUntil: "commit" }),
    agree: (label) => button(label, page.getByRole("dialog")).click(),

    /** Checks the layout at three widths. With BRINE_SCREENSHOTS set to a folder, it saves each, light and dark. */
    async fits(name) {
      for (const width of [390, 1024, 1400]) {
        await page.setViewportSize({ width, height: 900 });
        await page.evaluate(() => new Promise(requestAnimationFrame));
        assert.deepEqual(await page.evaluate(overflows), [], `${name} at ${width} px`);
        assert.ok(await page.locator(".live").isVisible());
        for (const colorScheme of process.env.BRINE_SCREENSHOTS ? ["dark", "light"] : []) {
          await page.emulateMedia({ colorScheme });
          await page.evaluate(() => new Promise((drawn) => setTimeout(drawn, 100)));
          await page.screenshot({ path: `${process.env.BRINE_SCREENSHOTS}/${name}-${width}-${colorScheme}.png` });
        }
      }
    },

    /** Waits until the canvas has a colour of the style sheet, and returns a point in the middle of it. */
    painted(colour) {
      const find = (name) => {
        const canvas = document.querySelector("canvas");
        if (!canvas?.height) return null;
        const wanted = parseInt(getComputedStyle(canvas).getPropertyValue(`--${name}`).slice(1), 16);
        const pixels = new DataView(
          canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer,
        );
        const found = [];
        for (let at = 0; at < pixels.byteLength / 4; at++) {
          // The first columns hold the hosts' names and status dots.
          if (at % canvas.width > 80 && pixels.getUint32(at * 4) >>> 8 === wanted) found.push(at);
        }
        const middle = found[found.length >> 2];
        return found.length > 20 && { x: middle % canvas.width, y: Math.floor(middle / canvas.width) };
      };
      return until(`something ${colour} on the canvas`, () => page.evaluate(find, colour));
    },
  };
}
