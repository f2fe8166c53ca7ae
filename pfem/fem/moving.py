"""Moving a problem's mesh with its dimensions, so that its answers are smooth in them.

Corners go where their surfaces meet. Edges, then faces, then the inside follow by harmonic extension, and each is put
back on its surfaces. Where all surfaces lie along the axes, each axis is stretched by itself, which keeps boxes boxes.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem import pls
from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.dimensions import dimensions_at
from pfem.base.expressions.scope import Given
from pfem.base.parallel.cached import cached_property
from pfem.errors import InputError
from pfem.fem.coefficients import Coefficient
from pfem.fem.constraints import submatrix
from pfem.fem.held_surfaces import HeldSurface, Level, held_surfaces, level_of, slopes_of
from pfem.fem.matrix_free import MatrixFreeOperator
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.terms import Diffusion
from pfem.mesh.geometry import CellPoints, chunks
from pfem.mesh.mesh import Mesh
from pfem.mesh.primitives import Primitive, Round
from pfem.mesh.smooth.blending import blend
from pfem.mesh.topology import Topology
from pfem.pls.corrections import solve_to
from pfem.pls.factor import Factor

_MOST_PROJECTIONS = 20
_OFF_A_SURFACE = 1e-11  # of the extent
_PARALLEL = 1e-8  # the square of an angle, under which two surfaces hold a vertex as one
_STIFFENING = 1.5  # the power of a cell's width by which small cells move more rigidly
_LEAST_VOLUME = 0.02  # of what a cell had, at any of its nodes
_LARGEST_FACTORED = 30_000  # vertices in 3D
_ON_A_ROUND = 5e-3  # of its radius: the nodes of a curved cell lie within this of their wall
_TRIAL_STEP = 1e-7  # of a dimension, to see how fast it strains the cells

_MOVERS: WeakKeyDictionary[Topology, dict[frozenset[str], "_Mover"]] = WeakKeyDictionary()


class Tangled(InputError):
    """The mesh cannot be moved so far, or its surfaces part or cross on the way. A new one is needed."""


class _HeldLevel(NamedTuple):
    """Points that must keep their value of one level."""

    places: ndarray
    level: Level
    targets: ndarray


class _Displacement(NamedTuple):
    vertices: ndarray
    bulges: ndarray | float = 0.0  # of the nodes of the cells at round walls, beyond what their vertices give


def _round_of(surface: HeldSurface, primitives: list[Primitive]) -> Round | None:
    shape = primitives[surface.source] if isinstance(surface.source, int) else None
    return shape if isinstance(shape, Round) else None


class _Mover:
    """The displacement of one mesh for any values of the dimensions. Vertices in one place move as one."""

    def __init__(self, problem: Problem) -> None:
        mesh, self._scope, self._primitives = problem.mesh, problem.scope, problem.primitives(problem.scope)
        self._points, self._same = np.unique(mesh.points, axis=0, return_inverse=True)
        self.starts: dict[Hashable, _Displacement] = {}  # the last one that a move started from
        self.strain_rates: dict[Hashable, float] = {}
        self._extent, self._frame, self._shell = mesh.extent, mesh.frame, mesh.shell
        self._straight = Mesh(mesh.kind, self._points, self._same[mesh.cells].astype(np.int32))
        surfaces, fixed = held_surfaces(problem)
        self._surfaces = [replace(one, vertices=np.unique(self._same[one.vertices])) for one in surfaces]
        self._fixed = replace(fixed, vertices=self._same[fixed.vertices])
        self._targets = self._levels(self._scope, self._primitives)
        self._rounds = [one for one in self._surfaces if _round_of(one, self._primitives)]
        is_round = np.isin(self._straight.cells, np.concatenate([np.empty(0), *(one.vertices for one in self._rounds)]))
        self.curved_cells = np.flatnonzero((is_round.sum(axis=1) > 1) & ~mesh.affine)
        self._nodes, self._degree = mesh.geometry(self.curved_cells), mesh.geometry_degree

    def _levels(self, scope: Scope, primitives: list[Primitive]) -> list[Level]:
        return [
            primitives[one.source].level
            if isinstance(one.source, int)
            else level_of(one.source, scope, self._frame, self._shell)
            for one in self._surfaces
        ]

    def _rows(self, levels: list[Level]) -> list[_HeldLevel]:
        fixed, before = self._fixed, zip(self._surfaces, self._targets, levels, strict=True)
        rows = [_HeldLevel(one.vertices, level, target(self._points[one.vertices])) for one, target, level in before]
        heights = np.vecdot(self._points[fixed.vertices], fixed.normals)
        return [*rows, _HeldLevel(fixed.vertices, lambda points: np.vecdot(points, fixed.normals), heights)]

    def _misses(self, points: ndarray, rows: list[_HeldLevel]) -> tuple[ndarray, ndarray, ndarray]:
        """Return for each row its place, the unit normal there, and how far it lies off its surface."""
        slopes = np.concatenate([slopes_of(one.level, points[one.places], self._extent) for one in rows])
        misses = np.concatenate([one.level(points[one.places]) - one.targets for one in rows])
        sizes = np.linalg.norm(slopes, axis=1)
        if not (sizes > 0).all() or not np.isfinite(misses + sizes).all():
            raise Tangled("a surface vanishes on the way")
        return np.concatenate([one.places for one in rows]), slopes / sizes[:, None], misses / sizes

    def _projected(self, points: ndarray, rows: list[_HeldLevel]) -> ndarray:
        """Put each point on all of its surfaces, by Newton's method."""
        points = points.copy()
        for _ in range(_MOST_PROJECTIONS):
            places, normals, misses = self._misses(points, rows)
            held, places = np.unique(places, return_inverse=True)
            loads = _summed(places, normals * misses[:, None])
            inverses = np.linalg.pinv(_summed(places, normals[:, None] * normals[..., None]), _PARALLEL, hermitian=True)
            points[held] -= (inverses @ loads[..., None])[..., 0]
            if np.abs(misses).max(initial=0) <= _OFF_A_SURFACE * self._extent:
                return points
        raise Tangled("surfaces that meet would part, or cross")

    @cached_property
    def _holds(self) -> tuple[ndarray, ndarray]:
        """The number of directions in which each vertex is held, and the normal of each row."""
        places, normals, _ = self._misses(self._points, self._rows(self._targets))
        spans, ranks = (
            np.linalg.eigvalsh(_summed(places, normals[:, None] * normals[..., None])),
            np.zeros(len(self._points)),
        )
        ranks[: len(spans)] = (spans > _PARALLEL * spans[:, -1:]).sum(axis=1)
        return ranks, normals

    def _stretched(self, rows: list[_HeldLevel]) -> ndarray | None:
        """Stretch each axis by itself, or return None if the surfaces do not allow it."""
        if self._rounds or (np.abs(self._holds[1]).max(axis=1) < 1 - 1e-10).any():
            return None
        ends, points = self._projected(self._points, rows), self._points.copy()
        places, axes = np.concatenate([one.places for one in rows]), np.abs(self._holds[1]).argmax(axis=1)
        for axis in np.unique(axes):
            stops, first = np.unique(self._points[places[axes == axis], axis], return_index=True)
            moves = (ends - self._points)[places[axes == axis][first], axis]
            if (np.diff(stops + moves) < _LEAST_VOLUME * np.diff(stops) - _OFF_A_SURFACE * self._extent).any():
                return None
            points[:, axis] += np.interp(points[:, axis], stops, moves)
        return points if np.abs(self._misses(points, rows)[2]).max() <= 100 * _OFF_A_SURFACE * self._extent else None

    @cached_property
    def _stages(self) -> list[Callable[[ndarray, ndarray], ndarray]]:
        """For edges and then faces: from the displacements so far and those of the round shapes, to better ones."""
        (ranks, _), ends, count = self._holds, self._straight.edge_ends, len(self._points)
        vertices = [*(one.vertices for one in self._surfaces), self._fixed.vertices]
        labels = [
            *(np.full(len(one), number) for number, one in enumerate(vertices[:-1])),
            self._fixed.labels + len(vertices),
        ]
        on = sp.csr_array((np.ones(sum(map(len, vertices))), (np.concatenate(vertices), np.concatenate(labels))))
        on.resize(count, on.shape[1])
        ends = ends[(ranks[ends] > 0).all(axis=1)]
        shared = (on[ends[:, 0]].sign() * on[ends[:, 1]].sign()).sum(axis=1)

        def stage(rank: int) -> Callable[[ndarray, ndarray], ndarray]:
            edges, free = ends[(shared >= rank) & (ranks[ends].min(axis=1) == rank)], np.flatnonzero(ranks == rank)
            roots = np.linalg.norm(np.diff(self._points[edges], axis=1)[:, 0], axis=1) ** -0.5
            differences = sp.csr_array(
                (np.outer(roots, [1, -1]).ravel(), edges.ravel(), 2 * np.arange(len(edges) + 1)), (len(edges), count)
            )
            # A closed curve has no corner to hold it, and stays where its shape carries it.
            matrix = sp.csr_array(differences.T @ differences + sp.eye_array(count) * (1e-9 / self._extent))
            extend = _extension(matrix, free, is_direct=True)
            is_carried = np.any([np.isin(edges, one.vertices).all(axis=1) for one in self._rounds], axis=0)
            carrying = differences.T @ (sp.diags_array(is_carried + 0 * roots) @ differences)
            return lambda moves, carried: extend(moves, carrying @ carried + carried * (1e-9 / self._extent))

        return [stage(rank) for rank in range(self._straight.dim - 1, 0, -1)]

    @cached_property
    def _inside(self) -> Callable[[ndarray, ndarray], ndarray]:
        mesh, free = self._straight, np.flatnonzero(self._holds[0] == 0)
        space, unit = Space(mesh, 1), Problem(mesh, (Diffusion(Coefficient(Expression("1"))),))
        widths = np.ptp(mesh.points[mesh.cells], axis=1).max(axis=1) / self._extent
        matrix = MatrixFreeOperator(unit, space).matrix(space, widths.clip(min=1e-5) ** -_STIFFENING)
        return _extension(matrix, free, is_direct=mesh.dim < 3 or len(free) < _LARGEST_FACTORED)

    def at(self, scope: Scope, primitives: list[Primitive], may_stretch: bool) -> _Displacement:
        levels, start = self._levels(scope, primitives), self._points
        rows = self._rows(levels)
        if may_stretch and (points := self._stretched(rows)) is not None:
            return _Displacement((points - start)[self._same])
        carried = np.zeros(start.shape)
        for one in self._rounds:
            before, after = _round_of(one, self._primitives), _round_of(one, primitives)
            assert before and after
            if after.radius <= 0:
                raise Tangled("a radius is not positive")
            carried[one.vertices] = before.carried_to(after, start[one.vertices]) - start[one.vertices]
        moves = self._projected(start + carried, rows) - start
        for stage in self._stages:
            moves = self._projected(start + stage(moves, carried), rows) - start
        moves = self._inside(moves, 0 * moves)
        return _Displacement(moves[self._same], self._bulges(moves, levels) if len(self.curved_cells) else 0.0)

    @cached_property
    def _on_curves(self) -> tuple[list[_HeldLevel], ndarray]:
        """The nodes of the curved cells that lie on each surface, and a mask of those whose place is then known."""
        kind, corners = self._straight.kind, self._straight.cells[self.curved_cells]
        hats, before = kind.shape(1, kind.nodes(self._degree)), self._nodes.reshape(-1, kind.dim)
        is_bent = np.linalg.norm(self._nodes - hats @ self._points[corners], axis=2) > 1e-10 * self._extent
        rows, is_known = [], np.zeros(is_bent.shape, dtype=bool)
        for surface, target in zip(self._surfaces, self._targets, strict=True):
            is_on = (np.isin(corners, surface.vertices) @ hats.T > 1 - 1e-9) & is_bent & (hats.min(axis=1) < 1e-9)
            if wall := _round_of(surface, self._primitives):  # a chord between two of its vertices is not on it
                is_on &= wall.distances(self._nodes) < _ON_A_ROUND
                is_known |= is_on
            rows.append(_HeldLevel(places := np.flatnonzero(is_on), target, target(before[places])))
        return rows, is_known | (hats.max(axis=1) > 1 - 1e-9)

    def _bulges(self, moves: ndarray, levels: list[Level]) -> ndarray:
        """Put the nodes of curved edges and faces back on their surfaces, and carry that into their cells."""
        kind, corners, (held, is_known) = self._straight.kind, self._straight.cells[self.curved_cells], self._on_curves
        after = (self._nodes + kind.shape(1, kind.nodes(self._degree)) @ moves[corners]).reshape(-1, kind.dim)
        rows = [one._replace(level=level) for one, level in zip(held, levels, strict=True)]
        offsets = (self._projected(after, rows) - after).reshape(self._nodes.shape)
        return blend(kind, self._degree, offsets, is_known)


