"""The tensors that stand for a conductivity in cells where its detail runs in layers or fibres, or has directions.

The harmonic mean is a lower bound for any detail. Where the detail does not change along some directions, there is a
sharper one, which for layers is exact. The reference takes that, so its distance from the mean shows the anisotropy
that layers give even to a scalar conductivity.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.fem.coefficient_values import CoefficientOnMesh
from pfem.fem.coefficients import Coefficient
from pfem.fem.fine_detail import Averages, Pattern, batches, misfit, sample_count, spread_points
from pfem.fem.terms import Diffusion, ImposedFlux, Term
from pfem.mesh.geometry import CellPoints, cell_measures
from pfem.mesh.topology import number_keys

_CHORDS = 4096  # across which the direction of the detail is measured
_CHORDS_IN_A_CELL = 8
_BISECTIONS = 22, 13  # of a chord, and of the short ones beside it
_OFFSET = 1e-4  # of a chord's length: how far beside it those run
_MOST_SLOPE = 16  # of a surface that they still cross
_INSIDE = 0.98  # of a cell, so that those stay within it
_KEPT: WeakKeyDictionary[Averages, "Homogenised | None"] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Homogenised:
    """Tensors for some cells. Each is a multiple of the trace that the averaged data give, so it follows a k(u)."""

    rows: ndarray  # for each cell, its column in the others, or -1
    shapes: ndarray  # (dim, dim, cells)
    # (2, cells): those of log k, in the longest waves and in all, that stand for the detail of an angle, if any.
    variances: ndarray | None
    flux_shifts: ndarray | None  # (dim, cells): what an imposed flux with the same detail has beyond its mean

    def applied(self, conductivity: Any, rows: ndarray) -> ndarray:
        """Return tensors (dim, dim, q, cells), from scalars or tensors in the cells that have these `rows`."""
        tensors = _as_tensors(conductivity + np.zeros((1, len(rows))), len(self.shapes))
        return np.where(rows >= 0, self.shapes[:, :, None, rows] * np.trace(tensors), tensors)


def _as_tensors(values: ndarray, dim: int) -> ndarray:
    return values if values.ndim == 4 else np.multiply.outer(np.eye(dim), values)


def homogenised(terms: Sequence[Term], values_of: Callable[[Coefficient], CoefficientOnMesh]) -> Homogenised | None:
    """Return the tensors for the terms of the flux, or None if the average of each coefficient by itself will do."""
    if (term := next((one for one in terms if isinstance(one, Diffusion)), None)) is None:
        return None
    conductivity, angle = values_of(term.conductivity), values_of(term.angle) if term.angle else None
    averages = [one for data in (conductivity, angle) if data for one in data.averages.values()]
    if not averages or (angle and conductivity.is_tensor and not angle.can_be_homogenised):
        return None
    if averages[0] not in _KEPT:
        imposed = [values_of(part) for one in terms if isinstance(one, ImposedFlux) for part in one.components]
        has_detail = conductivity.is_reference and any(one.sampled for one in imposed)
        has_detail &= all(one.can_be_homogenised for one in imposed)
        _KEPT[averages[0]] = _Material(term, values_of, conductivity, angle, imposed * has_detail).homogenised()
    return _KEPT[averages[0]]


@dataclass(frozen=True, eq=False)
class _Material:
    """A conductivity that can be sampled as it was given, at the typical value of u."""

    term: Diffusion
    values_of: Callable[[Coefficient], CoefficientOnMesh]
    conductivity: CoefficientOnMesh
    angle: CoefficientOnMesh | None
    imposed: list[CoefficientOnMesh]  # the components of a flux that has fine detail too

    def with_flux(self, cells: ndarray, local: ndarray) -> ndarray:
        """Return the tensors with the imposed flux as a further column, which the same averages then apply to."""
        mesh, tensors = self.conductivity.mesh, self.at(cells, local)
        flux = np.zeros((len(self.imposed) or mesh.dim, len(local), len(cells)))
        for row, one in zip(flux, self.imposed, strict=False):
            row[:] = one.at(CellPoints(mesh, cells, local), one.as_given)
        flux = np.tensordot(mesh.frame.axes, flux, 1) if mesh.frame and len(flux) > mesh.dim else flux
        return np.concatenate([tensors, flux.T[..., None]], axis=-1)

    def at(self, cells: ndarray, local: ndarray, is_averaged: bool = False) -> ndarray:
        """Return the tensors as (cells, q, dim, dim)."""
        points = CellPoints(self.conductivity.mesh, cells, local)

        def value(coefficient: Coefficient) -> ndarray:
            on_mesh = self.values_of(coefficient)
            return on_mesh.at(points, None if is_averaged else on_mesh.as_given, is_checked=not is_averaged)

        return _as_tensors(self.term.material(value) + np.zeros((len(local), 1)), points.mesh.dim).T

    def homogenised(self) -> Homogenised | None:
        conductivity, mesh, scope = self.conductivity, self.conductivity.mesh, self.conductivity.scope
        sampled, is_wanted = set(conductivity.sampled), conductivity.is_rough
        if self.angle and conductivity.is_tensor and conductivity.can_be_homogenised:
            # The tensor at the mean angle is no bound, so the mean's cells are wanted too.
            sampled |= self.angle.sampled
            is_wanted = np.any([is_wanted, *(one.rows >= 0 for one in self.angle.averages.values())], axis=0)
        cells = np.flatnonzero(is_wanted)
        if not len(cells):
            return None
        directions, weights = np.eye(mesh.dim) + np.zeros((len(cells), 1, 1)), np.zeros((len(cells), mesh.dim))
        traces = np.trace(self.at(np.arange(mesh.n_cells), mesh.kind.centre[None], is_averaged=True)[:, 0].T)
        if conductivity.is_reference:
            directions, weights = self._layering(cells) if mesh.dim > 1 else (directions, weights + 1)
            weights += self._unevenness(traces)[cells, None] * (1 - weights)
        if not (conductivity.is_tensor or self.imposed):
            is_layered = weights[:, -1] < 1 - tuning.LEAST_LAYERING
            cells, directions, weights = cells[is_layered], directions[is_layered], weights[is_layered]
            if not len(cells):
                return None
        measures = cell_measures(mesh)[cells]
        wanted = max(sample_count(scope, one) for one in sampled) * measures / measures.sum()
        tensors, shifts = np.empty(directions.shape), np.empty(weights.shape)
        variances = np.empty((2, len(cells))) if self.angle and self.angle.sampled else None
        for places, pattern in batches(mesh.kind, wanted, conductivity.is_reference, False):
            axes = directions[places]
            samples = axes.mT[:, None] @ self.with_flux(cells[places], pattern.local)
            samples[..., :-1] = samples[..., :-1] @ axes[:, None]
            bounds, fluxes = np.split(_lower_bounds(samples), [-1], axis=-1)
            if variances is not None:
                bounds_apart = np.linalg.eigvals(np.linalg.solve(bounds[-1], bounds[0])).real.max(axis=1)
                gap = np.log(bounds_apart.clip(min=1))
                variances[:, places] = gap * _share_in_long_waves(samples[:, :, 0, :-1].T, pattern), gap
            shares = -np.diff(weights[places], prepend=1, append=0)
            tensors[places] = axes @ np.einsum("cj,jcab->cab", shares, bounds) @ axes.mT
            shifts[places] = np.einsum("cia,cj,jca->ci", axes, shares, (fluxes - fluxes[0])[..., 0])
        rows = np.full(mesh.n_cells, -1)
        rows[cells] = np.arange(len(cells))
        return Homogenised(rows, tensors.T / traces[cells], variances, shifts.T if self.imposed else None)

    def _unevenness(self, sizes: ndarray) -> ndarray:
        """Return 1 for a cell that conducts far less or more than others of its material beside it, and else 0.

        It holds part of one barrier, and not many layers. A laminate would lead the flow to the barrier's weak places.
        """
        mesh, logs = self.conductivity.mesh, np.log(sizes.clip(min=1e-300))[:, None]
        places = number_keys(
            mesh.cells.astype(np.int64) * len(self.conductivity.formulas) + self.conductivity.choices[:, None]
        )
        highest, lowest = np.full(places.count, -np.inf), np.full(places.count, np.inf)
        np.maximum.at(highest, places.ids, logs)
        np.minimum.at(lowest, places.ids, logs)
        return np.asarray(
            np.interp((highest - lowest)[places.ids].max(axis=1), np.log(tuning.BARRIER_CONTRASTS), (0, 1))
        )

    def _layering(self, cells: ndarray) -> tuple[ndarray, ndarray]:
        """Return the principal directions of the detail as columns, and how far from 0 to 1 it changes along each."""
        from scipy.spatial import KDTree  # slow to import

        mesh = self.conductivity.mesh
        count = min(_CHORDS, _CHORDS_IN_A_CELL * max(len(cells), tuning.LAYERING_POOLED_CHORDS))
        owners = cells[np.arange(count) * len(cells) // count]
        ends = np.random.default_rng(0).permutation(spread_points(mesh.kind, 2 * count)).reshape(2, count, -1)
        normals = self._normals(owners, mesh.kind.centre + _INSIDE * (ends - mesh.kind.centre))
        is_found = normals.any(axis=1)
        if is_found.sum() < tuning.LAYERING_POOLED_CHORDS:
            return np.eye(mesh.dim) + np.zeros((len(cells), 1, 1)), np.ones((len(cells), mesh.dim))
        places, normals = CellPoints(mesh, owners, ends[:1]).coordinates[:, 0].T[is_found], normals[is_found]
        tree = KDTree(places)
        pooled = normals[tree.query(places, tuning.LAYERING_POOLED_CHORDS)[1]]
        squares, directions = np.linalg.eigh(pooled.mT @ pooled)
        aspects = np.sqrt(squares.clip(min=0) / squares[:, -1:])[:, ::-1]
        nearest = tree.query(CellPoints(mesh, cells, mesh.kind.centre[None]).coordinates[:, 0].T)[1]
        return directions[nearest, :, ::-1], (aspects[nearest] / tuning.LAYERED_ASPECT).clip(max=1)

    def _normals(self, cells: ndarray, ends: ndarray) -> ndarray:
        """Return the normal of a surface of equal values that each chord (2, cells, dim) crosses, or zeros if none.

        Three points of the surface give it, whether the data jump there or not.
        """
        at_start, at_end = np.moveaxis(self.at(cells, ends), 1, 0)
        change, along = at_end - at_start, ends[1] - ends[0]

        def crossing(start: ndarray, step: ndarray, halvings: int) -> ndarray:
            share = np.full((*start.shape[:-1], 1), 0.5)
            for size in 0.25 / 2 ** np.arange(halvings):
                beyond = self.at(cells, start + share * step) - (at_start + at_end)[:, None] / 2
                share -= size * np.sign(np.einsum("cqab,cab->qc", beyond, change))[..., None]
            return share

        middle = ends[0] + crossing(ends[:1], along, _BISECTIONS[0])[0] * along
        beside = np.moveaxis(np.linalg.svd(along[:, None])[2][:, 1:], 1, 0) * np.linalg.norm(along, axis=1)[:, None]
        reach = _OFFSET * _MOST_SLOPE * along
        slopes = _MOST_SLOPE * (2 * crossing(middle + _OFFSET * beside - reach, 2 * reach, _BISECTIONS[1]) - 1)
        inverse = CellPoints(self.conductivity.mesh, cells, middle[None]).inverse[:, :, 0]
        normals = np.einsum("ca,aic->ci", along - (slopes * beside).sum(axis=0), inverse)
        # A short chord that ends before the surface has passed a corner of it, or runs nearly along it.
        is_found = change.any(axis=(1, 2)) & (np.abs(slopes) < 0.99 * _MOST_SLOPE).all(axis=(0, 2))
        return normals * (is_found / np.linalg.norm(normals, axis=1))[:, None]


def _share_in_long_waves(entries: ndarray, pattern: Pattern) -> ndarray:
    """Return the share of the variance of samples (entries, q, cells) that a quadratic in each cell explains."""
    left, whole = sum(misfit(one, pattern)[1].var(axis=0) for one in entries), entries.var(axis=1).sum(axis=0)
    return np.asarray(1 - left / np.where(whole > 0, whole, 1)).clip(0, 1)


def _lower_bounds(samples: ndarray) -> ndarray:
    """Return the bounds (dim + 1, cells, dim, columns) for detail that changes only along the first 0, 1, ... axes.

    Along those axes the flux is taken to be even, and along the others the gradient.
    """
    samples = np.ascontiguousarray(np.moveaxis(samples, (0, 1), (2, 3)))  # which keeps numpy's loops long
    bounds = [samples.mean(axis=-1)]
    for axis in range(len(samples)):
        mean = (samples := _exchanged(samples, axis)).mean(axis=-1)
        for back in range(axis + 1):
            mean = _exchanged(mean, back)
        bounds.append(mean)
    return np.moveaxis(np.array(bounds), -1, 1)


def _exchanged(tensors: ndarray, axis: int) -> ndarray:
    """Return the matrices (dim, columns, ...) in which the flux and the gradient along one axis have changed places."""
    row, column = tensors[axis], tensors[:, axis] * (inverse := 1 / tensors[axis, axis])
    found = column[:, None] * -row
    found += tensors
    found[axis], found[:, axis] = -row * inverse, column
    found[axis, axis] = inverse
    return found
