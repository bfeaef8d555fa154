"""The cases that are compared. Each is a function from a source of random numbers to a plan."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from . import bounds
from .bounds import Bound
from .plan import Edit, Invalidation, Phase, Plan, Read
from .traffic import busy, lead_in, product, visits, zipf

RULE = ("--hot=product:*", "--max-keep=0s")
PROTECTED = (*RULE, "--stampede-protection")
HOT = product(1)
LOAD_TIME = 0.1

Planner = Callable[[Random], Plan]


@dataclass(frozen=True)
class Scenario:
    name: str
    planner: Planner
    #: What it must show besides bounds.NO_HARM.
    bounds: tuple[Bound, ...]
    flags: tuple[str, ...]


SCENARIOS: dict[str, Scenario] = {}


def scenario(*its_bounds: Bound, flags: tuple[str, ...] = PROTECTED) -> Callable[[Planner], Planner]:
    def register(planner: Planner) -> Planner:
        name = planner.__name__.replace("_", "-")
        SCENARIOS[name] = Scenario(name, planner, its_bounds, flags)
        return planner

    return register


def rounds(count: int, every: float) -> list[float]:
    return [turn * every for turn in range(count)]


@scenario()
def one_del(random: Random) -> Plan:
    """A single process reads a hot key 200 times a second, and the key is deleted."""
    reads = busy(random, [HOT], instances=1, rate=200, until=0.8, load_time=LOAD_TIME)
    return Plan(reads, LOAD_TIME, edits=(Edit(0, HOT),))


@scenario(bounds.quick_with_full_pool, bounds.waits_do_not_grow)
def full_pool(random: Random) -> Plan:
    """Twenty readers come to each process during a load, which fills a pool of eight. Others want cached keys."""
    others = [product(number) for number in range(2, 6)]
    reads = lead_in([HOT, *others], instances=2, load_time=LOAD_TIME)
    reads += visits(random, [HOT], instances=2, rate=200, until=2.4)
    reads += visits(random, others, instances=2, rate=25, until=2.4)
    return Plan(reads, LOAD_TIME, edits=tuple(Edit(at, HOT) for at in rounds(4, every=0.6)))


@scenario(bounds.few_loads_per_del)
def ten_sidecars(random: Random) -> Plan:
    """The cost of a DEL in a fleet, as a mean of four."""
    reads = busy(random, [HOT], instances=10, rate=30, until=2, load_time=LOAD_TIME)
    return Plan(reads, LOAD_TIME, edits=tuple(Edit(at, HOT) for at in rounds(4, every=0.5)))


@scenario(bounds.quick_replies_on_ioredis)
def missing_rows(random: Random) -> Plan:
    """Zipf traffic on a cache that is still filling, with 4% of the requests for rows that never existed."""
    load_time = 0.02
    present = [product(number) for number in range(200)]
    absent = [product(number) for number in range(900, 903)]
    weights = zipf(len(present), share=0.96) + zipf(len(absent), share=0.04)
    reads = lead_in(present[:10], instances=2, load_time=load_time)
    reads += visits(random, present + absent, instances=2, rate=150, until=2.5, weights=weights)
    return Plan(reads, load_time, never_existed=frozenset(absent))


@scenario()
def removed_row(random: Random) -> Plan:
    """A hot key is deleted with its row, so the value that its readers wait for never comes."""
    reads = busy(random, [HOT], instances=3, rate=50, until=2, load_time=LOAD_TIME)
    return Plan(reads, LOAD_TIME, edits=(Edit(0, HOT, removes_row=True),))


def edits_in_pairs(random: Random, invalidation: Invalidation) -> Plan:
    reads = busy(random, [HOT], instances=3, rate=60, until=2.1, load_time=LOAD_TIME)
    moments = [at + delay for at in rounds(3, every=0.7) for delay in (0, LOAD_TIME / 2)]
    return Plan(reads, LOAD_TIME, edits=tuple(Edit(at, HOT, invalidation) for at in moments))


@scenario()
def two_edits(random: Random) -> Plan:
    """The row changes again while it is being loaded. The second DEL finds no key."""
    return edits_in_pairs(random, Invalidation.DEL)


@scenario()
def purges(random: Random) -> Plan:
    """The same with an editor that deletes only keys that exist, so no sidecar sees the second edit."""
    return edits_in_pairs(random, Invalidation.PURGE)


@scenario(bounds.no_wait_for_load_before_del)
def del_during_load(_: Random) -> Plan:
    """A read follows a DEL that overtook a load: first a load of the same sidecar, and then one of another."""
    load_time = 0.4
    reads = lead_in([HOT], instances=2, load_time=load_time)
    edits: list[Edit] = []
    for loader, at in enumerate(rounds(2, every=1.1)):
        edits += [Edit(at, HOT), Edit(at + 0.15, HOT)]
        reads += [Read(at + 0.05, loader, HOT), Read(at + 0.2, 0, HOT), Read(at + 1, 0, HOT)]
    return Plan(reads, load_time, edits=tuple(edits))


@scenario(bounds.waits_do_not_grow)
def nested_loads(random: Random) -> Plan:
    """The loader of a page reads a fragment, which was deleted with it."""
    fragment = product(2)
    reads = lead_in([HOT, fragment], instances=3, load_time=LOAD_TIME)
    reads += [replace(read, inner=fragment) for read in visits(random, [HOT], instances=3, rate=60, until=2.4)]
    edits = tuple(Edit(at, key) for at in rounds(3, every=0.8) for key in (fragment, HOT))
    return Plan(reads, LOAD_TIME, edits=edits)


@scenario(bounds.waits_do_not_grow)
def opposite_order(_: Random) -> Plan:
    """Two requests each miss one key and then need the other's, four times."""
    load_time = 0.03
    other = product(2)
    reads = lead_in([HOT, other], instances=2, load_time=load_time)
    edits: list[Edit] = []
    for at in rounds(4, every=0.6):
        edits += [Edit(at, HOT), Edit(at, other)]
        reads += [Read(at + 0.05, 0, HOT, inner=other), Read(at + 0.05, 1, other, inner=HOT)]
        reads += [Read(at + 0.5, 0, other), Read(at + 0.5, 1, HOT)]
    return Plan(reads, load_time, edits=tuple(edits))


