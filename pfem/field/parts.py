"""Independent parts of a field's covariance."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.fem.space import Space
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.quadrature import cell_rule
from pfem.pls import ConditionedBelief

Factor: TypeAlias = ndarray | sp.csr_array
_SITES_AT_ONCE = 50_000


class Part(ABC):
    """A Gaussian process with mean zero, over the mesh of `space`."""

    space: Space

    @abstractmethod
    def variance(self, sites: LocatedPoints) -> ndarray:
        """The variance (sites,) at located points."""

    @abstractmethod
    def covariance(self, a: LocatedPoints, b: LocatedPoints) -> ndarray:
        """The covariance (len(a), len(b)) between two sets of located points."""

    @abstractmethod
    def sample(self, sites: LocatedPoints, size: int, rng: np.random.Generator) -> ndarray:
        """Joint draws (size, sites) at located points."""

    def node_variance(self) -> ndarray:
        """The variance (nodes,) at the nodes of `space`."""
        return self.variance(self.space.node_sites())

    def cell_variance(self) -> ndarray:
        """The mean of the variance over each cell, as (cells,)."""
        local, weights = cell_rule(self.space.mesh.kind, 2 * self.space.degree)
        cells = np.arange(self.space.mesh.n_cells)
        at_points = [self.variance(LocatedPoints(cells, np.tile(point, (len(cells), 1)))) for point in local]
        return np.average(at_points, axis=0, weights=weights)


class FactorPart(Part):
    """A sum of terms F(x) ξ, each with its own standard normal vector ξ."""

    CORRECTION = 0  # in a numerical part, the column of the first term that estimates the error itself, with its sign

    @abstractmethod
    def factors(self, sites: LocatedPoints) -> list[Factor]:
        """Each term's F, as (sites, rank)."""

    def variance(self, sites: LocatedPoints) -> ndarray:
        result = np.zeros(len(sites))
        for start in range(0, len(sites), _SITES_AT_ONCE):
            batch = slice(start, start + _SITES_AT_ONCE)
            for factor in self.factors(sites[batch]):
                result[batch] += (factor * factor).sum(axis=1)
        return result

    def covariance(self, a: LocatedPoints, b: LocatedPoints) -> ndarray:
        return gram(self.factors(a), self.factors(b))

    def sample(self, sites: LocatedPoints, size: int, rng: np.random.Generator) -> ndarray:
        draws = np.zeros((size, len(sites)))
        for factor in self.factors(sites):
            used = factor[:, np.unique(factor.indices)] if isinstance(factor, sp.csr_array) else factor
            draws += (used @ rng.standard_normal((used.shape[1], size))).T
        return draws


def gram(left: list[Factor], right: list[Factor]) -> ndarray:
    """The covariance (n, m) of two sums of the same terms, from their factors (n, rank) and (m, rank)."""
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

    def node_variance(self) -> ndarray:
        return np.einsum("ij,ij->i", self.factor, self.factor) + (0 if self.floor is None else self.floor**2)

    def cell_variance(self) -> ndarray:
        return self.space.mean_squares(self.factor) + (0 if self.floor is None else self.space.mean_squares(self.floor))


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
