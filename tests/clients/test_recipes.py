"""The recipes, taken from docs/frameworks.md itself, against the real frameworks."""

import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import django
import pytest
import redis
from conftest import eventually
from django.conf import settings
from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import cache as django_cache
from django.http import HttpResponse
from django.template import Context, Engine
from django.test import RequestFactory, override_settings
from django.views.decorators.cache import cache_page
from flask import Flask
from flask_caching import Cache
from test_clients import ALWAYS_RENEW, TTL, metric, node

PAGE = (Path(__file__).parents[2] / "docs/frameworks.md").read_text()
RECIPES = dict(re.findall(r"^## (\w+)(?:(?!^## ).)*?```toml\n(.*?)```", PAGE, re.MULTILINE | re.DOTALL))


@pytest.fixture
def server(start_redis):
    return start_redis()


@pytest.fixture
def direct(server):
    with redis.Redis("127.0.0.1", server.port, decode_responses=True) as client:
        yield client


@pytest.fixture
def follow_recipe(server, start_sidecar, tmp_path):
    """Starts a sidecar on a recipe, less its deadlines: one that happened to be near would stop a renewal."""

    def start(name):
        recipe = RECIPES[name].replace('max_keep = "1h"', 'max_keep = "forever"\nrenew_below = "1m"')
        (tmp_path / "recipe.toml").write_text(recipe)
        return start_sidecar(server, "--config", tmp_path / "recipe.toml")

    return start


def renewed(direct):
    return {key for key in direct.scan_iter() if direct.ttl(key) > TTL}


def url(sidecar):
    return f"redis://127.0.0.1:{sidecar.port}"


@pytest.mark.parametrize("name", RECIPES)
def test_each_recipe_is_a_valid_configuration(server, start_sidecar, tmp_path, name):
    (tmp_path / "recipe.toml").write_text(RECIPES[name])
    sidecar = start_sidecar(server, "--config", tmp_path / "recipe.toml")
    assert metric(sidecar, "rules") == RECIPES[name].count("[[rule]]")


