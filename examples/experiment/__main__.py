"""Runs each set-up in turn on a fresh server, then reports."""

import asyncio
import json
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.progress import Progress

from .application import Application
from .chart import draw
from .monitor import commands, monitoring
from .parameters import Parameters, parse_arguments
from .results import Result, summarise
from .servers import redis_server, sidecar
from .setups import Setup, setups
from .table import table
from .workload import drive


def run(parameters: Parameters, setup: Setup, each_second: Callable[[], None]) -> Result:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        server = stack.enter_context(redis_server(folder))
        ports = [server]
        if setup.flags:
            ports = [stack.enter_context(sidecar(folder, server, setup.flags)) for _ in range(parameters.sidecars)]
        application, log = Application(parameters, setup), folder / "monitor.log"
        with monitoring(server, log):
            recording = asyncio.run(drive(application, server, ports, each_second))
        sent = list(commands(log.read_text().splitlines()))
    return summarise(setup.name, parameters, recording, application.loads, sent)


def main() -> None:
    parameters, out = parse_arguments()
    out.mkdir(parents=True, exist_ok=True)
    print(parameters, flush=True)
    results = []
    with Progress(console=Console(stderr=True), refresh_per_second=1) as progress:
        tasks = {setup: progress.add_task(setup.name, total=parameters.end) for setup in setups(parameters)}
        for setup, task in tasks.items():
            if not progress.console.is_terminal:
                progress.console.print(f"{setup.name}: running for {parameters.end} s")
            results.append(run(parameters, setup, partial(progress.advance, task)))

    Console(width=120).print(table(parameters, results))
    figures = {"parameters": asdict(parameters), "results": [asdict(result) for result in results]}
    (out / "experiment.json").write_text(json.dumps(figures))
    draw(parameters, results, out / "experiment.png")
    print(f"The chart is {out / 'experiment.png'}, and the figures are beside it.")


if __name__ == "__main__":
    main()