@scenario()
def failing_loader(random: Random) -> Plan:
    """Every load fails for half a second after a DEL."""
    reads = busy(random, [HOT], instances=3, rate=50, until=1.8, load_time=LOAD_TIME)
    phases = (Phase(0, LOAD_TIME, fails=True), Phase(0.5, LOAD_TIME))
    return Plan(reads, LOAD_TIME, edits=(Edit(0, HOT),), phases=phases)


@scenario(bounds.few_loads_in_slowdown)
def slow_database(random: Random) -> Plan:
    """The database turns ten times slower just as a hot key is deleted."""
    reads = busy(random, [HOT], instances=10, rate=30, until=1.3, load_time=LOAD_TIME)
    return Plan(reads, LOAD_TIME, edits=(Edit(0, HOT),), phases=(Phase(0, 10 * LOAD_TIME),))


@scenario(bounds.few_loads_per_expiry, bounds.no_read_waits)
def expiries(random: Random) -> Plan:
    """A hot key lives 5 s and takes 300 ms to load. It would expire twice."""
    load_time = 0.3
    return Plan(busy(random, [HOT], instances=5, rate=20, until=10, load_time=load_time), load_time, ttl=5)


@scenario(bounds.few_failures_in_outage, bounds.fresh_after_outage, flags=(*PROTECTED, "--stale-if-error=1000h"))
def outage(random: Random) -> Plan:
    """Thirty hot keys live 6 s. The database is down for 10 s, and every row changes meanwhile."""
    keys = [product(number) for number in range(30)]
    begins, ends = 7, 17
    reads = visits(random, keys, instances=3, rate=100, until=ends + bounds.RECOVERY + 1)
    # Each key is first read a fifth of a second after the one before, so that they expire at different times.
    reads = [read for read in reads if read.due >= keys.index(read.key) / 5 - 1]
    phases = (Phase(begins, LOAD_TIME, fails=True), Phase(ends, LOAD_TIME))
    edits = tuple(Edit(begins, key, Invalidation.NONE) for key in keys)
    return Plan(reads, LOAD_TIME, edits=edits, phases=phases, ttl=6)


@scenario(bounds.no_read_waits)
def unshared_misses(random: Random) -> Plan:
    """A crawler asks once for each of many rows that do not exist, beside the readers of a hot key."""
    load_time = 0.02
    crawl = [Read(turn / 200, turn % 2, product(20_000 + turn)) for turn in range(300)]
    reads = busy(random, [HOT], instances=2, rate=30, until=1.5, load_time=load_time) + crawl
    return Plan(reads, load_time, never_existed=frozenset(read.key for read in crawl))
