"""Drives one of the programs in apps/, which stays alive from run to run so that it is warm.

Each message is a line of JSON, on the program's input or output:

    to it     Plan.message(). It makes a client object for each port, and connects it.
    from it   "ready"
    to it     The Unix time of the plan's zero.
    from it   For each read as it ends: {"id", "ended", "version", "error", "loads": [{"key", "began", "ended"}]}
    from it   "closed", once it has closed its clients.

A reader that misses takes the row's state as its load begins, sleeps for the load time, and writes that version. If the
state says that the load fails, its error is "database". Times are counted from the plan's zero.
"""

import json
import os
import queue
import signal
import subprocess
import threading
import time
from contextlib import suppress
from typing import Any

from .clients import Client
from .plan import Plan
from .results import Load, Outcome

#: For starting a JVM and ten Spring contexts on a busy machine.
START_TIMEOUT = 120
#: A request with no answer this long after the last one was due has failed, though its client might wait for ever.
ANSWER_TIMEOUT = 8


class Application:
    def __init__(self, client: Client) -> None:
        self.client = client
        # A group of its own lets `close` end PHP's workers too.
        self.process = subprocess.Popen(
            client.command(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, process_group=0
        )
        self.lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        threading.Thread(target=self._collect_lines, daemon=True).start()

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    def start(self, plan: Plan, ports: list[int]) -> float:
        """Sets the reads going, and returns the Unix time of the plan's zero."""
        if (plan.look != "get" or plan.double_check_after is not None) and not self.client.knows_other_reads:
            raise ValueError(f"{self.client.name} makes only plain reads")
        self._send(plan.message(ports))
        self._expect("ready")
        zero = time.time() + 0.05 - plan.begins
        self._send(zero)
        return zero

    def finish(self, plan: Plan, zero: float) -> list[Outcome]:
        """Waits for an outcome of each read. If some never come, the program is ended."""
        deadline = plan.ends + ANSWER_TIMEOUT
        outcomes = [Outcome(read, deadline, error="no answer") for read in plan.reads]
        for _ in plan.reads:
            try:
                answer = self._receive(timeout=max(0, zero + deadline - time.time()))
            except queue.Empty:
                self.close()
                return outcomes
            loads = tuple(Load(**load) for load in answer["loads"])
            read = plan.reads[answer["id"]]
            outcomes[answer["id"]] = Outcome(read, answer["ended"], answer.get("version"), answer.get("error"), loads)
        self._expect("closed")
        return outcomes

    def close(self) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def _collect_lines(self) -> None:
        assert self.process.stdout
        with self.process.stdout as output:
            for line in output:
                self.lines.put(line)
        self.lines.put(None)

    def _send(self, message: object) -> None:
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def _receive(self, timeout: float) -> Any:
        line = self.lines.get(timeout=timeout)
        if line is None:
            raise RuntimeError(f"the application for {self.client.name} ended")
        return json.loads(line)

    def _expect(self, word: str) -> None:
        if (message := self._receive(START_TIMEOUT)) != word:
            raise RuntimeError(f"the application for {self.client.name} said {message!r}, and not {word!r}")
