"""What happens in one run: the reads, the edits and the state of the database.

Times are in seconds. The trouble begins at zero, and ordinary traffic comes before it, at negative times.
"""

import math
from dataclasses import asdict, dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

#: The version of a row that does not exist. A loader that finds it writes nothing.
NO_ROW = 0
FIRST_VERSION = 1


@dataclass(frozen=True)
class Read:
    due: float
    #: Which application process makes it. Each has a client object and a sidecar of its own.
    instance: int
    key: str
    #: A key that the loader of `key` reads first, and loads too if it is missing.
    inner: str | None = None


class Invalidation(Enum):
    DEL = auto()
    #: Lists the keys and deletes those that exist, so an absent key sees no command.
    PURGE = auto()
    FLUSHALL = auto()
    #: The value is left to expire.
    NONE = auto()


@dataclass(frozen=True)
class Edit:
    """A row changes, and the editor then invalidates it through the first instance's port."""

    at: float
    key: str
    invalidation: Invalidation = Invalidation.DEL
    removes_row: bool = False


@dataclass(frozen=True)
class Phase:
    """How the database treats the loads that begin from `since` until the next phase."""

    since: float
    load_time: float
    fails: bool = False


class RowState(NamedTuple):
    since: float
    version: int
    load_time: float
    fails: bool


@dataclass(frozen=True)
class Plan:
    reads: list[Read]
    #: The time of a load until the first of `phases`.
    load_time: float
    #: Edits and phases are each in order of time.
    edits: tuple[Edit, ...] = ()
    phases: tuple[Phase, ...] = ()
    never_existed: frozenset[str] = frozenset()
    ttl: float = 600
    #: How a key is read: get, mget, exists, pipeline or multi.
    look: str = "get"
    #: If set, a reader that misses takes a lock of its process, pauses this long, and looks again before it loads.
    double_check_after: float | None = None

    @property
    def instances(self) -> int:
        return 1 + max(read.instance for read in self.reads)

    @property
    def begins(self) -> float:
        return min(read.due for read in self.reads)

    @property
    def ends(self) -> float:
        return max(read.due for read in self.reads)

    def version(self, key: str, moment: float) -> int:
        edits = [edit for edit in self.edits if edit.key == key and edit.at <= moment]
        if key in self.never_existed or (edits and edits[-1].removes_row):
            return NO_ROW
        return FIRST_VERSION + len(edits)

    def history(self, key: str) -> list[RowState]:
        """Every state of a row. With this and a clock, an application needs no database server."""
        phases = [Phase(-math.inf, self.load_time), *self.phases]
        changes = {phase.since for phase in self.phases} | {edit.at for edit in self.edits if edit.key == key}
        states = []
        for since in sorted({self.begins, *changes}):
            phase = [phase for phase in phases if phase.since <= since][-1]
            states.append(RowState(since, self.version(key, since), phase.load_time, phase.fails))
        return states

    def message(self, ports: list[int]) -> dict[str, Any]:
        """The plan as an application receives it."""
        keys = {key for read in self.reads for key in (read.key, read.inner) if key}
        reads = [{"id": number, **asdict(read)} for number, read in enumerate(self.reads)]
        return {
            "ports": ports,
            "reads": sorted(reads, key=lambda read: read["due"]),
            "rows": {key: [state._asdict() for state in self.history(key)] for key in keys},
            "ttl_ms": round(self.ttl * 1000),
            "look": self.look,
            "double_check_after": self.double_check_after,
        }
