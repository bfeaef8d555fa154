"""The client libraries, and the program that drives each."""

import os
import sys
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

APPS = Path(__file__).parent / "apps"


class Language(Enum):
    GO = auto()
    JAVA = auto()
    NODE = auto()
    PHP = auto()
    PYTHON = auto()


@dataclass(frozen=True)
class Client:
    name: str
    language: Language
    #: The longest that a sidecar may hold its read: three quarters of its default time-out and at most 4 s, or 750 ms
    #: if it sends no name.
    wait_limit: float
    #: Whether concurrent reads share a connection.
    multiplexed: bool = False

    @property
    def knows_other_reads(self) -> bool:
        """Whether its program follows a plan's `look` and `double_check_after`."""
        return self.name.startswith("redis-py") or self.language is Language.NODE

    def command(self) -> list[str]:
        match self.language:
            case Language.GO:
                return [str(builds() / "go-app"), self.name]
            case Language.JAVA:
                classes = f"{builds()}/java/classes:{builds()}/java/libraries/*"
                # The optimising compiler would take a core for the first minute.
                return ["java", "-XX:TieredStopAtLevel=1", "-cp", classes, "comparison.Main", self.name]
            case Language.NODE:
                return ["node", str(APPS / "node/main.js"), self.name]
            case Language.PHP:
                return ["php", str(APPS / "php/main.php")]
            case Language.PYTHON:
                return [sys.executable, str(APPS / "python/main.py"), self.name]


def builds() -> Path:
    if "COMPARISON_BUILDS" not in os.environ:
        raise RuntimeError("Use scripts/compare or scripts/test-clients, which build the Go and Java applications.")
    return Path(os.environ["COMPARISON_BUILDS"])


CLIENTS = {
    client.name: client
    for client in [
        Client("jedis", Language.JAVA, wait_limit=1.5),
        Client("spring", Language.JAVA, wait_limit=4, multiplexed=True),
        Client("redisson", Language.JAVA, wait_limit=0.75),
        Client("go-redis", Language.GO, wait_limit=3.75),
        Client("rueidis", Language.GO, wait_limit=4, multiplexed=True),
        Client("valkey-glide", Language.PYTHON, wait_limit=0.1875, multiplexed=True),
        Client("redis-py", Language.PYTHON, wait_limit=3.75),
        Client("redis-py-blocking", Language.PYTHON, wait_limit=3.75),
        Client("ioredis", Language.NODE, wait_limit=4, multiplexed=True),
        Client("node-redis", Language.NODE, wait_limit=4, multiplexed=True),
        Client("phpredis", Language.PHP, wait_limit=0.75),
    ]
}
#: Apart from the others, since it needs a cluster.
CLUSTER_CLIENT = Client("redis-py-cluster", Language.PYTHON, wait_limit=3.75)
