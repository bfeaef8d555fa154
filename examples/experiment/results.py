"""Reduces a run to its figures."""

import math
from collections import Counter
from dataclasses import dataclass

from .parameters import Parameters
from .workload import Recording


@dataclass(frozen=True)
class Figures:
    """For one group of keys. All but the timeline and the cold start leave out the warm-up."""

    #: Database loads in each second of the run.
    timeline: list[int]
    cold_start_loads: int
    reads: int
    loads: int
    worst_second: int
    p50_ms: float
    p99_ms: float
    oldest_s: float
    commands_per_read: float


@dataclass(frozen=True)
class Result:
    name: str
    hot: Figures
    overall: Figures
    peak_keys: int


def summarise(
    name: str,
    parameters: Parameters,
    recording: Recording,
    loads: list[tuple[float, int]],
    commands: list[tuple[float, int]],
) -> Result:
    def of_top(count: int) -> Figures:
        def each_second(events: list[tuple[float, int]]) -> list[int]:
            counts = Counter(math.floor(time - recording.start) for time, product in events if product < count)
            return [counts[second] for second in range(parameters.end)]

        reads = [read for read in recording.reads if read.product < count and read.due >= parameters.warm_up]
        if not reads:
            raise SystemExit("No hot key was read while measuring: raise --rate or --seconds.")
        latencies = sorted(read.latency * 1000 for read in reads)
        timeline = each_second(loads)
        return Figures(
            timeline=timeline,
            cold_start_loads=timeline[0],
            reads=len(reads),
            loads=sum(timeline[parameters.warm_up :]),
            worst_second=max(timeline[parameters.warm_up :]),
            p50_ms=latencies[len(reads) // 2],
            p99_ms=latencies[len(reads) * 99 // 100],
            oldest_s=max(read.age for read in reads),
            commands_per_read=sum(each_second(commands)[parameters.warm_up :]) / len(reads),
        )

    peak_keys = max(recording.resident[parameters.warm_up :])
    return Result(name, of_top(parameters.hot_keys), of_top(parameters.keys), peak_keys)
