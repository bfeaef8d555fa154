"""Frameworks that must not be renewed, on their recipes and with no sidecar. `-rP` prints the figures."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import redis
from test_clients import HERE, metric
from test_recipes import RECIPES, url

#: The TTL and the time of a load in seconds, reads a second, and for how long.
TRAFFIC = {"ttl": 3, "load": 0.2, "rate": 50, "seconds": 8}

#: For each recipe, a program that takes a URL and the traffic, and the pattern of its busy key.
SHOPS = {
    "Keyv": (["node", HERE / "keyv.js", "busy"], "shop::*"),
    "cacheops": ([sys.executable, HERE / "cacheops_shop.py"], "q:*"),
    "fastapi": ([sys.executable, HERE / "fastapi_shop.py"], "shop::*"),
}

#: Redis and Node.js keep time in whole milliseconds.
ROUNDING = 0.003


@dataclass
class Run:
    visits: list
    #: The server's keyspace events for the busy key.
    events: list

    @property
    def loads(self):
        """All but the one that first filled the cache."""
        return [visit for visit in self.visits[1:] if visit["loader"] == visit["number"]]

    @property
    def expiries(self):
        """Loads that overlap are for the same one."""
        count, until = 0, 0
        for load in sorted(self.loads, key=lambda load: load["began"]):
            count += load["began"] > until
            until = max(until, load["ended"])
        return count

    @property
    def lapses(self):
        """How often the key was gone before one of the loads had written it."""
        writes = [place for place, event in enumerate(self.events) if event == "set"]
        return sum(self.events[place - 1] in ("expired", "del") for place in writes[1 : len(self.loads) + 1])

    @property
    def oldest(self):
        """From the end of a write to the start of a read that got its value. No delay can make this longer."""
        return max(visit["began"] - self.visits[visit["loader"]]["ended"] for visit in self.visits)

    def __str__(self):
        slow = sum(visit["ended"] - visit["began"] > TRAFFIC["load"] / 2 for visit in self.visits[1:])
        return (
            f"{len(self.loads)} loads for {self.expiries} expiries, {self.lapses} lapses, {slow} slow reads, "
            f"oldest value {self.oldest:.2f} s"
        )


def run(shop, server, through, traffic):
    command, pattern = shop
    with redis.Redis("127.0.0.1", server.port, decode_responses=True) as direct, direct.pubsub() as keyspace:
        keyspace.psubscribe(f"__keyspace@0__:{pattern}")
        assert keyspace.get_message(timeout=20)["type"] == "psubscribe"
        visits = json.loads(subprocess.check_output([*command, url(through), json.dumps(traffic)], timeout=30))
        direct.publish(f"__keyspace@0__:{pattern}", "end")
        return Run(visits, list(iter(lambda: keyspace.get_message(timeout=20)["data"], "end")))


@pytest.mark.parametrize("name", SHOPS)
def test_a_busy_key_is_reloaded_before_it_expires_and_is_never_stale(start_redis, start_sidecar, tmp_path, name):
    alone, behind = (start_redis("notify-keyspace-events KA") for _ in range(2))
    (tmp_path / "recipe.toml").write_text(RECIPES[name])
    sidecar = start_sidecar(behind, "--config", tmp_path / "recipe.toml")
    with ThreadPoolExecutor() as threads:
        direct, protected = threads.map(run, [SHOPS[name]] * 2, [alone, behind], [alone, sidecar], [TRAFFIC] * 2)
    saved, claimed = len(direct.loads) - len(protected.loads), metric(sidecar, "loads_saved")
    print(f"direct: {direct}\nprotected: {protected}\n{saved} loads saved, and {claimed:.0f} claimed")

    assert direct.lapses >= 1 and protected.expiries >= 2
    # A busy machine may make a refresh late, but not most of them.
    assert protected.lapses <= protected.expiries / 2
    assert len(protected.loads) / protected.expiries <= 2.5 < len(direct.loads) / direct.expiries
    assert protected.oldest <= TRAFFIC["ttl"] + ROUNDING
    # Each write sets a TTL, and nothing else does.
    assert protected.events.count("expire") == protected.events.count("set")
    # This sidecar has never seen readers miss together, so it claims no more than one of them for each refresh.
    assert claimed <= min(saved, len(protected.loads))
