"""Coefficients and terms that depend on u, made linear about a present state."""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.expressions import Expression, Scope
from pfem.expressions.syntax import SOLUTION
from pfem.fem.coefficients import Coefficient, CoefficientOnMesh, expressions_in
from pfem.fem.mesh_arrays import in_cells
from pfem.fem.space import Space
from pfem.fem.terms import Density, Term, Values
from pfem.mesh.geometry import CellPoints
from pfem.parallel.cached import cached_property

# Where a coefficient is invalid, u is moved by these shares of the way to its typical value until it is valid.
_PULLS = (1e-6, 1e-4, 1e-2, 0.03, 0.1, 0.3, 0.6, 0.9, 1.0)
_STEP = 1e-5  # of the range of u
_FORGIVEN_PULLS = 3  # these only make up for the undershoot of a polynomial, and a solution may need them


@dataclass(frozen=True, eq=False)
class SolutionState:
    """A function u on a mesh."""

    space: Space
    values: ndarray
    is_strict: bool = False  # a coefficient that is invalid there is an error, which it is not for an iterate

    def at(self, points: CellPoints) -> ndarray:
        """(q, cells)"""
        return (
            points.mesh.kind.shape(self.space.degree, points.local) @ self.values[self.space.cell_dofs[points.cells].T]
        )

    @cached_property
    def step(self) -> float:
        """For central differences in u."""
        return _STEP * float(np.ptp(self.values) + 0.01 * np.abs(self.values).max() or 1)


def uses_u(scope: Scope, *coefficients: Coefficient) -> bool:
    expressions = expressions_in(coefficient.formulas for coefficient in coefficients)
    return SOLUTION not in scope.parameters and any(SOLUTION in expression.names for expression in expressions)


class CoefficientOfU(CoefficientOnMesh):
    """Its scope holds a typical value of u, at which it is valid."""

    _u: ndarray
    _pulls: tuple[float, ...]

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.varies = True

    def given(self, u: ndarray, is_strict: bool) -> CoefficientOnMesh:
        """For the points at which u has these values (q, cells)."""
        bound = copy(self)
        bound.averages = self.averages
        bound._u, bound._pulls = u, _PULLS[:_FORGIVEN_PULLS] if is_strict else _PULLS
        return bound

    def _scalars(self, expression: Expression, points: CellPoints, places: ndarray | slice) -> ndarray:
        if SOLUTION not in expression.names:
            return super()._scalars(expression, points, places)
        values = self._at_u(expression, points, places)
        if self.curved is None or expression not in self.sampled:
            return values
        # Detail that is finer than the cells changes it as much as it does at the typical u.
        averaged, plain = super()._scalars(expression, points, places), self._as_given(expression, points, places)
        if self.sign is None:
            return values + averaged - plain
        return np.where(plain != 0, values * averaged / np.where(plain != 0, plain, 1), values + averaged)

    def _at_u(self, expression: Expression, points: CellPoints, places: ndarray | slice) -> ndarray:
        scope, u, typical = in_cells(self.scope, points, places), self._u[:, places], self.scope.values[SOLUTION]
        world = points.mesh.to_world(points.coordinates[..., places].T).T if self.scope.varies(expression) else None
        is_signed = any(expression in (one if np.ndim(one) == 1 else (one,)) for one in self.formulas)  # type: ignore[arg-type, operator]

        def evaluate(at: ndarray, finite: bool = False) -> ndarray:
            return scope.with_values({SOLUTION: at}).evaluate(expression, world, finite=finite)

        values, moved = evaluate(u), u
        for share in self._pulls:
            is_valid = np.isfinite(values)
            if self.sign and is_signed:
                is_valid &= values >= 0 if self.sign.allows_zero else values > 0
            if is_valid.all():
                return values
            moved = np.where(is_valid, moved, u + share * (typical - u))
            values = evaluate(moved)
        return evaluate(moved, finite=True)


@dataclass(frozen=True)
class Linearised(Term):
    """A term that uses u. Its diffusion is frozen. Its mass is the slope of its loss, or zero if that is negative.

    The matrix then stays symmetric and positive definite, and at the state itself b - A u is the true residual.
    """

    term: Term

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.term.name

    @property
    def coefficients(self) -> tuple[Coefficient, ...]:
        return self.term.coefficients

    @property
    def densities(self) -> tuple[Density, ...]:
        given = self.term.densities
        return given if given in ((), ("diffusion",)) else ("mass", "load")

    def diffusion(self, at: Values) -> ndarray:
        return self.term.diffusion(at)  # type: ignore[attr-defined]

    def gain(self, at: Values) -> ndarray:
        """load - mass u"""
        load, mass = (getattr(self.term, one)(at) if one in self.term.densities else 0 for one in ("load", "mass"))
        return load - mass * at.u

    def loss_slope(self, at: Values) -> ndarray:
        below, above, width = at.around
        return (self.gain(below) - self.gain(above)) / width

    def mass(self, at: Values) -> ndarray:
        return self.loss_slope(at).clip(min=0)

    def load(self, at: Values) -> ndarray:
        return self.gain(at) + self.mass(at) * at.u
