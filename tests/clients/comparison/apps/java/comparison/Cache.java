package comparison;

import java.util.function.Supplier;

/** One of the Java clients at its defaults. */
interface Cache {
    String HOST = "127.0.0.1";

    /** Returns the cached version, or else the loader's, which is then written unless it is null. */
    Long fetch(String key, Supplier<Long> loader);

    void close();
}
