"""What `keepwarm suggest` makes of real frameworks."""

import json
import os
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import redis
from conftest import eventually
from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import cache as django_cache
from django.http import HttpResponse
from django.test import RequestFactory
from django.views.decorators.cache import cache_page
from dogpile.cache import make_region
from fastapi import FastAPI
from fastapi.testclient import TestClient
from fastapi_cache import FastAPICache
from fastapi_cache.backends.redis import RedisBackend
from fastapi_cache.decorator import cache
from test_clients import ALWAYS_RENEW, metric
from test_recipes import RECIPES, django_on, url

KEYS = range(4)


@pytest.fixture
def sidecar(start_redis, start_sidecar):
    return start_sidecar(start_redis())


def load(value="teapot"):
    time.sleep(0.01)
    return value


def behaviours(sidecar):
    return {found["pattern"]: found["behaviour"] for found in json.loads(sidecar.get("/patterns"))["patterns"]}


def kinds(sidecar):
    """The kind of each pattern whose keys are loaded, once all traffic so far is digested."""
    eventually(lambda: redis.Redis(port=sidecar.port).get("end") or "end" in behaviours(sidecar))
    unloaded = {"guarded", "lock", "counter", "state", "marker", "unknown"}
    return {pattern: kind for pattern, kind in behaviours(sidecar).items() if kind not in unloaded}


def test_django_entries_and_pages_are_cache_entries_but_not_logins_locks_or_limits(sidecar):
    with django_on(sidecar):
        view = cache_page(60)(lambda request: HttpResponse(load()))
        for key in KEYS:
            django_cache.get_or_set(f"product:{key}", load, 60)
            view(RequestFactory().get(f"/products/{key}"))
            view(RequestFactory().get(f"/products/{key}"))
            django_cache.add(f"product:{key}:import", True, 10)
            django_cache.get_or_set(f"tries:{key}", 0, 60)
            django_cache.incr(f"tries:{key}")
            SessionStore().create()

    assert kinds(sidecar) == {":1:product:*": "cache", ":1:views.decorators.cache.cache_*": "cache"}


def test_cacheops_is_only_protected_and_its_recipe_keeps_invalidation(sidecar, start_redis, start_sidecar, tmp_path):
    def prices(through):
        script = Path(__file__).with_name("cacheops_shop.py")
        return subprocess.check_output([sys.executable, script, url(through)], text=True).split()

    assert prices(sidecar) == ["10", "20"]
    assert kinds(sidecar) == {"q:*": "tagged"}
    (tmp_path / "recipe.toml").write_text(RECIPES["cacheops"])
    assert prices(start_sidecar(start_redis(), "--config", tmp_path / "recipe.toml")) == ["10", "20"]


def test_fastapi_cache_is_only_protected_since_it_passes_the_ttl_on(sidecar):
    app = FastAPI()
    FastAPICache.init(RedisBackend(redis.asyncio.from_url(url(sidecar))), prefix="shop")

    @app.get("/products/{key}")
    @cache(expire=60)
    def product(key: int):
        return load()

    with TestClient(app) as client:
        assert [client.get(f"/products/{key}").json() for key in KEYS] == ["teapot"] * len(KEYS)
    assert kinds(sidecar) == {"shop::*": "ttl_read"}


def test_keyv_is_offered_no_renewal_and_one_that_is_set_anyway_claims_no_saving(start_redis, start_sidecar):
    renewing = start_sidecar(start_redis(), "--hot=shop:*", "--max-keep=1h")
    observing = start_sidecar(start_redis())
    traffic = json.dumps({"ttl": 1, "load": 0.1, "rate": 50, "seconds": 4})
    script = Path(__file__).with_name("keyv.js")
    with ThreadPoolExecutor() as threads:
        commands = [["node", script, "busy", url(sidecar), traffic] for sidecar in (renewing, observing)]
        runs = [json.loads(output) for output in threads.map(subprocess.check_output, commands)]
    renewed, direct = (sum(visit["loader"] == visit["number"] for visit in visits) for visits in runs)

    assert metric(renewing, "renewals") > 0 and renewed > direct / 2
    assert metric(renewing, "loads_saved") == 0
    assert kinds(observing) == {"shop::product:*": "expiry_in_value"}
    command = [os.environ["BINARY"], "suggest", observing.admin.removeprefix("http://")]
    toml = subprocess.check_output(command, text=True)
    assert [rule["max_keep"] for rule in tomllib.loads(toml)["rule"]] == ["0s"]
    assert "Renewal" not in toml


def test_dogpile_is_found_to_keep_its_expiry_in_the_value(start_redis, start_sidecar):
    sidecar = start_sidecar(start_redis(), "--hot=product:*", *ALWAYS_RENEW)
    arguments = {"url": url(sidecar), "redis_expiration_time": 1}
    region = make_region().configure("dogpile.cache.redis", expiration_time=1, arguments=arguments)

    def is_found():
        assert all(region.get_or_create(f"product:{key}", load) == "teapot" for key in KEYS)
        return behaviours(sidecar).get("product:*") == "expiry_in_value"

    eventually(is_found)
    eventually(lambda: "the expiry is inside the value" in sidecar.log.read_text())
