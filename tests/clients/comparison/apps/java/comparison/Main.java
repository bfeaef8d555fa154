package comparison;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import org.springframework.boot.logging.LogLevel;
import org.springframework.boot.logging.LoggingSystem;

/** The cache-aside application in Java. Its argument names the client, and application.py describes the messages. */
public final class Main {
    private static final Gson JSON =
            new GsonBuilder().setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES).create();
    private static final PrintStream OUTPUT = System.out;

    private Main() {}

    public static void main(String[] arguments) {
        // The libraries log to the standard output, which is kept for messages.
        System.setOut(System.err);
        LoggingSystem.get(Main.class.getClassLoader()).setLogLevel(null, LogLevel.WARN);
        // The clients' threads would keep the process alive after an error, or after the last plan.
        try {
            runPlans(arguments[0]);
            System.exit(0);
        } catch (IOException | RuntimeException error) {
            error.printStackTrace();
            System.exit(1);
        }
    }

    private static void runPlans(String client) throws IOException {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        Executor threads = Executors.newCachedThreadPool();
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            Plan plan = JSON.fromJson(line, Plan.class);
            Duration ttl = Duration.ofMillis(plan.ttlMs());
            List<Cache> caches = plan.ports().stream().map(port -> connect(client, port, ttl)).toList();
            // A collection of what starting them left behind would otherwise pause the run.
            System.gc();
            say("ready");
            new Shop(plan, caches, Double.parseDouble(input.readLine())).run(threads, Main::say);
            caches.forEach(Cache::close);
            say("closed");
        }
    }

    private static Cache connect(String client, int port, Duration ttl) {
        return switch (client) {
            case "jedis" -> new JedisCache(port, ttl);
            case "redisson" -> new RedissonCache(port, ttl);
            case "spring" -> new SpringCache(port, ttl);
            default -> throw new IllegalArgumentException("no client is named " + client);
        };
    }

    private static void say(Object message) {
        OUTPUT.println(JSON.toJson(message));
    }
}
