"""Charts of a solution's summary: what the bars are made of, and what the sensors say."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pfem.errors import InputError, suggest
from pfem.field import Z95
from pfem.io.output.inputs import leading_input
from pfem.io.output.wording import parts_of, quantity_text
from pfem.plot.convergence import allowed_bars
from pfem.plot.given import solved
from pfem.plot.style import (
    BLUE,
    GREY,
    INK,
    RED,
    SKY,
    SolutionLike,
    chart,
    legend_beside,
    literal,
    part_look,
    sensed,
    with_unit,
)
from pfem.plot.ticks import whole_decades

MOST_ROWS = 30  # This many fit on a page.
_CROWD = 200  # More sensors overlap, so their bars are drawn faint.
_MOST_NAMED = 8  # More labels would hide the points.


def budget(solution: SolutionLike, ax: Axes | None = None) -> Axes:
    """Draw each quantity's value, and the 95% half-width from each source of error as a share of it.

    Args:
        solution: What `pfem.solve` returns.
        ax: The axes to draw on, which are returned. By default, those of a new pyplot figure.

    Example:
        >>> import pfem
        >>> solution = pfem.solve("cases/plate.toml")
        >>> pfem.plot.budget(solution).get_title("left")
        'Error budget'
    """
    entries = dict(list(solved(solution).summary["quantities"].items())[:MOST_ROWS])
    if not entries:
        raise InputError("The case has no [quantities], so there is no budget to draw. Add one.")
    more = f" of the first {MOST_ROWS} quantities" * (len(solution.summary["quantities"]) > MOST_ROWS)
    ax = chart(ax, f"Error budget{more}", "95% half-width, as a share of the value")
    marks: dict[str, list[tuple[float, int]]] = {}
    allowed, tolerances = [], allowed_bars(solution.result)
    for row, (name, entry) in enumerate(entries.items()):
        if not entry["std"]:
            continue
        # A value that its bar cannot tell from zero is no scale.
        size = max(abs(entry["mean"]), Z95 * entry["std"])
        for part, std in parts_of(entry).items():
            marks.setdefault(part, []).append((Z95 * std / size if std else np.nan, row))
        if name in tolerances:
            allowed.append((tolerances[name] / size, row))
    for part, points in marks.items():
        colour, marker = part_look(part)
        ax.plot(*np.transpose(points), marker, color=colour, markersize=5.5, label=part)
    if allowed:
        ax.plot(*np.transpose(allowed), "|", color=INK, markersize=11, markeredgewidth=1.5, label="tolerance")
    if marks:
        ax.set_xscale("log")
        whole_decades(ax.xaxis)
        legend_beside(ax)
    else:
        ax.set_xticks([])
    _name_rows(ax, [answer(name, entry) for name, entry in entries.items()])
    return ax


def answer(name: str, entry: dict[str, Any]) -> str:
    if entry["mean"] is None:
        return f"{literal(name, 24)} diverges"
    return f"{literal(name, 24)} = {quantity_text(entry)} {literal(entry.get('unit', ''), 14)}".strip()


def sobol(solution: SolutionLike, quantity: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the share of a quantity's variance that each uncertain input explains: alone, and with the others.

    Args:
        solution: What `pfem.solve` returns.
        quantity: Its name. By default, the first that the inputs move.
        ax: The axes to draw on, which are returned. By default, those of a new pyplot figure.

    Example:
        >>> import pfem
        >>> h = {"distribution": "uniform", "low": 20, "high": 30}
        >>> solution = pfem.solve(pfem.load_case("cases/plate.toml", {"parameters.h": h}), jobs=1)
        >>> pfem.plot.sobol(solution, "hottest").get_title("left")
        'Sobol indices of hottest'
    """
    found = sobol_indices(solved(solution).summary)
    if not found:
        raise InputError("No quantity has Sobol indices. They need uncertain inputs, and a quantity that they move.")
    quantity = next(iter(found)) if quantity is None else quantity
    if quantity not in found:
        raise InputError(f"'{quantity}' has no Sobol indices. {suggest(quantity, found)}")
    ranked = sorted(found[quantity].items(), key=lambda item: -item[1]["total"])[:MOST_ROWS]
    ax = chart(ax, f"Sobol indices of {literal(quantity, 24)}", "share of the variance from the inputs")
    for key, colour, height, label in (("total", SKY, 0.7, "total"), ("first", BLUE, 0.36, "alone")):
        ax.barh(range(len(ranked)), [indices[key] for _, indices in ranked], height, color=colour, label=label)
    ax.set_xlim(left=0)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    _name_rows(ax, [literal(name, 24) for name, _ in ranked])
    ax.grid(False, axis="y")
    legend_beside(ax)
    return ax


