package comparison;

import java.util.function.Supplier;

/** A cache on a client that leaves the reading and the writing to the application. */
abstract class CacheAside implements Cache {
    abstract String get(String key);

    abstract void set(String key, String value);

    @Override
    public Long fetch(String key, Supplier<Long> loader) {
        String cached = get(key);
        if (cached != null) {
            return Long.valueOf(cached);
        }
        Long version = loader.get();
        if (version != null) {
            set(key, version.toString());
        }
        return version;
    }
}
