"""Which triangle each pixel sees. Matplotlib has no depth buffer, and is slow with a million polygons."""

import numpy as np
from numpy import ndarray

_TRIANGLES_AT_ONCE = 50_000  # This bounds the memory for their pixels.
_SLACK = 1e-6  # Triangles grow by this share of a pixel, so that rounding opens no crack between neighbours.
_SLIVER = 1e-3  # A triangle is a sliver if it is narrower than this share of a pixel.
_EDGE_ON = 1e-9  # A triangle covers nothing if twice its area, in pixels, is below this.


def nearest_triangles(corners: ndarray, shape: tuple[int, int]) -> tuple[ndarray, ndarray]:
    """Return images of the nearest triangle (-1 for none) and of its nearness.

    `corners` (triangles, 3, 3) are a column, a row and a nearness to the eye. Pixel centres are whole numbers.
    """
    seen, nearness = np.full(shape, -1, dtype=np.int32), np.full(shape, -np.inf)
    for first in range(0, len(corners), _TRIANGLES_AT_ONCE):
        triangles, pixels, near = _fragments(corners[first : first + _TRIANGLES_AT_ONCE], shape)
        np.maximum.at(nearness.ravel(), pixels, near)
        in_front = near == nearness.ravel()[pixels]
        seen.ravel()[pixels[in_front]] = first + triangles[in_front]
    return seen, nearness


def normals(corners: ndarray) -> ndarray:
    """Return normals that are as long as twice the triangles' areas."""
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])


def barycentric(corners: ndarray, points: ndarray) -> ndarray:
    """Return the weights (n, 3) of the corners (n, 3, 2) that give the points (n, 2), or nearby ones inside."""
    x, y = (corners - points[:, None]).T
    areas = x[[1, 2, 0]] * y[[2, 0, 1]] - x[[2, 0, 1]] * y[[1, 2, 0]]
    weights = (areas / areas.sum(axis=0)).clip(min=0)
    return (weights / weights.sum(axis=0)).T


def _fragments(corners: ndarray, shape: tuple[int, int]) -> tuple[ndarray, ndarray, ndarray]:
    """List each pair of a triangle and a pixel in it, with the nearness. Triangles are cut into rows first."""
    normal = normals(corners)
    facing = np.flatnonzero(np.abs(normal[:, 2]) > _EDGE_ON)
    x, y, z = corners[facing].T
    owner, row = _whole_numbers(y.min(axis=0), y.max(axis=0), shape[0])
    x, y, z = x[:, owner], y[:, owner], z[0, owner]
    with np.errstate(divide="ignore", invalid="ignore"):
        rise = y[[1, 2, 0]] - y
        along = (row - y) / rise
        crossings = np.where(np.abs(along - 0.5) <= 0.5 + _SLACK / np.abs(rise), along.clip(0, 1), np.nan)
        crossings = x + np.where(rise == 0, np.nan, crossings) * (x[[1, 2, 0]] - x)
    span, column = _whole_numbers(np.fmin.reduce(crossings), np.fmax.reduce(crossings), shape[1])
    a, b, c = normal[facing[owner]].T
    at_left_edge = z + (a * x[0] - b * (row - y[0])) / c
    # A pixel just beside a sliver has no sure place along it, so a neighbour that holds the pixel too comes first.
    at_left_edge -= _SLACK * (np.abs(c) < _SLIVER * (np.ptp(x, axis=0) + np.ptp(y, axis=0)))
    return facing[owner][span], row[span] * shape[1] + column, at_left_edge[span] - (a / c)[span] * column


def _whole_numbers(low: ndarray, high: ndarray, stop: int) -> tuple[ndarray, ndarray]:
    """List the whole numbers from 0 to `stop` - 1 in each interval, as the interval and the number."""
    first, last = np.ceil(low - _SLACK).clip(min=0), np.floor(high + _SLACK).clip(max=stop - 1)
    counts = np.nan_to_num(last - first + 1).clip(min=0).astype(int)
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + (np.nan_to_num(first).astype(int) + counts - counts.cumsum())[owner]
