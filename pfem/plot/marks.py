"""The places that a picture points out: probes, extremes and sensors."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression
from pfem.field import Z95
from pfem.io.output.digits import with_bar
from pfem.plot.style import INK, RED, SolutionLike, literal
from pfem.plot.subject import Subject

PLACED, PLACED_COLOUR = "P", "#7b1fa2"  # A sensor that is yet to be read has this marker and this colour.
_MOST_SENSORS = 300  # More would hide the map.
_MOST_READINGS = 40  # Up to this many are written beside their sensors.
_MOST_QUANTITIES = 30  # More labels would find no room.
_SAME = 2e-3  # An extreme within this share of the range of a quantity or a fixed value is shown already.


@dataclass(frozen=True, eq=False)
class Mark:
    point: ndarray  # in the mesh's axes
    text: str
    marker: str = "o"
    colour: str = INK
    reading: float | None = None  # of a sensor
    of: Expression | None = None  # what a quantity is taken of


def marks_of(solution: SolutionLike, subject: Subject) -> list[Mark]:
    """List the marks with the most important first, since a label that finds no room is left out."""
    return [
        *placed_marks(solution),
        *quantity_marks(solution),
        *_extremes(solution, subject.wet_values),
        *sensor_marks(solution),
    ]


def _in_mesh_axes(solution: SolutionLike, point: Any) -> ndarray:
    mesh, point = solution.result.model.mesh, np.array(point, dtype=float)
    return (
        point[: mesh.dim] if mesh.frame is None or len(point) < 3 else (point - mesh.frame.origin) @ mesh.frame.axes.T
    )


def quantity_marks(solution: SolutionLike) -> list[Mark]:
    """Mark the quantities that have a place, and are of the last field and not of an earlier one."""
    found = []
    for name, quantity in solution.result.quantities.items():
        spec = solution.result.case.quantities[name]
        point = spec.point or quantity.location
        if point and quantity.mean is not None and not (spec.derivative or spec.over_time) and spec.time is None:
            text = f"{literal(name, 20)} = {_rounded(quantity.mean, quantity.std or 0)} {literal(spec.unit, 14)}"
            marker = {"max": "^", "min": "v"}.get(spec.kind, "o")
            found.append(Mark(_in_mesh_axes(solution, point), text.strip(), marker, of=spec.of))
    return found[:_MOST_QUANTITIES]


def _rounded(value: float, std: float) -> str:
    """Write a value in four digits, or in fewer if the bar does not bear them out."""
    return min(f"{value:.4g}", re.sub(r"^\(| ± [^)]*\)?", "", with_bar(value, 2 * std)), key=len)


def _extremes(solution: SolutionLike, wet: ndarray) -> list[Mark]:
    result = solution.result
    problem, space, values = result.model.problem, result.field.space, result.field.values
    specs = result.case.quantities
    # The value at a point source is infinite, whatever the mesh makes of it.
    known = [*values[space.side_nodes(problem.fixed_sides).ravel()], *values[problem.source_vertices]]
    asked = [
        quantity
        for name, quantity in result.quantities.items()
        if (specs[name].point or quantity.location) and not specs[name].of and quantity.mean is not None
    ]
    found = []
    for word, node, marker in (("max", values.argmax(), "^"), ("min", values.argmin(), "v")):
        is_asked = any(
            getattr(spec, word) == ("all",) and not (spec.of or spec.over_time) and spec.time is None
            for spec in specs.values()
        )
        near = _SAME * np.ptp(values)
        is_shown = (np.abs(np.array(known) - values[node]) <= near).any() or any(
            abs((one.mean or 0) - values[node]) <= near + Z95 * (one.std or 0) * (not result.case.uncertain)
            for one in asked
        )
        if np.ptp(values) and np.isfinite(wet[node]) and not is_asked and not is_shown:
            value = _rounded(values[node], result.field.node_variance[node] ** 0.5)
            found.append(Mark(space.points[node], f"{word} {value} {literal(result.case.output.unit)}".strip(), marker))
    return found


def placed_marks(solution: SolutionLike) -> list[Mark]:
    return [
        Mark(_in_mesh_axes(solution, one["point"]), str(number), PLACED, PLACED_COLOUR)
        for number, one in enumerate(solution.summary.get("placement", ()), 1)
    ]


def sensor_marks(solution: SolutionLike) -> list[Mark]:
    """Mark the sensors with their readings, unless those are many or were taken at several times."""
    sensors = sorted(solution.summary.get("sensors", []), key=lambda sensor: not sensor["disagrees"])
    is_written = len(sensors) <= _MOST_READINGS and not solution.result.case.time
    return [
        Mark(
            _in_mesh_axes(solution, sensor["point"]),
            f"{sensor['reading']:.5g}" * is_written,
            "s",
            RED if sensor["disagrees"] else "#00506e",
            sensor["reading"],
        )
        for sensor in sensors[:_MOST_SENSORS]
    ]
