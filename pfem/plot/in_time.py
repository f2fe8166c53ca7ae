"""A quantity against the time."""

import numpy as np
from matplotlib.axes import Axes

from pfem.errors import InputError, suggest
from pfem.field import Z95
from pfem.plot.style import BLUE, INK, SolutionLike, chart, literal, with_unit

_MARKED = 40  # outputs; more markers would touch
_UNEVEN = 100  # the ratio of the last gap between outputs to the first, from which the axis is logarithmic


def history(solution: SolutionLike, name: str, ax: Axes | None = None, *, centred: bool = False) -> Axes:
    """Draw the course of a quantity in time, with its 95% band.

    Args:
        solution: What `pfem.solve` returns, for a case with `[time]`.
        name: The quantity. Its own `time` or `over_time` is not applied.
        ax: The axes to draw on, which are returned. By default, those of a new pyplot figure.
        centred: Take the mean away, to show a narrow band.

    Example:
        >>> import pfem
        >>> pfem.plot.history(pfem.solve("cases/nafems_t3.toml"), "T").get_xlabel()
        't (s)'
    """
    course = solution.result.history
    if course is None:
        raise InputError("The case has no [time], so its quantities have no history.")
    if name not in course.means:
        raise InputError(f"The case has no quantity '{name}'. {suggest(name, course.means)}")
    spec, times, mean = solution.result.case.quantities[name], course.times, course.means[name] * (not centred)
    unit = literal(spec.unit) if spec.over_time not in ("integral", "lag") else ""
    ax = chart(
        ax,
        "Its band, about the mean" if centred else literal(name),
        with_unit("t", solution.result.case.output.time_unit),
        unit,
    )
    ax.plot(times, mean, "o-" if len(times) <= _MARKED else "-", color=BLUE, linewidth=1.4, markersize=3, label="mean")
    half = Z95 * course.stds[name]
    ax.fill_between(times, mean - half, mean + half, color=BLUE, alpha=0.2, linewidth=0, label="95% band")
    readings = [
        (sensor["time"], sensor["reading"])
        for sensor in solution.summary.get("sensors", [])
        if "time" in sensor and spec.point and not spec.of and tuple(sensor["point"]) == spec.point
    ]
    if readings and not centred:
        ax.plot(*np.transpose(readings), "s", color=INK, markersize=4.5, fillstyle="none", label="readings")
    ax.ticklabel_format(scilimits=(-3, 5), useMathText=True)
    gaps = np.diff(times)
    if len(gaps) > 1 and times[0] > 0 and gaps[-1] >= _UNEVEN * gaps[0]:
        ax.set_xscale("log")
    if not centred:
        ax.legend(frameon=False, fontsize="small")
    return ax
