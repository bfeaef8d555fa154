"""What came of a run, and the figures that are taken from it."""

import itertools
import math
from dataclasses import dataclass

from .clients import Client
from .plan import Edit, Plan, Read

DATABASE_ERROR = "database"
#: Even directly, a load that began before an edit leaves the old value in the cache for a moment.
SETTLING_TIME = 0.3


@dataclass(frozen=True)
class Load:
    key: str
    began: float
    ended: float


@dataclass(frozen=True)
class Outcome:
    read: Read
    ended: float
    version: int | None = None
    error: str | None = None
    loads: tuple[Load, ...] = ()

    @property
    def duration(self) -> float:
        return self.ended - self.read.due

    @property
    def answered(self) -> float:
        """When the cache gave its hit or its miss."""
        return self.loads[0].began if self.loads else self.ended

    @property
    def slowest_reply(self) -> float:
        """The longer of the wait for the read and the wait for the write."""
        write = self.ended - self.loads[-1].ended if self.loads else 0
        return max(self.answered - self.read.due, write)


@dataclass(frozen=True)
class Run:
    plan: Plan
    #: One for each of the plan's reads, in the same order.
    outcomes: list[Outcome]

    @property
    def loads(self) -> list[Load]:
        """The loads since the trouble began."""
        return [load for outcome in self.outcomes for load in outcome.loads if load.began >= 0]

    @property
    def peak_loads(self) -> int:
        """The most loads that were in progress at once."""
        steps = sorted(step for load in self.loads for step in [(load.began, 1), (load.ended, -1)])
        return max(itertools.accumulate(change for _, change in steps))

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.error]

    @property
    def stale_edits(self) -> set[Edit]:
        return {edit for edit in self.plan.edits if self.stayed_stale(edit)}

    def stayed_stale(self, edit: Edit) -> bool:
        """Whether the key's last read before its next edit, or before the end, still had an older version."""
        later = [other.at for other in self.plan.edits if other.key == edit.key and other.at > edit.at]
        settled = self.between(edit.at + SETTLING_TIME, min(later, default=math.inf))
        answers = [outcome for outcome in settled if outcome.read.key == edit.key and not outcome.error]
        if not answers:
            return False
        last = max(answers, key=lambda outcome: outcome.read.due)
        return last.version not in {self.plan.version(edit.key, moment) for moment in [edit.at, *later]}

    def between(self, since: float = 0, until: float = math.inf) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if since <= outcome.read.due < until]

    def slowest(self, since: float = 0, until: float = math.inf) -> float:
        return max(outcome.duration for outcome in self.between(since, until))


@dataclass(frozen=True)
class Comparison:
    client: Client
    plan: Plan
    direct: Run
    protected: Run