def sobol_indices(summary: dict[str, Any]) -> dict[str, dict[str, dict[str, float]]]:
    """Return the indices of the quantities that have any."""
    return {name: entry["sobol"] for name, entry in summary["quantities"].items() if leading_input(entry)}


def sensors(solution: SolutionLike, ax: Axes | None = None, *, centred: bool = False) -> Axes:
    """Draw readings against predictions, each with its 95% bar.

    Args:
        solution: What `pfem.solve` returns.
        ax: The axes to draw on, which are returned. By default, those of a new pyplot figure.
        centred: Draw each reading less what the other sensors expect of it.

    Example:
        >>> import pfem
        >>> solution = pfem.solve("cases/plate_sensors.toml")
        >>> pfem.plot.sensors(solution).get_ylabel()
        'reading (°C)'
    """
    entries = solved(solution).summary.get("sensors")
    if not entries:
        raise InputError("The case has no [measurements], so there are no sensors to draw.")
    keys = ("row", "reading", "noise", "disagrees", "expected" if centred else "prediction")
    row, reading, noise, disagrees, prediction = (np.array([entry[key] for entry in entries], float) for key in keys)
    std, unit = (
        np.array([entry[f"{keys[-1]}_std"] for entry in entries]),
        sensed(solution.result.model).case.output.unit,
    )
    if centred:
        ax = chart(ax, "Each against what the others expect", "row of the file", with_unit("reading - expected", unit))
        x, y, bars = row, reading - prediction, {"yerr": Z95 * std}
        ax.axhline(0, color=GREY, linewidth=0.8)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    else:
        ax = chart(ax, "Sensors against predictions", with_unit("prediction", unit), with_unit("reading", unit))
        x, y, bars = prediction, reading, {"xerr": Z95 * std, "yerr": Z95 * noise}
        ax.axline((x[0], x[0]), slope=1, color=GREY, linewidth=0.8)
    size, is_crowded = np.clip(40 / len(x) ** 0.5, 1.5, 4.5), len(x) > _CROWD
    for chosen, colour, label in ((disagrees == 0, BLUE, "agrees"), (disagrees == 1, RED, "disagrees")):
        if chosen.any():
            style: dict[str, Any] = {key: bar[chosen] for key, bar in bars.items()}
            style |= {"ecolor": (colour, 0.1 if is_crowded else 0.6), "elinewidth": 1, "rasterized": is_crowded}
            ax.errorbar(x[chosen], y[chosen], fmt="o", color=colour, markersize=size, label=label, **style)
    for index in np.flatnonzero(disagrees)[:_MOST_NAMED]:
        name = literal(entries[index]["name"] or f"row {row[index]:.0f}", 20)
        ax.annotate(name, (x[index], y[index]), (5, 3), textcoords="offset points", color=RED, size="small")
    if disagrees.any() and not centred:
        ax.legend(frameon=False, fontsize="small")
    return ax


def _name_rows(ax: Axes, names: list[str]) -> None:
    ax.set_yticks(range(len(names)), names, color=INK)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
