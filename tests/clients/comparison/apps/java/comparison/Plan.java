package comparison;

import java.util.List;
import java.util.Map;

/** The reads to make, and the history of each row of the database. */
record Plan(List<Integer> ports, List<Read> reads, Map<String, List<RowState>> rows, long ttlMs) {
    record Read(int id, double due, int instance, String key, String inner) {}

    record RowState(double since, long version, double loadTime, boolean fails) {}

    RowState row(String key, double moment) {
        List<RowState> history = rows.get(key);
        return history.stream().reduce(history.get(0), (last, state) -> state.since() <= moment ? state : last);
    }
}
