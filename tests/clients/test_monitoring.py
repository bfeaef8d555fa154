"""The metrics, and the alerts, dashboard and manual that depend on their names."""

import json
import re
import subprocess
import time
from collections import defaultdict
from pathlib import Path

import pytest
import redis
from conftest import eventually

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "config/prometheus/alerts.yml"
ALERT_TESTS = ROOT / "config/prometheus/alerts.test.yml"
DASHBOARD = ROOT / "config/grafana/dashboard.json"
MANUAL = ROOT / "docs/monitoring.md"

#: Labels whose values are not a fixed set of words.
OPEN_LABELS = ("rule", "le", "version", "config_hash")


def promtool(*arguments, stdin=None):
    result = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def dashboard_queries():
    dashboard = json.loads(DASHBOARD.read_text())
    return [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]


def selectors(text):
    """Each metric that the text names, with the labels that follow it in braces."""
    for name, labels in re.findall(r"\b(keepwarm_\w+)(?:\{(.*?)\})?", text):
        yield re.sub(r"_(bucket|sum|count)$", "", name), re.findall(r'(\w+)=~?"(.*?)"', labels)


def manual_rows(prefix):
    """The rows of the manual's tables that are about a name with this prefix."""
    return dict(re.findall(rf"^\| `({prefix}\w+)` (.*)", MANUAL.read_text(), re.MULTILINE))


@pytest.fixture
def sidecar(start_redis, start_sidecar):
    """A sidecar that has renewed a key, and has a pattern that a label must escape."""
    rule = ["--hot", "product:*", "--hot", 'a"\\*', "--max-keep", "forever", "--renew-below", "1h"]
    sidecar = start_sidecar(start_redis(), *rule)
    client = redis.Redis(port=sidecar.port)
    client.set("product:1", "x", ex=60)
    eventually(lambda: client.mget("product:1", "page:home") and client.ttl("product:1") > 60)
    return sidecar


@pytest.fixture
def metrics(sidecar):
    """Each live metric's labels, with their values."""
    metrics = defaultdict(lambda: defaultdict(set))
    for name, labels in selectors(sidecar.get("/metrics")):
        known = metrics[name]
        for label, value in labels:
            known[label].add(value)
    return dict(metrics)


def test_promtool_accepts_the_live_metrics(sidecar):
    text = sidecar.get("/metrics")
    assert re.search(r"^keepwarm_hits_total\{.*\} [1-9]", text, re.MULTILINE)
    promtool("check", "metrics", stdin=text)


def test_every_alert_fires_when_it_should():
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", ALERT_TESTS)
    alerts = set(re.findall(r"- alert: (\w+)", ALERTS.read_text()))
    assert alerts == set(re.findall(r"- alertname: (\w+)", ALERT_TESTS.read_text()))
    assert alerts == set(manual_rows("Keepwarm"))


def test_the_dashboard_charts_every_metric_with_valid_queries(metrics, tmp_path):
    queries = dashboard_queries()
    assert {name for name, _ in selectors("\n".join(queries))} == set(metrics)
    rules = [{"record": f"q{n}", "expr": query.replace("$__rate_interval", "1m")} for n, query in enumerate(queries)]
    (tmp_path / "queries.json").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "queries.json")


def test_every_metric_and_label_in_use_exists(metrics):
    texts = [path.read_text() for path in [ALERTS, ALERT_TESTS, DASHBOARD, MANUAL]] + dashboard_queries()
    for text in texts:
        used = list(selectors(text))
        assert used
        for name, labels in used:
            assert name in metrics
            for label, values in labels:
                if label not in ("job", "instance"):
                    assert label in metrics[name], name
                    assert label in OPEN_LABELS or set(values.split("|")) <= metrics[name][label], name


def test_every_metric_and_label_is_documented(metrics):
    rows = manual_rows("keepwarm_")
    assert set(rows) == set(metrics)
    for name, labels in metrics.items():
        words = {value for label, values in labels.items() if label not in OPEN_LABELS for value in values}
        assert set(re.findall(r"`(\w+)`", rows[name])) == words | set(labels) - {"le"}, name


def test_the_manual_shows_the_fields_of_patterns_and_hotkeys(sidecar):
    client = redis.Redis(port=sidecar.port)
    client.mget(["report:1"] * 4)
    time.sleep(0.01)
    for _ in range(4):
        client.set("report:1", "figures", ex=60)

    def filled(path):
        client.get("report:1")
        answer = json.loads(sidecar.get(path))
        return all(answer.values()) and answer

    def fields(value):
        if isinstance(value, list) and value:
            return fields(value[0])
        return {name: fields(part) for name, part in value.items()} if isinstance(value, dict) else None

    examples = re.findall(r"```json(.*?)```", MANUAL.read_text(), re.DOTALL)
    for path, example in zip(["/patterns", "/hotkeys"], examples, strict=True):
        assert fields(json.loads(example)) == fields(eventually(lambda path=path: filled(path)))
