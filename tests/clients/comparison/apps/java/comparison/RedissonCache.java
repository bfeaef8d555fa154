package comparison;

import java.time.Duration;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** Redisson's buckets. */
final class RedissonCache extends CacheAside {
    private final RedissonClient client;
    private final Duration ttl;

    RedissonCache(int port, Duration ttl) {
        Config config = new Config();
        config.useSingleServer().setAddress("redis://" + HOST + ":" + port);
        this.client = Redisson.create(config);
        this.ttl = ttl;
        // The codec is slow on its first use.
        set("warm-up", "1");
        get("warm-up");
    }

    @Override
    String get(String key) {
        return client.<String>getBucket(key).get();
    }

    @Override
    void set(String key, String value) {
        client.<String>getBucket(key).set(value, ttl);
    }

    @Override
    public void close() {
        client.shutdown();
    }
}
