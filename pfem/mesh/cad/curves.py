"""Plane curves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import comb

import numpy as np
from numpy import ndarray

XY = tuple[float, float]
_CHORDS = 16  # to a curve, where a chain of them need only be roughly right
_MOST_CHORDS = 512  # to a curve, where they must follow it closely
FIT_DEGREE = 9  # of the Bézier curves that stand for ellipses and rational splines
_FIT = 1e-11  # of its length: how closely such a curve follows the true one
_NEWTON_STEPS = 5  # to the nearest point of a Bézier curve, from the nearest of its chords


@dataclass(frozen=True)
class Curve:
    """A circular arc through three points, or else a Bézier curve: with two points, a straight line."""

    points: tuple[XY, ...]
    is_arc: bool = False

    @classmethod
    def through(cls, points: ndarray, is_arc: bool = False) -> "Curve":
        return cls(tuple((x, y) for x, y in points.tolist()), is_arc)

    @property
    def is_straight(self) -> bool:
        return len(self.points) == 2

    def reversed(self) -> "Curve":
        return Curve(self.points[::-1], self.is_arc)

    def at(self, shares: ndarray) -> ndarray:
        """Return points (n, 2), at these shares of the way along."""
        if not self.is_arc:
            return self.points[0] + bernstein(len(self.points) - 1, shares) @ np.subtract(self.points, self.points[0])
        arm, sweep = self._arc()
        offsets = arm * (np.exp(1j * sweep * shares) - 1)
        return self.points[0] + np.column_stack([offsets.real, offsets.imag])

    def nearest_shares(self, points: ndarray) -> ndarray:
        """Return the share of the way along that is nearest to each point: in (0, 1) only beside the curve."""
        offsets = (points - self.points[0]) @ [1, 1j]
        if self.is_straight:
            return (offsets / (complex(*self.points[1]) - complex(*self.points[0]))).real
        if self.is_arc:
            arm, sweep = self._arc()
            return np.angle((offsets + arm) / arm) * np.sign(sweep) % (2 * np.pi) / abs(sweep)
        degree, controls = len(self.points) - 1, np.subtract(self.points, self.points[0]) @ [1, 1j]
        shares = (np.arange(_CHORDS) + 0.5) / _CHORDS
        shares = shares[np.abs(offsets[:, None] - bernstein(degree, shares) @ controls).argmin(axis=1)]
        for _ in range(_NEWTON_STEPS):
            misses = offsets - bernstein(degree, shares) @ controls
            slopes = degree * bernstein(degree - 1, shares) @ np.diff(controls)
            shares = (shares + np.divide(misses, slopes, out=0 * misses, where=slopes != 0).real).clip(0, 1)
        return shares

    def between(self, low: float, high: float) -> "Curve":
        """Return the stretch between two shares of the way along."""
        shares = np.linspace(0, 1, len(self.points))
        points = self.at(low + (high - low) * shares)
        if not self.is_arc:
            points = points[0] + np.linalg.solve(bernstein(len(points) - 1, shares), points - points[0])
        return Curve.through(points, self.is_arc)

    def with_ends(self, start: XY, end: XY) -> "Curve":
        return Curve((start, *self.points[1:-1], end), self.is_arc)

    def chords_within(self, tolerance: float) -> int:
        """Return about how many equal chords stay this near to the curve."""
        bend = np.linalg.norm(np.diff(self.at(np.linspace(0, 1, _CHORDS + 1)), 2, axis=0), axis=1).max()
        return int(np.clip(np.ceil(_CHORDS * np.sqrt(bend / (8 * tolerance))), 2, _MOST_CHORDS))

    def _arc(self) -> tuple[complex, float]:
        """Return the vector from the centre to the start, and the angle from there to the end."""
        middle, end = (complex(*point) - complex(*self.points[0]) for point in self.points[1:])
        sweep = 2 * float(np.angle((end - middle) / middle))
        return end / (np.exp(1j * sweep) - 1), sweep


Curves = tuple[Curve, ...]


def bernstein(degree: int, shares: ndarray) -> ndarray:
    powers, t = np.arange(degree + 1), shares[:, None]
    return [comb(degree, power) for power in powers] * t**powers * (1 - t) ** (degree - powers)


def circle(centre: Sequence[float] | ndarray, radius: float) -> Curves:
    rim = np.asarray(centre) + radius * np.array([[1, 0], [0, 1], [-1, 0], [0, -1], [1, 0]])
    return Curve.through(rim[:3], is_arc=True), Curve.through(rim[2:], is_arc=True)


def straight_through(points: Sequence[Sequence[float]]) -> Curves:
    """Return lines from each point to the next that differs from it.

    >>> len(straight_through([(0, 0), (1, 0), (1, 0), (1, 1)]))
    2
    """
    return tuple(Curve(((a[0], a[1]), (b[0], b[1]))) for a, b in pairwise(points) if a != b)


def fitted(
    at: Callable[[ndarray], ndarray], low: float, high: float, degree: int = FIT_DEGREE, halvings: int = 5
) -> Iterator[ndarray]:
    """Yield the control points of Bézier curves that follow the points which `at` gives from `low` to `high`."""
    shares = (1 - np.cos(np.linspace(0, np.pi, 2 * degree + 1))) / 2
    points, basis = at(low + (high - low) * shares), bernstein(degree, shares)
    offsets = points - points[0]
    controls = np.linalg.solve(basis[::2], offsets[::2])
    allowed = _FIT * np.abs(offsets).max() + 1e-14 * np.abs(points).max()
    if halvings and np.abs(basis @ controls - offsets).max() > allowed:
        for start, end in pairwise((low, (low + high) / 2, high)):
            yield from fitted(at, start, end, degree, halvings - 1)
    else:
        yield controls + points[0]


def flattened(curves: Curves, tolerance: float | None = None) -> ndarray:
    """Return points (n, 2) along a chain, with both of its ends. Without a tolerance they follow it roughly."""

    def along(curve: Curve) -> ndarray:
        if curve.is_straight:
            return np.array(curve.points[:1])
        count = _CHORDS if tolerance is None else curve.chords_within(tolerance)
        return curve.at(np.arange(count) / count)

    return np.concatenate([*map(along, curves), np.array(curves[-1].points[-1:])])


def signed_area(loop: Curves) -> float:
    """Return the area, roughly if the loop is curved. It is positive for an anticlockwise loop."""
    x, y = (flattened(loop) - loop[0].points[0]).T
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


def crossing(loop: Curves) -> ndarray | None:
    """Return a place where a loop crosses or touches itself."""
    points = flattened(loop)
    corners = (points - points[0]) @ [1, 1j]
    starts, steps, slack = corners[:-1], np.diff(corners), 1e-12
    for i, (start, step) in enumerate(zip(starts, steps, strict=True)):
        turn = steps[i - 1] / step
        if turn.real < 0 and abs(turn.imag) < slack * abs(turn):
            return points[i]
        others = slice(i + 2, len(steps) - (i == 0))
        a, b = (starts[others] - start) / step, steps[others] / step
        with np.errstate(divide="ignore", invalid="ignore"):
            along_other = -a.imag / b.imag
            along = a.real + along_other * b.real
        meet = (np.maximum(abs(along - 0.5), abs(along_other - 0.5)) <= 0.5 + slack) & (abs(b.imag) > slack * abs(b))
        if meet.any():
            return points[i] + along[meet][0] * (points[i + 1] - points[i])
    return None
