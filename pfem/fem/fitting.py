"""Fitting a mesh to the jumps in its data: the edge of a `where`, or a comparison inside a coefficient."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.expressions import Expression
from pfem.base.expressions.level_sets import level_sets
from pfem.base.parallel.cached import cached_property
from pfem.fem.data import Datum, whole_box
from pfem.mesh.cut import Cut, cut_cells, find_roots, rounding_of
from pfem.mesh.mesh import Mesh
from pfem.mesh.planes import Planes, cut_by_planes, distinct, grid_axes, has_planes
from pfem.mesh.refine import refine_cells, split_edges
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.simplices import as_simplices
from pfem.mesh.smooth.shape import at_vertices
from pfem.mesh.topology import pair_keys

SPARE_CELLS = 300_000  # a mesh may grow by this many cells, or double, to follow its data


@dataclass(frozen=True, eq=False)
class Fit:
    refinement: RefinementMap
    curved: frozenset[Expression]  # the data whose jumps the straight cuts follow only roughly


class _LevelSamples(NamedTuple):
    values: ndarray  # (members, q), at a lattice of points
    bends: ndarray  # how far those are from linear
    sizes: ndarray  # of the members


class _AxisPlane(NamedTuple):
    axis: int
    place: float


class _LevelRanges(NamedTuple):
    low: ndarray  # the least sample on each member
    high: ndarray
    slopes: ndarray


@dataclass(frozen=True, eq=False)
class _Surface:
    """The zeros of `level`, on the members where `source` may jump."""

    source: Expression
    level: Datum
    slack: float  # a vertex that is this near lies on the surface
    known_extent: float = 0.0  # as coarser meshes showed it

    def refined(self, step: RefinementMap) -> "_Surface":
        level = self.level.refined(step)
        level = level.only(may_break(replace(level, expression=self.source)) & level.bounds().holds(0))
        return replace(self, level=level, known_extent=self.extent)

    @cached_property
    def _samples(self) -> _LevelSamples:
        shape = self.level.shape
        assert shape is not None
        points = self.level.points(shape.nodes(3))
        values, count = self.level.at(points), len(shape.corners)
        bends = np.abs(values - values[:, :count] @ shape.shape(1, shape.nodes(3)).T)
        return _LevelSamples(values, np.nan_to_num(bends).max(axis=1), np.ptp(points, axis=1).max(axis=1))

    @cached_property
    def plane(self) -> _AxisPlane | None:
        """The plane across an axis that the zeros make up, if they do."""
        assert self.level.shape is not None
        points, values = self.level.points(self.level.shape.nodes(3)), self._samples.values.ravel()
        for axis in np.flatnonzero(np.ptp(points, axis=(0, 1)) > self.slack) if np.isfinite(values).all() else ():
            slope, offset = np.polyfit(along := points[..., axis].ravel(), values, 1)
            if np.abs(slope * along + offset - values).max() < abs(slope) * self.slack:
                return _AxisPlane(int(axis), float(-offset / slope))
        return None

    @cached_property
    def _ranges(self) -> _LevelRanges:
        values, _, sizes = self._samples
        low, high = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
        return _LevelRanges(low, high, (high - low) / sizes)

    @cached_property
    def is_crossed(self) -> ndarray:
        low, high, slopes = self._ranges
        is_crossed = np.minimum(-low, high) > self.slack * slopes
        # A level that jumps can change its sign with no zero. Such a jump is a surface of its own.
        unsure = np.flatnonzero(is_crossed & self.level.bounds().jumps)
        is_crossed[unsure] = np.abs(self.level.at(self.roots(unsure))) <= 1e-6 * (high - low)[unsure]
        return is_crossed

    def roots(self, places: ndarray) -> ndarray:
        """Return a point of the surface in each of these members, between its least and its greatest sample."""
        assert self.level.shape is not None
        points, values = self.level.only(places).points(self.level.shape.nodes(3)), self._samples.values[places]
        start, end = (points[np.arange(len(places)), pick(values, axis=1)] for pick in (np.nanargmin, np.nanargmax))
        low, high, slopes = (column[places] for column in self._ranges)
        shares = find_roots(
            lambda share: self.level.at(start + share[:, None] * (end - start)), low, high, 1e-3 * slopes * self.slack
        )
        return start + shares[:, None] * (end - start)

    @cached_property
    def is_hidden(self) -> ndarray:
        """Whether the surface may pass between the samples."""
        low, high, slopes = self._ranges
        gap = np.maximum(low, -high)
        is_hidden = (gap > self.slack * slopes) & ((gap < self._samples.bends / 4) | self.level.bounds().steep)
        is_hidden[is_hidden] = self.level.only(is_hidden).exceeds(
            -np.sign(low[is_hidden]), self.slack * slopes[is_hidden]
        )
        return is_hidden

    @cached_property
    def is_curved(self) -> bool:
        """Whether a straight cut would miss it. Along a line it cannot."""
        is_bent = self._samples.bends > self.slack * self._ranges.slopes
        is_spanned = self.level.shape is not None and self.level.shape.dim > 1
        return is_spanned and bool((is_bent & self.is_crossed).any())

    @cached_property
    def extent(self) -> float:
        mesh = self.level.mesh
        crossed = mesh.points[mesh.cells[self.level.cells[self.is_crossed]]].reshape(-1, mesh.dim)
        return max(self.known_extent, np.ptp(crossed, axis=0).max() if len(crossed) else 0)

    @cached_property
    def too_coarse(self) -> ndarray:
        """The cells that must be smaller before they are cut."""
        (low, high, _), (_, bends, sizes) = self._ranges, self._samples
        is_bent = self.is_crossed & (sizes > tuning.CUT_SMALLEST_CELL * self.extent)
        is_bent &= bends > tuning.CUT_MOST_BEND[self.level.mesh.dim] * (high - low)
        if self.level.shape is not None and self.level.shape.dim > 1:
            # A sliver that lies along the surface sees little of the level's slope.
            steps = 1e-3 * sizes[is_bent, None, None] * np.eye(self.level.mesh.dim)
            centres = self.level.only(is_bent).points(self.level.shape.centre[None])
            rises = 500 * np.linalg.norm(self.level.at(centres + steps) - self.level.at(centres - steps), axis=1)
            is_bent[is_bent] = bends[is_bent] > tuning.CUT_MOST_BEND[self.level.mesh.dim] * rises
        return self.level.cells[is_bent | (self.is_hidden & (sizes > 100 * self.slack))]

    @cached_property
    def chords(self) -> tuple[ndarray, ndarray, ndarray]:
        """The edges (n, 2) that pass through the surface and come back; where they lie deepest, and the level there."""
        level, mesh = self.level.only(self.is_crossed | self._is_touched), self.level.mesh
        assert level.shape is not None
        edges = np.array(level.shape.edges)
        values = level.at(
            level.points(np.concatenate([level.shape.vertices, level.shape.vertices[edges].mean(axis=1)]))
        )
        slopes = np.ptp(values, axis=1, keepdims=True) / self._samples.sizes[self.is_crossed | self._is_touched, None]
        # Along each edge the level is taken for a parabola, turned so that it has a peak.
        bends = values[:, -len(edges) :] - values[:, edges].mean(axis=2)
        start, end = np.moveaxis(values[:, edges] * np.sign(bends)[..., None], 2, 0)
        with np.errstate(all="ignore"):
            places = (0.5 + (end - start) / (8 * np.abs(bends))).clip(0, 1)
        peaks = start + (end - start) * places + 4 * np.abs(bends) * places * (1 - places)
        is_chord = (peaks > 2 * np.maximum(start, end)) & (peaks > self.slack * slopes)
        vertices = mesh.cells[level.members] if level.role == "region" else mesh.side_vertices(level.members)
        return vertices[:, edges][is_chord], places[is_chord], peaks[is_chord]

    @property
    def _is_touched(self) -> ndarray:
        return np.maximum(self._ranges.low, -self._ranges.high) < self._samples.bends


def may_jump(datum: Datum) -> bool:
    return bool(datum.scope.calls(datum.expression)) and datum.scope.varies(datum.expression)


def may_break(datum: Datum) -> ndarray:
    """Return, for each member, whether the datum may jump in it, or pass a point of a table."""
    bounds = datum.bounds()
    return bounds.jumps | bounds.steep if datum.scope.functions(datum.expression) else bounds.jumps


def fit_to_jumps(mesh: Mesh, data: Iterable[Datum], closer: float = 1) -> Fit:
    """Cut the mesh wherever the data jump inside a cell. Curved surfaces first get cells small enough to follow them.

    The facets of a curved cut are then halved and cut again, until they lie `closer` times as near to the surface.
    """
    surfaces = _as_rounded([surface for datum in data for surface in _surfaces_of(datum)])
    refinement = RefinementMap.unchanged(mesh)

    def advance(step: RefinementMap) -> None:
        nonlocal refinement, surfaces
        if step.fine is not step.coarse:
            refinement, surfaces = refinement.then(step), [surface.refined(step) for surface in surfaces]

    def cut(snap: float) -> RefinementMap:
        cuts = [Cut(one.level.at, one.level.cells[one.is_crossed], snap * one.is_curved) for one in surfaces]
        return cut_cells(refinement.fine, cuts)

    if has_planes(mesh):
        cuts = [one.plane for one in surfaces if one.is_crossed.any() and one.plane]
        cuts = [one for one in cuts if mesh.extruded_along in (None, one.axis)]
        added = [
            distinct(np.array([one.place for one in cuts if one.axis == axis]), rounding_of(mesh))
            for axis in grid_axes(mesh.extruded_along)
        ]
        advance(cut_by_planes(mesh, Planes.of(mesh), added))
    for _ in range(tuning.CUT_MOST_PASSES):
        surfaces = [surface for surface in surfaces if surface.is_crossed.any() or surface.is_hidden.any()]
        if not surfaces:
            return Fit(refinement, frozenset())
        advance(as_simplices(refinement.fine))
        marked = np.unique(np.concatenate([surface.too_coarse for surface in surfaces]))
        if not len(marked) or refinement.fine.n_cells > SPARE_CELLS + 2 * mesh.n_cells:
            break
        advance(refine_cells(refinement.fine, marked, long_share=0.8))
    rough = frozenset(one.source for one in surfaces if one.is_curved or len(one.too_coarse))
    step = cut(tuning.CUT_SNAP_SHARE / closer**2)
    if closer == 1 or not any(surface.is_curved for surface in surfaces):
        return Fit(refinement.then(step), rough)
    surfaces = [surface for surface in surfaces if surface.is_curved]
    advance(step)
    typical = [gaps @ gaps / (gaps.sum() or 1) for _, _, gaps in (surface.chords for surface in surfaces)]

    def chords() -> tuple[ndarray, ndarray, ndarray]:
        ends, places, gaps = map(np.concatenate, zip(*(surface.chords for surface in surfaces), strict=True))
        counts = [len(edges) for edges, _, _ in (surface.chords for surface in surfaces)]
        return ends, places, gaps / np.repeat(typical, counts).clip(1e-300)

    # Where the cells are smaller, an answer is likely to feel the gap more. So each is measured by those beside it.
    ends, _, gaps = chords()
    nearby = at_vertices(refinement.fine, ends, gaps.clip(max=1))
    for _ in range(tuning.CUT_MOST_HALVINGS[mesh.dim]):
        ends, places, gaps = chords()
        deep = np.flatnonzero(gaps > nearby[ends].max(axis=1) / closer)
        deep = deep[np.unique(pair_keys(*ends[deep].T), return_index=True)[1]]
        if not len(deep):
            break
        advance(halving := split_edges(refinement.fine, ends[deep], places[deep]))
        advance(step := cut(tuning.CUT_SNAP_SHARE / closer**2))
        nearby = step.pass_point_array(halving.pass_point_array(nearby))
    return Fit(refinement, rough)


def crossing_levels(data: Iterable[Datum]) -> list[Datum]:
    """Return the functions along whose zeros `fit_to_jumps` would cut the mesh of these data."""
    return [one.level for one in _as_rounded([surface for datum in data for surface in _surfaces_of(datum)])]


def is_near_curve(datum: Datum) -> ndarray:
    """Return, for each member, whether a curved jump passes through it."""
    curves = [one.level.members[one.is_crossed] for one in _surfaces_of(datum) if one.is_curved]
    return np.isin(datum.members, np.concatenate([datum.members[:0], *curves]))


def _surfaces_of(datum: Datum) -> list[_Surface]:
    levels = level_sets(datum.scope, datum.expression, whole_box(datum.mesh)) if may_jump(datum) else []
    if not levels or datum.shape is None:
        return []
    datum = datum.only(may_break(datum))
    near = [replace(datum, expression=level) for level in levels if len(datum.members)]
    near = [level.only(level.bounds().holds(0)) for level in near]
    return [_Surface(datum.expression, level, rounding_of(datum.mesh)) for level in near if len(level.members)]


def _as_rounded(surfaces: list[_Surface]) -> list[_Surface]:
    """Leave out each surface that the mesh follows to within the rounding of its file, unless it bounds a foil."""
    kept = []
    for surface in filter(lambda one: one.is_crossed.any() or one.is_hidden.any(), surfaces):
        mesh = surface.level.mesh
        loose = replace(surface, slack=max(mesh.precision * mesh.extent, surface.slack))
        if loose.is_crossed.any() or loose.is_hidden.any() or _has_twin(surface, surfaces, loose.slack):
            kept.append(surface)
    return kept


def _has_twin(surface: _Surface, others: list[_Surface], reach: float) -> bool:
    """Return whether another surface runs beside this one, within `reach` but distinct from it."""
    roots = surface.roots(np.flatnonzero(surface.is_crossed))
    for other in others if len(roots) else ():
        distances = np.abs(other.level.at(roots)) / np.median(other._ranges.slopes)
        if np.mean((distances > 10 * surface.slack) & (distances < 2 * reach)) > 0.9:
            return True
    return False
