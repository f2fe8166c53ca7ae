"""The field, or an expression over it, along a straight line."""

import numpy as np
from numpy import ndarray

from pfem.base.expressions.syntax import SOLUTION
from pfem.case.schema import Line
from pfem.studies.derived_field import DerivedField, PointStatistics
from pfem.studies.result import Result


def profile(result: Result, line: Line) -> dict[str, ndarray]:
    """Return the columns of a line's table. Its statistics are nan where the line leaves the mesh."""
    field, points = result.of_field(line.field or SOLUTION).field, np.linspace(line.start, line.end, line.points)
    sites = field.space.locator.find(points)
    inside, columns = sites.cells >= 0, np.full((len(PointStatistics._fields), line.points), np.nan)
    sites = sites[inside]
    if line.of and (fitted := result.inputs.get(line.of.text.strip())):
        columns[:, inside] = fitted.mean(points[inside]), fitted.std(points[inside]), *fitted.interval(points[inside])
    elif line.of:
        columns[:, inside] = DerivedField(result.model, field, line.of).statistics(sites)
    else:
        columns[:, inside] = field.mean_at(sites), np.sqrt(field.variance_at(sites)), *field.interval_at(sites)
    place = {"distance": np.linalg.norm(points - points[0], axis=1), **dict(zip("xyz", points.T, strict=False))}
    return place | PointStatistics(*columns)._asdict()
