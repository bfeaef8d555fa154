package comparison;

import java.time.Duration;
import java.util.function.Supplier;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Import;

/** A Spring Boot application with one cached method, on Lettuce. */
final class SpringCache implements Cache {
    private static final String PREFIX = "product::";

    @EnableAutoConfiguration
    @EnableCaching
    @Import(Products.class)
    static class Application {}

    static class Products {
        /** Spring would cache a null. Here a row that does not exist is never written, as with the other clients. */
        @Cacheable(cacheNames = "product", key = "#p0", unless = "#result == null")
        public Long find(String id, Supplier<Long> loader) {
            return loader.get();
        }
    }

    private final ConfigurableApplicationContext context;
    private final Products products;

    SpringCache(int port, Duration ttl) {
        context = SpringApplication.run(
                Application.class,
                "--spring.data.redis.host=" + HOST,
                "--spring.data.redis.port=" + port,
                "--spring.cache.redis.time-to-live=" + ttl.toMillis() + "ms",
                // The libraries that come with Jedis and Redisson would change these two defaults.
                "--spring.cache.type=redis",
                "--spring.data.redis.lettuce.pool.enabled=false",
                "--spring.main.banner-mode=off",
                "--logging.level.root=warn");
        products = context.getBean(Products.class);
        // Reads and writes each have a connection, which is opened on its first use.
        var warmUp = context.getBean(CacheManager.class).getCache("warm-up");
        warmUp.put("key", 1L);
        warmUp.get("key");
    }

    @Override
    public Long fetch(String key, Supplier<Long> loader) {
        return products.find(key.substring(PREFIX.length()), loader);
    }

    @Override
    public void close() {
        context.close();
    }
}
