// A real master and real minions on loopback, in a scratch folder.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, openSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

export const binaries = process.env.BRINE_BIN_DIR;
export const PATIENCE_MS = Number(process.env.BRINE_PATIENCE_MS ?? 90_000);

/** Returns the first true value that `probe` gives. */
export async function until(what, probe) {
  for (const started = Date.now(); Date.now() - started < PATIENCE_MS; await sleep(100)) {
    const found = await probe();
    if (found) return found;
  }
  assert.fail(`gave up waiting for ${what}`);
}

export class Fleet {
  root = mkdtempSync(join(tmpdir(), "brine-web-"));
  daemons = new Map();

  /** `settings` are added to master.yaml. A minion's role is its id without the number. */
  static async of(minions, settings = {}, files = {}) {
    const fleet = new Fleet();
    process.on("exit", () => fleet.end());
    const roots = { file_roots: { base: ["../states"] }, pillar_roots: { base: ["../pillar"] } };
    const own = { interface: "127.0.0.1", port: 0, data_dir: "data", http: { listen: "127.0.0.1:0" } };
    fleet.write("master/master.yaml", { ...own, ...roots, ...settings });
    for (const [path, content] of Object.entries(files)) fleet.write(path, content);
    fleet.start("master", "master");
    [, fleet.address] = await until("the master", () => /listening on UDP (\S+)/.exec(fleet.read("master/log")));
    [, fleet.url] = /web page at (\S+)/.exec(fleet.read("master/log"));
    await Promise.all(minions.map((id) => fleet.offer(id)));
    if (minions.length > 0) await fleet.master("key", "accept", "*", "-y");
    for (const id of minions) await fleet.awaitConnected(id, true);
    return fleet;
  }

  /** Data is written as JSON, which is YAML too. `@ROOT@` stands for the scratch folder. */
  write(path, content = "") {
    mkdirSync(dirname(join(this.root, path)), { recursive: true });
    const text = typeof content === "string" ? content : JSON.stringify(content, null, 1);
    writeFileSync(join(this.root, path), text.replaceAll("@ROOT@", this.root));
  }

  read(path) {
    return readFileSync(join(this.root, path), "utf8");
  }

  remove(path) {
    rmSync(join(this.root, path), { force: true });
  }

  start(name, program = "minion") {
    const log = openSync(join(this.root, name, "log"), "a");
    const options = { stdio: ["ignore", log, log] };
    this.daemons.set(name, spawn(`${binaries}/${program}`, ["-c", join(this.root, name), "serve"], options));
  }

  async stop(name) {
    const daemon = this.daemons.get(name);
    daemon.kill();
    await once(daemon, "exit");
    await this.awaitConnected(name, false);
  }

  /** Starts a minion, and waits until its key is pending. */
  async offer(id) {
    const grains = { role: id.replace(/\d+$/, ""), site: { rack: { row: 7 } } };
    this.write(`${id}/minion.yaml`, { id, master: this.address, data_dir: "data", grains });
    this.start(id);
    await until(`the key of ${id}`, async () => (await this.json("key", "list")).pending.includes(id));
  }

  awaitConnected(id, is) {
    return until(`${id} to be connected: ${is}`, async () => (await this.json("minions"))[id]?.connected === is);
  }

  /** Runs a program, whatever its exit code, and returns what it printed. */
  command(program, name, ...words) {
    const all = ["-c", join(this.root, name), ...words];
    return new Promise((done) =>
      execFile(`${binaries}/${program}`, all, { maxBuffer: Infinity }, (_, out) => done(out.trim())),
    );
  }

  master(...words) {
    return this.command("master", "master", ...words);
  }

  async json(...words) {
    return JSON.parse(await this.master(...words, "--out", "json"));
  }

  async submit(...words) {
    return (await this.json("run", "--async", ...words)).jid;
  }

  /** Runs a job to its end, and returns its id. */
  async run(...words) {
    const jid = await this.submit(...words);
    await this.master("jobs", "wait", jid);
    return jid;
  }

  /** A command that waits until the test writes this file, or removes the scratch folder. */
  static gate(name) {
    return `for i in $(seq 3000); do test -e @ROOT@/${name} -o ! -e @ROOT@/master && break; sleep 0.1; done`;
  }

  end() {
    for (const daemon of this.daemons.values()) daemon.kill("SIGKILL");
    rmSync(this.root, { recursive: true, force: true, maxRetries: 5 });
  }
}
