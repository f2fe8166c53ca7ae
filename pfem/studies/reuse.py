"""Runs on one space, each of which starts from what the earlier ones found."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem import pls
from pfem.base import tuning
from pfem.base.expressions import Scope
from pfem.base.expressions.syntax import expressions_in
from pfem.estimate.errors import MeshEstimate
from pfem.fem.affine import AffineMatrix, KeptPattern
from pfem.fem.problem import Problem
from pfem.fem.quantities import Functional, QuantityOfInterest
from pfem.fem.space import Space
from pfem.fem.system import System, term_load
from pfem.fem.terms import Term
from pfem.mesh.mesh import Mesh
from pfem.model.model import Model
from pfem.solvers.linear import LinearSolver
from pfem.studies.result import silent
from pfem.studies.run import Run, confirm, measure, solve_model
from pfem.studies.steady import Reused, SteadySolution

_SMALL = 5000  # nodes; below this a fresh start costs next to nothing, and gives the numbers of a single solve
_NEAR = 2.0  # how far the matrix may drift from that of the preconditioner, beyond a common factor
_BASIS_NUMBERS = 30_000_000  # in the basis of earlier solutions, which is 240 MB
_BASIS_SIZES = (4, 40)  # the fewest and most vectors; more than 40 cost more than they save


def can_share(model: Model) -> bool:
    """Return whether a run starts from earlier ones. It does not where the case asks about the solver's own path."""
    return model.solver.is_plain and model.space.size >= _SMALL


def _inputs_of(term: Term, scope: Scope) -> list[object]:
    """Return what the names in a term's formulas stand for."""
    expressions = expressions_in(coefficient.formulas for coefficient in term.coefficients)
    names = sorted({name for expression in expressions for name in scope.depends_on(expression)})
    return [scope.values.get(name, scope.parameters.get(name)) for name in names]


class _Anchor(NamedTuple):
    """A matrix, and the preconditioner that serves those near it."""

    diagonal: ndarray
    free: ndarray  # the node of each unknown
    cycle: pls.Multigrid | None

    def is_near(self, other: "_Anchor") -> bool:
        return np.array_equal(self.free, other.free) and np.ptp(np.log(other.diagonal / self.diagonal)) <= np.log(_NEAR)


class WarmStartCache:
    """The solutions so far make a reduced basis. It only starts the solver, whose belief reports what is left."""

    def __init__(
        self, space: Space, nominal: Problem | None = None, centre: ndarray | None = None, is_in_loop: bool = False
    ) -> None:
        """The multigrid of a `nominal` problem serves all that are near it, whichever runs have come before.

        `centre` is its solution, if runs need only resolve how they differ from it. In a script's loop, a factor solves
        small models.
        """
        self.space, self._nominal, self._centre, self._is_in_loop = space, nominal, centre, is_in_loop
        self._mesh: Mesh | None = None  # whose groups the next three are for
        self._matrix: AffineMatrix | KeptPattern | None = None
        self._loads: dict[Term, tuple[object, ndarray]] = {}
        self._functionals: dict[QuantityOfInterest, Functional] = {}
        self.forget()

    def forget(self) -> None:
        """Keep only what is the same whichever run computed it."""
        self._last: SteadySolution | None = None
        self._near: MeshEstimate | None = None
        self._basis = pls.ReducedBasis(0)
        self._anchor: _Anchor | None = None

    @cached_property
    def _nominal_anchor(self) -> _Anchor | None:
        if self._nominal is None:
            return None
        system = System(self._nominal, self.space, self._cell_matrix(self._nominal))
        return _Anchor(system.A.diagonal(), system.dofs.free, LinearSolver(system, loads=0).preconditioner)

    def solve(self, model: Model) -> Run:
        """Solve a model on this space, with the solver's error alone."""
        if model.case.time:
            return solve_model(model)
        problem, wanted = model.problem, set(model.quantities.values())
        if problem.mesh is not self._mesh:
            self._mesh, self._loads, self._functionals = problem.mesh, {}, {}
        self._functionals = {quantity: known for quantity, known in self._functionals.items() if quantity in wanted}
        if problem.is_nonlinear:
            return self._solve_nonlinear(model)
        system = System(problem, self.space, self._cell_matrix(problem), self._cell_loads(problem))
        if not (can_share(model) and system.dofs.count):
            self._near, reused = None, Reused(system, known=self._functionals, is_in_loop=self._is_in_loop)
            return Run(SteadySolution.of(model, silent, None, reused), {})
        last, self._last, diagonal = self._last, None, system.A.diagonal()
        if last is None or not np.array_equal(last.system.dofs.free, system.dofs.free):
            self._basis = pls.ReducedBasis(len(diagonal), int(np.clip(_BASIS_NUMBERS // len(diagonal), *_BASIS_SIZES)))
        atol = 0.0
        if self._centre is not None:
            centre = system.dofs.unknowns_of(self._centre)
            atol = tuning.RUN_RESIDUAL_SHARE * float(np.linalg.norm(system.b - system.A @ centre))
            if not len(self._basis):
                self._basis.add(centre)
        start = system.dofs.expand(self._basis.start(system.A, system.b)) if len(self._basis) else None
        here = _Anchor(diagonal, system.dofs.free, None)
        if not (self._anchor and self._anchor.is_near(here)):
            nominal, self._near = self._nominal_anchor, None
            self._anchor = here._replace(cycle=nominal.cycle if nominal and nominal.is_near(here) else None)
        mean = SteadySolution.of(model, silent, start, Reused(system, self._anchor.cycle, self._functionals, atol))
        self._last = mean
        self._anchor = self._anchor._replace(cycle=mean.cycle)
        if mean.belief.iterations:
            self._basis.add(mean.belief.mean)
        return Run(mean, {})

    def _solve_nonlinear(self, model: Model) -> Run:
        """Solve from the last solution, unless there may be several, since the order must not choose among them."""
        last, self._last = self._last, None
        is_unique = last is not None and not ((rest := last.system.jacobian_rest) and rest.feeds_back)
        start = last.best if last and is_unique and can_share(model) else None
        self._last = SteadySolution.of(model, silent, start, Reused(known=self._functionals))
        return Run(self._last, {})

    def confirm(self, run: Run) -> Run:
        """Return the last run with every part of its error, whose reference starts from the last one."""
        near, self._near = self._near, None
        run = confirm(measure(run, near=near))
        self._near = run.mesh_error
        return run

    def _cell_loads(self, problem: Problem) -> dict[Term, ndarray]:
        known, self._loads = self._loads, {}
        for term in (term for term in problem.cell_terms if problem.has_load(term)):
            meaning = _inputs_of(term, problem.scope)
            is_same = term in known and known[term][0] == meaning
            self._loads[term] = known[term] if is_same else (meaning, term_load(problem, self.space, term))
        return {term: load for term, (_, load) in self._loads.items()}

    def _cell_matrix(self, problem: Problem) -> sp.csr_array | None:
        if AffineMatrix.suits(problem):
            if not (isinstance(self._matrix, AffineMatrix) and self._matrix.serves(problem)):
                self._matrix = AffineMatrix(problem, self.space)
        elif not KeptPattern.suits(self.space):
            return None
        elif not (isinstance(self._matrix, KeptPattern) and self._matrix.serves(problem)):
            self._matrix = KeptPattern(problem, self.space)
        return self._matrix.at(problem)
