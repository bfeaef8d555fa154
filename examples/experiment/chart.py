"""The figures as a chart: loads over time above, and what each set-up saves and costs below."""

from collections.abc import Callable
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from .parameters import Parameters
from .results import Result

#: One for each set-up, told apart by colour-blind readers too.
COLOURS = ["#c8553d", "#d99a2b", "#8a7fb0", "#5aa9d6", "#14629b"]
INK, FAINT = "#22272e", "#656d76"

#: A panel's title, its figure, and how that is written.
Panel = tuple[str, Callable[[Result], float], str]
HOT_PANELS: list[Panel] = [
    ("Database loads", lambda result: result.hot.loads, "{:,.0f}"),
    ("Read p99", lambda result: result.hot.p99_ms, "{:.0f} ms"),
    ("Oldest value served", lambda result: result.hot.oldest_s, "{:.0f} s"),
    ("Redis commands per read", lambda result: result.hot.commands_per_read, "{:.2f}"),
]
OVERALL_PANELS: list[Panel] = [
    ("Database loads", lambda result: result.overall.loads, "{:,.0f}"),
    ("Loads in the worst second", lambda result: result.overall.worst_second, "{:,.0f}"),
    ("Keys resident, peak", lambda result: result.peak_keys, "{:,.0f}"),
    ("Redis commands per read", lambda result: result.overall.commands_per_read, "{:.2f}"),
]


def draw(parameters: Parameters, results: list[Result], path: Path) -> None:
    with rc_context({"font.size": 11, "text.color": INK, "axes.edgecolor": "#c9ced4", "axes.titlesize": 11}):
        figure = Figure(figsize=(11, 7.6), layout="constrained")
        figure.supxlabel(f"Lower is better. {parameters}.", fontsize=9, color=FAINT)
        grid = figure.add_gridspec(3, 1, height_ratios=[1.15, 1, 1], hspace=0.06)
        top, middle, bottom = (figure.add_subfigure(grid[row]) for row in range(3))
        hottest = f"the {parameters.hot_keys} hottest keys"
        timelines(headed(top, f"Database loads each second for {hottest}"), parameters, results)
        comparisons(headed(middle, hottest.capitalize()), HOT_PANELS, results)
        comparisons(headed(bottom, f"All {parameters.keys:,} keys"), OVERALL_PANELS, results)
        figure.savefig(path, dpi=150)


def headed(row: SubFigure, title: str) -> SubFigure:
    row.suptitle(title, x=0.005, horizontalalignment="left", fontsize=13, fontweight="bold")
    return row


def timelines(row: SubFigure, parameters: Parameters, results: list[Result]) -> None:
    panels = row.subplots(1, len(results), sharey=True)
    for axes, result, colour in zip(panels, results, COLOURS, strict=True):
        axes.axvspan(0, parameters.warm_up, color="#eef0f2", linewidth=0)
        axes.bar(range(parameters.end), result.hot.timeline, width=0.85, align="edge", color=colour)
        axes.set_title(result.name, color=colour, fontweight="bold", loc="left")
        axes.set_xlim(0, parameters.end)
        axes.xaxis.set_major_formatter("{x:g} s")
        axes.tick_params(labelsize=9, colors=FAINT, length=0)
        axes.spines[["top", "right", "left"]].set_visible(False)
    note = "shaded: warm-up from an\nempty cache, not counted"
    panels[-1].text(1, 0.95, note, transform=panels[-1].transAxes, ha="right", va="top", fontsize=8.5, color=FAINT)


def comparisons(row: SubFigure, panels: list[Panel], results: list[Result]) -> None:
    axes: Axes
    for axes, (title, figure_of, template) in zip(row.subplots(1, len(panels), sharey=True), panels, strict=True):
        values = [figure_of(result) for result in results]
        bars = axes.barh([result.name for result in results], values, height=0.72, color=COLOURS)
        axes.bar_label(bars, fmt=template, padding=4, fontsize=10)
        axes.set_title(title, loc="left", color=FAINT)
        axes.set(xlim=(0, max(values) * 1.4 or 1), ylim=(len(results) - 0.5, -0.5), xticks=[])
        axes.tick_params(length=0, labelcolor=INK)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
