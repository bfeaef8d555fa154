// The Node.js clients at their defaults, behind one interface. `look` names the way in which a key is read.
import { Redis } from "ioredis";
import { createClient } from "redis";

const commonLooks = (client) => ({
  get: (key) => client.get(key),
  exists: async (key) => ((await client.exists(key)) ? client.get(key) : null),
  pipeline: async (key) => (await Promise.all([client.get(key), client.ttl(key)]))[0],
});

async function ioredis(url, look) {
  const client = new Redis(url);
  await client.ping();
  const looks = {
    ...commonLooks(client),
    mget: async (key) => (await client.mget("other:1", key))[1],
    multi: async (key) => (await client.multi().ttl(key).get(key).exec())[1][1],
  };
  return {
    get: looks[look],
    set: (key, value, ttlMs) => client.set(key, value, "PX", ttlMs),
    close: () => client.disconnect(),
  };
}

async function nodeRedis(url, look) {
  // Without a listener, a lost connection would end the process, where it should fail some requests.
  const client = await createClient({ url }).on("error", console.error).connect();
  const looks = {
    ...commonLooks(client),
    mget: async (key) => (await client.mGet(["other:1", key]))[1],
    multi: async (key) => (await client.multi().ttl(key).get(key).exec())[1],
  };
  return {
    get: looks[look],
    set: (key, value, ttlMs) => client.pSetEx(key, ttlMs, value),
    close: () => client.destroy(),
  };
}

export const connect = (name, port, look) =>
  ({ ioredis, "node-redis": nodeRedis })[name](`redis://127.0.0.1:${port}`, look);
