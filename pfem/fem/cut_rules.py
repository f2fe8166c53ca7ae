"""Gauss rules that are split where a function of the solution crosses some levels, as at a front.

A cell or a side is taken as a cube, which for a simplex is collapsed. Each axis in turn is split where a level meets
the edges along it, so the integrand is smooth on every piece, and the rule keeps its order. That fails where a level
turns along the last axis, so a cell in which it bends is halved first.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import chain, product
from math import factorial
from operator import call
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from numpy.polynomial import chebyshev, legendre

from pfem.base.arrays import places_in_runs
from pfem.base.expressions.switches import Switch, U
from pfem.base.parallel import thread_map
from pfem.fem.integrate import Quadrature
from pfem.mesh.cells import CellType
from pfem.mesh.geometry import CellPoints
from pfem.mesh.refine import child_patterns

Evaluate = Callable[[Switch, CellPoints], ndarray]  # the values (q, cells) of a switch's part
_MARGIN = 0.1  # of its range over a cell's nodes, by which a function may pass them in between
_FLAT = 1e-12  # of a function's size: a smaller range is rounding
_INTERVALS = 32  # along a line, on each of which a function is taken to be monotone
_NEWTON_STEPS = 3
_MOST_CROSSINGS = 16  # in one of those intervals
_BESIDE = 1e-7  # of a line: how far from a crossing a value on each side of it is read
# Each side is extrapolated to the crossing from two values, or a steep kink would pass for a small jump.
_JUMP_PLACES = np.array([-2.0, -1.0, 1.0, 2.0])
_JUMP_WEIGHTS = np.array([1.0, -2.0, 2.0, -1.0])
_UNCUT_POINTS = 20_000  # of the pieces that are cut together, which may come to twenty times as many
_POINTS_IN_A_RULE = 16_000  # so that its tables stay in cache


class Fineness(NamedTuple):
    most_bend: float  # a piece is halved if a plane misses more than this share of a function's range over it
    most_halvings: dict[int, int]  # by dimension


FOR_TERMS = Fineness(0.2, {1: 0, 2: 2, 3: 1})
FOR_QUANTITIES = Fineness(0.06, {1: 0, 2: 4, 3: 1})  # whose derivative may be the small difference of two fronts
FOR_REFERENCES = Fineness(0.05, {1: 0, 2: 5, 3: 2})  # which would otherwise share the error of the mean's rule


class CutRule(NamedTuple):
    """Rules for some of the cells or sides of a chunk."""

    places: ndarray  # in the chunk
    rule: Quadrature
    # For each switch, points on both sides of its crossings. With their weights, the sum of any integrand there is the
    # derivative of its integral by a change in the switch's part.
    fronts: list[tuple[Switch, Quadrature]]


class _Pieces(NamedTuple):
    """Cut members of a chunk, or parts that fill them."""

    places: ndarray  # in the chunk
    corners: ndarray  # (pieces, vertices, dim), in the reference cell
    values: ndarray  # of a switch's part at those
    shares: ndarray  # of the member's measure

    def only(self, chosen: ndarray) -> "_Pieces":
        return _Pieces(*(array[chosen] for array in self))


class _Lines(NamedTuple):
    owners: ndarray  # (lines,), as places among the pieces
    starts: ndarray  # (dim, lines), in the reference cell
    scales: ndarray  # what the axes so far have left of the length of a collapsed one
    weights: ndarray


def cut_rules(
    chunk: Quadrature, switches: list[Switch], evaluate: Evaluate, degree: int, fineness: Fineness
) -> list[CutRule]:
    """Return rules for the members of the chunk that a switch may cut, for a solution of this degree."""
    kind = chunk.points.mesh.kind
    shape = kind if chunk.facet is None else kind.facet_type
    if shape is None or not switches:
        return []
    pieces = _pieces(chunk, shape, switches, evaluate, degree, fineness)
    counts, batches = np.bincount(pieces.places), []
    # The eight pieces of a halved solid make up for one point less on each axis.
    orders = degree + 2 - ((counts > 1) & (shape.dim == 3))
    for count in np.unique(orders[counts > 0]).tolist():
        chosen = np.flatnonzero(orders[pieces.places] == count)
        numbers = np.searchsorted(pieces.places[chosen], pieces.places[chosen]) * count**shape.dim // _UNCUT_POINTS
        for batch in np.split(chosen, np.flatnonzero(np.diff(numbers)) + 1):
            batches.append(partial(_Cubes(chunk, shape, pieces.only(batch)).rules, switches, evaluate, count))
    return list(chain(*thread_map(call, batches)))


def _pieces(
    chunk: Quadrature, shape: CellType, switches: list[Switch], evaluate: Evaluate, degree: int, fineness: Fineness
) -> _Pieces:
    """Return the members that may be cut, halved until each level is flat enough to cross one axis only once."""
    points, lattice, kind = chunk.points, shape.nodes(degree + 1), chunk.points.mesh.kind
    corners = kind.vertices[slice(None) if chunk.facet is None else list(kind.facets[chunk.facet])]
    places, local, found = np.arange(len(points.cells)), shape.shape(1, lattice) @ corners, []
    corners = np.broadcast_to(corners, (len(places), *corners.shape))
    most_halvings = fineness.most_halvings[shape.dim]
    for halvings in range(most_halvings + 1):
        at = CellPoints(points.mesh, points.cells[places], local, chunk.facet)
        (is_cut, is_bent), at_corners = np.zeros((2, len(places)), dtype=bool), np.zeros(corners.shape[:2])
        for switch in switches:
            values = np.nan_to_num(evaluate(switch, at))
            low, high = values.min(axis=0), values.max(axis=0)
            margin = _MARGIN * (high - low) * (degree > 1 or switch.part is not U)
            crosses = switch.pieces(low - margin) != switch.pieces(high + margin)
            crosses &= high - low > _FLAT * np.abs(values).max()
            at_corners[crosses & ~is_cut] = values[: corners.shape[1], crosses & ~is_cut].T
            bends = np.abs(_misfit_of_plane(shape, degree + 1) @ (values - low)[:, crosses]).max(axis=0)
            is_bent[crosses] |= bends > fineness.most_bend * (high - low)[crosses]
            is_cut |= crosses
        is_bent &= halvings < most_halvings
        shares = np.full(len(places), 0.5 ** (halvings * shape.dim))
        found.append(_Pieces(places, corners, at_corners, shares).only(~is_bent & (is_cut | bool(halvings))))
        if not is_bent.any():
            break
        children = shape.shape(1, shape.nodes(2))[child_patterns(shape)[0]]
        places = np.repeat(places[is_bent], len(children))
        corners = (children @ corners[is_bent, None]).reshape(len(places), *corners.shape[1:])
        local = np.einsum("qv,nvi->qni", shape.shape(1, lattice), corners)
    pieces = _Pieces(*map(np.concatenate, zip(*found, strict=True)))
    return pieces.only(np.argsort(pieces.places, kind="stable"))


@cache
def _misfit_of_plane(shape: CellType, degree: int) -> ndarray:
    """Return the matrix from values at the nodes to what the best linear function leaves of them."""
    planes = np.column_stack([shape.nodes(degree), np.ones(len(shape.nodes(degree)))])
    return np.eye(len(planes)) - planes @ np.linalg.pinv(planes)


class _Cubes:
    """Maps from the unit cube onto some pieces. The last axis is that along which a function changes most."""

    def __init__(self, chunk: Quadrature, shape: CellType, pieces: _Pieces) -> None:
        self._chunk, self._pieces, self._dim, self._is_simplex = chunk, pieces, shape.dim, shape.is_simplex
        self._places, self._members = np.unique(pieces.places, return_inverse=True)
        corners = pieces.corners
        if shape.is_simplex:
            order = np.argsort(pieces.values, axis=1, kind="stable")[:, [*range(1, shape.dim), 0, shape.dim]]
            corners = np.take_along_axis(corners, order[..., None], axis=1)
            origins, edges = corners[:, -1], corners[:, :-1] - corners[:, -1:]
        else:
            order = np.argsort(np.abs(pieces.values @ (2 * shape.vertices - 1)), axis=1, kind="stable")
            origins, edges = corners[:, 0], corners[:, shape.axis_ends] - corners[:, :1]
            edges = np.take_along_axis(edges, order[..., None], axis=1)
        self._origins, self._edges = origins.T, np.ascontiguousarray(edges.transpose(1, 2, 0))

    def _extended(self, lines: _Lines, axis: int, rows: ndarray, places: ndarray, factors: ndarray) -> _Lines:
        """Return the lines of the next axis, which start at these places on some lines of this one."""
        owners, scales = lines.owners[rows], lines.scales[rows]
        starts = lines.starts.take(rows, axis=1) + scales * places * self._edges[axis].take(owners, axis=1)
        return _Lines(
            owners, starts, scales * (1 - places) if self._is_simplex else scales, lines.weights[rows] * factors
        )

    def _on_lines(self, lines: _Lines, along: ndarray, rest: tuple[int, ...]) -> CellPoints:
        """Return the points at places (q, lines) along the next axis, with the later axes at these ends."""
        edge, *later = lines.scales * self._edges[-1 - len(rest) :].take(lines.owners, axis=2)
        reached = [one for one, end in zip(later, rest, strict=True) if end]
        offset = sum(reached[:1] if self._is_simplex else reached, 0 * edge)  # a collapsed axis ends in one point
        local = (lines.starts + offset)[:, None] + along * (edge - self._is_simplex * offset)[:, None]
        points = self._chunk.points
        return replace(points, cells=points.cells[self._pieces.places[lines.owners]], local=np.moveaxis(local, 0, -1))

    def rules(self, switches: list[Switch], evaluate: Evaluate, count: int) -> list[CutRule]:
        size, fronts = len(self._members), []
        lines = _Lines(np.arange(size), self._origins, np.ones(size), self._pieces.shares)
        for axis in range(self._dim):
            later, cuts = self._dim - 1 - axis, []
            for switch, rest in product(switches, product((0, 1), repeat=later)):
                rows, places, slopes = self._crossings(lines, rest, switch, evaluate, count)
                cuts.append((rows, places))
                if not later and len(rows):
                    # Across a tiny cell, the part may change by little more than the rounding of its level.
                    distances = np.maximum(_BESIDE, switch.rounding / np.abs(slopes))
                    beside = (places[:, None] + distances[:, None] * _JUMP_PLACES).clip(0, 1).ravel()
                    factors = (_JUMP_WEIGHTS / slopes[:, None]).ravel()
                    points = self._extended(lines, axis, np.repeat(rows, len(_JUMP_PLACES)), beside, factors)
                    fronts.append((switch, points))
            rows, places = map(np.concatenate, zip(*cuts, strict=True))
            rows, places, weights = _split(len(lines.owners), rows, places, count)
            lines = self._extended(lines, axis, rows, places, weights * (1 - places) ** (later * self._is_simplex))
        return [
            CutRule(
                self._places[group], self._padded(lines, group), [(by, self._padded(on, group)) for by, on in fronts]
            )
            for group in _alike(np.bincount(self._members[lines.owners]))
        ]

    def _crossings(
        self, lines: _Lines, rest: tuple[int, ...], switch: Switch, evaluate: Evaluate, count: int
    ) -> tuple[ndarray, ndarray, ndarray]:
        """Return each crossing's line, its place along that, and the slope of the switch's part there."""
        samples, to_series, to_grid = _line_tables(count + 1)
        values = np.nan_to_num(evaluate(switch, self._on_lines(lines, samples[:, None], rest)))
        series = to_series @ (values - values[0])
        grid = (values[0] + to_grid @ series).T
        pieces = switch.pieces(grid).astype(np.int64)
        counts = np.abs(np.diff(pieces)).clip(max=_MOST_CROSSINGS).ravel()
        found = np.repeat(np.arange(counts.size), counts)
        rows, intervals = np.divmod(found, _INTERVALS)
        numbers = np.minimum(pieces[rows, intervals], pieces[rows, intervals + 1]) + places_in_runs(np.bincount(found))
        levels = numbers + 1.0 if switch.levels is None else switch.levels[numbers]
        before, after = grid[rows, intervals], grid[rows, intervals + 1]
        low, slopes = intervals / _INTERVALS, (after - before) * _INTERVALS
        places, series = low + (levels - before) / slopes, series[:, rows]
        for _ in range(_NEWTON_STEPS if len(rows) else 0):
            tangents = 2 * chebyshev.chebval(2 * places - 1, chebyshev.chebder(series), tensor=False)
            slopes = np.where(tangents * slopes > 0, tangents, slopes)
            if switch.part is U:  # which is a polynomial
                here = values[0, rows] + chebyshev.chebval(2 * places - 1, series, tensor=False)
            else:
                crossed = _Lines(*(array[..., rows] for array in lines))
                here = np.nan_to_num(evaluate(switch, self._on_lines(crossed, places[None], rest))[0])
            places = (places - (here - levels) / slopes).clip(low, low + 1 / _INTERVALS)
        return rows, places, slopes

    def _padded(self, points: _Lines, group: ndarray) -> Quadrature:
        """Give each of some members, which ascend, as many points. The spare ones have no weight."""
        columns = np.full(len(self._places), -1)
        columns[group] = np.arange(len(group))
        columns = columns[self._members[points.owners]]
        chosen = np.flatnonzero(columns >= 0)
        chunk, ranks = self._chunk.only(self._places[group]), places_in_runs(np.bincount(columns[chosen]))
        centres = self._pieces.corners[np.searchsorted(self._members, group)].mean(axis=1)
        table = np.repeat(np.vstack([centres.T, np.zeros(len(group))])[:, None], ranks.max(initial=0) + 1, axis=1)
        for row, values in zip(table, [*points.starts, points.weights], strict=True):
            row.put(ranks * len(group) + columns[chosen], values[chosen])
        scale = chunk.weights.sum() * (factorial(self._dim) if self._is_simplex else 1)
        return replace(
            chunk, points=replace(chunk.points, local=np.moveaxis(table[:-1], 0, -1)), weights=scale * table[-1]
        )


def _alike(counts: ndarray) -> Iterator[ndarray]:
    """Yield groups of members that have about as many points, since all in a rule are padded to the most."""
    left = np.argsort(-counts, kind="stable")
    while len(left):
        group, left = np.split(left, [_POINTS_IN_A_RULE // counts[left[0]] + 1])
        yield np.sort(group)


def _split(lines: int, rows: ndarray, places: ndarray, count: int) -> tuple[ndarray, ndarray, ndarray]:
    """Put a Gauss rule on each piece between the cuts of so many lines. Return each point's line, place and weight."""
    every = np.arange(lines)
    rows, places = np.concatenate([every, rows, every]), np.concatenate([0.0 * every, places, 0.0 * every + 1])
    order = np.lexsort((places, rows))
    rows, places = rows[order], places[order]
    pieces = np.flatnonzero(np.diff(places) > 1e-14)
    nodes, weights = _gauss(count)
    widths = np.diff(places)[pieces, None]
    return np.repeat(rows[pieces], count), (places[pieces, None] + widths * nodes).ravel(), (widths * weights).ravel()


@cache
def _gauss(count: int) -> tuple[ndarray, ndarray]:
    nodes, weights = legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


@cache
def _line_tables(count: int) -> tuple[ndarray, ndarray, ndarray]:
    """Return samples of a line, the matrix from those to a Chebyshev series, and that from the series to a grid."""
    nodes, grid = chebyshev.chebpts2(count), np.linspace(-1, 1, _INTERVALS + 1)
    return (nodes + 1) / 2, np.linalg.inv(chebyshev.chebvander(nodes, count - 1)), chebyshev.chebvander(grid, count - 1)
