// node main.js CLIENT: the cache-aside application in Node.js. application.py describes its input and output.
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { connect } from "./caches.js";

const NO_ROW = 0;

const sleep = (seconds) => setTimeout(seconds * 1000);
const say = (message) => console.log(JSON.stringify(message));

class DatabaseError extends Error {}

class Shop {
  /** The last holder of the lock for each instance and key. */
  locks = new Map();

  constructor(plan, caches, zero) {
    this.plan = plan;
    this.caches = caches;
    this.zero = zero;
  }

  now() {
    return Date.now() / 1000 - this.zero;
  }

  async run() {
    const requests = [];
    for (const read of this.plan.reads) {
      while (read.due > this.now()) await sleep(Math.max(0, read.due - this.now()));
      requests.push(this.serve(read));
    }
    await Promise.all(requests);
  }

  async serve({ id, instance, key, inner }) {
    const outcome = { id, loads: [] };
    try {
      outcome.version = await this.fetch(instance, key, inner, outcome.loads);
    } catch (error) {
      outcome.error = error instanceof DatabaseError ? "database" : String(error);
    }
    say({ ...outcome, ended: this.now() });
  }

  async fetch(instance, key, inner, loads) {
    const cache = this.caches[instance];
    const cached = await cache.get(key);
    if (cached !== null) return Number(cached);
    const pause = this.plan.double_check_after;
    if (pause === null) return this.fill(instance, key, inner, loads);
    return this.locked(`${instance} ${key}`, async () => {
      if (pause > 0) await sleep(pause);
      return Number((await cache.get(key)) ?? (await this.fill(instance, key, inner, loads)));
    });
  }

  locked(name, work) {
    const result = Promise.resolve(this.locks.get(name)).then(work, work);
    this.locks.set(name, result);
    return result;
  }

  async fill(instance, key, inner, loads) {
    if (inner) await this.fetch(instance, inner, null, loads);
    const version = await this.load(key, loads);
    if (version !== NO_ROW) await this.caches[instance].set(key, String(version), this.plan.ttl_ms);
    return version;
  }

  async load(key, loads) {
    const began = this.now();
    const history = this.plan.rows[key];
    const row = history.findLast((state) => state.since <= began) ?? history[0];
    await sleep(row.load_time);
    loads.push({ key, began, ended: this.now() });
    if (row.fails) throw new DatabaseError();
    return row.version;
  }
}

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
for await (const line of lines) {
  const plan = JSON.parse(line);
  const caches = await Promise.all(plan.ports.map((port) => connect(process.argv[2], port, plan.look)));
  say("ready");
  await new Shop(plan, caches, Number((await lines.next()).value)).run();
  for (const cache of caches) cache.close();
  say("closed");
}
