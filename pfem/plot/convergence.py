"""The evidence that the solver and the refinement have converged."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pfem.errors import InputError
from pfem.field import Z95
from pfem.plot.given import solved
from pfem.plot.style import BLUE, GREY, INK, MARKERS, SERIES, SolutionLike, chart, legend_beside, literal
from pfem.plot.ticks import whole_decades
from pfem.studies.goals import goals_of
from pfem.studies.result import Result

_ROUNDING = 1e-17  # This share of the largest residual is just under what double precision can show.
_MARKED_STEPS = 40  # More markers would touch.
_TICK_GAP = 0.3  # This share of the axis leaves room for labels of seven digits.


def residuals(solution: SolutionLike, ax: Axes | None = None) -> Axes:
    """Draw the solver's residual at each step, on the last mesh.

    Args:
        solution: What `pfem.solve` returns.
        ax: The axes to draw on, which are returned. By default, those of a new pyplot figure.

    Example:
        >>> import pfem
        >>> solution = pfem.solve("cases/plate.toml")
        >>> pfem.plot.residuals(solution).get_ylabel()
        'residual norm'
    """
    norms, policy = solved(solution).result.solver.residuals, solution.result.case.solver.policy
    ax = chart(ax, f"Solver ({policy})", "step", "residual norm")
    if norms.any():
        # An exact zero has no place on this scale, and means no more than rounding level.
        ax.semilogy(
            norms.clip(min=_ROUNDING * norms.max()),
            "o-" if len(norms) < _MARKED_STEPS else "-",
            color=BLUE,
            markersize=3.5,
        )
        whole_decades(ax.yaxis)
    else:
        ax.text(0.5, 0.5, "no residual from the start", ha="center", color=GREY, transform=ax.transAxes)
        ax.set_yticks([])
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return ax


def refinement(solution: SolutionLike, ax: Axes | None = None) -> Axes:
    """Draw the numerical error of all that has a tolerance, as a multiple of that tolerance, on each mesh.

    Args:
        solution: What `pfem.solve` returns.
        ax: The axes to draw on, which are returned. By default, those of a new pyplot figure.

    Example:
        >>> import pfem
        >>> solution = pfem.solve("cases/nafems_t4.toml")
        >>> pfem.plot.refinement(solution).get_xlabel()
        'unknowns'
    """
    result = solved(solution).result
    if not result.levels:
        raise InputError("The mesh was not refined, since the case asks for no tolerance. Give a quantity one.")
    ax, curves = chart(ax, "Refinement", "unknowns", "95% error / tolerance"), []
    for name, allowed in allowed_bars(result).items():
        stds = [level.field_std if name is None else level.quantities[name].std for level in result.levels]
        label = "the field" if name is None else literal(name, 20)
        curves.append((label, np.array(stds, dtype=float) / (allowed or np.nan)))
    unknowns = [max(level.unknowns, 1) for level in result.levels]
    curves.sort(key=lambda curve: -np.nan_to_num(curve[1][-1]))
    for index, (label, ratios) in enumerate(curves[: len(SERIES)]):
        ax.plot(unknowns, Z95 * ratios, marker=MARKERS[index], color=SERIES[index], markersize=4, label=label)
    for index, (_, ratios) in enumerate(curves[len(SERIES) :]):
        label = f"{len(curves) - len(SERIES)} more" * (not index)
        ax.plot(unknowns, Z95 * ratios, ".-", color="#b8bfc8", linewidth=0.8, zorder=1.5, label=label)
    ax.axhline(1, color=INK, linewidth=1, linestyle="--", label="tolerance")
    ax.set_yscale("log", nonpositive="mask")
    ax.set_xscale("log")
    whole_decades(ax.yaxis)
    ticks = unknowns[-1:]
    for count in reversed(unknowns):
        ticks += [count] * bool(np.log(ticks[-1] / count) > _TICK_GAP * np.log(unknowns[-1] / unknowns[0]))
    ax.set_xticks(ticks, [f"{count:,}" for count in ticks])
    ax.set_xticks([], minor=True)
    _mark_degrees(ax, unknowns, [level.degree for level in result.levels])
    legend_beside(ax)
    return ax


def allowed_bars(result: Result) -> dict[str | None, float]:
    """Return what each tolerance allows, with None for the field. A percentage is of the final answer."""
    field, quantities = result.field, result.quantities
    if result.case.uncertain and all("inputs" in one.parts for one in quantities.values() if one.mean is not None):
        from pfem.studies.propagation.shared_mesh import goals_over_inputs  # slow to import

        goals = goals_over_inputs(result.case, field, quantities, field.rms_stds().get("std_inputs", 0))
    else:
        goals = goals_of(result.case, field, quantities)
    return {goal.name: goal.allowed for goal in goals}


def _mark_degrees(ax: Axes, unknowns: list[int], degrees: list[int | None]) -> None:
    """Mark the first mesh of each degree, if there are several."""
    if len(set(degrees)) < 2:
        return
    style: dict[str, Any] = {"rotation": 90, "va": "bottom", "color": GREY, "size": "small", "in_layout": False}
    style["bbox"] = {"facecolor": "white", "linewidth": 0, "pad": 1}  # over the line of the tolerance
    for count, degree, before in zip(unknowns, degrees, [None, *degrees], strict=False):
        if degree != before:
            ax.axvline(count, color=GREY, linewidth=0.7, linestyle=":")
            ax.annotate(f"degree {degree}", (count, 0), (3, 4), ("data", "axes fraction"), "offset points", **style)
