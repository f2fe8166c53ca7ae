"""Refining a mesh round the narrow peaks and fronts of its data, which quadrature would otherwise miss."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.expressions.tables import LookupTable
from pfem.errors import InputError
from pfem.fem.data import Datum, whole_box
from pfem.fem.fine_detail import UNRESOLVED, batches, misfit, needs_sampling, sample_count
from pfem.fem.fitting import SPARE_CELLS
from pfem.mesh.cells import CellType
from pfem.mesh.geometry import cell_measures, side_measures
from pfem.mesh.mesh import Mesh
from pfem.mesh.planes import halved, has_planes
from pfem.mesh.refine import refine_cells
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.simplices import as_simplices

_UNEVEN = np.array([0.146, 0.236, 0.472, 0.764, 0.854])  # along a line
_ENOUGH_HITS = 30  # the cells whose samples must reach half way up a peak, for an average of it to a fifth
_SPARE_GRID_CELLS = 10_000
_PLAIN = ("+", "-", "*", "negate")


@cache
def probes(kind: CellType) -> tuple[ndarray, ndarray]:
    """Return points inside the cell, and a matrix that leaves of values there what is not quadratic."""
    local = kind.centre + 0.85 * (kind.nodes(3) - kind.centre)
    if kind.dim == 1:  # four even points leave one number to judge by, and a wave may well make that zero
        local = np.concatenate([local, _UNEVEN[:, None]])
    shapes = kind.shape(2, local)
    return local, np.eye(len(local)) - shapes @ np.linalg.pinv(shapes)


class _Search:
    """One datum, on the members where it may still have a feature."""

    def __init__(self, datum: Datum) -> None:
        self.datum, self.is_divisor = datum, datum.is_divisor
        assert datum.shape is not None
        some = datum.only(slice(None, None, len(datum.members) // 5000 + 1))
        values = self._scaled(some.at(some.points(probes(datum.shape)[0])))
        self.least, self.greatest = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        self.hidden = self.left = np.empty(0, dtype=int)

    def _scaled(self, values: ndarray) -> ndarray:
        with np.errstate(all="ignore"):
            return np.log(values) if self.is_divisor else values

    def unresolved(self) -> ndarray:
        """Return the cells to halve. A pole is left: its flanks are seen from afar, and it may not be integrable."""
        self.datum = datum = self.datum.only(self.datum.bounds(as_sampled=True).steep)
        if datum.shape is None or not len(datum.members):
            self.hidden = self.left = datum.cells[:0]
            return datum.cells
        local, remainder = probes(datum.shape)
        values = self._scaled(datum.at(datum.points(local)))
        low, high = values.min(axis=1), values.max(axis=1)
        self.least, self.greatest = np.fmin.reduce(low, initial=self.least), np.fmax.reduce(high, initial=self.greatest)
        scale = tuning.FEATURE_LOG_RANGE if self.is_divisor else self.greatest - self.least
        rounding = 1e-12 * np.maximum(-low, high)
        margins = tuning.FEATURE_HIDDEN_FACTOR * (high - low) + tuning.FEATURE_HIDDEN_SHARE * scale + rounding
        is_hidden, bounds = self._passes(datum, low - margins, high + margins), datum.bounds()
        is_rough = (np.abs(values @ remainder).max(axis=1) > tuning.FEATURE_ROUGH_SHARE * scale) & ~bounds.jumps
        is_rough &= not needs_sampling(datum.scope, datum.expression)  # whose own search knows when to give up
        if datum.role == "region" and len(low) > _ENOUGH_HITS:
            # Averages count a peak that the samples of many cells meet, though those of others miss it.
            reached = np.partition(high, -_ENOUGH_HITS)[-_ENOUGH_HITS] - np.partition(low, _ENOUGH_HITS)[_ENOUGH_HITS]
            scale = max(2 * reached, scale * self.is_divisor)
        hidden = datum.only(is_hidden)
        self.hidden = hidden.cells[self._passes(hidden, low[is_hidden] - scale, high[is_hidden] + scale)]
        wanted = datum.cells[is_hidden | (is_rough & np.isfinite(bounds.high - bounds.low))]
        self.left = wanted if datum.role == "region" else wanted[:0]
        return wanted

    def _passes(self, datum: Datum, low: ndarray, high: ndarray) -> ndarray:
        low, high = (np.exp(low), np.exp(high.clip(max=700))) if self.is_divisor else (low, high)
        ones = np.ones(len(low))
        return datum.exceeds(ones, high, as_sampled=True) | datum.exceeds(-ones, -low, as_sampled=True)


class _SampledSearch:
    """The same for a datum with fine detail, from dense samples alone. A raster that is rough all over is left."""

    def __init__(self, datum: Datum) -> None:
        self.datum, self.hidden = datum, np.empty(0, dtype=int)
        self.density = sample_count(datum.scope, datum.expression) / 4 / self._measures().sum()
        self.scale, self.passes = tuning.FEATURE_LOG_RANGE * datum.is_divisor, 0
        self.spare = tuning.SAMPLED_FEATURE_CELLS + datum.mesh.n_cells // 10

    def _measures(self) -> ndarray:
        datum = self.datum
        return (
            cell_measures(datum.mesh)[datum.members]
            if datum.role == "region"
            else side_measures(datum.mesh, datum.members)
        )

    def unresolved(self) -> ndarray:
        datum, measures = self.datum, self._measures()
        assert datum.shape is not None
        missed, lows, highs = np.zeros((3, len(measures)))
        for places, pattern in batches(datum.shape, self.density * measures, True, True):
            with np.errstate(all="ignore"):
                values = datum.at(datum.only(places).points(pattern.local)).T
                values = np.log(values) if datum.is_divisor else values
                _, left, is_smooth = misfit(values, pattern)
            missed[places] = np.abs(left).max(axis=0) * ~is_smooth
            lows[places], highs[places] = values.min(axis=0), values.max(axis=0)
        self.scale = self.scale or highs.max(initial=-np.inf) - lows.min(initial=np.inf)
        is_rough = missed > tuning.FEATURE_ROUGH_SHARE * self.scale
        is_raster = any(isinstance(one, LookupTable) for one in datum.scope.functions(datum.expression))
        is_everywhere = not self.passes and measures[is_rough].sum() > measures.sum() / 2
        self.passes, self.spare = self.passes + 1, self.spare - is_rough.sum() * 2**datum.mesh.dim
        is_hopeless = is_raster and is_everywhere and datum.shape.dim > 1
        self.datum = datum.only(
            is_rough & (self.spare >= 0 and self.passes <= tuning.SAMPLED_FEATURE_PASSES and not is_hopeless)
        )
        return self.datum.cells


def may_be_steep(datum: Datum) -> bool:
    """Take a quick look at the whole box, which clears smooth data whatever the number of cells."""
    boxes = whole_box(datum.mesh, tuning.FEATURE_SCREENING_BOXES[datum.mesh.dim if datum.mesh.frame is None else 3])
    if datum.shape is None or not len(datum.members) or not datum.scope.varies(datum.expression):
        return False
    if not datum.scope.operations(datum.expression, lambda one: isinstance(one, str) and one not in _PLAIN):
        return False
    sizes = np.ptp(datum.mesh.world_bounds, axis=1)
    is_fine = datum.mesh.n_cells > 5 * boxes["x"].low.size ** datum.mesh.dim and sizes.max() < 4 * sizes.min()
    return not is_fine or bool(np.any(datum.scope.bounds(datum.expression, boxes).steep))


def cells_with_poles(data: Iterable[Datum]) -> ndarray:
    """Return the cells where a datum has no bound, as 1/r has none at r = 0, so that no quadrature can be trusted."""
    found = [np.empty(0, dtype=int)]
    for datum in (datum for datum in data if not datum.is_divisor and may_be_steep(datum)):
        bounds = datum.bounds(as_sampled=True)
        found.append(datum.cells[np.isinf(bounds.low) | np.isinf(bounds.high)])
    return np.unique(np.concatenate(found))


def _refined(mesh: Mesh, marked: ndarray, most_in_a_grid: int) -> RefinementMap:
    """Halve the marked cells. A grid keeps its hexes, unless its planes would cut too many others."""
    if has_planes(mesh) and (step := halved(mesh, marked)).fine.n_cells <= most_in_a_grid:
        return step
    split = as_simplices(mesh)
    return split.then(refine_cells(split.fine, split.pass_cells(marked)))


def resolve_features(mesh: Mesh, data: Iterable[Datum]) -> RefinementMap:
    """Return the refined mesh. Refuse a feature that is too thin to find with the cells that can be spared."""
    data = [datum for datum in data if datum.shape is not None and len(datum.members)]
    searches: list[_Search | _SampledSearch] = [_Search(datum) for datum in data if may_be_steep(datum)]
    searches += [_SampledSearch(datum) for datum in data if needs_sampling(datum.scope, datum.expression)]
    refinement = RefinementMap.unchanged(mesh)
    for _ in range(tuning.FEATURE_MOST_PASSES):
        marked = np.unique(np.concatenate([np.empty(0, dtype=int), *(search.unresolved() for search in searches)]))
        if not len(marked) or refinement.fine.n_cells + len(marked) * 3**mesh.dim > SPARE_CELLS + 2 * mesh.n_cells:
            break
        step = _refined(refinement.fine, marked, _SPARE_GRID_CELLS + 4 * mesh.n_cells)
        if step.fine is step.coarse:
            break
        refinement = refinement.then(step)
        for search in searches:
            search.datum = search.datum.refined(step)
    else:
        return refinement
    if len(left := np.concatenate([marked[:0], *(one.left for one in searches if isinstance(one, _Search))])):
        # The reference takes averages there, so that its bars span what the feature may do.
        fine = refinement.fine
        arrays = {**fine.cell_arrays, UNRESOLVED: np.bincount(left, minlength=fine.n_cells).clip(max=1) * 1.0}
        refinement = refinement.with_fine(replace(fine, cell_arrays=arrays))
    for search in searches:
        if len(search.hidden):
            fine = refinement.fine
            place = fine.place(fine.points[fine.cells[search.hidden[0]]].mean(axis=0))
            raise InputError(
                f"{search.datum.expression.key} may have a feature near {place} that is too thin to resolve, so no "
                "bar would hold. Write it with `where`, which the mesh is cut along, or mesh it as a region."
            )
    return refinement