def _summed(places: ndarray, values: ndarray) -> ndarray:
    sums = np.zeros((places.max(initial=-1) + 1, *values.shape[1:]))
    np.add.at(sums, places, values)
    return sums


def _extension(matrix: sp.csr_array, free: ndarray, is_direct: bool) -> Callable[[ndarray, ndarray], ndarray]:
    """Return a function of values and loads (vertices, dim), which solves for the values at the free vertices."""
    if not len(free):
        return lambda values, _: values
    inner = submatrix(matrix, free, free)
    cycle = None if is_direct else pls.multigrid(inner)
    solve = (
        Factor(inner).solve if cycle is None else lambda b: solve_to(inner.dot, cycle.cycle, b, None, 1e-6).checked()
    )

    def extend(values: ndarray, loads: ndarray) -> ndarray:
        values = values.copy()
        values[free] = 0
        values[free] = np.column_stack(
            [solve(np.ascontiguousarray(load[free])) for load in (loads - matrix @ values).T]
        )
        return values

    return extend


def _values_in(problem: Problem, scope: Scope) -> tuple[float, ...]:
    return tuple(float(scope.evaluate(Expression.of_steps((name,), name))) for name in sorted(problem.dimensions))


def _mover_of(problem: Problem) -> _Mover:
    known = _MOVERS.setdefault(problem.mesh.topology, {})
    if problem.is_periodic:
        raise Tangled("periodic walls must keep matching facets")
    if problem.dimensions not in known:
        known[problem.dimensions] = _Mover(problem)
    return known[problem.dimensions]


