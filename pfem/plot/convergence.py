"""The evidence that the solver and the refinement have converged."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pfem.errors import InputError
from pfem.field import Z95
from pfem.plot.style import BLUE, GREY, INK, MARKERS, SERIES, SolutionLike, chart, legend_beside, literal, whole_decades

_ROUNDING = 1e-17  # of the largest residual: just under what double precision can show
_MARKED_STEPS = 40  # more markers would touch
_TICK_GAP = 0.3  # of the axis, which leaves room for labels of seven digits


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
    norms, policy = solution.result.solver.residuals, solution.result.case.solver.policy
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
    """Draw each bar that has a tolerance, as a multiple of that tolerance, on each mesh.

    Args:
        solution: What `pfem.solve` returns.
        ax: The axes to draw on, which are returned. By default, those of a new pyplot figure.

    Example:
        >>> import pfem
        >>> solution = pfem.solve("cases/nafems_t4.toml")
        >>> pfem.plot.refinement(solution).get_xlabel()
        'unknowns'
    """
    result = solution.result
    if not result.levels:
        raise InputError("The mesh was not refined, since the case asks for no tolerance. Give a quantity one.")
    ax, curves = chart(ax, "Refinement", "unknowns", "95% bar / tolerance"), []
    if tolerance := result.case.accuracy.tolerance:
        allowed = tolerance.absolute(float(np.ptp(result.field.values))) or np.nan
        curves.append(("the field", np.array([level.field_std for level in result.levels]) / allowed))
    for name, spec in result.case.quantities.items():
        if spec.tolerance and (value := result.levels[-1].quantities[name].mean) is not None:
            stds = np.array([level.quantities[name].std for level in result.levels], dtype=float)
            curves.append((literal(name, 20), stds / (spec.tolerance.absolute(value) or np.nan)))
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
    legend_beside(ax)
    return ax
