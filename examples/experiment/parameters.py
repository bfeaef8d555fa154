"""What the experiment can be told. Each parameter is declared once, and is also a flag."""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from enum import StrEnum
from pathlib import Path


class Event(StrEnum):
    EXPIRY = "Expiry"
    DELETION = "DEL of a hot key"
    RESTART = "Redis restart"
    SLOW_DATABASE = "Slow database"


@dataclass(frozen=True)
class Span:
    """In seconds into the run."""

    begin: float
    end: float

    def __contains__(self, moment: float) -> bool:
        return self.begin <= moment < self.end


@dataclass(frozen=True)
class Parameters:
    keys: int = field(default=10_000, metadata={"help": "distinct keys"})
    zipf: float = field(default=1.1, metadata={"help": "the exponent of their popularity"})
    value_bytes: int = field(default=4096, metadata={"help": "the size of a value"})
    rate: int = field(default=1500, metadata={"help": "reads a second"})
    instances: int = field(default=10, metadata={"help": "application instances, each with its own sidecar"})
    load_time: float = field(default=0.1, metadata={"help": "seconds that a load takes on an idle database"})
    capacity: int = field(default=60, metadata={"help": "loads that the database runs at once without slowing"})
    slowdown: float = field(default=3.0, metadata={"help": "how many times slower the slow database is"})
    ttl: float = field(default=5.0, metadata={"help": "the application's short TTL, in seconds"})
    max_keep: float = field(default=15.0, metadata={"help": "max_keep, in seconds"})
    phase: float = field(default=7.0, metadata={"help": "seconds for the warm-up and each event; expiry gets two"})
    seed: int = field(default=1, metadata={"help": "fixes the sequence of reads, which every set-up shares"})

    @property
    def period(self) -> float:
        """The time between a key's deadlines: the largest 1 h x 2^n within max_keep."""
        return math.ldexp(3600, math.floor(math.log2(self.max_keep / 3600)))

    @property
    def long_ttl(self) -> float:
        """The fixed TTL that allows the same staleness as renewal does."""
        return self.ttl + self.period

    @property
    def events(self) -> dict[Event, Span]:
        """When each event is measured. The warm-up comes before the first."""
        edges = [self.phase * count for count in (1, 3, 4, 5, 6)]
        return dict(zip(Event, map(Span, edges, edges[1:]), strict=True))

    @property
    def measured(self) -> Span:
        first, *_, last = self.events.values()
        return Span(first.begin, last.end)

    def __str__(self) -> str:
        return (
            f"{self.rate:,} reads/s over {self.keys:,} Zipf({self.zipf:g}) keys from {self.instances} instances. "
            f"A load takes {self.load_time * 1000:g} ms, and longer beyond {self.capacity} at once. "
            f"TTL {self.ttl:g} s (long: {self.long_ttl:.0f} s), max_keep {self.max_keep:g} s."
        )


def parse_arguments() -> tuple[Parameters, Path]:
    """Returns the parameters, and the folder for the results."""
    parser = argparse.ArgumentParser(
        prog="scripts/experiment",
        description="Compares eight ways to cache one workload, on a real Redis with a simulated database.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--out", type=Path, default=Path("target/experiment"), help="folder for the chart and figures")
    for parameter in fields(Parameters):
        flag, default = "--" + parameter.name.replace("_", "-"), parameter.default
        kind = int if isinstance(default, int) else float
        parser.add_argument(flag, type=positive(kind), default=default, metavar="N", help=parameter.metadata["help"])
    arguments = vars(parser.parse_args())
    out = arguments.pop("out")
    return Parameters(**arguments), out


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < (value := kind(text)) < math.inf:
            raise ValueError(text)
        return value

    return positive_number
