"""A problem at one instant, and its state at the start."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray
from scipy.sparse.linalg import LinearOperator, cg

from pfem.estimate.loose_solve import MOST_STEPS
from pfem.expressions import Expression
from pfem.expressions.syntax import TIME
from pfem.fem.coefficients import Coefficient, expressions_in
from pfem.fem.constraints import Constraint
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.state import Linearised
from pfem.fem.system import MatrixFreeSystem, System, term_load
from pfem.fem.terms import Reaction, Source, Storage, Term, Values
from pfem.mesh.geometry import cell_centres

_PROJECTION_RTOL = 1e-13


def at_time(problem: Problem, time: float, rate: float = 0.0) -> Problem:
    """With its data at that time. With a `rate`, its matrix is K + rate M."""
    terms = tuple(term for term in problem.terms if not (isinstance(term, Storage) and term.rate))
    terms += (Storage(capacity_of(problem), rate),) if rate else ()
    return replace(problem, terms=terms, scope=problem.scope.with_values({TIME: float(time)}))


def capacity_of(problem: Problem) -> Coefficient:
    return next(term.capacity for term in bare(problem.terms) if isinstance(term, Storage))


def bare(terms: Iterable[Term]) -> tuple[Term, ...]:
    """As they were written, and not made linear."""
    return tuple(term.term if isinstance(term, Linearised) else term for term in terms)


def mass_problem(problem: Problem) -> Problem:
    """The one whose matrix is M."""
    return replace(problem, terms=(Reaction(capacity_of(problem)),), constraints=(), sources=())


def expressions_of(holders: Iterable[Term | Constraint]) -> list[Expression]:
    return list(expressions_in([one.formulas for holder in holders for one in holder.coefficients]))


def changing(problem: Problem, expressions: Iterable[Expression]) -> list[Expression]:
    return [one for one in dict.fromkeys(expressions) if TIME in problem.scope.depends_on(one)]


def all_data(problem: Problem) -> list[Expression]:
    return [*expressions_of((*problem.terms, *problem.constraints)), *(source.rate for source in problem.sources)]


class _Asked:
    """Stands in for the values of coefficients, and notes which are asked for."""

    def __init__(self) -> None:
        self.coefficients: list[Coefficient] = []

    def __call__(self, coefficient: Coefficient) -> ndarray:
        self.coefficients.append(coefficient)
        return np.ones((1, 1))

    spread = __call__


def matrix_data(problem: Problem) -> list[Expression]:
    """The expressions that K and M are made from."""
    asked = _Asked()
    for term in bare(problem.terms):
        for density in ("diffusion", "mass"):
            if hasattr(term, density):
                asked.coefficients += term.coefficients if density == "diffusion" else ()
                getattr(term, density)(asked)
    return list(expressions_in([one.formulas for one in asked.coefficients]))


@dataclass(frozen=True)
class _Stored(Term):
    """What goes into storage at an instant, as a load whose vector is given."""

    capacity: Coefficient
    name = Storage.name

    def load(self, at: Values) -> ndarray:
        return 0 * at(self.capacity)


@dataclass(frozen=True)
class _Released(Term):
    """What the initial state gives up in one implicit step, counted from some level."""

    capacity: Coefficient
    initial: Coefficient
    rate: float
    level: float
    name = "released"

    def load(self, at: Values) -> ndarray:
        return self.rate * at(self.capacity) * (at(self.initial) - self.level)


def with_initial_load(problem: Problem, initial: Expression | None, rate: float) -> Problem:
    """Its layers then include those at steps in the initial state."""
    if initial is None or not problem.scope.varies(initial):
        return problem
    values = problem.scope.evaluate(initial, problem.mesh.to_world(cell_centres(problem.mesh)).T)
    term = _Released(capacity_of(problem), Coefficient(initial), rate, float(np.median(values)))
    return replace(problem, terms=(*problem.terms, term))


def balanced_system(problem: Problem, space: Space, storing: ndarray) -> System:
    """The steady equations that a state meets at its instant, where `storing` is M du/dt. They give its flows."""
    stored = _Stored(capacity_of(problem))
    system = System(replace(problem, terms=(*problem.terms, stored)), space)
    system.cell_loads[stored] = -storing
    return system


def projected(problem: Problem, space: Space, initial: Expression) -> ndarray:
    """The values at all nodes that hold the same as `initial` does, weighted by each shape function."""
    if not problem.scope.varies(initial):
        return np.full(space.size, float(problem.scope.evaluate(initial)))
    weight = Reaction(Coefficient(Expression("1")))
    source = Source(Coefficient(initial))
    plain = replace(problem, terms=(weight, source), constraints=(), sources=())
    mass = MatrixFreeSystem(plain, space)
    load = term_load(plain, space, source)
    # Scaled rows keep the smallest cells of a graded mesh in the test for convergence.
    scale = mass.diagonal**-0.5
    scaled = LinearOperator((space.size,) * 2, lambda x: scale * mass.apply(scale * x), dtype=float)
    return scale * cg(scaled, scale * load, rtol=_PROJECTION_RTOL, maxiter=MOST_STEPS)[0]
