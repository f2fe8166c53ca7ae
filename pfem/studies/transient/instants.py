"""A problem at one instant, and its state at the start."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression
from pfem.fem.coefficients import Coefficient
from pfem.fem.constraints import Constraint
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.system import MatrixFreeSystem, term_load
from pfem.fem.terms import Reaction, Source, Storage, Term, Values
from pfem.mesh.geometry import cell_centres
from pfem.pls.corrections import solve_to

_PROJECTION_RTOL = 1e-13


def capacity_of(problem: Problem) -> Coefficient:
    return next(term.capacity for term in problem.terms if isinstance(term, Storage))


@dataclass(frozen=True)
class _StoredPart(Term):
    """What a term stores, without its flux and its source."""

    term: Any
    name = Storage.name

    @property
    def coefficients(self) -> tuple[Coefficient, ...]:  # type: ignore[override]
        return self.term.coefficients

    def stored(self, at: Values) -> Any:
        return self.term.stored(at)


def mass_problem(problem: Problem) -> Problem:
    """Return the problem whose matrix is M."""
    terms = tuple(_StoredPart(term) for term in problem.terms if hasattr(term, "stored"))
    return replace(problem, terms=terms, constraints=(), sources=(), rate=1.0)


def expressions_of(holders: Iterable[Term | Constraint]) -> list[Expression]:
    return [one for holder in holders for coefficient in holder.coefficients for one in coefficient.expressions]


def all_data(problem: Problem) -> list[Expression]:
    return [*expressions_of((*problem.terms, *problem.constraints)), *(source.rate for source in problem.sources)]


def has_constant_matrices(problem: Problem) -> bool:
    """Return whether K and M are the same at all states and times."""
    used = (
        one for term in problem.terms for coefficient in term.matrix_coefficients() for one in coefficient.expressions
    )
    return not problem.is_nonlinear and not problem.changing(used)


@dataclass(frozen=True)
class _Released(Term):
    """What the initial state gives up in one implicit step, counted from some level."""

    capacity: Coefficient
    initial: Coefficient
    rate: float
    level: float
    name = "released"

    def source(self, at: Values) -> Any:
        return self.rate * at(self.capacity) * (at(self.initial) - self.level)


def with_initial_load(problem: Problem, initial: Expression | None, rate: float) -> Problem:
    """Add the initial state as a load, so that the problem's layers include those at its steps."""
    if initial is None or not problem.scope.varies(initial):
        return problem
    values = problem.scope.evaluate(initial, problem.mesh.to_world(cell_centres(problem.mesh)).T)
    term = _Released(capacity_of(problem), Coefficient(initial), rate, float(np.median(values)))
    return replace(problem, terms=(*problem.terms, term))


def one_step(problem: Problem, initial: Expression | None, length: float) -> Problem:
    """Return the steady problem of one implicit step of this length from the start."""
    released = (_Released(capacity_of(problem), Coefficient(initial), 1 / length, 0.0),) if initial else ()
    return replace(problem, terms=(*problem.terms, *released), rate=1 / length)


def projected(problem: Problem, space: Space, initial: Expression) -> ndarray:
    """Return the values at all nodes that hold the same as `initial` does, weighted by each shape function."""
    if not problem.scope.varies(initial):
        return np.full(space.size, float(problem.scope.evaluate(initial)))
    weight = Reaction(Coefficient(Expression("1")))
    source = Source(Coefficient(initial))
    plain = replace(problem, terms=(weight, source), constraints=(), sources=())
    mass = MatrixFreeSystem(plain, space)
    load = term_load(plain, space, source)
    # Scaled rows keep the smallest cells of a graded mesh in the test for convergence.
    scale = mass.diagonal**-0.5
    return (
        scale
        * solve_to(lambda x: scale * mass.apply(scale * x), np.asarray, scale * load, None, _PROJECTION_RTOL).checked()
    )
