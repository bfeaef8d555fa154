"""The upstream's name is looked up at every dial. nss_wrapper gives the sidecar a hosts file of its own."""

import os

import redis
from conftest import eventually


def test_a_name_that_moves_is_followed(start_redis, start_sidecar, spawn, tmp_path):
    old = start_redis()
    program = os.environ.get("REDIS_SERVER", "redis-server")
    spawn(program, "--port", old.port, "--bind", "127.0.0.2", "--logfile", "log", cwd=tmp_path)
    eventually(lambda: (tmp_path / "log").exists() and "eady to accept" in (tmp_path / "log").read_text())
    redis.Redis("127.0.0.1", old.port).set("home", "old")
    redis.Redis("127.0.0.2", old.port).set("home", "new")

    hosts = tmp_path / "hosts"
    hosts.write_text("127.0.0.1 cache.test\n")
    # nss_wrapper reads the file again when its time, in whole seconds, has changed.
    os.utime(hosts, (1, 1))
    sidecar = start_sidecar(old, host="cache.test", LD_PRELOAD="libnss_wrapper.so", NSS_WRAPPER_HOSTS=str(hosts))
    connected = redis.Redis("127.0.0.1", sidecar.port)
    assert connected.get("home") == b"old"

    hosts.write_text("127.0.0.2 cache.test\n")
    assert redis.Redis("127.0.0.1", sidecar.port).get("home") == b"new"
    assert connected.get("home") == b"old"
