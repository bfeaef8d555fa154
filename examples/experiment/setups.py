"""The five set-ups under comparison."""

from dataclasses import dataclass

from .parameters import Parameters


@dataclass(frozen=True)
class Setup:
    name: str
    #: The TTL that the application writes, in seconds.
    ttl: float
    #: Whether the application extends TTLs itself.
    has_helper: bool = False
    #: keepwarm's rule. With none, the application connects straight to Redis.
    flags: tuple[str, ...] = ()


def setups(parameters: Parameters) -> list[Setup]:
    renewal = ("--hot=product:*", f"--max-keep={millis(parameters.max_keep)}ms")
    shield = (
        f"--refresh-ahead={millis(parameters.refresh_ahead)}ms",
        f"--hold-misses={millis(parameters.hold_misses)}ms",
        "--jitter=10%",
    )
    return [
        Setup("Short TTL", parameters.ttl),
        Setup("Long TTL", parameters.long_ttl),
        Setup("In-app helper", parameters.ttl, has_helper=True),
        Setup("keepwarm", parameters.ttl, flags=renewal),
        Setup("keepwarm + shield", parameters.ttl, flags=renewal + shield),
    ]


def millis(seconds: float) -> int:
    return round(seconds * 1000)
