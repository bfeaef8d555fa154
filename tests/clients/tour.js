// node tour.js ioredis|node-redis URL TTL: uses a client's main features, and prints what it saw as JSON.
import { Redis } from "ioredis";
import { createClient } from "redis";

const [name, url, ttl] = process.argv.slice(2);
const firstWord = (error) => error.message.split(" ")[0];
const repeat = (step) => Array.from({ length: 500 }, step);

async function ioredis(hear, heard) {
  const [client, subscriber] = [new Redis(url), new Redis(url)];
  const values = (results) => results.map(([error, value]) => error?.message ?? value);
  await client.set("product:1", "teapot", "EX", ttl);
  await client.set("other:1", "kettle", "EX", ttl);
  const pipeline = values(await client.pipeline(repeat(() => ["incr", "visits"])).exec());
  await client.watch("stock");
  const transaction = values(await client.multi().incrby("stock", 5).decr("stock").exec());
  const error = await client.lpop("other:1").catch(firstWord);
  await subscriber.on("message", (_, message) => hear(message)).subscribe("news");
  await client.publish("news", "sale");
  const seen = { pipeline, transaction, error, message: await heard };
  seen.values = await client.mget("other:1", "product:0", "product:1");
  await Promise.all([client.quit(), subscriber.quit()]);
  return seen;
}

async function nodeRedis(hear, heard) {
  const [client, subscriber] = await Promise.all([createClient({ url }).connect(), createClient({ url }).connect()]);
  await client.setEx("product:1", Number(ttl), "teapot");
  await client.setEx("other:1", Number(ttl), "kettle");
  const pipeline = await Promise.all(repeat(() => client.incr("visits")));
  await client.watch("stock");
  const transaction = await client.multi().incrBy("stock", 5).decr("stock").exec();
  const error = await client.lPop("other:1").catch(firstWord);
  await subscriber.subscribe("news", hear);
  await client.publish("news", "sale");
  const seen = { pipeline, transaction, error, message: await heard };
  seen.values = await client.mGet(["other:1", "product:0", "product:1"]);
  await Promise.all([client.close(), subscriber.close()]);
  return seen;
}

let hear;
const heard = new Promise((resolve) => (hear = resolve));
console.log(JSON.stringify(await { ioredis, "node-redis": nodeRedis }[name](hear, heard)));
