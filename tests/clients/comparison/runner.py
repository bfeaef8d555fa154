"""Plays a plan on fresh servers, once directly and once through sidecars."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import redis

from examples.experiment.servers import HOST, RedisServer, sidecar

from .application import Application
from .clients import Client
from .plan import Edit, Invalidation, Plan, Read
from .results import Comparison, Run
from .traffic import product

Editor = redis.Redis | redis.RedisCluster

#: Misses, writes and hits, which make a new process load its code and start its threads.
WARM_UP = Plan([Read(turn / 1000, 0, product(turn % 150)) for turn in range(600)], load_time=0.03)


class Runner(ExitStack):
    """Runs plans on one client's application, and ends that on `close`."""

    def __init__(self, client: Client) -> None:
        super().__init__()
        self.client = client
        self.application: Application | None = None

    def compare(self, plan: Plan, flags: Sequence[str]) -> Comparison:
        return Comparison(self.client, plan, self.run(plan, flags=None), self.run(plan, flags))

    def run(self, plan: Plan, flags: Sequence[str] | None) -> Run:
        """Plays a plan through sidecars with these flags, or directly if they are None."""
        application = self._warm_application()
        with servers(plan.instances, flags) as ports, redis.Redis(HOST, ports[0]) as editor:
            return play(application, plan, ports, editor)

    def _warm_application(self) -> Application:
        if not (self.application and self.application.is_running):
            self.application = Application(self.client)
            self.callback(self.application.close)
            self.run(WARM_UP, flags=None)
        return self.application


@contextmanager
def servers(instances: int, flags: Sequence[str] | None) -> Iterator[list[int]]:
    """Yields a port for each instance: that of its sidecar, or of Redis itself if `flags` is None."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        server = stack.enter_context(RedisServer(folder))
        server.start()
        if flags is None:
            yield [server.port] * instances
        else:
            yield [stack.enter_context(sidecar(folder, server.port, tuple(flags))) for _ in range(instances)]


def play(application: Application, plan: Plan, ports: list[int], editor: Editor) -> Run:
    editor.ping()
    zero = application.start(plan, ports)
    for edit in plan.edits:
        time.sleep(max(0, zero + edit.at - time.time()))
        invalidate(editor, edit)
    return Run(plan, application.finish(plan, zero))


def invalidate(editor: Editor, edit: Edit) -> None:
    match edit.invalidation:
        case Invalidation.DEL:
            editor.delete(edit.key)
        case Invalidation.PURGE:
            for key in editor.scan_iter(match=edit.key, count=1000):
                editor.delete(key)
        case Invalidation.FLUSHALL:
            editor.flushall()
        case Invalidation.NONE:
            pass
