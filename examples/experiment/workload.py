"""Sends the application its reads, and records what each one saw.

Reads arrive on a schedule that does not wait for replies, and are timed from when they were due.
A set-up that is slow therefore gets no less work, and its queueing counts against it.
"""

import asyncio
import gc
import random
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from itertools import accumulate, cycle, islice
from typing import NamedTuple

from redis.asyncio import Redis

from .application import Application
from .parameters import Parameters
from .servers import HOST


class Arrival(NamedTuple):
    #: Seconds into the run.
    due: float
    #: The product's rank in popularity, from 0.
    product: int


class Read(NamedTuple):
    due: float
    product: int
    latency: float
    age: float


@dataclass
class Recording:
    #: Unix time.
    start: float
    reads: list[Read] = field(default_factory=list)
    #: Keys in Redis at the end of each second.
    resident: list[int] = field(default_factory=list)


def schedule(parameters: Parameters) -> list[Arrival]:
    """Poisson arrivals for Zipf-distributed products."""
    draw = random.Random(parameters.seed)
    count = parameters.rate * parameters.end
    weights = list(accumulate((rank + 1) ** -parameters.zipf for rank in range(parameters.keys)))
    times = sorted(draw.uniform(0, parameters.end) for _ in range(count))
    return list(map(Arrival, times, draw.choices(range(parameters.keys), cum_weights=weights, k=count)))


async def drive(application: Application, server: int, ports: list[int], each_second: Callable[[], None]) -> Recording:
    """Runs the whole schedule, with the workers spread over `ports`."""
    parameters = application.parameters
    arrivals = iter(schedule(parameters))

    async def until(offset: float) -> None:
        await asyncio.sleep(recording.start + offset - time.time())

    async def work(cache: Redis) -> None:
        for due, product in arrivals:
            await until(due)
            loaded_at = await application.read(cache, product)
            now = time.time()
            recording.reads.append(Read(due, product, now - recording.start - due, now - loaded_at))

    async def count_keys(observer: Redis) -> None:
        for second in range(parameters.end):
            await until(second + 1)
            recording.resident.append(await observer.dbsize())
            each_second()

    async with AsyncExitStack() as stack:
        observer, *caches = [
            await stack.enter_async_context(Redis(host=HOST, port=port, single_connection_client=True))
            for port in [server, *islice(cycle(ports), parameters.workers)]
        ]
        # The collector's pauses would be the slowest reads of all.
        gc.disable()
        stack.callback(gc.enable)
        recording = Recording(time.time())
        await asyncio.gather(count_keys(observer), *map(work, caches))
    return recording
