"""What the experiment can be told. Each parameter is declared once, and is also a flag."""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path


@dataclass(frozen=True)
class Parameters:
    keys: int = field(default=10_000, metadata={"help": "distinct keys"})
    zipf: float = field(default=1.1, metadata={"help": "the exponent of their popularity"})
    hot_keys: int = field(default=10, metadata={"help": "how many of the most popular are reported apart"})
    rate: int = field(default=1500, metadata={"help": "reads a second"})
    workers: int = field(default=240, metadata={"help": "requests in progress at most, each on its own connection"})
    sidecars: int = field(default=3, metadata={"help": "sidecars that the workers are spread over"})
    load_time: float = field(default=0.1, metadata={"help": "seconds that a database load takes"})
    ttl: float = field(default=1.0, metadata={"help": "the application's short TTL, in seconds"})
    max_keep: float = field(default=30.0, metadata={"help": "max_keep, in seconds"})
    refresh_ahead: float = field(default=1.0, metadata={"help": "the shield's refresh_ahead, in seconds"})
    hold_misses: float = field(default=0.25, metadata={"help": "the shield's hold_misses, in seconds"})
    warm_up: int = field(default=5, metadata={"help": "seconds from an empty cache until measuring starts"})
    seconds: int = field(default=28, metadata={"help": "seconds measured for each set-up; best a number of periods"})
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
    def end(self) -> int:
        return self.warm_up + self.seconds

    def __str__(self) -> str:
        return (
            f"{self.rate:,} reads/s over {self.keys:,} Zipf({self.zipf:g}) keys, "
            f"{self.load_time * 1000:g} ms per database load, TTL {self.ttl:g} s (long: {self.long_ttl:.0f} s), "
            f"max_keep {self.max_keep:g} s, {self.sidecars} sidecars, {self.seconds} s measured"
        )


def parse_arguments() -> tuple[Parameters, Path]:
    """Returns the parameters, and the folder for the results."""
    parser = argparse.ArgumentParser(
        prog="scripts/experiment",
        description="Compares five ways to cache one workload, on a real Redis with a simulated database.",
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
