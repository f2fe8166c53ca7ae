"""What kind of equations the terms of a problem make, which decides how it is solved."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.syntax import GRADIENT_NAMES, SOLUTION, TIME, VARIABLES
from pfem.base.expressions.variables import FieldVariable
from pfem.base.parallel.cached import cached_property
from pfem.fem.terms import Seepage, Term
from pfem.fem.walls import BoundaryConditions


@dataclass(frozen=True, eq=False)
class GoverningEquations(BoundaryConditions):
    """The terms with the parameters that their formulas use, which tells how they depend on the solution."""

    scope: Scope = field(default_factory=lambda: Scope({}, 1))

    @cached_property
    def nonlinear_terms(self) -> tuple[Term, ...]:
        """The terms that a symmetric matrix and a load cannot stand for at all states."""
        return tuple(
            term
            for term in self.terms
            if not term.structure.is_linear or any(one.variables(self.scope) for one in term.coefficients)
        )

    @property
    def is_nonlinear(self) -> bool:
        """Whether it is solved by corrections to a state, as advection and several fields are too."""
        return bool(self.nonlinear_terms) or self.mesh.is_stacked

    @property
    def is_affine(self) -> bool:
        """Whether it is linear after all, and only not symmetric, so that one correction is exact."""
        is_carried = all(term.gives("velocity") for term in self.nonlinear_terms)
        return self.is_unsymmetric and is_carried and not self.variables

    @cached_property
    def variables(self) -> dict[str, FieldVariable]:
        """The names by which its coefficients use the solution."""
        return {
            name: one
            for term in self.terms
            for datum in term.coefficients
            for name, one in datum.variables(self.scope).items()
        }

    @cached_property
    def flux_terms(self) -> list[Any]:
        return [term for term in self.terms if term.gives("flux") and term.boundary is None]

    def _uses_own(self, term: Term, kinds: Collection[str]) -> bool:
        used = (one for datum in term.coefficients for one in datum.variables(self.scope).values())
        return any(not field and kind in kinds for field, kind in used)

    def conducts_by(self, kinds: Collection[str]) -> bool:
        """Return whether a conductivity depends on any of these variables of its own field."""
        return any(self._uses_own(term, kinds) for term in self.flux_terms if "diffusion" in term.structure.densities)

    @cached_property
    def has_gradient_law(self) -> bool:
        return self.conducts_by(GRADIENT_NAMES)

    @cached_property
    def has_advection(self) -> bool:
        return any(term.gives("velocity") for term in self.terms)

    @property
    def has_water_table(self) -> bool:
        return any(isinstance(term, Seepage) for term in self.terms)

    @cached_property
    def has_driven_flux(self) -> bool:
        """Whether a flux that the solution drives may outweigh conduction, as that of falling water does."""
        imposed = (term for term in self.nonlinear_terms if term.gives("flux"))
        return any("imposed" in term.structure.densities for term in imposed)

    @cached_property
    def is_unsymmetric(self) -> bool:
        """Whether its solves need the strong part of the Jacobian, or must keep the scales of its fields apart."""
        sources = (term for term in self.terms if term.gives("source"))
        is_carried = self.has_advection or self.has_driven_flux
        return self.mesh.is_stacked or is_carried or any(self._uses_own(one, VARIABLES[1:]) for one in sources)

    @cached_property
    def typical_values(self) -> ndarray:
        """For each field, the value that stands for it until there is a solution."""
        names = [SOLUTION, *(f"{field}.{SOLUTION}" for field in self.mesh.fields[1:])]
        return np.array([self.scope.values.get(name, 0.0) for name in names], dtype=float)

    def changing(self, expressions: Iterable[Expression]) -> list[Expression]:
        """Return those of the expressions that depend on the time."""
        return [one for one in dict.fromkeys(expressions) if TIME in self.scope.depends_on(one)]
