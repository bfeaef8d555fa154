"""PHP's connection for each request, in front of a server that speaks TLS, with `pool` on."""

import json
import subprocess
from itertools import cycle, islice

import redis
from conftest import Server, free_port
from test_clients import HERE

CLIENTS = 500


def test_short_clients_share_a_few_server_connections_and_no_state(start_redis, start_sidecar, tmp_path):
    certificate, key, tls_port = tmp_path / "server.crt", tmp_path / "server.key", free_port()
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=redis -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = [f"tls-port {tls_port}", f"tls-cert-file {certificate}", f"tls-key-file {key}", "tls-auth-clients no"]
    server = start_redis(*tls, "requirepass admin", *(f"user {name} on >secret ~* +@all" for name in ["shop", "blog"]))
    direct = redis.Redis("127.0.0.1", server.port, password="admin")
    direct.set("database", "three")
    direct.move("database", 3)
    direct.set("database", "zero")
    flags = ["--pool", f"--upstream-tls-ca-file={certificate}"]
    sidecar = start_sidecar(Server(server.process, tls_port), *flags, host="rediss://127.0.0.1")
    before = direct.info("stats")["total_connections_received"]

    command = ["php", HERE / "visits.php", str(sidecar.port), str(CLIENTS)]
    seen = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=60).stdout)

    assert seen == list(islice(cycle([["three", "shop"], "NOAUTH", ["zero", "blog"]]), CLIENTS))
    opened = direct.info("stats")["total_connections_received"] - before
    print(f"{CLIENTS} clients opened {opened} server connections")
    assert 0 < opened <= 25
