"""A field along a straight line."""

import numpy as np
from numpy import ndarray

from pfem.case.schema import Line
from pfem.field import Field


def profile(field: Field, line: Line) -> dict[str, ndarray]:
    """Return the distance, coordinates, mean, std and 95% band, which are nan where the line leaves the mesh."""
    points = np.linspace(line.start, line.end, line.points)
    sites = field.space.locator.find(points)
    inside = sites.cells >= 0
    mean, std, low, high = np.full((4, line.points), np.nan)
    low[inside], high[inside] = field.interval_at(sites[inside])
    mean[inside], std[inside] = field.mean_at(sites[inside]), np.sqrt(field.variance_at(sites[inside]))
    place = {"distance": np.linalg.norm(points - points[0], axis=1), **dict(zip("xyz", points.T, strict=False))}
    return place | {"mean": mean, "std": std, "low": low, "high": high}
