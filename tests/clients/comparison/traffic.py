"""Schedules of reads. None of them waits for a reply, as visitors do not wait for each other."""

from collections.abc import Sequence
from random import Random

from .plan import Read

#: How long the hot keys have hits before the trouble begins.
CALM = 0.3
#: Enough loads for a sidecar to take a median.
ORDINARY_MISSES = 5


def product(number: int) -> str:
    """Spring puts two colons after the name of a cache, so every client does."""
    return f"product::{number}"


def lead_in(keys: Sequence[str], instances: int, load_time: float) -> list[Read]:
    """What a running system has behind it: each instance has loaded some keys, and has had a hit on each of `keys`."""
    begins = -CALM - load_time - 0.25
    reads = [Read(begins + turn / 500, turn % instances, key) for turn, key in enumerate(keys)]
    for instance in range(instances):
        reads += [Read(-CALM, instance, key) for key in keys]
        for turn in range(ORDINARY_MISSES):
            key = product(10_000 + instance * ORDINARY_MISSES + turn)
            reads += [Read(begins + turn / 50, instance, key), Read(-CALM / 2, instance, key)]
    return reads


def visits(
    random: Random,
    keys: Sequence[str],
    instances: int,
    rate: float,
    until: float,
    weights: Sequence[float] | None = None,
) -> list[Read]:
    """Reads at random moments from the calm on, `rate` a second on each instance."""
    reads = []
    due = -CALM
    while (due := due + random.expovariate(rate * instances)) < until:
        reads.append(Read(due, random.randrange(instances), random.choices(keys, weights)[0]))
    return reads


def busy(
    random: Random, keys: Sequence[str], instances: int, rate: float, until: float, load_time: float
) -> list[Read]:
    """Keys that are cached and then read all the time."""
    return lead_in(keys, instances, load_time) + visits(random, keys, instances, rate, until)


def zipf(count: int, share: float) -> list[float]:
    """Weights that fall with rank, and add up to `share`."""
    total = sum(1 / rank for rank in range(1, count + 1))
    return [share / total / rank for rank in range(1, count + 1)]
