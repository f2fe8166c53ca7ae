"""A quantity over the runs of a sweep."""

import json
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator

from pfem.errors import InputError, suggest
from pfem.io.output.tables import plain
from pfem.plot.style import INK, MARKERS, SERIES, chart, legend_beside, literal
from pfem.plot.ticks import scaled_ticks

Rows = Sequence[Mapping[str, Any]]

_COLUMNS = ("mean", "low", "high")
_MOST_ENTRIES = 12  # A legend with this many is no taller than its chart.
_LEVEL_CHARACTERS = 45  # Tick labels with this many in all fit side by side.
_LOG_SPAN = 30  # Values that span this ratio and crowd at the low end get a logarithmic axis.
_MARKED_POINTS = 40  # More markers of full size would touch.


def sweep(rows: Rows, quantity: str | None = None, ax: Axes | None = None, *, key: str | None = None) -> Axes:
    """Draw a quantity with its 95% bars against one varied key, with a curve for each setting of the other keys.

    Args:
        rows: What `pfem.sweep` returns.
        quantity: Its name. By default, the first that has a value.
        ax: The axes to draw on, which are returned. By default, those of a new pyplot figure.
        key: The key along the x axis. By default, the numeric one that takes the most values.

    Example:
        >>> import pfem
        >>> rows = pfem.sweep("cases/plate.toml", {"parameters.h": [10, 25]}, jobs=1, out=False)
        >>> pfem.plot.sweep(rows, "hottest").get_xlabel()
        'parameters.h'
    """
    if not isinstance(rows, Sequence) or not all(isinstance(row, Mapping) for row in rows):
        raise InputError(f"rows must be the list that pfem.sweep returns, not a {type(rows).__name__}.")
    names, keys = quantity_names(rows), list(takewhile(lambda column: column != "status", rows[0])) if rows else []
    quantity = names[0] if quantity is None and names else quantity or ""
    if quantity not in names:
        raise InputError(f"No run of the sweep gave a value for a quantity '{quantity}'. {suggest(quantity, names)}")
    if key is None:
        key = max(keys, key=lambda name: (_is_numeric(rows, name), len(_distinct(rows, name))))
    if key not in keys:
        raise InputError(f"The sweep does not vary '{key}'. {suggest(key, keys)}")
    ax = chart(ax, f"{literal(quantity)}, with 95% bars", literal(key), literal(quantity))
    others = [name for name in keys if name != key and len(_distinct(rows, name)) > 1]
    curves: dict[str, list[int]] = {}
    for index, row in enumerate(rows):
        curves.setdefault(", ".join(value_text(row[name]) for name in others), []).append(index)
    x, is_numeric = _places(ax, rows, key), _is_numeric(rows, key)
    mean, low, high = np.array([[row[f"{quantity}.{column}"] for row in rows] for column in _COLUMNS], dtype=float)
    reach = np.array([mean - low, high - mean]).clip(min=0)
    if not is_numeric:
        for index, members in enumerate(curves.values()):
            x[members] += 0.4 * ((index + 0.5) / len(curves) - 0.5)
    for index, (label, members) in enumerate(curves.items()):
        in_order = np.array(members)[np.argsort(x[members])]
        style = _style(index, len(curves), len(in_order), is_numeric)
        # A long legend lists only some curves. The colours run in order between them.
        is_listed = others and index in np.linspace(0, len(curves) - 1, _MOST_ENTRIES).round()
        ax.errorbar(
            x[in_order], mean[in_order], reach[:, in_order], label=literal(label, 30) if is_listed else None, **style
        )
    unmet = np.array([row["status"] == "unmet" for row in rows])
    if unmet.any():
        ax.plot(
            x[unmet], mean[unmet], "o", color=INK, markersize=11, markeredgewidth=0.7, fillstyle="none", label="not met"
        )
    if np.isnan(mean).any():
        lost, floor = np.unique(x[np.isnan(mean)]), ax.get_xaxis_transform()
        ax.plot(lost, 0 * lost, "x", color=INK, transform=floor, clip_on=False, zorder=3, label="no value")
    if others or unmet.any() or np.isnan(mean).any():
        legend_beside(
            ax, title="\n".join(literal(name, 30) for name in others), title_fontsize="small", alignment="left"
        )
    scaled_ticks(ax.yaxis, offset=False)
    if ax.get_xscale() == "log" and 0 < _LOG_SPAN * np.nanmin(low) <= np.nanmax(mean):
        ax.set_yscale("log")
    return ax


def quantity_names(rows: Rows) -> list[str]:
    """List the quantities that have a value in some run."""
    names = (key.removesuffix(".mean") for key in (rows[0] if rows else ()) if key.endswith(".mean"))
    return [
        name
        for name in names
        if any(all(row.get(f"{name}.{column}") is not None for column in _COLUMNS) for row in rows)
    ]


def distinct_answers(rows: Rows) -> list[list[str]]:
    """Group the quantities that are the same in every run, as two entries of a symmetric matrix are."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for name in quantity_names(rows):
        numbers = (row.get(f"{name}.{column}") for row in rows for column in _COLUMNS)
        groups.setdefault(tuple(map(value_text, numbers)), []).append(name)
    return list(groups.values())


def value_text(value: Any) -> str:
    value = plain(value)
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _distinct(rows: Rows, key: str) -> list[str]:
    return list(dict.fromkeys(value_text(row[key]) for row in rows))


def _is_numeric(rows: Rows, key: str) -> bool:
    return all(type(plain(row[key])) in (int, float) for row in rows) and len(_distinct(rows, key)) > 1


def _places(ax: Axes, rows: Rows, key: str) -> np.ndarray:
    """Return where each run stands along the axis, and set the axis up to suit."""
    if not _is_numeric(rows, key):
        places = {text: place for place, text in enumerate(_distinct(rows, key))}
        labels = [literal(text, 24) for text in places]
        slant: dict[str, Any] = (
            {"rotation": 30, "ha": "right"} if len(labels) * max(map(len, labels)) > _LEVEL_CHARACTERS else {}
        )
        step = len(labels) // 25 + 1
        ax.set_xticks(range(0, len(labels), step), labels[::step], **slant)
        ax.set_xlim(-0.5, len(labels) - 0.5)
        return np.array([places[value_text(row[key])] for row in rows], dtype=float)
    x = np.array([row[key] for row in rows], dtype=float)
    values = np.unique(x)
    if values[0] > 0 and values[-1] >= _LOG_SPAN * values[0] and np.median(values) < values[-1] / 4:
        ax.set_xscale("log")
    elif (x == x.round()).all():
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return x


def _style(index: int, curves: int, points: int, is_joined: bool) -> dict[str, Any]:
    if curves <= len(SERIES):
        colour, marker = SERIES[index], MARKERS[index]
    else:
        colour, marker = to_hex(colormaps["viridis"](0.92 * index / (curves - 1))), "o"
    is_sparse = points <= _MARKED_POINTS
    sizes = {"markersize": 5 if is_sparse else 1.5, "capsize": 3 * is_sparse, "linewidth": 1.2, "elinewidth": 1}
    # Hollow, so that curves that agree do not hide each other.
    fill = "none" if 1 < curves <= len(SERIES) else "full"
    return {"color": colour, "fillstyle": fill, "marker": marker, "linestyle": "-" if is_joined else "none", **sizes}
