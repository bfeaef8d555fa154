"""The upstream's name is looked up for every client. nss_wrapper gives the sidecar a hosts file of its own."""

import os

import redis
from conftest import eventually
from test_clients import metric


def test_a_name_that_moves_is_followed(start_redis, start_sidecar, tmp_path):
    old = start_redis()
    start_redis(host="127.0.0.2", port=old.port)
    redis.Redis("127.0.0.1", old.port).set("home", "old", ex=600)
    redis.Redis("127.0.0.2", old.port).set("home", "new", ex=600)

    hosts = tmp_path / "hosts"
    hosts.write_text("127.0.0.1 cache.test\n")
    # nss_wrapper reads the file again when its time, in whole seconds, has changed.
    os.utime(hosts, (1, 1))
    rule = ["--hot", "home", "--max-keep", "forever", "--renew-below", "1h", "--base-ttl", "1h", "--local-cache", "1m"]
    resolver = {"LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_HOSTS": str(hosts)}
    sidecar = start_sidecar(old, *rule, host="cache.test", **resolver)

    def is_served_by(client, name):
        """Reads until the local cache answers and the key is renewed, all from one server."""
        before = metric(sidecar, "local_hits_total")

        def is_settled():
            assert client.get("home") == name
            return metric(sidecar, "local_hits_total") > before + 5 and client.ttl("home") > 600

        return eventually(is_settled)

    connected = redis.Redis("127.0.0.1", sidecar.port)
    assert is_served_by(connected, b"old")
    hosts.write_text("127.0.0.2 cache.test\n")
    assert is_served_by(redis.Redis("127.0.0.1", sidecar.port), b"new")
    assert is_served_by(connected, b"old")
