"""The status page, in headless Chromium."""

import json
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import redis
from conftest import eventually
from test_clients import metric

RULE = ("--hot", "product:*", "--max-keep", "1h")


class Page:
    def __init__(self, process):
        self.process = process

    def call(self, method, *args):
        print(json.dumps([method, *args]), file=self.process.stdin, flush=True)
        outcome = json.loads(self.process.stdout.readline())
        assert outcome["faults"] == []
        return outcome.get("value")

    def evaluate(self, expression):
        return self.call("evaluate", expression)

    def open(self, sidecar):
        self.call("goto", sidecar.admin)
        eventually(lambda: self.texts("#figures"))

    def each(self, selector, expression):
        """The value of an expression in `node`, for each visible match."""
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})].filter(node => node.checkVisibility())"
        return self.evaluate(f"{nodes}.map(node => {expression})")

    def texts(self, selector):
        return self.each(selector, "node.textContent")

    def figures(self, selector):
        return dict(self.each(f"{selector} dt", "[node.textContent, node.nextSibling.textContent]"))

    def keys(self):
        """Each hot key's rate, hit ratio and rule."""
        rows = self.each("#keys tr:has(code)", "[node.querySelector('code'), ...node.cells].map(c => c.textContent)")
        return {key: cells for key, _, *cells in rows}


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need chromium on PATH"
    command = ["node", Path(__file__).with_name("browser.js"), chromium]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:
        yield Page(process)


@pytest.fixture
def page(browser):
    browser.call("setViewportSize", {"width": 1200, "height": 800})
    browser.call("emulateMedia", {"colorScheme": "light"})
    yield browser
    browser.call("goto", "about:blank")


def read_until(client, keys, condition):
    """Keeps the keys hot until the condition holds."""
    return eventually(lambda: client.mget(keys) and condition())


def load(client, key, loaders=4, seconds=0.01, **expiry):
    """Several readers miss a key, and each writes it."""
    client.mget([key] * loaders)
    time.sleep(seconds)
    for _ in range(loaders):
        client.set(key, "value", **(expiry or {"ex": 60}))


def test_charts_and_hot_keys_follow_traffic(page, start_redis, start_sidecar):
    sidecar = start_sidecar(start_redis(), "--hot", "product:*", "--max-keep", "forever", "--renew-below", "1h")
    client = redis.Redis(port=sidecar.port)
    page.open(sidecar)
    assert page.texts("#no-keys") == ["No key has been read lately."]
    assert f"Redis client at 127.0.0.1:{sidecar.port}" in page.texts("#start")[0]
    assert page.texts("#topology, #kinds, #recent") == []

    client.set("product:1", "x", ex=60)
    client.set("product:1:lock", "x", ex=60)
    keys = ["product:1"] * 5 + ["product:1:lock", "absent"]
    read_until(client, keys, lambda: len(page.keys()) == 3 and page.texts("#charts g.warm"))

    assert page.texts("#start") == []
    shown = page.keys()
    assert next(iter(shown)) == "product:1"
    assert {key: cells[1:] for key, cells in shown.items()} == {
        "product:1": ["100%", "product:*"],
        "product:1:lock": ["100%", "guard: lock"],
        "absent": ["0%", "–"],
    }
    assert page.figures("#rules")["renewed"] == "1"
    # Hits, misses, renewals and bytes each way; nothing failed, and nothing is a dry run.
    assert page.each("#charts g", "node.classList[0]") == ["blue", "amber", "warm", "green", "faint"]
    heights = page.each("#charts polyline", "Math.max(...[...node.points].map(point => 1 - point.y))")
    assert all(0 < height <= 1 for height in heights)
    assert heights[0] > heights[1]


