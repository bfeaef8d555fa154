"""The command line of scripts/compare."""

import argparse
import signal
import sys
from random import Random

from . import bounds, table
from .clients import CLIENTS
from .runner import Runner
from .scenarios import SCENARIOS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/compare",
        description="Runs the same traffic directly and through sidecars. Exits with 1 if a bound is missed.",
        epilog=f"Clients: {', '.join(CLIENTS)}. Scenarios: {', '.join(SCENARIOS)}.",
    )
    for name, choices in [("client", list(CLIENTS)), ("scenario", list(SCENARIOS))]:
        parser.add_argument(
            f"-{name[0]}", f"--{name}", nargs="+", action="extend", choices=choices, metavar="NAME", help="default: all"
        )
    parser.add_argument("--seed", type=int, default=1, help="default: 1")
    parser.add_argument("flags", nargs="*", metavar="-- FLAG=VALUE", help="flags for the sidecars")
    return parser.parse_args()


def with_overrides(flags: tuple[str, ...], overrides: list[str]) -> list[str]:
    names = {flag.partition("=")[0] for flag in overrides}
    return [flag for flag in flags if flag.partition("=")[0] not in names] + overrides


def main() -> int:
    arguments = parse_arguments()
    # Leaving by an exception stops the servers and the application.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(table.HEADER, flush=True)
    verdicts = []
    for client in arguments.client or CLIENTS:
        with Runner(CLIENTS[client]) as runner:
            for name in arguments.scenario or SCENARIOS:
                scenario = SCENARIOS[name]
                plan = scenario.planner(Random(arguments.seed))
                result = runner.compare(plan, with_overrides(scenario.flags, arguments.flags))
                missed = bounds.missed(result, scenario.bounds, timed=True)
                verdicts.append(not missed)
                print(table.row(name, result, missed), flush=True)
    print(f"\n{sum(verdicts)} of {len(verdicts)} rows met every bound, with seed {arguments.seed}.")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
