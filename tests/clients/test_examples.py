"""The example shops, unchanged but for the port: stampedes direct, and one load a period through keepwarm."""

import http.client
import json
import math
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from conftest import eventually, free_port, is_listening
from test_clients import metric

EXAMPLES = Path(__file__).parents[2] / "examples"
RULE = ["--hot=*product:*", "--max-keep=4s", "--renew-below=3s", "--stampede-protection"]
PERIOD = 3600 / 1024
VISITORS = 10


@dataclass
class Shop:
    port: int
    log: Path

    def loads(self):
        return self.log.read_text().count("loading product 1")

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=20))


def visit(connection):
    """Returns when the product that was served had been loaded."""
    connection.request("GET", "/products/1")
    response = connection.getresponse()
    assert response.status == 200
    product = json.load(response)
    assert product["id"] == 1
    return product["loaded_at"]


@contextmanager
def crowd(shop):
    """Keeps visitors coming. Yields the set of the product's versions that they have seen."""
    stop, versions = threading.Event(), set()

    def visitor(turn):
        stop.wait(turn * 0.015)
        with shop.connect() as connection:
            while not stop.wait(0.05):
                versions.add(visit(connection))

    with ThreadPoolExecutor(VISITORS) as pool:
        visitors = [pool.submit(visitor, turn) for turn in range(VISITORS)]
        try:
            yield versions
        finally:
            stop.set()
            for done in visitors:
                done.result()


@pytest.fixture(params=["node", "django"])
def start_shop(request, spawn, tmp_path):
    def start(cache):
        shop = Shop(free_port(), tmp_path / f"shop-{cache.port}.log")
        command = {
            "node": ["node", EXAMPLES / "node_shop/server.js"],
            "django": [sys.executable, EXAMPLES / "django_shop/shop.py", "runserver", "--noreload", shop.port],
        }[request.param]
        environment = os.environ | {"PORT": str(shop.port), "REDIS_URL": f"redis://127.0.0.1:{cache.port}"}
        with shop.log.open("w") as log:
            spawn(*command, env=environment, stdout=log, stderr=subprocess.STDOUT)
        eventually(lambda: is_listening(shop.port))
        return shop

    return start


def test_a_hot_product_is_loaded_once_a_period(start_redis, start_sidecar, start_shop):
    sidecar = start_sidecar(start_redis(), *RULE)
    direct, proxied = start_shop(start_redis()), start_shop(sidecar)

    for shop in direct, proxied:
        with shop.connect() as connection:
            visit(connection)

    began = time.monotonic()
    with crowd(direct), crowd(proxied) as versions:
        eventually(lambda: len(versions) > 3 and metric(sidecar, "elections", "refilled") >= 2, timeout=40)
    deadlines = math.ceil((time.monotonic() - began) / PERIOD)

    print(f"loads: {direct.loads()} direct, {proxied.loads()} through keepwarm, in {time.monotonic() - began:.1f} s")
    # One load fills the cache, and one may be for a deadline that is yet to come.
    assert proxied.loads() <= deadlines + 2
    assert direct.loads() >= 4 * proxied.loads()
