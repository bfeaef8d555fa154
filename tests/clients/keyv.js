// node keyv.js outlive|fill URL: uses Keyv, and prints what it saw as JSON.
import { setTimeout as sleep } from "node:timers/promises";
import { createKeyv } from "@keyv/redis";

const [task, url] = process.argv.slice(2);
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

console.log(JSON.stringify(await { outlive, fill }[task]()));
await cache.disconnect();
