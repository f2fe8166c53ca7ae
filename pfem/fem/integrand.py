"""The densities of a problem's terms at the points of a quadrature."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy import ndarray

from pfem.expressions.scope import step_for
from pfem.expressions.syntax import SOLUTION
from pfem.fem.coefficients import Coefficient
from pfem.fem.state import CoefficientOfU
from pfem.fem.terms import Density, Term
from pfem.mesh.geometry import CellPoints
from pfem.parallel.cached import cached_property

if TYPE_CHECKING:
    from pfem.fem.problem import Problem


class Integrand:
    """The densities of some terms, added up at some points. Each is (q, cells), and either axis may have length 1."""

    def __init__(self, problem: "Problem", terms: tuple[Term, ...], points: CellPoints) -> None:
        self._problem, self._terms, self._points = problem, terms, points
        self._known: dict[int, ndarray] = {}

    def __call__(self, coefficient: Coefficient) -> ndarray:
        if id(coefficient) not in self._known:
            values = self._problem.values_of(coefficient)
            if isinstance(values, CoefficientOfU):
                values = values.given(self.u, self._is_strict)
            self._known[id(coefficient)] = values.at(self._points)
        return self._known[id(coefficient)]

    @cached_property
    def _is_strict(self) -> bool:
        return self._problem.state is not None and self._problem.state.is_strict

    @cached_property
    def u(self) -> ndarray:
        state = self._problem.state
        return (
            np.full((1, len(self._points.cells)), self._problem.typical_u) if state is None else state.at(self._points)
        )

    @cached_property
    def around(self) -> tuple["Integrand", "Integrand", float]:
        problem = self._problem
        if problem.state is None:
            # One-sided, since the typical value may lie at the edge of what is valid.
            step = step_for(problem.typical_u)
            higher = replace(problem, scope=problem.scope.with_values({SOLUTION: problem.typical_u + step}))
            return Integrand(problem, (), self._points), Integrand(higher, (), self._points), step
        step = problem.state.step
        return self.at_u(self.u - step), self.at_u(self.u + step), 2 * step

    def at_u(self, u: ndarray) -> "Integrand":
        """For other values (q, cells) than those of the problem's state."""
        other = Integrand(self._problem, self._terms, self._points)
        other.u, other._is_strict = u, False
        return other

    def spread(self, total: Coefficient) -> ndarray:
        choices = self._problem.values_of(total).choices[self._points.cells]
        return self(total) / self._problem.measures_for(total)[choices]

    def _total(self, density: Density) -> ndarray:
        parts = [getattr(term, density)(self) for term in self._terms if density in term.densities]
        if any(part.ndim == 4 for part in parts):
            parts = [
                part if part.ndim == 4 else np.multiply.outer(np.eye(self._points.mesh.dim), part) for part in parts
            ]
        return sum(parts[1:], parts[0]) if parts else np.zeros((1, len(self._points.cells)))

    @cached_property
    def diffusion(self) -> ndarray:
        """Or (dim, dim, q, cells), if any cell has a tensor."""
        return self._total("diffusion")

    @cached_property
    def mass(self) -> ndarray:
        return self._total("mass")

    @cached_property
    def load(self) -> ndarray:
        return self._total("load")