def _shifted_mesh(problem: Problem, scope: Scope, may_stretch: bool) -> Mesh:
    mesh, mover, start = problem.mesh, _mover_of(problem), (_values_in(problem, problem.scope), may_stretch)
    if (before := mover.starts.get(start)) is None:
        before = mover.at(problem.scope, problem.primitives(problem.scope), may_stretch)
        mover.starts = {start: before}
    after = mover.at(scope, problem.primitives(scope), may_stretch)
    moves, nodes = after.vertices - before.vertices, None
    if mesh.curved_nodes is not None:
        nodes = (
            mesh.geometry(slice(None)) + mesh.kind.shape(1, mesh.kind.nodes(mesh.geometry_degree)) @ moves[mesh.cells]
        )
        nodes[mover.curved_cells] += after.bulges - before.bulges
    return replace(mesh, points=mesh.points + moves, curved_nodes=nodes)


def least_volume(before: Mesh, after: Mesh) -> float:
    """Return the least share of its volume that any cell has kept, at any of its nodes."""
    local = before.kind.nodes(min(2 * before.geometry_degree - 1, 4))
    ratios = (
        CellPoints(after, cells, local).determinant / CellPoints(before, cells, local).determinant
        for cells in chunks(after, 4 * len(local))
    )
    return min(float(one.min()) for one in ratios)


