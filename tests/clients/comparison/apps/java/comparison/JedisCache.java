package comparison;

import java.time.Duration;
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.params.SetParams;

/** Jedis, which borrows one of eight connections for each command. */
final class JedisCache extends CacheAside {
    private final RedisClient client;
    private final Duration ttl;

    JedisCache(int port, Duration ttl) {
        this.client = RedisClient.create(HOST, port);
        this.ttl = ttl;
        client.ping();
    }

    @Override
    String get(String key) {
        return client.get(key);
    }

    @Override
    void set(String key, String value) {
        client.set(key, value, SetParams.setParams().px(ttl.toMillis()));
    }

    @Override
    public void close() {
        client.close();
    }
}
