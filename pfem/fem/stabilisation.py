"""Stabilising advection on cells that are too coarse for it, by local projection.

Only the part of b·∇u that polynomials of two degrees less cannot hold is damped. That keeps the order of the elements,
as SUPG does. But it is symmetric, and needs no second derivative, source or rate of change, so other terms, the mass
matrix and the adjoint are untouched. Cells that resolve the layers get none of it.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy import ndarray

from pfem.fem.dual import conduct
from pfem.fem.integrand import Integrand
from pfem.fem.integrate import Quadrature
from pfem.fem.space import Space
from pfem.mesh.cells import CellType
from pfem.mesh.geometry import CellPoints, crossing_times


def cell_peclet(points: CellPoints, at: Integrand) -> ndarray:
    """Return |b| h / 2k along the velocity, as (q, cells)."""
    velocity = at.velocity
    assert velocity is not None
    squares, conducted = (velocity**2).sum(axis=0), (velocity * conduct(at.diffusion, velocity)).sum(axis=0)
    return crossing_times(points, velocity) * squares * (squares / (2 * conducted.clip(min=1e-300)))


@cache
def _fluctuation(kind: CellType, degree: int, local: bytes, weights: bytes) -> ndarray:
    """Return R such that |R g|² is the mean square of what is left of values g at the points after the projection."""
    points, roots = (
        np.frombuffer(local).reshape(-1, kind.dim),
        np.sqrt(np.frombuffer(weights) / np.frombuffer(weights).sum()),
    )
    held = kind.shape(degree - 2, points) if degree > 2 else np.ones((len(points), degree - 1))
    return np.linalg.qr(roots[:, None] * held, mode="complete").Q[:, held.shape[1] :].T * roots


@dataclass(frozen=True, eq=False)
class Stabilisation:
    """The form τ ∫ κ(b·∇v) κ(b·∇w), where κ takes the projection off, on the cells of a rule that need it."""

    places: ndarray  # of those cells in the rule
    velocity: ndarray  # (dim, q, cells), in reference coordinates and times the root of τ and the volume
    gradients: ndarray  # (dim, q, nodes)
    fluctuation: ndarray

    @classmethod
    def of(cls, rule: Quadrature, at: Integrand, space: Space) -> "Stabilisation | None":
        if (velocity := at.velocity) is None:
            return None
        points, kind, width = rule.points, space.mesh.kind, 2 * space.degree - 1
        # In one dimension, this is the least that keeps the values at the vertices from oscillating.
        delays = crossing_times(points, velocity) / 2 * (1 / width - 1 / cell_peclet(points, at).clip(min=width))
        if not len(places := np.flatnonzero(delays.any(axis=0))):
            return None
        weights = rule.measures * (velocity**2).sum(axis=0)
        delays = (delays * weights).sum(axis=0)[places] / weights.sum(axis=0)[places]
        scaled = np.einsum("ai...,i...->a...", points.inverse, velocity)[..., places]
        scaled *= np.sqrt(delays * rule.measures.sum(axis=0)[places])
        fluctuation = _fluctuation(kind, space.degree, points.local.tobytes(), rule.weights.tobytes())
        return cls(places, scaled, np.ascontiguousarray(kind.shape_gradients(space.degree, points.local)), fluctuation)

    def _damped(self, nodal: ndarray) -> ndarray:
        return self.fluctuation @ (self.velocity * (self.gradients @ (nodal - nodal[:, :1]).T)).sum(axis=0)

    def product(self, nodal: ndarray, is_transposed: bool = False) -> ndarray:
        """Multiply values (cells, nodes) by the cell matrices, which are symmetric."""
        fluxes = self.velocity * (self.fluctuation.T @ self._damped(nodal))
        return fluxes.reshape(-1, len(nodal)).T @ self.gradients.reshape(-1, nodal.shape[1])

    def matrices(self) -> ndarray:
        velocity = np.broadcast_to(self.velocity, (*self.gradients.shape[:2], len(self.places)))
        damped = self.fluctuation @ np.einsum("aqc,aqn->cqn", velocity, self.gradients)
        return damped.mT @ damped
