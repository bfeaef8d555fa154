"""ioredis, node-redis and redis-py, with their default settings, through a sidecar."""

import json
import subprocess
from pathlib import Path

import pytest
import redis
from conftest import eventually

HERE = Path(__file__).parent

#: With no deadline in the way, every hot key that has under a minute left gains at least a minute.
ALWAYS_RENEW = ["--max-keep=forever", "--renew-below=1m", "--base-ttl=1m"]
TTL = 50

#: A server's configuration, and the login for it.
LOGINS = {
    "open": ([], ""),
    "password": (["requirepass secret"], ":secret@"),
    "acl-user": (["user default off", "user shop on >secret ~* &* +@all -@admin -@scripting"], "shop:secret@"),
}


def metric(sidecar, name, label=""):
    """The sum of a metric's series, or of those that have this label value."""
    lines = [line for line in sidecar.get("/metrics").splitlines() if line.startswith(f"keepwarm_{name}")]
    values = [float(line.rpartition(" ")[2]) for line in lines if not label or f'="{label}"' in line]
    assert values, f"no metric {name} {label}"
    return sum(values)


def node(program, *arguments):
    """Runs a program from this folder, and returns the JSON that it prints."""
    run = subprocess.run(["node", HERE / program, *arguments], capture_output=True, text=True, timeout=60)
    assert (run.returncode, run.stderr) == (0, "")
    return json.loads(run.stdout)


def tour_redis_py(url):
    """The same tour as tour.js makes."""
    with redis.from_url(url) as client, client.pubsub() as subscriber:
        client.set("product:1", "teapot", ex=TTL)
        client.set("other:1", "kettle", ex=TTL)
        pipeline = client.pipeline(transaction=False)
        for _ in range(500):
            pipeline.incr("visits")
        counts = pipeline.execute()
        with client.pipeline() as transaction:
            transaction.watch("stock")
            transaction.multi()
            committed = transaction.incrby("stock", 5).decr("stock").execute()
        with pytest.raises(redis.ResponseError) as error:
            client.lpop("other:1")
        subscriber.subscribe("news")
        assert subscriber.get_message(timeout=20)["type"] == "subscribe"
        client.publish("news", "sale")
        message = subscriber.get_message(timeout=20)["data"].decode()
        return {
            "pipeline": counts,
            "transaction": committed,
            "error": str(error.value).split()[0],
            "message": message,
            "values": [value and value.decode() for value in client.mget("other:1", "product:0", "product:1")],
        }


@pytest.mark.parametrize("login", LOGINS)
@pytest.mark.parametrize("client", ["ioredis", "node-redis", "redis-py"])
def test_a_client_works_and_its_key_is_renewed(start_redis, start_sidecar, client, login):
    configuration, credentials = LOGINS[login]
    server = start_redis(*configuration)
    sidecar = start_sidecar(server, "--hot=product:*", *ALWAYS_RENEW)
    url = f"redis://{credentials}127.0.0.1:{sidecar.port}/3"

    seen = tour_redis_py(url) if client == "redis-py" else node("tour.js", client, url, str(TTL))

    assert seen == {
        "pipeline": list(range(1, 501)),
        "transaction": [5, 4],
        "error": "WRONGTYPE",
        "message": "sale",
        "values": ["kettle", None, "teapot"],
    }
    with redis.from_url(f"redis://{credentials}127.0.0.1:{server.port}/3") as direct:
        eventually(lambda: direct.ttl("product:1") > TTL)
        assert 0 < direct.ttl("other:1") <= TTL
    assert metric(sidecar, "plain_pipes") == metric(sidecar, "renewals_failed") == 0


def test_a_wrong_password_gets_the_servers_own_refusal(start_redis, start_sidecar):
    server = start_redis("requirepass secret")
    refusals = []
    for port in server.port, start_sidecar(server).port:
        with pytest.raises(redis.AuthenticationError) as refusal:
            redis.from_url(f"redis://:wrong@127.0.0.1:{port}").get("product:1")
        refusals.append(str(refusal.value))
    assert refusals[0] == refusals[1]
