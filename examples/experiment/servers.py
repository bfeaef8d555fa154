"""Starts Redis and keepwarm on loopback, and stops them again."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HOST = "127.0.0.1"
START_TIMEOUT = 20


@contextmanager
def running(command: list[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    # A KEEPWARM_* variable of the user's would change the set-up without a word.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KEEPWARM_")}
    with log.open("wb") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, cwd=log.parent, env=environment)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_for(text: str, log: Path, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + START_TIMEOUT
    while text not in log.read_text():
        if process.poll() is not None or time.monotonic() > deadline:
            raise SystemExit(f"{log.stem} did not start:\n{log.read_text()}")
        time.sleep(0.01)


@contextmanager
def redis_server(folder: Path) -> Iterator[int]:
    """Yields the port of an empty server."""
    port, log = free_port(), folder / "redis.log"
    program = os.environ.get("REDIS_SERVER", "redis-server")
    with running([program, "--bind", HOST, "--port", str(port), "--save", ""], log) as process:
        wait_for("Ready to accept", log, process)
        yield port


@contextmanager
def sidecar(folder: Path, upstream: int, flags: tuple[str, ...]) -> Iterator[int]:
    """Yields the port of a sidecar in front of `upstream`."""
    port = free_port()
    log = folder / f"keepwarm-{port}.log"
    addresses = [f"--listen={HOST}:{port}", f"--upstream={HOST}:{upstream}", "--admin=off"]
    with running([os.path.abspath(os.environ["BINARY"]), *addresses, *flags], log) as process:
        wait_for(" ready", log, process)
        yield port


def free_port() -> int:
    with socket.create_server((HOST, 0)) as server:
        return int(server.getsockname()[1])
