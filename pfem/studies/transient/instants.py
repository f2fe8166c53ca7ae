"""A problem at one instant, and its state at the start."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression
from pfem.fem.coefficient_values import CoefficientOnMesh
from pfem.fem.coefficients import Coefficient
from pfem.fem.constraints import Constraint
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.system import MatrixFreeSystem, term_load
from pfem.fem.terms import Reaction, Source, Storage, Term, Values
from pfem.mesh.geometry import CellPoints
from pfem.pls.corrections import solve_to
from pfem.solvers.nonlinear import sizes_by_field

_PROJECTION_RTOL = 1e-13


def capacity_of(problem: Problem) -> Coefficient:
    return next(term.capacity for term in problem.terms if isinstance(term, Storage))


def storing_fields(problem: Problem) -> ndarray:
    """Return, for each field, whether it has a capacity. One that has none follows its data at once."""
    if not problem.mesh.is_stacked:
        return np.ones(1, dtype=bool)
    return np.bincount(problem.mesh.cell_fields, problem.values_of(capacity_of(problem)).choices) > 0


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
    terms = tuple(
        _StoredPart(term, boundary=term.boundary, is_skin=term.is_skin)
        for term in problem.terms
        if term.gives("stored")
    )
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


def with_initial_load(problem: Problem, rate: float) -> Problem:
    """Add the initial state as a load, so that the problem's layers include those at its steps."""
    mesh, initial = problem.mesh, problem.initial
    if initial is None or not (on_mesh := CoefficientOnMesh(initial, mesh, problem.scope, None)).varies:
        return problem
    values = on_mesh.at(CellPoints(mesh, mesh.cells_of(0), mesh.kind.centre[None]))
    term = _Released(capacity_of(problem), initial, rate, float(np.median(values)))
    return replace(problem, terms=(*problem.terms, term))


def one_step(problem: Problem, length: float) -> Problem:
    """Return the steady problem of one implicit step of this length from the start."""
    released = (_Released(capacity_of(problem), problem.initial, 1 / length, 0.0),) if problem.initial else ()
    return replace(problem, terms=(*problem.terms, *released), rate=1 / length)


def projected(problem: Problem, space: Space) -> ndarray:
    """Return the values at all nodes that hold the same as the initial state does, weighted by each shape function."""
    initial = problem.initial
    assert initial is not None
    if initial.default is not None and not problem.scope.varies(initial.expressions[0]):
        return np.full(space.size, float(problem.scope.evaluate(initial.expressions[0])))
    weight = Reaction(Coefficient(Expression("1")))
    source = Source(initial)
    plain = replace(problem, terms=(weight, source), constraints=(), sources=())
    mass = MatrixFreeSystem(plain, space)
    load = term_load(plain, space, source)
    # Scaled rows keep the smallest cells of a graded mesh in the test for convergence.
    scale, sizes = mass.diagonal**-0.5, sizes_by_field(space.node_fields, load / mass.diagonal)
    found = solve_to(lambda x: scale * mass.apply(scale * x), np.asarray, scale * load / sizes, None, _PROJECTION_RTOL)
    return scale * sizes * found.checked()
