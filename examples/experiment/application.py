"""A cache-aside application over a simulated database. It knows nothing of keepwarm."""

import asyncio
import random
import time

from redis.asyncio import Redis

from .parameters import Parameters
from .setups import Setup, millis


class Application:
    """A product's value is the time at which the database was asked for it, so a reader can tell its age."""

    def __init__(self, parameters: Parameters, setup: Setup) -> None:
        self.parameters = parameters
        self.setup = setup
        #: When each database load began, and for which product.
        self.loads: list[tuple[float, int]] = []

    async def read(self, cache: Redis, product: int) -> float:
        key = f"product:{product}"
        cached = await cache.get(key)
        if cached is None:
            value = await self.load(product)
            await cache.set(key, value, px=millis(self.setup.ttl))
            return value
        if self.setup.has_helper:
            await self.extend(cache, key)
        return float(cached)

    async def load(self, product: int) -> float:
        """The database never slows under load, which flatters the set-ups that stampede it."""
        now = time.time()
        self.loads.append((now, product))
        await asyncio.sleep(self.parameters.load_time)
        return now

    async def extend(self, cache: Redis, key: str) -> None:
        """The in-application helper, with the threshold and the step that keepwarm has by default."""
        max_keep = millis(self.parameters.max_keep)
        ttl = await cache.pttl(key)
        if 0 < ttl < max_keep / 2:
            await cache.pexpire(key, ttl + max_keep // 10 * random.randint(0, 9))
