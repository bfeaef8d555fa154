"""The set-ups under comparison."""

from dataclasses import dataclass
from typing import Literal

from .parameters import Parameters

#: What the application itself does against stampedes.
Strategy = Literal["none", "helper", "process_lock", "redis_lock"]


@dataclass(frozen=True)
class Setup:
    name: str
    #: The TTL that the application writes, in seconds.
    ttl: float
    strategy: Strategy = "none"
    #: keepwarm's rule. With none, the application connects straight to Redis.
    flags: tuple[str, ...] = ()


def setups(parameters: Parameters) -> list[Setup]:
    keys = "--hot=product:*"
    renewal = (keys, f"--max-keep={millis(parameters.max_keep)}ms")
    protection = ("--stampede-protection",)
    return [
        Setup("No proxy", parameters.ttl),
        Setup("Long TTL", parameters.long_ttl),
        Setup("In-app helper", parameters.ttl, "helper"),
        Setup("Process lock", parameters.ttl, "process_lock"),
        Setup("Redis lock", parameters.ttl, "redis_lock"),
        Setup("keepwarm, renewal", parameters.ttl, flags=renewal),
        Setup("keepwarm, protection", parameters.ttl, flags=(keys, "--max-keep=0s", *protection)),
        Setup("keepwarm, both", parameters.ttl, flags=(*renewal, *protection)),
    ]


def millis(seconds: float) -> int:
    return round(seconds * 1000)
