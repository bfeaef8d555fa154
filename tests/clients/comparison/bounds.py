"""What protection must show. Each bound is a function that says how it was missed, or returns None."""

import itertools
import math
from collections import Counter
from collections.abc import Callable

from .clients import Client
from .results import DATABASE_ERROR, Comparison, Outcome

Bound = Callable[[Comparison], str | None]

#: One reader loads and a second checks that load. The rest is for a reader that slips through now and then.
LOADS_PER_DEL = 2.5
LOADS_PER_DEL_MULTIPLEXED = 3
SHARE_OF_LOADS_IN_SLOWDOWN = 0.15
SLOWEST_WITH_FULL_POOL = 0.45
SLOWEST_REPLY_WITH_MISSING_ROWS = 0.2
LOADS_PER_EXPIRY = 1.5
#: The share of requests that may fail from so many seconds into an outage, and the seconds to recover from one.
FAILURES_IN_OUTAGE = 0.1
OUTAGE_FOUND = 5
RECOVERY = 12
#: A reply that is this much slower than the slowest direct one has waited.
WAIT = 0.05

#: Two direct runs of one plan differ by about this much, since a write that is a little late lets more readers miss.
LOAD_NOISE_FACTOR = 1.1
LOAD_NOISE = 5
#: Rounds differ in whether a loader met a full pool. Waits that feed on each other triple in each round.
WAIT_NOISE_FACTOR = 1.5
WAIT_NOISE = 0.1
#: A read that is due this near the edge of an outage may fall on either side of it.
OUTAGE_EDGE = 0.1


def direct_run_is_sound(result: Comparison) -> str | None:
    """An application that is broken in both runs would otherwise meet every bound."""
    if errors := [outcome.error for outcome in result.direct.failures if outcome.error != DATABASE_ERROR]:
        return f"the direct run had errors of its own: {errors[0]}"
    return None if result.direct.loads else "the direct run loaded nothing"


def no_new_failures(result: Comparison) -> str | None:
    direct_failures = result.direct.failures
    if result.plan.ttl < max(read.due for read in result.plan.reads):
        # An early miss during an outage fails a request that would have got the old value. So where keys expire,
        # the database's errors are compared by their number.
        counts = [
            sum(each.error == DATABASE_ERROR for each in run.failures) for run in (result.direct, result.protected)
        ]
        if counts[1] > counts[0]:
            return f"{counts[1]} loads failed, against {counts[0]}"
        others = [each.error for each in result.protected.failures if each.error != DATABASE_ERROR]
        return f"{len(others)} new failures ({others[0]})" if others else None

    def also_fails_directly(failure: Outcome) -> bool:
        edge = OUTAGE_EDGE if failure.error == DATABASE_ERROR else 0
        reads = (other.read for other in direct_failures if other.error == failure.error)
        return any(read.key == failure.read.key and abs(read.due - failure.read.due) <= edge for read in reads)

    errors = Counter(failure.error for failure in result.protected.failures if not also_fails_directly(failure))
    return f"{errors.total()} new failures ({errors.most_common(1)[0][0]})" if errors else None


def no_new_stale_values(result: Comparison) -> str | None:
    edits = result.protected.stale_edits - result.direct.stale_edits
    return f"{len(edits)} values stayed stale" if edits else None


def no_more_loads(result: Comparison) -> str | None:
    most = len(result.direct.loads) * LOAD_NOISE_FACTOR + LOAD_NOISE
    return "more loads than directly" if len(result.protected.loads) > most else None


def loads_per_del(client: Client) -> float:
    return LOADS_PER_DEL_MULTIPLEXED if client.multiplexed else LOADS_PER_DEL


def few_loads_per_del(result: Comparison) -> str | None:
    most = loads_per_del(result.client)
    mean = len(result.protected.loads) / len(result.plan.edits)
    return f"{mean:.1f} loads for each DEL, over {most}" if mean > most else None


