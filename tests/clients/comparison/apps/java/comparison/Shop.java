package comparison;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;

/** Makes the reads of one plan, each on a thread of its own. */
record Shop(Plan plan, List<Cache> caches, double zero) {
    private static final long NO_ROW = 0;

    record Load(String key, double began, double ended) {}

    record Outcome(int id, double ended, Long version, String error, List<Load> loads) {}

    private static final class DatabaseException extends RuntimeException {
        private static final long serialVersionUID = 1;
    }

    void run(Executor threads, Consumer<Outcome> report) {
        List<CompletableFuture<Void>> requests = new ArrayList<>();
        for (Plan.Read read : plan.reads()) {
            sleepUntil(read.due());
            requests.add(CompletableFuture.runAsync(() -> report.accept(serve(read)), threads));
        }
        requests.forEach(CompletableFuture::join);
    }

    private Outcome serve(Plan.Read read) {
        List<Load> loads = new ArrayList<>();
        try {
            Long version = fetch(caches.get(read.instance()), read.key(), read.inner(), loads);
            return new Outcome(read.id(), now(), version == null ? NO_ROW : version, null, loads);
        } catch (DatabaseException error) {
            return new Outcome(read.id(), now(), null, "database", loads);
        } catch (RuntimeException error) {
            return new Outcome(read.id(), now(), null, error.getClass().getSimpleName() + ": " + error.getMessage(), loads);
        }
    }

    private Long fetch(Cache cache, String key, String inner, List<Load> loads) {
        return cache.fetch(key, () -> {
            if (inner != null) {
                fetch(cache, inner, null, loads);
            }
            return load(key, loads);
        });
    }

    private Long load(String key, List<Load> loads) {
        double began = now();
        Plan.RowState row = plan.row(key, began);
        sleepUntil(began + row.loadTime());
        loads.add(new Load(key, began, now()));
        if (row.fails()) {
            throw new DatabaseException();
        }
        return row.version() == NO_ROW ? null : row.version();
    }

    private double now() {
        return System.currentTimeMillis() / 1e3 - zero;
    }

    private void sleepUntil(double moment) {
        while (now() < moment) {
            LockSupport.parkNanos((long) ((moment - now()) * 1e9));
        }
    }
}
