"""Corrections that need no solve, since their loads are sums of those that have been solved for.

The adjoint of a flow between two terminals is a multiple of the solution. So is that of the last of any number of
terminals a sum of the others, and that of the work of the load.
"""

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.fem.system import Discretisation

_KEPT_UNKNOWNS = 8_000_000  # over all loads but the first


class Superposition:
    """The loads that one linear system has been solved for, with their solutions."""

    def __init__(self, system: Discretisation) -> None:
        self._dofs, self._roots = system.dofs, np.sqrt(system.dofs.gather(system.diagonal) + system.diagonal)
        self._loads, self._solutions, self._products = list[ndarray](), list[ndarray](), np.empty((0, 0))

    def scaled(self, load: ndarray, held: ndarray) -> ndarray:
        """Return a load and its fixed values as one vector, whose square would be their energy if A were diagonal."""
        dofs = self._dofs
        both = dofs.fold(load.copy())
        both /= self._roots
        if dofs.leaders is None and dofs.averaging is None:
            both[dofs.fixed] = held[dofs.fixed] * self._roots[dofs.fixed]
            return both
        return np.concatenate([both, (held - dofs.expand(dofs.unknowns_of(held))) * self._roots])

    def add(self, scaled: ndarray, solution: ndarray) -> None:
        if len(self._loads) * len(scaled) < _KEPT_UNKNOWNS and scaled.any():
            self._loads.append(scaled)
            self._solutions.append(solution)
            self._products = np.pad(self._products, (0, 1))
            self._products[-1] = self._products[:, -1] = [scaled @ load for load in self._loads]

    def weights(self, scaled: ndarray) -> ndarray | None:
        """Return the weights with which the known loads add up to this one, if they do."""
        sizes, size = np.sqrt(self._products.diagonal()), np.linalg.norm(scaled)
        if not (len(sizes) and size):
            return None
        cosines = np.array([scaled @ load for load in self._loads]) / (sizes * size)
        weights = np.linalg.lstsq(self._products / np.outer(sizes, sizes), cosines, tuning.SUPERPOSITION_MISFIT**2)[0]
        if (
            weights @ cosines < 1 - tuning.SUPERPOSITION_MISFIT**2
            or np.abs(weights).sum() > tuning.SUPERPOSITION_MOST_WEIGHT
        ):
            return None
        return weights * size / sizes

    def solution(self, weights: ndarray) -> ndarray:
        first, *others = map(np.multiply, weights, self._solutions)
        return sum(others, first)
