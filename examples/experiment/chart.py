"""The figures as a chart: a row for each set-up, with its loads over time and then what it saves and costs."""

from collections.abc import Callable
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from .parameters import Event, Parameters
from .results import RESOLUTION, Result

#: One for each set-up: greys need no change of code, ambers need one, and blues are keepwarm.
COLOURS = ["#7d8590"] * 2 + ["#d0902a"] * 3 + ["#1f6fb0"] * 3
INK, FAINT, BAND = "#22272e", "#656d76", "#f1f3f5"

#: A column's title, its figure, and how that is written.
COLUMNS: list[tuple[str, Callable[[Result], float], str]] = [
    ("Database\nloads", lambda result: result.overall.loads, "{:,.0f}"),
    ("Read\np99", lambda result: result.overall.p99_ms, "{:,.0f} ms"),
    ("Mean age\nof a value", lambda result: result.overall.mean_age_s, "{:.1f} s"),
    ("Commands\nper read", lambda result: result.commands_per_read, "{:.2f}"),
    ("Redis\nmemory", lambda result: result.mean_memory_mb, "{:.1f} MB"),
]


def draw(parameters: Parameters, results: list[Result], path: Path) -> None:
    with rc_context({"font.size": 11, "text.color": INK, "axes.edgecolor": "#c9ced4", "axes.titlesize": 10.5}):
        figure = Figure(figsize=(13, 7.8), layout="constrained")
        note = f"Lower is better. Each column has its own scale, from zero.\n{parameters}"
        figure.supxlabel(note, fontsize=9.5, color=FAINT)
        grid = figure.add_gridspec(1, 2, width_ratios=[3, 2], wspace=0.03)
        left, right = (figure.add_subfigure(grid[side]) for side in range(2))
        timelines(headed(left, "Database loads in progress, and their peak"), parameters, results)
        totals(headed(right, "All four events, all keys"), results)
        figure.savefig(path, dpi=125)


def headed(part: SubFigure, title: str) -> SubFigure:
    part.suptitle(title, x=0.01, horizontalalignment="left", fontsize=13, fontweight="bold")
    return part


def timelines(part: SubFigure, parameters: Parameters, results: list[Result]) -> None:
    grid = part.subplots(len(results), len(Event))
    for column, (event, span) in zip(grid.T, parameters.events.items(), strict=True):
        column[0].set_title(f"{event}\n{span.end - span.begin:g} s", loc="left")
        highest = max(result.events[event].peak_loads for result in results)
        for axes, result, colour in zip(column, results, COLOURS, strict=True):
            loads = result.timeline[round(span.begin * RESOLUTION) : round(span.end * RESOLUTION)]
            axes.stairs(loads, fill=True, color=colour)
            peak = f"{result.events[event].peak_loads:,}"
            axes.text(0.02, 0.96, peak, transform=axes.transAxes, va="top", fontsize=10.5)
            axes.set(xlim=(0, len(loads)), ylim=(0, highest * 1.3 or 1), xticks=[], yticks=[], facecolor=BAND)
            axes.spines[:].set_visible(False)
    for axes, result, colour in zip(grid.T[0], results, COLOURS, strict=True):
        name = result.name.replace(", ", ",\n")
        axes.set_ylabel(name, rotation=0, ha="right", va="center", color=colour, weight="bold")


def totals(part: SubFigure, results: list[Result]) -> None:
    for column, (title, figure_of, template) in zip(part.subplots(len(results), len(COLUMNS)).T, COLUMNS, strict=True):
        column[0].set_title(title, loc="left")
        for axes, result, colour in zip(column, results, COLOURS, strict=True):
            bar(axes, figure_of(result), max(map(figure_of, results)), template, colour)


def bar(axes: Axes, value: float, longest: float, template: str, colour: str) -> None:
    axes.barh(0.3, value, height=0.28, color=colour)
    axes.text(0, 0.52, template.format(value), fontsize=10.5)
    axes.set(xlim=(0, longest or 1), ylim=(0, 1))
    axes.set_axis_off()
