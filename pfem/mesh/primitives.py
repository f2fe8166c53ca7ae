"""The planes and the round walls that a mesh was drawn with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray


@dataclass(frozen=True, eq=False)
class Plane:
    """The part of a plane that lies in a box."""

    normal: ndarray
    point: ndarray
    bounds: ndarray  # (dim, 2)

    def level(self, points: ndarray) -> ndarray:
        """Return the signed distance of points (..., dim)."""
        return np.asarray((points - self.point) @ self.normal)

    def holds(self, points: ndarray, slack: float) -> ndarray:
        is_within = (points >= self.bounds[:, 0] - slack) & (points <= self.bounds[:, 1] + slack)
        return np.asarray(is_within.all(axis=-1) & (np.abs(self.level(points)) <= slack))

    @property
    def is_narrow(self) -> bool:
        """Whether it only places a point or a line, which need not lie on any wall."""
        return int(np.count_nonzero(np.ptp(self.bounds, axis=1) == 0)) >= min(len(self.point), 2)


@dataclass(frozen=True, eq=False)
class Round:
    """A circle or a sphere, or with a `span` from one end to the other, the mantle of a cylinder."""

    centre: ndarray
    radius: float
    span: ndarray | None = None

    def _parts(self, points: ndarray) -> tuple[ndarray, ndarray]:
        """Return the shares of the span, and the offsets from the axis."""
        offsets, span = points - self.centre, self.span
        shares = 0 * offsets[..., :1] if span is None else (offsets @ span / (span @ span))[..., None]
        return shares, offsets - shares * (0 if span is None else span)

    def level(self, points: ndarray) -> ndarray:
        return np.asarray(np.linalg.norm(self._parts(points)[1], axis=-1) - self.radius)

    def distances(self, points: ndarray) -> ndarray:
        """Return the distances as shares of the radius, which are infinite past the ends."""
        is_between = np.abs(self._parts(points)[0][..., 0] - 0.5) <= 0.5 + 1e-6
        return np.where(is_between, np.abs(self.level(points)) / self.radius, np.inf)

    def carried_to(self, other: "Round", points: ndarray) -> ndarray:
        """Return where points go as this shape becomes the other."""
        shares, offsets = self._parts(points)
        along = 0 if other.span is None else shares * other.span
        return np.asarray(other.centre + along + offsets * (other.radius / self.radius))


Primitive = Plane | Round


def faces_of_box(box: Sequence[Sequence[float]] | ndarray, axes: Sequence[int] | None = None) -> Iterator[Plane]:
    """Yield the faces across some axes, or all. A box may be flat, or a point.

    >>> [plane.point.tolist() for plane in faces_of_box([[0, 2]])]
    [[0.0], [2.0]]
    """
    whole = np.array(box, dtype=float)
    for axis in range(len(whole)) if axes is None else axes:
        for end in whole[axis]:
            bounds = whole.copy()
            bounds[axis] = end
            yield Plane(np.eye(len(whole))[axis], bounds[:, 0], bounds)


def faces_of_chain(corners: Sequence[Sequence[float]], heights: Sequence[float] | None) -> Iterator[Plane]:
    """Yield the segments of a line through some corners and the corners themselves, or their prisms."""
    points, upright = np.array(corners, dtype=float), np.reshape(heights or (), (-1, 2))
    for pair in np.stack([points[:-1], points[1:]], axis=1):
        bounds, (x, y) = np.vstack([np.sort(pair.T), upright]), pair[1] - pair[0]
        normal = np.array([y, -x, 0][: len(bounds)]) / (np.hypot(x, y) or 1)
        yield Plane(normal if x or y else np.eye(len(bounds))[0], np.append(pair[0], upright[:, 0]), bounds)
    for point in points:
        yield from faces_of_box(np.vstack([np.column_stack([point, point]), upright]), (0, 1))
    if heights:
        yield from faces_of_box(np.vstack([np.percentile(points, [0, 100], axis=0).T, upright]), (2,))


def faces_of_cylinder(start: Sequence[float], end: Sequence[float], radius: float) -> Iterator[Primitive]:
    ends = np.array([start, end], dtype=float)
    yield Round(ends[0], radius, span := ends[1] - ends[0])
    yield from (Plane(span / np.linalg.norm(span), one, np.add.outer(one, [-radius, radius])) for one in ends)