def few_loads_in_slowdown(result: Comparison) -> str | None:
    if result.client.wait_limit <= max(phase.load_time for phase in result.plan.phases):
        return None
    share = len(result.protected.loads) / max(1, len(result.direct.loads))
    if share > SHARE_OF_LOADS_IN_SLOWDOWN:
        return f"{share:.0%} of the direct loads, over {SHARE_OF_LOADS_IN_SLOWDOWN:.0%}"
    return None


def quick_with_full_pool(result: Comparison) -> str | None:
    if result.protected.slowest() >= SLOWEST_WITH_FULL_POOL:
        return f"a request took {SLOWEST_WITH_FULL_POOL} s or more"
    return None


def waits_do_not_grow(result: Comparison) -> str | None:
    """A round begins at each moment that has an edit."""
    edges = sorted({edit.at for edit in result.plan.edits} | {math.inf})
    rounds = [result.protected.slowest(since, until) for since, until in itertools.pairwise(edges)]
    if max(rounds) > rounds[0] * WAIT_NOISE_FACTOR + WAIT_NOISE:
        return f"waits grew: {', '.join(f'{slowest:.2f}' for slowest in rounds)} s"
    return None


def quick_replies_on_ioredis(result: Comparison) -> str | None:
    slowest = max(outcome.slowest_reply for outcome in result.protected.between())
    if result.client.name == "ioredis" and slowest > SLOWEST_REPLY_WITH_MISSING_ROWS:
        return f"a reply took {slowest:.2f} s, over {SLOWEST_REPLY_WITH_MISSING_ROWS}"
    return None


def no_wait_for_load_before_del(result: Comparison) -> str | None:
    run = result.protected
    for edit in result.plan.edits:
        overtaken = [load for load in run.loads if load.key == edit.key and load.began < edit.at < load.ended]
        # The editor uses the first instance's sidecar.
        readers = [each for each in run.between(edit.at) if each.read.key == edit.key and each.read.instance == 0]
        first = min(readers, key=lambda outcome: outcome.read.due)
        if any(first.answered >= load.ended for load in overtaken):
            return "a read waited for a load that began before the DEL"
    return None


def few_loads_per_expiry(result: Comparison) -> str | None:
    expiries = max(read.due for read in result.plan.reads) / result.plan.ttl
    mean = len(result.protected.loads) / round(expiries)
    return f"{mean:.1f} loads for each expiry, over {LOADS_PER_EXPIRY}" if mean > LOADS_PER_EXPIRY else None


def no_read_waits(result: Comparison) -> str | None:
    direct, protected = (
        max(outcome.slowest_reply for outcome in run.between()) for run in (result.direct, result.protected)
    )
    return f"a reply took {protected:.2f} s" if protected > direct + WAIT else None


def few_failures_in_outage(result: Comparison) -> str | None:
    down, up = result.plan.phases
    requests = result.protected.between(down.since + OUTAGE_FOUND, up.since)
    share = sum(outcome.error is not None for outcome in requests) / len(requests)
    return f"{share:.0%} of the requests failed" if share >= FAILURES_IN_OUTAGE else None


def fresh_after_outage(result: Comparison) -> str | None:
    late = result.protected.between(result.plan.phases[-1].since + RECOVERY)
    stale = {each.read.key for each in late if each.version != result.plan.version(each.read.key, each.read.due)}
    return f"{len(stale)} old values were left" if stale else None


#: These hold in every scenario.
NO_HARM: tuple[Bound, ...] = (direct_run_is_sound, no_new_failures, no_new_stale_values, no_more_loads)
#: A busy machine can miss these by itself, so the tests leave them to scripts/compare.
TIMED: set[Bound] = {
    quick_with_full_pool,
    waits_do_not_grow,
    quick_replies_on_ioredis,
    no_wait_for_load_before_del,
    no_read_waits,
}


def missed(result: Comparison, bounds: tuple[Bound, ...], *, timed: bool) -> list[str]:
    """How the comparison missed NO_HARM or any of `bounds`."""
    return [how for bound in NO_HARM + bounds if (timed or bound not in TIMED) and (how := bound(result))]
