"""Charts of a comparison of policies."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from pfem.plot.layout import Band
from pfem.plot.sheets import key
from pfem.plot.style import BLUE, INK, ORANGE, chart
from pfem.plot.ticks import decade_ticks, whole_decades
from pfem.studies.spectrum import Spectrum

Rows = Sequence[Mapping[str, Any]]

_CURVES: dict[str, dict[str, Any]] = {
    "true_error": {"label": "true error", "color": INK, "linewidth": 2.6},
    "lookahead_std": {"label": "claimed by the look-ahead", "color": ORANGE, "linewidth": 1.4},
    "conditioned_std": {"label": "claimed by the conditioned prior", "color": BLUE, "linestyle": "--"},
}
_LAST_DROP = 1000  # The chart follows a last fall by up to this factor.
_ROUNDING = 1e-16  # Below this share of the first error, a curve is noise.
_MARKED_STEPS = 12  # More markers would touch in a small chart.
_LARGE_MARKS = 99  # More eigenvalues need small markers to stay apart.
_LINEAR_RANKS = 50  # With more, a linear axis would hide the smallest eigenvalues.


def convergence(rows: Rows) -> list[Band]:
    """Draw each policy's true and claimed errors against the step, all on the same scales."""
    policies = list(dict.fromkeys(row["policy"] for row in rows))
    charts = [partial(_errors, rows, policy) for policy in policies]
    lines = 1 + (len(charts) > 3)
    band = Band(charts + [Axes.set_axis_off] * (len(charts) % lines), 3 * lines, lines)
    return [band, *key([Line2D([], [], **style) for style in _CURVES.values()])]


def _errors(rows: Rows, policy: str, ax: Axes) -> None:
    chart(ax, policy, "step", "root mean square")
    steps, last = [row for row in rows if row["policy"] == policy], max(row["step"] for row in rows)
    every = np.array([[row[name] for name in _CURVES] for row in rows])
    # A last step that falls to rounding level leaves the chart, so that the others stay legible.
    earlier = every[[row["step"] > 0 for row in rows[1:]] + [False]]
    lowest = max(every.min(), earlier.min(initial=every.max()) / _LAST_DROP, _ROUNDING * rows[0]["true_error"])
    for name, style in _CURVES.items():
        values = np.clip([row[name] for row in steps], 1e-6 * lowest, None)
        ax.semilogy(
            [row["step"] for row in steps], values, marker="o" if last <= _MARKED_STEPS else "", markersize=3.5, **style
        )
    ax.set(xlim=(-0.03 * last, 1.03 * last or 1), ylim=(lowest / 1.5, every.max() * 1.5))
    whole_decades(ax.yaxis)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))


def eigenvalues(spectrum: Spectrum) -> list[Band]:
    def draw(ax: Axes) -> None:
        title = f"The spectrum of A, with a condition number of {spectrum.condition_text}"
        chart(ax, title, "rank, from the smallest", "eigenvalue")
        ranks, values, exact = spectrum.ranks, spectrum.values, spectrum.exact
        ax.semilogy(
            ranks[:exact],
            values[:exact],
            "o",
            color=BLUE,
            markersize=4 if exact < _LARGE_MARKS else 2,
            label="computed",
        )
        whole_decades(ax.yaxis)
        if len(ranks) > exact:
            ax.plot(ranks[exact - 1 :], values[exact - 1 :], "--", color=BLUE, label="estimated")
            ax.set_ylim(top=10 ** np.ceil(np.log10(1.2 * values[-1])))
            ax.legend(frameon=False, loc="upper left")
        if ranks[-1] > _LINEAR_RANKS:
            ax.set_xscale("log")
            decade_ticks(ax.xaxis)
        else:
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))

    return [Band([draw], 3.4)]
