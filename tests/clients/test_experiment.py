"""A few seconds of the experiment: it runs, and its figures tell the set-ups apart as they must."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from matplotlib.image import imread

from examples.experiment import database
from examples.experiment.parameters import Event, Parameters

SCRIPT = Path(__file__).parents[2] / "scripts/experiment"


def test_a_short_run_gives_a_table_figures_and_a_chart(tmp_path):
    small = "--phase=0.35 --rate=300 --keys=8 --instances=2 --ttl=0.3 --max-keep=15 --load-time=0.05"
    run = subprocess.run([SCRIPT, *small.split(), "--out", tmp_path], capture_output=True, text=True, timeout=180)
    assert run.returncode == 0, run.stderr

    results = json.loads((tmp_path / "experiment.json").read_text())["results"]
    plain, long, helper, process_lock, redis_lock, renewal, protection, both = (result["overall"] for result in results)
    for result in results:
        assert result["name"] in run.stdout
        assert list(result["events"]) == list(Event)
        assert sum(event["reads"] for event in result["events"].values()) == plain["reads"]
        assert max(result["timeline"]) >= result["overall"]["peak_loads"] > 0
        assert result["commands_per_read"] > 0.5
    for kept in long, helper, renewal, both:
        assert kept["mean_age_s"] > plain["mean_age_s"]
    for locked in process_lock, redis_lock:
        assert locked["duplicate_loads"] < plain["duplicate_loads"] / 2
    assert protection["duplicate_loads"] < plain["duplicate_loads"] / 2
    with_renewal, _, with_both = (result["events"][Event.DELETION]["duplicate_loads"] for result in results[-3:])
    assert with_both < with_renewal / 2
    assert imread(tmp_path / "experiment.png").std() > 0


def test_a_bad_parameter_is_named():
    run = subprocess.run([SCRIPT, "--rate=0"], capture_output=True, text=True, timeout=120)
    assert run.returncode == 2
    assert "--rate: invalid positive_number" in run.stderr


@pytest.mark.parametrize(("loads", "speed", "seconds"), [(1, 1, 0.1), (4, 1, 0.1), (12, 1, 0.3), (8, 0.5, 0.4)])
def test_the_database_slows_as_loads_pile_up(monkeypatch, loads, speed, seconds):
    alarms = []
    loop = SimpleNamespace(call_later=lambda delay, _: alarms.append(delay))
    monkeypatch.setattr(database, "time", SimpleNamespace(monotonic=lambda: 0, time=lambda: 0))
    monkeypatch.setattr(database, "asyncio", SimpleNamespace(get_running_loop=lambda: loop))
    simulated = database.Database(Parameters(load_time=0.1, capacity=4))
    simulated.set_speed(speed)
    for number in range(loads):
        simulated.begin(b"product:%d" % (number % 4), writer=None)

    assert alarms[-1] == pytest.approx(seconds)
    assert [load.is_duplicate for load in simulated.loads] == [number >= 4 for number in range(loads)]