def django_on(sidecar):
    if not settings.configured:
        settings.configure(SECRET_KEY="test", ALLOWED_HOSTS=["testserver"], SESSION_COOKIE_AGE=TTL)
        django.setup()
    backend = {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": url(sidecar)}
    return override_settings(CACHES={"default": backend})


def test_django_entries_pages_and_fragments_are_renewed(follow_recipe, direct):
    loads = Counter()

    def load(what):
        loads[what] += 1
        return what

    with django_on(follow_recipe("Django")):
        view = cache_page(TTL)(lambda request: HttpResponse(load("page")))
        engine = Engine(libraries={"cache": "django.templatetags.cache"})
        template = engine.from_string("{% load cache %}{% cache ttl menu %}{{ menu }}{% endcache %}")
        django_cache.add("import-running", True, TTL)
        django_cache.set_many({"product:2": "cup", "product:3": "pot"}, TTL)
        for _ in range(2):
            assert django_cache.get("import-running")
            assert django_cache.get_or_set("product:1", lambda: load("entry"), TTL) == "entry"
            assert django_cache.get_many(["product:2", "product:3"]) == {"product:2": "cup", "product:3": "pot"}
            assert view(RequestFactory().get("/products")).content == b"page"
            assert template.render(Context({"ttl": TTL, "menu": lambda: load("fragment")})) == "fragment"

    assert loads == {"entry": 1, "page": 1, "fragment": 1}
    assert direct.dbsize() == 7
    eventually(lambda: renewed(direct) == set(direct.keys()) - {":1:import-running"})


def test_guards_spare_djangos_logins_and_limits_from_too_wide_a_pattern(server, start_sidecar, direct):
    with django_on(start_sidecar(server, "--hot=:1:*", *ALWAYS_RENEW)):
        session = SessionStore()
        session["user"] = "ada"
        session.save()
        assert SessionStore(session.session_key)["user"] == "ada"
        django_cache.set("attempts", 0, TTL)
        django_cache.incr("attempts")
        assert django_cache.get("attempts") == 1
        for key in "throttle_user_1", "rl:7f3a", "product:1":
            django_cache.set(key, 1, TTL)
            assert django_cache.get(key) == 1

    # The product was read last, so the other keys have had their turn.
    assert eventually(lambda: renewed(direct)) == {":1:product:1"}
    assert direct.dbsize() == 5


def flask_on(sidecar):
    app = Flask(__name__)
    return app, Cache(app, config={"CACHE_TYPE": "RedisCache", "CACHE_REDIS_URL": url(sidecar)})


def test_flask_views_results_and_versions_are_renewed(follow_recipe, direct):
    app, cache = flask_on(follow_recipe("Flask"))
    loads = Counter()

    @cache.memoize(TTL)
    def price(number):
        loads["price"] += 1
        return number * 10

    @app.route("/products")
    @cache.cached(TTL)
    def products():
        loads["view"] += 1
        return "teapot"

    cache.add("import-running", True, TTL)

    def all_but_the_lock_are_renewed():
        assert (cache.get("import-running"), price(1), app.test_client().get("/products").text) == (True, 10, "teapot")
        return renewed(direct) == set(direct.keys()) - {"flask_cache_import-running"}

    eventually(all_but_the_lock_are_renewed)
    assert direct.dbsize() == 4
    assert loads == {"price": 1, "view": 1}
    cache.delete_memoized(price)
    assert (price(1), loads["price"]) == (10, 2)


def test_a_flask_version_key_is_never_given_a_made_up_miss(server, start_sidecar, direct):
    _, cache = flask_on(start_sidecar(server, "--hot=flask_cache_*", "--max-keep=1s", "--refresh-ahead=500ms"))
    cache.memoize(1)(lambda: "teapot")()
    result, version = sorted((key.removeprefix("flask_cache_") for key in direct.scan_iter()), key=is_version)
    assert is_version(version)
    real, made_up = Counter(), Counter()

    def both_have_met_deadlines():
        for key, value in cache.get_dict(version, result).items():
            if value is None:
                (made_up if direct.exists(f"flask_cache_{key}") else real)[key] += 1
                cache.set(key, "again", 1)
        return real[version] >= 2 and made_up[result] >= 2

    eventually(both_have_met_deadlines)
    assert made_up[version] == 0


def is_version(key):
    return key.endswith("_memver")


LARAVEL_VALUE = "shop-database-shop-cache-product:1"
LARAVEL_CREATED = "shop-database-shop-cache-illuminate:cache:flexible:created:product:1"


def flexible(client, loads):
    """What Laravel's `Cache::flexible` sends, less the deferred reload of a value that is no longer fresh."""
    if None in client.mget(LARAVEL_VALUE, LARAVEL_CREATED):
        loads.append(client)
        time.sleep(0.3)
        with client.pipeline() as transaction:
            transaction.execute_command("SETEX", LARAVEL_VALUE, TTL, "teapot")
            transaction.execute_command("SETEX", LARAVEL_CREATED, TTL, int(time.time()))
            transaction.execute()


def test_laravel_renews_a_flexible_value_with_its_timestamp(follow_recipe, server):
    with (
        redis.Redis("127.0.0.1", follow_recipe("Laravel").port, db=1) as client,
        redis.Redis("127.0.0.1", server.port, db=1, decode_responses=True) as direct,
    ):
        eventually(lambda: flexible(client, []) or renewed(direct) == {LARAVEL_VALUE, LARAVEL_CREATED}, timeout=10)


@pytest.mark.parametrize(
    "lost", [[LARAVEL_CREATED], [LARAVEL_VALUE], [LARAVEL_VALUE, LARAVEL_CREATED]], ids=["timestamp", "value", "both"]
)
def test_laravel_is_protected_whichever_flexible_key_is_lost(follow_recipe, server, lost):
    sidecar, loads, losses, visitors = follow_recipe("Laravel"), [], 4, 15

    def visit(turn):
        time.sleep(turn / 100)
        # PHP has a connection for each request.
        with redis.Redis("127.0.0.1", sidecar.port, db=1, protocol=2, driver_info=None) as client:
            flexible(client, loads)

    visit(0)
    loads.clear()
    with redis.Redis("127.0.0.1", server.port, db=1) as direct, ThreadPoolExecutor(visitors) as threads:
        for _ in range(losses):
            for _ in range(3):
                visit(0)
            direct.delete(*lost)
            list(threads.map(visit, range(visitors)))

    print(f"{len(loads)} loads for {losses} losses")
    assert losses <= len(loads) <= losses * 2.5


def test_keyv_drops_a_value_although_it_was_renewed(server, start_sidecar):
    sidecar = start_sidecar(server, "--hot=shop::*", *ALWAYS_RENEW)
    assert node("keyv.js", "outlive", url(sidecar))["ttl"] > TTL


def test_keyv_expiries_are_spread_by_jitter(follow_recipe, direct):
    assert node("keyv.js", "fill", url(follow_recipe("Keyv"))) == ["teapot"] * 200
    ttls = [direct.ttl(key) for key in direct.scan_iter()]
    assert 3240 - 60 < min(ttls) < 3300 and 3500 < max(ttls) <= 3600
