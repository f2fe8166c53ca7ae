"""Independent parts of a field's covariance."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.base.parallel.cached import cached_property
from pfem.fem.space import Space
from pfem.mesh.geometry import inverse_jacobians
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.quadrature import cell_rule
from pfem.pls import ConditionedBelief

Factor: TypeAlias = ndarray | sp.csr_array
_SITES_AT_ONCE = 50_000
_SECANTS_AT_ONCE = 100  # their covariances come as a full matrix, of which only the diagonal is wanted
_SECANT = 0.08  # of a cell, each way: a process that is rough at a point still has a slope over this distance


def secants(space: Space, sites: LocatedPoints, reach: float) -> Iterator[tuple[LocatedPoints, LocatedPoints, ndarray]]:
    """Yield, for each axis, points before and after the sites, moved just into their cells, and their distances."""
    kind = space.mesh.kind
    middles = sites.local + reach * (kind.dim + 1) * (kind.centre - sites.local)
    for direction in inverse_jacobians(space.mesh, sites.cells, sites.local).transpose(1, 2, 0):
        lengths = reach / np.abs(direction).sum(axis=1)
        steps = lengths[:, None] * direction
        yield LocatedPoints(sites.cells, middles - steps), LocatedPoints(sites.cells, middles + steps), 2 * lengths


class Part(ABC):
    """A Gaussian process with mean zero, over the mesh of `space`."""

    space: Space

    @abstractmethod
    def variance(self, sites: LocatedPoints) -> ndarray:
        """Return the variance (sites,) at located points."""

    @abstractmethod
    def covariance(self, a: LocatedPoints, b: LocatedPoints) -> ndarray:
        """Return the covariance (len(a), len(b)) between two sets of located points."""

    @abstractmethod
    def sample(self, sites: LocatedPoints, size: int, rng: np.random.Generator) -> ndarray:
        """Return joint draws (size, sites) at located points."""

    def gradient_variance(self, sites: LocatedPoints) -> ndarray:
        """Return the variance (sites, dim) of the derivative along each of the mesh's axes."""
        result = np.empty(sites.local.shape)
        for axis, (before, after, lengths) in enumerate(secants(self.space, sites, _SECANT)):
            result[:, axis] = self._variance_of_difference(before, after).clip(min=0) / lengths**2
        return result

    def _variance_of_difference(self, a: LocatedPoints, b: LocatedPoints) -> ndarray:
        result = self.variance(a) + self.variance(b)
        for start in range(0, len(a), _SECANTS_AT_ONCE):
            batch = slice(start, start + _SECANTS_AT_ONCE)
            result[batch] -= 2 * self.covariance(a[batch], b[batch]).diagonal()
        return result

    def node_variance(self) -> ndarray:
        """Return the variance (nodes,) at the nodes of `space`."""
        return self.variance(self.space.node_sites())

    def cell_variance(self) -> ndarray:
        """Return the mean of the variance over each cell, as (cells,)."""
        local, weights = cell_rule(self.space.mesh.kind, 2 * self.space.degree)
        cells = np.arange(self.space.mesh.n_cells)
        at_points = [self.variance(LocatedPoints(cells, np.tile(point, (len(cells), 1)))) for point in local]
        return np.average(at_points, axis=0, weights=weights)


class FactorPart(Part):
    """A sum of terms F(x) ξ, each with its own standard normal vector ξ."""

    CORRECTION = 0  # in a numerical part, the column of the first term that estimates the error itself, with its sign

    @abstractmethod
    def factors(self, sites: LocatedPoints) -> list[Factor]:
        """Return each term's F, as (sites, rank)."""

    def variance(self, sites: LocatedPoints) -> ndarray:
        result = np.zeros(len(sites))
        for start in range(0, len(sites), _SITES_AT_ONCE):
            batch = slice(start, start + _SITES_AT_ONCE)
            for factor in self.factors(sites[batch]):
                result[batch] += (factor * factor).sum(axis=1)
        return result

    def covariance(self, a: LocatedPoints, b: LocatedPoints) -> ndarray:
        return gram(self.factors(a), self.factors(b))

    def _variance_of_difference(self, a: LocatedPoints, b: LocatedPoints) -> ndarray:
        gaps = (first - second for first, second in zip(self.factors(a), self.factors(b), strict=True))
        return np.sum([(gap * gap).sum(axis=1) for gap in gaps], axis=0)

    def sample(self, sites: LocatedPoints, size: int, rng: np.random.Generator) -> ndarray:
        draws = np.zeros((size, len(sites)))
        for factor in self.factors(sites):
            used = factor[:, np.unique(factor.indices)] if isinstance(factor, sp.csr_array) else factor
            draws += (used @ rng.standard_normal((used.shape[1], size))).T
        return draws


def gram(left: list[Factor], right: list[Factor]) -> ndarray:
    """Return the covariance (n, m) of two sums of the same terms, from their factors (n, rank) and (m, rank)."""
    total = np.zeros((left[0].shape[0], right[0].shape[0]))
    for a, b in zip(left, right, strict=True):
        product = a @ b.T
        total += product if isinstance(product, ndarray) else product.toarray()
    return total