def test_keys_are_only_ever_text(page, start_redis, start_sidecar):
    sidecar = start_sidecar(start_redis(), *RULE)
    markup = "<img src=x onerror=alert()></script><b>:product:1"
    shown = {markup: markup, b"raw:\xff\xfe\x00\\": r"raw:\xff\xfe\x00\\", "café:\u202e1": r"café:\xe2\x80\xae1"}
    shown |= {key: key for key in ["สินค้า:1", "उत्पाद:1", "like:❤️"]}
    page.open(sidecar)

    def is_everywhere():
        return set(page.keys()) == set(shown.values()) and markup in "".join(page.texts("#warnings li"))

    read_until(redis.Redis(port=sidecar.port), list(shown), is_everywhere)
    assert "<img src=x onerror=alert()></script><b>:product:*" in page.texts("#patterns code")
    assert page.evaluate("document.querySelectorAll('img, b, main script').length") == 0


def test_a_rule_that_never_matched_is_mended_by_pasting_the_suggestion(page, start_redis, start_sidecar, tmp_path):
    config = tmp_path / "keepwarm.toml"
    config.write_text('[[rule]]\npattern = "product:*"\nmax_keep = "1h"\n')
    sidecar = start_sidecar(start_redis(), "--config", config)
    client = redis.Redis(port=sidecar.port)
    load(client, ":1:product:1")
    page.open(sidecar)

    [warning] = read_until(client, [":1:product:1"], lambda: page.keys() and page.texts("#warnings li"))
    assert "product:* has covered no key" in warning
    assert ":1:product:1" in warning
    assert page.texts("#patterns code, #patterns .tag") == [":1:product:*", "rule suggested"]
    assert "--config file, which keepwarm rereads" in page.texts("#how-to-use")[0]
    assert page.texts("#stampedes code") == [":1:product:1"]

    page.call("click", "#patterns button")
    config.write_text(eventually(lambda: page.evaluate("navigator.clipboard.readText()")))
    sidecar.process.send_signal(signal.SIGHUP)
    read_until(client, [":1:product:1"], lambda: page.texts("#rules code") == [":1:product:*"])
    read_until(client, [":1:product:1"], lambda: page.figures("#rules")["hits"] != "0")
    assert page.texts("#warnings li") == []
    assert page.texts("#rules .tag") == ["dry run"]
    assert page.texts("#patterns button, #saved") == []
    assert "database loads" in page.figures("#predicted")
    assert "readers waited" in page.figures("#predicted-cost")


def test_each_rule_shows_its_effect(page, start_redis, start_sidecar, tmp_path):
    config = tmp_path / "keepwarm.toml"
    settings = 'max_keep = "forever"\nrenew_below = "1h"\njitter = "10%"\nlocal_cache = "1s"\n'
    config.write_text(f'[[rule]]\npattern = "live:*"\n{settings}[[rule]]\npattern = "dry:*"\n{settings}dry_run = true')
    sidecar = start_sidecar(start_redis(), "--config", config)
    client = redis.Redis(port=sidecar.port)
    for key in ["live:1", "live:2", "dry:1"]:
        client.set(key, "x", ex=600)
    page.open(sidecar)

    def effects():
        assert client.get("live:1") == client.get("dry:1") == b"x"
        live, dry = page.figures("#rules li:first-child"), page.figures("#rules li:last-child")
        return {"renewed", "answered locally"} <= set(live) and {"would renew", "would answer locally"} <= set(dry)

    eventually(effects)
    live, dry = page.figures("#rules li:first-child"), page.figures("#rules li:last-child")
    assert (live["jittered"], dry["would jitter"]) == ("2", "1")
    assert not {"renewed", "jittered", "answered locally"} & set(dry)


def test_savings_and_costs_come_first(page, start_redis, start_sidecar):
    sidecar = start_sidecar(start_redis(), "--hot", "product:*", "--max-keep", "forever", "--renew-below", "1h")
    client = redis.Redis(port=sidecar.port)
    page.open(sidecar)
    load(client, "product:1", loaders=1, px=400)
    read_until(client, ["product:1"], lambda: page.figures("#saved")["database loads"] != "0")
    read_until(client, ["product:1"], lambda: page.figures("#cost")["stalest value"] != "0 s")
    assert not {"0", "0 s"} & {*page.figures("#saved").values(), page.figures("#cost")["Redis commands"]}
    assert page.each("main section", "node.id")[:2] == ["saved", "cost"]


