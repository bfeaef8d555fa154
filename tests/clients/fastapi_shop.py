"""python fastapi_shop.py URL TRAFFIC: reads a busy page through fastapi-cache2, and prints the visits as JSON."""

import asyncio
import json
import sys

import redis.asyncio
from busy_key import read_steadily
from fastapi import FastAPI, Request
from fastapi.testclient import TestClient
from fastapi_cache import FastAPICache
from fastapi_cache.backends.redis import RedisBackend
from fastapi_cache.decorator import cache

app, traffic = FastAPI(), json.loads(sys.argv[2])
FastAPICache.init(RedisBackend(redis.asyncio.from_url(sys.argv[1])), prefix="shop")


@app.get("/product")
@cache(expire=traffic["ttl"])
async def product(request: Request):
    await asyncio.sleep(traffic["load"])
    return int(request.headers["Visit"])


def read(number):
    response = browser.get("/product", headers={"Visit": str(number)})
    assert 0 <= int(response.headers["Cache-Control"].removeprefix("max-age=")) <= traffic["ttl"]
    return response.json()


with TestClient(app) as browser:
    print(json.dumps(read_steadily(read, traffic)))
