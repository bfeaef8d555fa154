"""The short form of scripts/compare, and the cases that need only one or two clients. Nothing here is timed."""

from contextlib import closing
from dataclasses import replace
from random import Random

import conftest
import pytest
import redis
from comparison import bounds
from comparison.application import Application
from comparison.clients import CLIENTS, CLUSTER_CLIENT
from comparison.plan import Edit, Invalidation, Plan, Read
from comparison.results import Comparison
from comparison.runner import Runner, play
from comparison.scenarios import HOT, PROTECTED, RULE, SCENARIOS
from comparison.traffic import busy, lead_in, product, visits
from conftest import eventually
from test_cluster import port_with_room_for_a_bus

SEED = 1
POOLED, MULTIPLEXED = "redis-py", "ioredis"
SHORT_FORM = [
    ("jedis", "full-pool"),
    ("spring", "two-edits"),
    ("redisson", "purges"),
    ("go-redis", "slow-database"),
    ("go-redis", "opposite-order"),
    ("redis-py", "ten-sidecars"),
    ("valkey-glide", "missing-rows"),
    ("redis-py", "failing-loader"),
    ("redis-py", "del-during-load"),
    ("redis-py-blocking", "one-del"),
    ("ioredis", "nested-loads"),
    ("node-redis", "two-edits"),
    ("phpredis", "removed-row"),
    ("node-redis", "expiries"),
    ("go-redis", "outage"),
    ("rueidis", "unshared-misses"),
]
#: On a cluster, these lie on more than one node.
KEYS = [product(number) for number in range(4)]


def test_the_short_form_has_every_client_and_every_scenario():
    assert {client for client, _ in SHORT_FORM} == set(CLIENTS)
    assert {scenario for _, scenario in SHORT_FORM} == set(SCENARIOS)


@pytest.mark.parametrize(("client", "name"), SHORT_FORM)
def test_protection_meets_its_bounds(client, name):
    scenario = SCENARIOS[name]
    with Runner(CLIENTS[client]) as runner:
        result = runner.compare(scenario.planner(Random(SEED)), scenario.flags)
    assert bounds.missed(result, scenario.bounds, timed=False) == []


def deletions(instances=3, load_time=0.4, **options):
    """Each of KEYS in turn is deleted, and read by a crowd for as long as it takes to load twice.

    Loads are long, so that a pause on a busy machine does not make one overdue.
    """
    random, span = Random(SEED), 2 * load_time + 0.1
    reads = lead_in(KEYS, instances, load_time)
    for turn, key in enumerate(KEYS):
        crowd = visits(random, [key], instances, rate=20, until=span)
        reads += [replace(read, due=read.due + turn * span) for read in crowd if read.due >= 0]
    return Plan(reads, load_time, edits=tuple(Edit(turn * span, key) for turn, key in enumerate(KEYS)), **options)


def run(client, plan, flags=PROTECTED):
    with Runner(CLIENTS[client]) as runner:
        return runner.run(plan, flags)


def assert_few_loads(client, outcome, missing_keys):
    assert outcome.failures == []
    assert missing_keys <= len(outcome.loads) <= missing_keys * bounds.loads_per_del(client)


def test_a_sidecar_without_protection_misses_the_bound_on_loads():
    plan = deletions()
    unprotected = run(POOLED, plan, RULE)
    assert bounds.few_loads_per_del(Comparison(CLIENTS[POOLED], plan, unprotected, unprotected))


@pytest.mark.parametrize("look", ["mget", "exists", "pipeline", "multi"])
@pytest.mark.parametrize("client", [POOLED, MULTIPLEXED])
def test_each_way_to_read_a_key_is_protected(client, look):
    assert_few_loads(CLIENTS[client], run(client, deletions(look=look)), len(KEYS))


@pytest.mark.parametrize(("client", "pause"), [(POOLED, 0), (POOLED, 0.02), (MULTIPLEXED, 0)])
def test_a_loader_may_check_again_before_it_loads(client, pause):
    assert_few_loads(CLIENTS[client], run(client, deletions(double_check_after=pause)), len(KEYS))


def test_a_long_load_needs_no_setting():
    plan = Plan(busy(Random(SEED), [HOT], 3, rate=40, until=1, load_time=0.6), 0.6, edits=(Edit(0, HOT),))
    assert_few_loads(CLIENTS[POOLED], run(POOLED, plan), 1)


def test_an_emptied_server_costs_few_loads_for_each_key():
    keys = [product(number) for number in range(10)]
    reads = busy(Random(SEED), keys, instances=3, rate=100, until=0.8, load_time=0.3)
    plan = Plan(reads, load_time=0.3, edits=(Edit(0, HOT, Invalidation.FLUSHALL),))
    assert_few_loads(CLIENTS[POOLED], run(POOLED, plan), len(keys))


def test_hold_misses_alone_holds_the_threads_of_a_pool():
    assert_few_loads(CLIENTS[POOLED], run(POOLED, deletions(instances=1), [*RULE, "--hold-misses=2s"]), len(KEYS))


def test_max_loads_limits_the_loads_of_different_keys():
    cold = [Read(number / 500, number % 2, product(number)) for number in range(48)]
    plan = Plan(lead_in([], instances=2, load_time=0.1) + cold, load_time=0.1)
    outcome = run(POOLED, plan, [*PROTECTED, "--max-loads=4"])
    assert outcome.failures == []
    assert len(outcome.loads) >= len(cold)
    assert outcome.peak_loads <= 2 * 4


def test_a_deleted_key_costs_few_loads_on_a_cluster_and_leaves_no_lease(start_redis, start_sidecar, monkeypatch):
    monkeypatch.setattr(conftest, "free_port", port_with_room_for_a_bus)
    servers = [start_redis("cluster-enabled yes") for _ in range(3)]
    nodes = [redis.Redis("127.0.0.1", server.port) for server in servers]
    for index, node in enumerate(nodes):
        node.execute_command("CLUSTER", "ADDSLOTS", *range(16384 * index // 3, 16384 * (index + 1) // 3))
        node.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
    for node in nodes[1:]:
        node.execute_command("CLUSTER", "MEET", "127.0.0.1", servers[0].port)
    eventually(lambda: all(node.cluster("INFO")["cluster_state"] == "ok" for node in nodes))
    ports = [start_sidecar(server, *PROTECTED).port for server in servers]

    with (
        redis.RedisCluster("127.0.0.1", servers[0].port) as editor,
        closing(Application(CLUSTER_CLIENT)) as application,
    ):
        assert len({editor.get_node_from_key(key).port for key in KEYS}) > 1
        assert_few_loads(CLUSTER_CLIENT, play(application, deletions(), ports, editor), len(KEYS))
    eventually(lambda: not any(node.keys("keepwarm:*") for node in nodes))
