"""Runs on one space, each of which starts from what the earlier ones found."""

from collections.abc import Iterable

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem import pls
from pfem.base.expressions.syntax import expressions_in
from pfem.estimate.errors import MeshEstimate
from pfem.fem.affine import AffineMatrix
from pfem.fem.constraints import Constraint
from pfem.fem.problem import Problem
from pfem.fem.quantities import Functional, QuantityOfInterest
from pfem.fem.space import Space
from pfem.fem.system import System, term_load
from pfem.fem.terms import Term
from pfem.mesh.mesh import Mesh
from pfem.model.model import Model
from pfem.studies.result import silent
from pfem.studies.run import Run, confirm, measure, solve_model
from pfem.studies.steady import SteadySolution

_SMALL = 5000  # nodes; below this a fresh start costs next to nothing, and gives the numbers of a single solve
_NEAR = 2.0  # how far the matrix may drift from that of the preconditioner, beyond a common factor
_BASIS_NUMBERS = 30_000_000  # in the basis of earlier solutions, which is 240 MB
_BASIS_SIZES = (4, 40)  # the fewest and most vectors; more than 40 cost more than they save


def can_share(model: Model) -> bool:
    """Return whether a run starts from earlier ones. It does not where the case asks about the solver's own path."""
    return model.solver.is_plain and model.space.size >= _SMALL


def meaning_of(problem: Problem, holders: Iterable[Term | Constraint]) -> object:
    """Return something that is equal for two problems on one mesh if these terms or constraints of theirs are."""
    scope, holders = problem.scope, tuple(holders)
    formulas = [coefficient.formulas for holder in holders for coefficient in holder.coefficients]
    formulas.append((problem.average, *(source.rate for source in problem.sources)))
    names = sorted({name for expression in expressions_in(formulas) for name in scope.depends_on(expression)})
    return (
        holders,
        problem.sources,
        problem.average,
        tuple(scope.values.get(name, scope.parameters.get(name)) for name in names),
    )


class WarmStartCache:
    """The solutions so far make a reduced basis. It only starts the solver, whose belief reports what is left."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self._mesh: Mesh | None = None  # whose groups the next three are for
        self._matrix: AffineMatrix | None = None
        self._loads: dict[Term, tuple[object, ndarray]] = {}
        self._functionals: dict[QuantityOfInterest, Functional] = {}
        self.forget()

    def forget(self) -> None:
        """Keep only what is the same whichever run computed it."""
        self._last: SteadySolution | None = None
        self._near: MeshEstimate | None = None
        self._basis = pls.ReducedBasis(0)
        self._anchor = np.empty(0)  # the diagonal of the matrix that the preconditioner was built for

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
            self._near = None
            return Run(SteadySolution.of(model, silent, system, known=self._functionals), {})
        last, self._last, diagonal = self._last, None, system.A.diagonal()
        if last is None or not np.array_equal(last.system.dofs.free, system.dofs.free):
            last, self._basis = (
                None,
                pls.ReducedBasis(len(diagonal), int(np.clip(_BASIS_NUMBERS // len(diagonal), *_BASIS_SIZES))),
            )
        start = system.dofs.expand(self._basis.start(system.A, system.b)) if len(self._basis) else None
        cycle = last.cycle if last and np.ptp(np.log(diagonal / self._anchor)) <= np.log(_NEAR) else None
        if cycle is None:
            last, self._near, self._anchor = None, None, diagonal
        self._last = mean = SteadySolution.of(model, silent, system, start, cycle, self._functionals)
        if mean.belief.iterations:
            self._basis.add(system.dofs.unknowns_of(mean.best))
        return Run(mean, {})

    def _solve_nonlinear(self, model: Model) -> Run:
        """Solve from the last solution, unless there may be several, since the order must not choose among them."""
        last, self._last = self._last, None
        is_unique = last is not None and not ((rest := last.system.jacobian_rest) and rest.feeds_back)
        start = last.best if last and is_unique and can_share(model) else None
        self._last = SteadySolution.of(model, silent, start=start, known=self._functionals)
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
            meaning = meaning_of(problem, [term])
            is_same = term in known and known[term][0] == meaning
            self._loads[term] = known[term] if is_same else (meaning, term_load(problem, self.space, term))
        return {term: load for term, (_, load) in self._loads.items()}

    def _cell_matrix(self, problem: Problem) -> sp.csr_array | None:
        if not AffineMatrix.suits(problem):
            return None
        if self._matrix is None or not self._matrix.serves(problem):
            self._matrix = AffineMatrix(problem, self.space)
        return self._matrix.at(problem)
