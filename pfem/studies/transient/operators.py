"""K, M and solves with K + s M, for a linear problem whose matrices do not change."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.base.parallel import thread_map, thread_sum
from pfem.estimate.reference import Grading, Reference
from pfem.fem.assembly import matrix_chunks
from pfem.fem.boundary import BoundaryTerms
from pfem.fem.constraints import DofMap
from pfem.fem.integrate import Quadrature, map_chunks
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.system import Discretisation, MatrixFreeSystem, System
from pfem.solvers.linear import LinearSolver
from pfem.solvers.nonlinear import fixed_point
from pfem.solvers.series import GridSolvers, LinearSolvers
from pfem.studies.transient.instants import mass_problem
from pfem.studies.transient.kept import cell_matrix

_STEADY_RTOL = 1e-9  # of the last correction, which leaves far less
TIGHTEST_RTOL = 1e-5  # of the solves for a basis, which stalls at about the accuracy that they have


class Operators(ABC):
    """The matrices K and M, on vectors that have a value at every node."""

    system: Discretisation  # with K as its matrix
    _mass: "System | _MassByCells"
    rtol = TIGHTEST_RTOL  # of `solve`, unless that is loose anyway

    @property
    def space(self) -> Space:
        return self.system.space

    @property
    def dofs(self) -> DofMap:
        return self.system.dofs

    @cached_property
    def diagonal(self) -> ndarray:
        return self.system.diagonal

    def system_at(self, time: float) -> Discretisation:
        return type(self.system)(self.system.problem.at_time(time), self.space)

    def stiffness(self, values: ndarray) -> ndarray:
        return self.system.apply(values)

    def mass(self, values: ndarray) -> ndarray:
        return self._mass.apply(values)

    @abstractmethod
    def solve(self, shift: float, load: ndarray) -> ndarray:
        """Return about (K + shift M)⁻¹ load, and zero where the constraints hold u."""

    def prepare(self, shifts: Sequence[float]) -> None:  # noqa: B027 (there may be nothing to gain)
        """Make ready side by side what solves at these shifts will need."""

    @abstractmethod
    def release(self) -> None:
        """Let go of the factors and the preconditioners."""

    def steady(self) -> ndarray:
        """Return the steady state under the data at t = 0."""
        start = self.system_at(0)
        offsets = start.dofs.offsets
        load = start.load - self.stiffness(offsets)
        return offsets + fixed_point(lambda x: self.solve(0, load - self.stiffness(x)), 0 * offsets, _STEADY_RTOL)


class Assembled(Operators):
    def __init__(
        self, problem: Problem, space: Space, softening: sp.csr_array | None = None, home: Space | None = None
    ) -> None:
        """A reference has a `softening`, which may be empty. Runs that name one `home` share their matrices' parts."""
        problem, self._is_reference = problem.at_time(0), softening is not None
        stiff, heavy = (
            System(one, space, cell_matrix(home, one, space) if home else None)
            for one in (problem, mass_problem(problem))
        )
        self.system: System = stiff
        self._mass: System = heavy
        if softening is not None and softening.nnz:
            self.system.matrix, self.system.is_assembled = self.system.matrix - softening, True
        self._solvers, self._on_grid = dict[float, LinearSolver](), GridSolvers()

    def system_at(self, time: float) -> Discretisation:
        return (MatrixFreeSystem if self._is_reference else System)(self.system.problem.at_time(time), self.space)

    @cached_property
    def _pencil(self) -> tuple[LinearSolvers, ndarray, ndarray]:
        """Solvers, and the entries of K and of M on one pattern, which a complex sum gives them."""
        stiff, heavy = self.system.matrix, self._mass.matrix
        if np.array_equal(stiff.indptr, heavy.indptr) and np.array_equal(stiff.indices, heavy.indices):
            both = sp.csr_array((stiff.data + 1j * heavy.data, stiff.indices, stiff.indptr), stiff.shape)
        else:
            both = stiff + 1j * heavy
        both = self.dofs.reduce(both)
        return LinearSolvers(self.system, both.real), both.data.real, both.data.imag

    def solve(self, shift: float, load: ndarray) -> ndarray:
        if shift not in self._solvers and not self.system.is_assembled:
            self._solvers[shift] = self._on_grid.of(System(self.system.problem.at_time(0, shift), self.space))
        elif shift not in self._solvers:
            solvers, stiffness, mass = self._pencil
            self._solvers[shift] = solvers.of(stiffness + shift * mass)
        return self.dofs.expand(self._solvers[shift].solve(self.dofs.restrict(load), self.rtol))

    def release(self) -> None:
        self._solvers.clear()
        self._on_grid = GridSolvers()
        vars(self).pop("_pencil", None)


class _MassByCells:
    """M without a matrix, at half the cost of the general operator."""

    def __init__(self, problem: Problem, space: Space) -> None:
        def prepare(chunk: Quadrature) -> tuple[ndarray, ndarray, ndarray | None, ndarray]:
            shapes, density = chunk.shapes(space), problem.integrand(chunk.points).mass * chunk.measures
            dofs = chunk.dofs(space).T.astype(np.intp, order="C")
            if problem.varies("mass") or problem.axisymmetric or not problem.mesh.affine[chunk.points.cells[0]]:
                return dofs, shapes, shapes.T, density
            return dofs, shapes.T @ (chunk.weights * shapes), None, density[0] / chunk.weights[0]

        self._size, self._of_sheets = space.size, BoundaryTerms(problem, space).matrix
        self._chunks = map_chunks(prepare, matrix_chunks(problem, space, space.dofs_per_cell))

    def apply(self, values: ndarray) -> ndarray:
        def terms(chunk: tuple[ndarray, ndarray, ndarray | None, ndarray]) -> tuple[ndarray, ndarray]:
            dofs, first, second, density = chunk
            product = density * (first @ values.take(dofs))
            return dofs, product if second is None else second @ product

        return thread_sum(self._size, terms, self._chunks) + self._of_sheets @ values


class MatrixFree(Operators):
    """The operators of a large reference."""

    def __init__(self, reference: Reference) -> None:
        self.system, self._softening = reference.system, reference.softening
        self._grading: Grading = reference.grading
        self._mass = _MassByCells(mass_problem(self.system.problem), self.space)
        self._references = {0.0: reference}
        self._lender: Reference | None = None

    def stiffness(self, values: ndarray) -> ndarray:
        return self.system.apply(values) - self._softening.apply(values)

    def _shifted(self, shift: float) -> Reference:
        if shift not in self._references:
            shifted = self.system.problem.at_time(0, shift)
            self._references[shift] = Reference(shifted, self._grading, self._grading.corners)
            self._lender = self._lender or self._references[shift]
            self._references[shift].lender = None if self._lender is self._references[shift] else self._lender
        return self._references[shift]

    def prepare(self, shifts: Sequence[float]) -> None:
        thread_map(lambda one: one.prepare_solver(has_cycle=False), [self._shifted(shift) for shift in shifts])

    def solve(self, shift: float, load: ndarray) -> ndarray:
        return self._shifted(shift).solve(load, np.zeros(len(load)), None, slack=2).values

    def release(self) -> None:
        self._references, self._lender = {}, None
