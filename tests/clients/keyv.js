// node keyv.js outlive|fill|busy URL [TRAFFIC]: uses Keyv, and prints what it saw as JSON.
import { setTimeout as sleep } from "node:timers/promises";
import { createKeyv } from "@keyv/redis";

const [task, url, traffic] = process.argv.slice(2);
const cache = createKeyv(url, { namespace: "shop" });

// Reads a value until Keyv calls it expired, and says how long Redis would have kept it.
async function outlive() {
  await cache.set("product:1", "teapot", 2000);
  for (;;) {
    const ttl = await cache.store.client.ttl("shop::product:1");
    if ((await cache.get("product:1")) === undefined) return { ttl };
    await sleep(20);
  }
}

async function fill() {
  const keys = Array.from({ length: 200 }, (_, number) => `product:${number}`);
  for (const key of keys) await cache.set(key, "teapot", 3_600_000);
  return cache.get(keys);
}

// The same traffic and report as in busy_key.py.
async function busy() {
  const { ttl, load, rate, seconds } = JSON.parse(traffic);
  async function visit(number) {
    const began = Date.now() / 1000;
    let loader = await cache.get("product:1");
    if (loader === undefined) {
      await sleep(load * 1000);
      loader = number;
      await cache.set("product:1", loader, ttl * 1000);
    }
    return { number, began, ended: Date.now() / 1000, loader };
  }
  const first = await visit(0);
  const later = Array.from({ length: rate * seconds }, (_, turn) =>
    sleep((turn * 1000) / rate).then(() => visit(turn + 1)),
  );
  return [first, ...(await Promise.all(later))];
}

console.log(JSON.stringify(await { outlive, fill, busy }[task]()));
await cache.disconnect();
