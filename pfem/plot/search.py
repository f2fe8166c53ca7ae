"""The search for a design: the way from each start, on coarse meshes, and the design that was found."""

from functools import partial

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from pfem.plot.layout import Drawing
from pfem.plot.style import GREY, INK, SERIES, chart, literal
from pfem.studies.records import DesignRecord, TrialRecord

_OBJECTIVE = ""  # No parameter has this name.


def search_charts(design: DesignRecord) -> list[Drawing]:
    """Draw two varied parameters against each other, and any other number of them step by step, as the objective is."""
    names = list(design["ranges"])
    axes: list[tuple[str | None, str]]
    axes = [(names[0], names[1])] if len(names) == 2 else [(None, name) for name in names]
    axes += [(None, _OBJECTIVE)] * (design["objective"] not in (None, *names))
    return [partial(_draw, design, *pair) for pair in axes]


def search_key(design: DesignRecord) -> list[Artist]:
    entries: list[Artist] = [
        Line2D([], [], color=colour, marker="o", markersize=4.5, label=f"start {number}")
        for number, colour in enumerate(SERIES[: len(design["searches"])], 1)
    ]
    if not all(trial["is_feasible"] for path in design["searches"] for trial in path):
        entries.append(
            Line2D([], [], color=GREY, marker="o", mfc="white", linestyle="none", label="fails a requirement")
        )
    return [*entries, Line2D([], [], color=INK, marker="*", markersize=10, linestyle=":", label="the design")]


def _value(trial: TrialRecord, name: str) -> float:
    return (trial["objective"] or 0) if name == _OBJECTIVE else trial["parameters"][name]


def _draw(design: DesignRecord, across: str | None, up: str, ax: Axes) -> None:
    label, found = literal(up or design["objective"] or "", 30), design["found"]
    title = f"{label}, to be {design['aim']}d" if up == _OBJECTIVE else "The search, in the ranges" if across else label
    chart(ax, title, literal(across or "step"), label)
    for number, path in enumerate(design["searches"]):
        x = [_value(trial, across) if across else step for step, trial in enumerate(path)]
        y, colour = [_value(trial, up) for trial in path], SERIES[number % len(SERIES)]
        ax.plot(x, y, color=colour, linewidth=1.1)
        fills = [colour if trial["is_feasible"] else "white" for trial in path]
        ax.scatter(x, y, 24, fills, edgecolors=colour, zorder=3, clip_on=False)
    if across:
        ax.plot(_value(found, across), _value(found, up), "*", color=INK, markersize=12, zorder=4, clip_on=False)
        ax.set_xlim(design["ranges"][across])
    else:
        ax.axhline(_value(found, up), color=INK, linestyle=":", clip_on=False)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if up != _OBJECTIVE:
        ax.set_ylim(design["ranges"][up])
