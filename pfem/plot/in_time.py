"""Quantities and readings against the time."""

import numpy as np
from matplotlib.axes import Axes

from pfem.base.expressions.syntax import SOLUTION
from pfem.errors import InputError, suggest
from pfem.field import Z95
from pfem.plot.given import solved
from pfem.plot.style import BLUE, INK, MARKERS, SERIES, SolutionLike, chart, field_label, literal, sensed, with_unit
from pfem.plot.ticks import decade_ticks, scaled_ticks

_MARKED = 40  # With more outputs, the markers would touch.
_CROWDED = 25  # Times crowd if the last is this many times their lower quartile. Even spacing gives 4.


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
    course = solved(solution).result.history
    if course is None:
        raise InputError("The case has no [time], so its quantities have no history.")
    if name not in course.means:
        raise InputError(f"The case has no quantity '{name}'. {suggest(name, course.means)}")
    spec, times, mean = solution.result.case.quantities[name], course.times, course.means[name] * (not centred)
    own = solution.result.case.of_field(spec.field or SOLUTION)
    output = own.output
    is_level = not spec.of and spec.kind in ("point", "average", "min", "max")
    unit = (spec.unit if spec.over_time not in ("integral", "lag") else "") or output.unit * is_level
    own_name = f"rate of {name}" if spec.over_time == "integral" else name
    label = literal(output.name if is_level else own_name, 24) + " - mean" * centred
    title = "Its band, about the mean" if centred else literal(name)
    ax = chart(ax, title, with_unit("t", output.time_unit), with_unit(label, unit))
    ax.plot(times, mean, "o-" if len(times) <= _MARKED else "-", color=BLUE, linewidth=1.4, markersize=3, label="mean")
    half = Z95 * course.stds[name]
    ax.fill_between(times, mean - half, mean + half, color=BLUE, alpha=0.2, linewidth=0, label="95% band")
    readings = [
        (sensor["time"], sensor["reading"])
        for sensor in solution.summary.get("sensors", [])
        if own.measurements and "time" in sensor and spec.point and not spec.of and tuple(sensor["point"]) == spec.point
    ]
    if readings and not centred:
        ax.plot(*np.transpose(readings), "s", color=INK, markersize=4.5, fillstyle="none", label="readings")
    _set_ticks(ax, times)
    if not centred:
        ax.legend(frameon=False, fontsize="small")
    return ax


def readings(solution: SolutionLike, ax: Axes | None = None) -> Axes:
    """Draw the readings at each place, with a line through what the fitted model predicts for them."""
    model, places = sensed(solution.result.model), dict[tuple[float, ...], list[dict]]()
    for sensor in sorted(solution.summary["sensors"], key=lambda sensor: sensor["time"]):
        places.setdefault(tuple(sensor["point"]), []).append(sensor)
    title = "Readings, and the fitted model" + f" ({len(SERIES)} of {len(places)} places)" * (len(places) > len(SERIES))
    ax = chart(ax, title, with_unit("t", model.case.output.time_unit), field_label(model))
    for (point, sensors), colour, marker in zip(places.items(), SERIES, MARKERS, strict=False):
        times, read, fitted = ([sensor[key] for sensor in sensors] for key in ("time", "reading", "prediction"))
        names = {sensor.get("name") for sensor in sensors}
        name = (names.pop() if len(names) == 1 else None) or f"at {', '.join(f'{x:g}' for x in point)}"
        ax.plot(times, fitted, ".-", color=colour, linewidth=1, markersize=2)
        ax.plot(times, read, marker, color=colour, markersize=4.5, fillstyle="none", label=literal(name, 24))
    _set_ticks(ax, np.unique([sensor["time"] for sensor in solution.summary["sensors"]]))
    ax.legend(handles=ax.lines[1::2], frameon=False, fontsize="small")
    return ax


def _set_ticks(ax: Axes, times: np.ndarray) -> None:
    """Set the ticks, on a logarithmic time axis if these ascending times would crowd a linear one."""
    scaled_ticks(ax.xaxis)
    scaled_ticks(ax.yaxis)
    if times[0] > 0 and _CROWDED * np.quantile(times, 0.25) <= times[-1]:
        ax.set_xscale("log")
        decade_ticks(ax.xaxis)