def test_each_sidecar_of_a_fleet_shows_its_own_waits_and_hang_ups(page, start_redis, start_sidecar):
    server = start_redis()
    flags = ("--hot=product:*", "--max-keep=0s", "--stampede-protection", "--hold-misses=1m")
    sidecars = [start_sidecar(server, *flags) for _ in range(3)]
    loader, patient, hasty = (redis.Redis(port=sidecar.port, socket_timeout=None) for sidecar in sidecars)
    for client in loader, patient, hasty:
        client.mget("product:2", "product:3")
    # With such slow loads, no other reader takes over while the page is read.
    time.sleep(5)
    for client in loader, patient, hasty:
        client.mset({"product:1": "old", "product:2": "old", "product:3": "old"})
        client.get("product:1")
    loader.delete("product:1")
    assert loader.get("product:1") is None

    with ThreadPoolExecutor() as threads:
        waiters = [threads.submit(patient.get, "product:1") for _ in range(3)]
        with socket.create_connection(("127.0.0.1", sidecars[2].port)) as impatient:
            impatient.sendall(b"GET product:1\r\n")
            page.open(sidecars[1])
            eventually(lambda: page.figures("#cost")["waiting now"] == "3")
            time.sleep(0.1)
        loader.set("product:1", "new")
        assert sorted(str(waiter.result()) for waiter in waiters) == ["None", "b'new'", "b'new'"]

    eventually(lambda: page.figures("#saved")["database loads"] == "2")
    cost = page.figures("#cost")
    assert [cost[name] for name in ["readers waited", "in vain", "hung up", "waiting now"]] == ["3", "0", "0", "0"]
    assert (cost["mean wait"] != "0 s", page.texts("#state")) == (True, ["live"])
    page.open(sidecars[2])
    assert (page.figures("#cost")["hung up"], page.texts("#state")) == ("1", ["1 warning"])
    assert "hang up" in page.texts("#warnings li")[0]


def test_above_the_sampling_limit_a_new_hottest_key_appears_under_the_pointer(page, start_redis, start_sidecar):
    sidecar = start_sidecar(start_redis())
    client = redis.Redis(port=sidecar.port)
    keys = [f"item:{number}" for number in range(150)]
    client.mset(dict.fromkeys([*keys, "item:9999"], "value"))
    page.open(sidecar)
    read_until(client, keys * 100, lambda: len(page.keys()) == 100)
    page.call("hover", "#keys tr")
    read_until(client, keys * 50 + ["item:9999"] * 7500, lambda: next(iter(page.keys())) == "item:9999")

    def figures_agree():
        reads = metric(sidecar, "reads")
        shown = float(page.figures("#patterns")["reads"].replace("k", "e3").replace("M", "e6"))
        return reads > 50_000 and shown == pytest.approx(reads, rel=0.1)

    eventually(figures_agree)


def test_without_a_file_or_a_saving_the_page_says_what_to_do(page, start_redis, start_sidecar):
    sidecar = start_sidecar(start_redis())
    client = redis.Redis(port=sidecar.port)
    for number in range(3):
        load(client, f"post:{number}", loaders=1)
    page.open(sidecar)
    eventually(lambda: page.texts("#how-to-use") == ["So far, keepwarm would not help here."])
    assert page.texts("#patterns button") == []
    load(client, "report:1")
    eventually(lambda: "restart with --config" in page.texts("#how-to-use")[0])


def test_patterns_keep_their_place_focus_and_selection_while_in_use(page, start_redis, start_sidecar):
    sidecar = start_sidecar(start_redis())
    client = redis.Redis(port=sidecar.port)
    load(client, "first:1")
    page.open(sidecar)
    eventually(lambda: page.texts("#patterns button"))

    page.call("hover", "#patterns button")
    load(client, "second:1", seconds=0.2)
    eventually(lambda: len(page.texts("#patterns button")) == 2)
    assert page.texts("#patterns code") == ["first:*", "second:*"]

    page.call("hover", "h1")
    eventually(lambda: page.texts("#patterns code") == ["second:*", "first:*"])
    page.call("focus", "#patterns button")
    page.evaluate("getSelection().selectAllChildren(document.querySelector('#patterns code'))")
    load(client, "third:1", seconds=0.5)
    eventually(lambda: len(page.texts("#patterns button")) == 3)
    assert page.evaluate("getSelection().toString().trim()") == "second:*"
    assert "pattern = 'second:*'" in page.evaluate("document.activeElement.value")


