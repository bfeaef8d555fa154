"""The comparison as a Markdown table, a row at a time."""

from .results import Comparison

HEADER = """\
Each pair of figures is direct / protected.

| Client | Scenario | Loads | Failures | Stale values | Slowest request, s | Bounds missed |
|---|---|--:|--:|--:|--:|---|"""


def row(scenario: str, result: Comparison, missed: list[str]) -> str:
    runs = [result.direct, result.protected]
    cells = [
        result.client.name,
        scenario,
        " / ".join(str(len(run.loads)) for run in runs),
        " / ".join(str(len(run.failures)) for run in runs),
        " / ".join(str(len(run.stale_edits)) for run in runs),
        " / ".join(f"{run.slowest():.2f}" for run in runs),
        "; ".join(missed).replace("|", "/").replace("\n", " "),
    ]
    return f"| {' | '.join(cells)} |"
