"""Slopes of the terms at the points of a rule, as products with nodal values and as cell matrices."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.fem.integrand import Slopes
from pfem.fem.integrate import Quadrature


def in_reference(rule: Quadrature, slopes: Slopes) -> Slopes:
    """Return slopes in the coordinates of the reference cell, and times the measures."""
    inverse, measures = rule.points.inverse, rule.measures

    def vector(one: ndarray | None) -> ndarray | None:
        return None if one is None else rule.in_reference(one)

    tensor, scalar = slopes.flux_by_gradient, slopes.loss_by_value
    return Slopes(
        vector(slopes.flux_by_value),
        None if tensor is None else np.einsum("ai...,ij...,bj...->ab...", inverse, tensor, inverse) * measures,
        None if scalar is None else scalar * measures,
        vector(slopes.loss_by_gradient),
    )


@dataclass(frozen=True, eq=False)
class SlopeForm:
    """∫ (flux_by_value v + flux_by_gradient ∇v)·∇w + (loss_by_value v + loss_by_gradient·∇v) w on some cells or sides.

    v is the trial function and w the test function, whose nodes are those of another field or of the same.
    """

    slopes: Slopes  # in reference coordinates, times the measures
    shapes: ndarray  # (cells or 1, q, nodes)
    gradients: ndarray  # (dim, cells or 1, q, nodes)

    @classmethod
    def of(cls, rule: Quadrature, slopes: Slopes, degree: int) -> "SlopeForm":
        shapes, gradients = rule.points.shapes_by_cell(degree), rule.points.gradients_by_cell(degree)
        return cls(in_reference(rule, slopes), shapes, np.ascontiguousarray(gradients))

    def product(self, nodal: ndarray, is_transposed: bool) -> ndarray:
        """Multiply values (cells, nodes) by the cell matrices. All cells must have the same points."""
        into_flux, tensor, scalar, into_loss = self.slopes
        if is_transposed:
            into_flux, tensor, into_loss = into_loss, None if tensor is None else tensor.swapaxes(0, 1), into_flux
        shapes, gradients = self.shapes[0], self.gradients.reshape(-1, nodal.shape[1])
        values = 0.0 if scalar is None and into_flux is None else shapes @ nodal.T
        rises: Any = (
            None if tensor is None and into_loss is None else (gradients @ nodal.T).reshape(-1, len(shapes), len(nodal))
        )
        losses = [
            *([] if scalar is None else [scalar * values]),
            *([] if into_loss is None else [(into_loss * rises).sum(axis=0)]),
        ]
        fluxes = [] if into_flux is None else [into_flux * values]
        fluxes += [] if tensor is None else [np.einsum("ab...,b...->a...", tensor, rises)]
        moments = [loss.T @ shapes for loss in losses] + [
            flux.reshape(len(gradients), -1).T @ gradients for flux in fluxes
        ]
        return sum(moments[1:], moments[0])

    def _trials(self, by_value: ndarray | None, by_gradient: ndarray | None) -> ndarray:
        """Return by_value φ + by_gradient·∇φ, as (cells, q, nodes)."""
        found = 0.0 if by_value is None else by_value.T[..., None] * self.shapes
        return found + (0.0 if by_gradient is None else np.einsum("aqc,acqn->cqn", by_gradient, self.gradients))  # type: ignore[return-value]

    def matrices(self) -> ndarray:
        """Return the cell matrices (cells, tests, trials)."""
        by_value, tensor, *of_loss = self.slopes
        if len(self.shapes) == 1 and by_value is None and tensor is None:
            # One product serves all cells, since they share their points.
            (scalar, vector), shapes = of_loss, self.shapes[0]
            rows = [*([] if scalar is None else [scalar]), *([] if vector is None else vector)]
            trials = [*([] if scalar is None else [shapes]), *([] if vector is None else self.gradients[:, 0])]
            units = np.concatenate([shapes[:, :, None] * one[:, None] for one in trials])
            return np.tensordot(np.concatenate(rows), units, (0, 0))
        pairs = [(self.shapes, of_loss)]
        for axis, tests in enumerate(self.gradients):
            pairs.append((tests, [None if one is None else one[axis] for one in (by_value, tensor)]))
        parts = [tests.mT @ self._trials(*both) for tests, both in pairs if any(one is not None for one in both)]
        return sum(parts[1:], parts[0])
