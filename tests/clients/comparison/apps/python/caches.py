"""The Python clients at their defaults, behind one interface."""

import asyncio
import functools
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar

import glide
import redis

HOST = "127.0.0.1"
Result = TypeVar("Result")

#: The ways in which libraries read a key. Each gives the value, or None.
LOOKS: dict[str, Callable[[Any, str], bytes | None]] = {
    "get": lambda client, key: client.get(key),
    "mget": lambda client, key: client.mget("other:1", key)[1],
    "exists": lambda client, key: client.get(key) if client.exists(key) else None,
    "pipeline": lambda client, key: client.pipeline(transaction=False).get(key).ttl(key).execute()[0],
    "multi": lambda client, key: client.pipeline().ttl(key).get(key).execute()[1],
}


class Cache(Protocol):
    def get(self, key: str) -> bytes | None: ...
    def set(self, key: str, value: str, ttl_ms: int) -> None: ...
    def close(self) -> None: ...


class RedisPy:
    def __init__(self, client: redis.Redis | redis.RedisCluster, look: str) -> None:
        self.client = client
        self.look = LOOKS[look]
        client.ping()

    def get(self, key: str) -> bytes | None:
        return self.look(self.client, key)

    def set(self, key: str, value: str, ttl_ms: int) -> None:
        self.client.set(key, value, px=ttl_ms)

    def close(self) -> None:
        self.client.close()


@functools.cache
def event_loop() -> asyncio.AbstractEventLoop:
    """All of GLIDE's clients in a process share one loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


class Glide:
    """The client is asynchronous, so the readers' threads hand their commands to its event loop."""

    def __init__(self, port: int) -> None:
        # It logs to the standard output, which is kept for messages.
        glide.Logger.set_logger_config(glide.LogLevel.OFF)
        self.client = self.call(
            glide.GlideClient.create(glide.GlideClientConfiguration([glide.NodeAddress(HOST, port)]))
        )

    def call(self, command: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(command, event_loop()).result()

    def get(self, key: str) -> bytes | None:
        return self.call(self.client.get(key))

    def set(self, key: str, value: str, ttl_ms: int) -> None:
        self.call(self.client.set(key, value, expiry=glide.ExpirySet(glide.ExpiryType.MILLSEC, ttl_ms)))

    def close(self) -> None:
        self.call(self.client.close())


def connect(name: str, port: int, look: str) -> Cache:
    match name:
        case "redis-py":
            return RedisPy(redis.Redis(HOST, port), look)
        case "redis-py-blocking":
            pool = redis.BlockingConnectionPool(host=HOST, port=port)  # type: ignore[no-untyped-call]
            return RedisPy(redis.Redis.from_pool(pool), look)
        case "redis-py-cluster":
            return RedisPy(redis.RedisCluster(HOST, port), look)
        case "valkey-glide":
            return Glide(port)
    raise ValueError(f"no client is named {name}")