class WeightPart(FactorPart):
    """Node values with covariance `factor @ factor.T + diag(floor²)`.

    Args:
        space: The functions that the node values define.
        factor: Correlated errors, as (nodes, rank).
        floor: The standard deviations (nodes,) of independent errors.

    >>> import pfem
    >>> rod = {"mesh": {"box": [[0, 1]], "cells": [1], "degree": 1}, "equation": {"conductivity": 1}}
    >>> space = pfem.solve(rod | {"boundaries": {"xmin": {"value": 0}}}).field.space
    >>> WeightPart(space, np.array([[3.0], [0.0]]), floor=np.array([4.0, 1.0])).node_variance().tolist()
    [25.0, 1.0]
    """

    def __init__(self, space: Space, factor: ndarray, floor: ndarray | None = None) -> None:
        self.space, self.factor, self.floor = space, factor, floor

    def factors(self, sites: LocatedPoints) -> list[Factor]:
        return self.factors_of(self.space.evaluation(sites))

    def factors_of(self, functionals: sp.csr_array) -> list[Factor]:
        if self.floor is None:
            return [functionals @ self.factor]
        rough = functionals.copy()
        rough.data *= self.floor[rough.indices]
        return [functionals @ self.factor, rough]

    def gradient_variance(self, sites: LocatedPoints) -> ndarray:
        factors = map(self.factors_of, self.space.derivatives(sites))
        return np.column_stack([sum((factor * factor).sum(axis=1) for factor in of_axis) for of_axis in factors])

    def node_variance(self) -> ndarray:
        return np.einsum("ij,ij->i", self.factor, self.factor) + (0 if self.floor is None else self.floor**2)

    def cell_variance(self) -> ndarray:
        return self.space.mean_squares(self.factor) + (0 if self.floor is None else self.space.mean_squares(self.floor))


class SumPart(Part):
    """Independent parts on one mesh, whose covariances add with these weights. Stored sweeps of 0.2.0 hold them."""

    def __init__(self, weighted: Sequence[tuple[float, Part]]) -> None:
        self.space, self.weighted = weighted[0][1].space, weighted

    def _sum(self, of_part: Callable[[Part], ndarray], power: float = 1) -> ndarray:
        return np.sum([weight**power * of_part(part) for weight, part in self.weighted], axis=0)

    def variance(self, sites: LocatedPoints) -> ndarray:
        return self._sum(lambda part: part.variance(sites))

    def gradient_variance(self, sites: LocatedPoints) -> ndarray:
        return self._sum(lambda part: part.gradient_variance(sites))

    def covariance(self, a: LocatedPoints, b: LocatedPoints) -> ndarray:
        return self._sum(lambda part: part.covariance(a, b))

    def sample(self, sites: LocatedPoints, size: int, rng: np.random.Generator) -> ndarray:
        return self._sum(lambda part: part.sample(sites, size, rng), 0.5)

    def node_variance(self) -> ndarray:
        return self._sum(lambda part: part.node_variance())

    def cell_variance(self) -> ndarray:
        return self._sum(lambda part: part.cell_variance())


class ConditionedPart(Part):
    """The solver's conditioned prior on the free nodes.

    Args:
        space: The functions that the node values define.
        copies: The matrix (nodes, unknowns) that gives each node that is not fixed the value of its unknown.
        belief: What `pfem.pls.solve` gave for those unknowns.
    """

    def __init__(self, space: Space, copies: sp.csr_array, belief: ConditionedBelief) -> None:
        self.space, self.copies, self.belief = space, copies, belief

    @cached_property
    def _cell_blocks(self) -> ndarray:
        """The covariance of each pair of nodes in each cell."""
        space = self.space
        unknown = np.full(space.size, -1, dtype=np.int32)
        unknown[np.diff(self.copies.indptr) > 0] = self.copies.indices
        first, second = np.triu_indices(space.dofs_per_cell)
        rows, columns = unknown[space.cell_dofs[:, first]], unknown[space.cell_dofs[:, second]]
        both_free = (rows >= 0) & (columns >= 0)
        upper = np.zeros(rows.shape)
        upper[both_free] = self.belief.entries(rows[both_free], columns[both_free])
        blocks = np.empty((space.mesh.n_cells, space.dofs_per_cell, space.dofs_per_cell))
        blocks[:, first, second] = blocks[:, second, first] = upper
        return blocks

    def variance(self, sites: LocatedPoints) -> ndarray:
        result = np.empty(len(sites))
        for start in range(0, len(sites), _SITES_AT_ONCE // 10):
            batch = slice(start, start + _SITES_AT_ONCE // 10)
            shapes = self.space.mesh.kind.shape(self.space.degree, sites.local[batch])
            result[batch] = np.einsum("na,nab,nb->n", shapes, self._cell_blocks[sites.cells[batch]], shapes)
        return result.clip(min=0)

    def gradient_variance(self, sites: LocatedPoints) -> ndarray:
        slopes = np.array([rows.data.reshape(len(sites), -1) for rows in self.space.derivatives(sites)])
        return np.einsum("ina,nab,inb->ni", slopes, self._cell_blocks[sites.cells], slopes).clip(min=0)

    def covariance(self, a: LocatedPoints, b: LocatedPoints) -> ndarray:
        return self.covariance_of(self.space.evaluation(a), self.space.evaluation(b))

    def covariance_of(self, a: sp.csr_array, b: sp.csr_array) -> ndarray:
        a, b = a @ self.copies, b @ self.copies
        result, step = np.zeros((a.shape[0], b.shape[0])), max(2**23 // self.space.size, 1)
        for start in range(0, b.shape[0] if a.shape[1] else 0, step):
            result[:, start : start + step] = a @ (self.belief.covariance @ b[start : start + step].toarray().T)
        return result

    def sample(self, sites: LocatedPoints, size: int, rng: np.random.Generator) -> ndarray:
        rows, step = self.space.evaluation(sites) @ self.copies, max(2**23 // self.space.size, 1)
        draws = np.empty((size, len(sites)))
        for start in range(0, size, step):
            errors = self.belief.sample(min(step, size - start), rng) - self.belief.mean
            draws[start : start + step] = (rows @ errors.T).T
        return draws
