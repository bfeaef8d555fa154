"""Flask-Caching and fastapi-cache2 under stampede protection, unchanged but for the port. Django has its example."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import redis
import redis.asyncio
from fastapi import FastAPI
from fastapi_cache import FastAPICache
from fastapi_cache.backends.redis import RedisBackend
from fastapi_cache.decorator import cache as fastapi_cached
from flask import Flask
from flask_caching import Cache

PROTECTED = ["--max-keep=0s", "--stampede-protection"]
TTL = 600
LOAD = 0.4
#: When each visitor comes after a key is lost. All come during the first one's load.
ARRIVALS = [0, *(0.1 + turn / 100 for turn in range(15))]
LOSSES = 4
#: For each loss: one load, one that checks it, and now and then a third on a busy machine.
MOST_LOADS = 2.5


def lose_values(server):
    """As eviction would, unseen by any sidecar. Flask-Caching's versions stay, since they name the values."""
    with redis.Redis("127.0.0.1", server.port) as direct:
        assert direct.delete(*(key for key in direct.scan_iter() if not key.endswith(b"_memver")))


def flask_shop(sidecar, loads):
    app = Flask(__name__)
    cache = Cache(app, config={"CACHE_TYPE": "RedisCache", "CACHE_REDIS_URL": f"redis://127.0.0.1:{sidecar.port}"})

    def load():
        loads.append(sidecar)
        time.sleep(LOAD)
        return "teapot"

    app.add_url_rule("/cached", "cached", cache.cached(TTL)(load))
    app.add_url_rule("/memoized", "memoized", cache.memoize(TTL)(load))
    return app


@pytest.mark.parametrize("path", ["/cached", "/memoized"])
def test_flask_caching_loads_a_lost_key_twice_on_three_sidecars(start_redis, start_sidecar, path):
    server, loads = start_redis(), []
    shops = [flask_shop(start_sidecar(server, "--hot=flask_cache_*", *PROTECTED), loads) for _ in range(3)]

    def visit(turn, due):
        time.sleep(due)
        return shops[turn % 3].test_client().get(path).text

    # In a running system, each sidecar has seen a load and some hits.
    for turn in range(3):
        visit(turn, 0)
        lose_values(server)
    visit(0, 0)
    loads.clear()

    with ThreadPoolExecutor(len(ARRIVALS)) as threads:
        for _ in range(LOSSES):
            for turn in range(9):
                visit(turn, 0)
            lose_values(server)
            assert list(threads.map(visit, range(len(ARRIVALS)), ARRIVALS)) == ["teapot"] * len(ARRIVALS)

    assert LOSSES <= len(loads) <= LOSSES * MOST_LOADS


def test_fastapi_cache_loads_a_lost_key_twice_and_passes_on_the_ttl_as_written(start_redis, start_sidecar):
    server, app, loads = start_redis(), FastAPI(), []
    sidecar = start_sidecar(server, "--hot=shop:*", *PROTECTED)

    @app.get("/product")
    @fastapi_cached(expire=TTL)
    async def product():
        loads.append(time.time())
        await asyncio.sleep(LOAD)
        return "teapot"

    async def visit(browser, due):
        await asyncio.sleep(due)
        return await browser.get("http://shop/product")

    async def lose_and_visit(browser):
        # In a running system, the sidecar has seen a load and some hits.
        await visit(browser, 0)
        loads.clear()
        responses = []
        for _ in range(LOSSES):
            for _ in range(3):
                await visit(browser, 0)
            lose_values(server)
            responses += await asyncio.gather(*(visit(browser, due) for due in ARRIVALS))
        return responses

    async def visit_all():
        async with (
            redis.asyncio.Redis(host="127.0.0.1", port=sidecar.port) as cache,
            httpx.AsyncClient(transport=httpx.ASGITransport(app)) as browser,
        ):
            FastAPICache.init(RedisBackend(cache), prefix="shop")
            try:
                return await lose_and_visit(browser)
            finally:
                FastAPICache.reset()

    for response in asyncio.run(visit_all()):
        assert response.json() == "teapot"
        assert TTL - 60 < int(response.headers["Cache-Control"].removeprefix("max-age=")) <= TTL
    assert LOSSES <= len(loads) <= LOSSES * MOST_LOADS
