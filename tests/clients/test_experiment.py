"""A few seconds of the experiment: it runs, and its figures tell the set-ups apart as they must."""

import json
import subprocess
from pathlib import Path

from matplotlib.image import imread

from examples.experiment.monitor import commands

SCRIPT = Path(__file__).parents[2] / "scripts/experiment"


def test_a_short_run_gives_a_table_figures_and_a_chart(tmp_path):
    small = "--warm-up=1 --seconds=1 --rate=300 --keys=50 --hot-keys=2 --workers=30 --ttl=0.25 --load-time=0.05"
    run = subprocess.run([SCRIPT, *small.split(), "--out", tmp_path], capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stderr

    short, long, _, renewal, shield = results = json.loads((tmp_path / "experiment.json").read_text())["results"]
    for result in results:
        assert result["name"] in run.stdout
        assert 0 < result["hot"]["reads"] < result["overall"]["reads"] == short["overall"]["reads"]
        assert sum(result["overall"]["timeline"]) >= sum(result["hot"]["timeline"]) > 0
    for kept in long, renewal, shield:
        assert kept["hot"]["oldest_s"] > short["hot"]["oldest_s"]
    assert imread(tmp_path / "experiment.png").std() > 0


def test_a_bad_parameter_is_named():
    run = subprocess.run([SCRIPT, "--rate=0"], capture_output=True, text=True, timeout=120)
    assert run.returncode == 2
    assert "--rate: invalid positive_number" in run.stderr


def test_commands_without_a_key_are_charged_to_their_connections_last():
    log = """OK
1.0 [0 127.0.0.1:1] "HELLO" "3"
2.0 [0 127.0.0.1:1] "WATCH" "product:70" "product:8"
3.0 [0 127.0.0.1:2] "GET" "product:5"
4.0 [0 127.0.0.1:1] "MULTI"
5.0 [0 127.0.0.1:2] "DBSIZE"
"""
    assert list(commands(log.splitlines())) == [(2.0, 8), (3.0, 5), (4.0, 8)]
