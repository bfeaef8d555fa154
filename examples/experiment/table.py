"""The figures as a table, which is also valid Markdown."""

from rich import box
from rich.table import Table

from .parameters import Parameters
from .results import Result

ROWS = {
    "Database loads": "{0.loads:,}",
    "Loads, worst second": "{0.worst_second:,}",
    "Loads, cold first second": "{0.cold_start_loads:,}",
    "Read p50, ms": "{0.p50_ms:.1f}",
    "Read p99, ms": "{0.p99_ms:.1f}",
    "Oldest value served, s": "{0.oldest_s:.1f}",
    "Redis commands per read": "{0.commands_per_read:.2f}",
}


def table(parameters: Parameters, results: list[Result]) -> Table:
    table = Table("", box=box.MARKDOWN)
    for result in results:
        table.add_column(result.name, justify="right")
    groups = {
        f"The {parameters.hot_keys} hottest keys": [result.hot for result in results],
        "All keys": [result.overall for result in results],
    }
    for title, group in groups.items():
        table.add_row(f"**{title}**", style="bold")
        for label, template in ROWS.items():
            table.add_row(label, *map(template.format, group))
    table.add_row("Keys resident, peak", *(f"{result.peak_keys:,}" for result in results))
    return table
