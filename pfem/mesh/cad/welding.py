"""Making curves that were meant to meet do so exactly."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, product
from math import ceil, floor, log10
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.mesh.cad.curves import XY, Curve, Curves, flattened
from pfem.mesh.cad.shapes import LaidShape, Outline, Polyline, Trim, too_thin

_NOISE = 1e-6  # of the reach: a point that is as near to a curve is on it
_FLAT = 1e-3  # of the reach: a curve that is as near to its chord is straight
_BULGE = 0.02  # of its size: more than an arc stands out from its rough chords
_MARGIN = 1.5  # a join that is offered exceeds the gap so much, since corners may be off along both axes


def join_for(gap: float) -> str:
    """Return a round `mesh.join` that closes this gap.

    >>> join_for(0.00011)
    '0.0002'
    """
    unit = 10.0 ** floor(log10(_MARGIN * gap))
    return f"{ceil(_MARGIN * gap / unit) * unit:.1g}"


class _Beside(NamedTuple):
    """The nodes that lie beside a curve, in order along it."""

    numbers: ndarray
    shares: ndarray
    feet: ndarray  # their nearest points on the curve


class _Nodes:
    """The ends of the curves, where those within reach of one another count as the first of them."""

    def __init__(self, chains: Sequence[Curves], reach: float) -> None:
        self.reach, self.moved = reach, 0.0
        self.numbers: dict[XY, int] = {}
        grid: dict[tuple[int, int], list[XY]] = defaultdict(list)
        points, ranks = list[XY](), []
        for rank, chain in enumerate(chains):
            for point in (curve.points[end] for curve in chain for end in (0, -1)):
                if point in self.numbers:
                    continue
                i, j = int(point[0] // reach), int(point[1] // reach)
                near = [p for key in product((i - 1, i, i + 1), (j - 1, j, j + 1)) for p in grid.get(key, ())]
                distance, other = min(((abs(complex(*p) - complex(*point)), p) for p in near), default=(np.inf, point))
                if distance <= reach:
                    self.numbers[point], self.moved = self.numbers[other], max(self.moved, distance)
                else:
                    self.numbers[point] = len(points)
                    grid[i, j].append(point)
                    points.append(point)
                    ranks.append(rank)
        self.points, self.ranks = np.array(points).reshape(-1, 2), np.array(ranks)  # a rank is the first chain's number
        self._by_x = np.argsort(self.points[:, 0])
        self._x = self.points[self._by_x, 0]

    def at(self, number: int) -> XY:
        x, y = self.points[number].tolist()
        return x, y

    def joined(self, curve: Curve) -> Curve:
        return curve.with_ends(*(self.at(self.numbers[curve.points[end]]) for end in (0, -1)))

    def beside(self, given: Curve) -> _Beside | None:
        curve, (first, last) = self.joined(given), (self.numbers[given.points[end]] for end in (0, -1))
        if first == last:
            return None
        hull = flattened((curve,)) if curve.is_arc else np.array(curve.points)
        low, high = hull.min(axis=0), hull.max(axis=0)
        slack = 3 * self.reach + _BULGE * (high - low).max() * curve.is_arc
        near = self._by_x[slice(*self._x.searchsorted([low[0] - slack, high[0] + slack]))]
        heights = self.points[near, 1]
        near = near[(heights >= low[1] - slack) & (heights <= high[1] + slack) & (near != first) & (near != last)]
        if not near.size:
            return None
        shares = curve.nearest_shares(self.points[near])
        feet = curve.at(shares)
        distances = np.linalg.norm(feet - self.points[near], axis=1)
        if not (on := np.flatnonzero((shares > 0) & (shares < 1) & (distances <= self.reach))).size:
            return None
        on, self.moved = on[np.argsort(shares[on])], max(self.moved, float(distances[on].max()))
        return _Beside(near[on], shares[on], feet[on])


def weld(chains: Sequence[Curves], reach: float) -> tuple[list[Curves], float]:
    """Return the same chains, and the farthest that a point was moved. Earlier chains stay in place where they can.

    Ends within `reach` become one point, a curve that passes as near to an end goes through it, and two curves that
    then differ by as little become one.
    """
    nodes = _Nodes(chains, reach)
    for rank, chain in enumerate(chains):
        # Later ends move onto this chain, since a wall that was bent would miss a `where` such as `y == 0`.
        for found in filter(None, map(nodes.beside, chain)):
            is_off = np.abs(found.feet - nodes.points[found.numbers]).max(axis=1) > _NOISE * reach
            moves = is_off & (nodes.ranks[found.numbers] > rank)
            nodes.points[found.numbers[moves]] = found.feet[moves]
    known: dict[tuple[XY, XY], list[Curve]] = defaultdict(list)

    def pieces(given: Curve) -> list[Curve]:
        curve = nodes.joined(given)
        if (found := nodes.beside(given)) is None:
            return [curve] * (curve.points[0] != curve.points[-1])
        ends = [curve.points[0], *map(nodes.at, found.numbers), curve.points[-1]]
        spans = zip(pairwise([0, *found.shares, 1]), pairwise(ends), strict=True)
        return [curve.between(*shares).with_ends(start, end) for shares, (start, end) in spans if start != end]

    def first_like(curve: Curve) -> Curve:
        ends = curve.points[0], curve.points[-1]
        if not curve.is_straight and _distance(curve, Curve(ends)) <= _FLAT * reach:
            curve = Curve(ends)
        for other in known[ends]:
            if other == curve or _distance(curve, other) <= reach:
                return other
        known[ends].append(curve)
        known[ends[::-1]].append(curve.reversed())
        return curve

    return [tuple(first_like(piece) for curve in chain for piece in pieces(curve)) for chain in chains], nodes.moved


def _distance(curve: Curve, other: Curve) -> float:
    """Return the farthest that a curve strays from another with the same ends."""
    points = curve.at(np.linspace(0.1, 0.9, 7))
    return float(np.linalg.norm(other.at(other.nearest_shares(points).clip(0, 1)) - points, axis=1).max())


def encloses_nothing(loop: Curves) -> bool:
    return set(loop) == {curve.reversed() for curve in loop}


def welded(shapes: list[LaidShape], reach: float) -> tuple[list[LaidShape], float]:
    """Return the shapes with their outlines, lines and trims welded, and the farthest that a point was moved."""
    drawn = {number: laid.shape for number, laid in enumerate(shapes) if isinstance(laid.shape, Outline | Polyline)}
    given = [chain for n, shape in drawn.items() for chains in ([shape.curves], *shapes[n].trim) for chain in chains]
    chains, moved = weld(given, reach)
    result, following = dict(enumerate(shapes)), iter(chains)
    for number, shape in drawn.items():
        laid, curves = shapes[number], next(following)
        windows, cutouts = ([next(following) for _ in loops] for loops in laid.trim)
        trim = Trim(tuple(windows), tuple(loop for loop in cutouts if not encloses_nothing(loop)))
        if not curves and laid.is_from_file and isinstance(shape, Polyline):
            del result[number]  # the stub of a line that overshot a corner
        elif not curves or (isinstance(shape, Outline) and encloses_nothing(curves)):
            raise too_thin(laid.label, shape.bounds[:, 0])
        else:
            result[number] = replace(laid, shape=replace(shape, curves=curves), trim=trim)
    return list(result.values()), moved
