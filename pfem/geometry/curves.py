"""Plane curves, and making those that were meant to meet do so exactly."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from math import comb

import numpy as np
from numpy import ndarray

XY = tuple[float, float]
_CHORDS = 16  # to a curve, where a chain of them need only be roughly right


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
        """Points (n, 2), at these shares of the way along."""
        if not self.is_arc:
            return self.points[0] + bernstein(len(self.points) - 1, shares) @ np.subtract(self.points, self.points[0])
        arm, sweep = self._arc()
        offsets = arm * (np.exp(1j * sweep * shares) - 1)
        return self.points[0] + np.column_stack([offsets.real, offsets.imag])

    def nearest_shares(self, points: ndarray) -> ndarray:
        """For a line or an arc. They lie beyond 0 to 1 for points that are not beside it."""
        offsets = (points - self.points[0]) @ [1, 1j]
        if not self.is_arc:
            return (offsets / (complex(*self.points[1]) - complex(*self.points[0]))).real
        arm, sweep = self._arc()
        return np.angle((offsets + arm) / arm) * np.sign(sweep) % (2 * np.pi) / abs(sweep)

    def _arc(self) -> tuple[complex, float]:
        """From the centre to the start, and the angle from there to the end."""
        middle, end = (complex(*point) - complex(*self.points[0]) for point in self.points[1:])
        sweep = 2 * float(np.angle((end - middle) / middle))
        return end / (np.exp(1j * sweep) - 1), sweep


Curves = tuple[Curve, ...]


def bernstein(degree: int, shares: ndarray) -> ndarray:
    powers, t = np.arange(degree + 1), shares[:, None]
    return [comb(degree, power) for power in powers] * t**powers * (1 - t) ** (degree - powers)


def straight_through(points: Sequence[Sequence[float]]) -> Curves:
    """Lines from each point to the next that differs from it.

    >>> len(straight_through([(0, 0), (1, 0), (1, 0), (1, 1)]))
    2
    """
    return tuple(Curve(((a[0], a[1]), (b[0], b[1]))) for a, b in pairwise(points) if a != b)


def flattened(curves: Curves) -> ndarray:
    """Points (n, 2) along a chain, with both of its ends."""
    shares = np.arange(_CHORDS) / _CHORDS
    parts = [np.array(curve.points[:1]) if curve.is_straight else curve.at(shares) for curve in curves]
    return np.concatenate([*parts, np.array(curves[-1].points[-1:])])


def signed_area(loop: Curves) -> float:
    """Roughly, if it is curved. It is positive for an anticlockwise loop."""
    x, y = (flattened(loop) - loop[0].points[0]).T
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


def crossing(loop: Curves) -> ndarray | None:
    """A place where a loop crosses or touches itself."""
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


def weld(chains: Sequence[Curves], reach: float) -> tuple[list[Curves], float]:
    """The same chains, and the farthest that a point was moved.

    Ends within `reach` become one point, a line or arc that passes as near to an end goes through it, and two curves
    that then differ by as little become one.
    """
    grid: dict[tuple[int, int], list[XY]] = defaultdict(list)
    moves = [0.0]

    def node(point: XY) -> XY:
        i, j = int(point[0] // reach), int(point[1] // reach)
        for near in product((i - 1, i, i + 1), (j - 1, j, j + 1)):
            for other in grid.get(near, ()):
                if (distance := abs(complex(*other) - complex(*point))) <= reach:
                    moves.append(distance)
                    return other
        grid[i, j].append(point)
        return point

    joined = [
        [Curve((node(c.points[0]), *c.points[1:-1], node(c.points[-1])), c.is_arc) for c in chain] for chain in chains
    ]
    nodes = np.array([point for points in grid.values() for point in points])
    known: dict[tuple[XY, XY], list[Curve]] = defaultdict(list)

    def pieces(curve: Curve) -> list[Curve]:
        if not (curve.is_straight or curve.is_arc):
            return [curve]
        shares = curve.nearest_shares(nodes)
        is_end = (nodes == curve.points[0]).all(axis=1) | (nodes == curve.points[-1]).all(axis=1)
        beside = np.flatnonzero((shares > 0) & (shares < 1) & ~is_end)
        beside = beside[np.argsort(shares[beside])]
        distances = np.linalg.norm(curve.at(shares[beside]) - nodes[beside], axis=1)
        if not (on := beside[distances <= reach]).size:
            return [curve]
        moves.append(distances[distances <= reach].max())
        ends, stops = np.array([curve.points[0], *nodes[on], curve.points[-1]]), np.array([0, *shares[on], 1])
        middles = curve.at((stops[1:] + stops[:-1]) / 2)
        return [
            Curve.through(np.array([a, middle, b] if curve.is_arc else [a, b]), curve.is_arc)
            for (a, b), middle in zip(pairwise(ends), middles, strict=True)
        ]

    def first_like(curve: Curve) -> Curve:
        probes, ends = np.array([0.25, 0.5, 0.75]), (curve.points[0], curve.points[-1])
        chord = Curve(ends)
        if curve.is_straight or _height(curve, chord) <= 1e-3 * reach:
            return chord
        for other in known[ends]:
            if np.abs(other.at(probes) - curve.at(probes)).max() <= 2 * reach:
                return other
        known[ends].append(curve)
        known[ends[::-1]].append(curve.reversed())
        return curve

    welded = [
        tuple(first_like(piece) for c in chain if c.points[0] != c.points[-1] for piece in pieces(c))
        for chain in joined
    ]
    return welded, float(max(moves))


def _height(curve: Curve, chord: Curve) -> float:
    points = np.array(curve.points)
    return float(np.abs(chord.at(chord.nearest_shares(points)) - points).max())