def moved_to(problem: Problem, scope: Scope) -> Problem:
    """Return the problem under another scope, on a mesh that has moved with the dimensions. It may raise `Tangled`."""
    if _values_in(problem, problem.scope) == _values_in(problem, scope):
        return replace(problem, scope=scope)
    mesh = _shifted_mesh(problem, scope, may_stretch=True)
    is_whole = least_volume(problem.mesh, mesh) >= _LEAST_VOLUME
    if not is_whole and least_volume(problem.mesh, mesh := _shifted_mesh(problem, scope, False)) < _LEAST_VOLUME:
        raise Tangled("its cells would turn inside out")
    if mesh.keeps_planes and not mesh.affine.all():
        raise Tangled("its planes would cross")
    if problem.mesh.shell is None and any(getattr(term, "sees_others", False) for term in problem.terms):
        mesh = replace(mesh, topology=Topology(mesh.kind, mesh.cells))  # which has its rays cast anew
    sources, probes = dimensions_at(problem.sources, scope), dimensions_at(problem.probes, scope)
    return replace(problem, mesh=mesh, scope=scope, sources=sources, probes=probes, state=None)


def moved(problem: Problem, values: Mapping[str, Given]) -> Problem:
    return moved_to(problem, problem.scope.with_values(values))


def strain_rate(problem: Problem, parameter: str, value: float) -> float:
    """Return the largest change of an edge, over its length, for each unit of a parameter."""
    mesh, step = problem.mesh, _TRIAL_STEP * (abs(value) or problem.mesh.extent)
    if parameter not in problem.dimensions:
        return 0.0
    known, key = _mover_of(problem).strain_rates, (parameter, _values_in(problem, problem.scope))
    if key not in known:
        after = _shifted_mesh(problem, problem.scope.with_values({parameter: value + step}), may_stretch=True)
        edges, changes = (
            np.diff(one[mesh.edge_ends], axis=1)[:, 0] for one in (mesh.points, after.points - mesh.points)
        )
        lengths = np.linalg.norm(edges, axis=1).clip(min=1e-5 * mesh.extent)  # shorter ones show only rounding
        known[key] = float((np.linalg.norm(changes, axis=1) / lengths).max() / step)
    return known[key]