def test_a_server_that_freezes_or_stops_is_shown_with_no_client(page, start_redis, start_sidecar):
    server = start_redis()
    page.open(start_sidecar(server))
    steps = [(signal.SIGSTOP, "does not answer"), (signal.SIGCONT, None), (signal.SIGKILL, "refused")]
    for event, cause in steps:
        server.process.send_signal(event)
        eventually(lambda cause=cause: page.texts("#state") == ["server unreachable" if cause else "live"])
        assert [cause in warning for warning in page.texts("#warnings li")] == [True] * bool(cause)


def test_routes_are_listed(page, start_redis, start_sidecar):
    primary = start_redis()
    sidecar = start_sidecar(start_redis(f"sentinel monitor cache 127.0.0.1 {primary.port} 1", flags=["--sentinel"]))
    _, port = redis.Redis(port=sidecar.port).sentinel_get_master_addr_by_name("cache", return_responses=True)
    page.open(sidecar)
    assert page.texts("#routes code, #routes small") == [f"127.0.0.1:{primary.port}", f"local port {port}"]
    assert page.texts("#rules") == ["No rules: keepwarm only relays and observes."]


def test_an_outage_is_shown_until_the_sidecar_answers_again(page, start_redis, start_sidecar):
    sidecar = start_sidecar(start_redis(), *RULE)
    page.open(sidecar)
    assert page.texts("#outage") == []

    # A frozen process still accepts connections, so only the page's own time limit can tell.
    sidecar.process.send_signal(signal.SIGSTOP)
    eventually(lambda: page.texts("#state") == ["not answering"])
    assert "has not answered since" in page.texts("#outage")[0]
    assert page.texts(".stale #rules code") == ["product:*"]

    sidecar.process.send_signal(signal.SIGCONT)
    eventually(lambda: page.texts("#state") == ["live"])
    assert page.texts("#outage, .stale") == []

    sidecar.process.kill()
    eventually(lambda: page.texts("#state") == ["not answering"])


def test_long_keys_and_many_rules_fit_any_width_in_light_and_dark(page, start_redis, start_sidecar, tmp_path):
    config = tmp_path / "keepwarm.toml"
    settings = 'max_keep = "1h"\ndry_run = true\n'
    config.write_text("".join(f'[[rule]]\npattern = "{"r" * 90}{n}:*"\n{settings}' for n in range(40)))
    sidecar = start_sidecar(start_redis(), "--config", config)
    keys = ["k" * 150 + ":" + "1" * 800, "r" * 90 + "7:1"]
    page.open(sidecar)
    read_until(redis.Redis(port=sidecar.port), keys, lambda: set(page.keys()) == set(keys))
    assert len(page.texts("#rules li")) == 40

    for width in [320, 700, 1200]:
        page.call("setViewportSize", {"width": width, "height": 800})
        assert set(page.each("html, section, .scroll", "node.scrollWidth - node.clientWidth")) == {0}, width
        assert set(page.each("#rules .tag", "node.scrollWidth - node.clientWidth")) == {0}, width
        assert max(page.each("#keys tr", "node.offsetHeight")) < 200, width

    def brightness(scheme):
        page.call("emulateMedia", {"colorScheme": scheme})
        colors = "[getComputedStyle(node).color, getComputedStyle(node).backgroundColor]"
        [(text, background)] = page.each("body", f"{colors}.map(color => Number(color.match(/\\d+/)))")
        return background - text

    assert brightness("light") > 150
    assert brightness("dark") < -150
