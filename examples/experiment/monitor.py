"""Records every command that Redis runs, keepwarm's own included, and says which product it was for."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from redis import Redis

from .servers import HOST, running, wait_for

LINE = re.compile(r'(?P<time>[\d.]+) \[\d+ (?P<client>\S+)\] "(?P<name>[^"]+)"')
KEY = re.compile(r'"product:(\d+)"')
END = "end of the run"
#: What the experiment sends in order to observe.
OBSERVATIONS = {"DBSIZE", "ECHO"}


@contextmanager
def monitoring(port: int, log: Path) -> Iterator[None]:
    with running(["redis-cli", "-h", HOST, "-p", str(port), "monitor"], log) as process:
        wait_for("OK", log, process)
        yield
        with Redis(HOST, port) as server:
            server.echo(END)
        wait_for(END, log, process)


def commands(lines: Iterable[str]) -> Iterator[tuple[float, int]]:
    """Yields each command's Unix time and product.

    A command with several keys is charged to the most popular. One with none, such as MULTI, is
    charged to the product that its connection named last, so only handshakes go uncounted.
    """
    last_named: dict[str, int] = {}
    for line in lines:
        command = LINE.match(line)
        if not command or command["name"] in OBSERVATIONS:
            continue
        if products := KEY.findall(line):
            last_named[command["client"]] = min(map(int, products))
        if command["client"] in last_named:
            yield float(command["time"]), last_named[command["client"]]
