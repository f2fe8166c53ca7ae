"""K, M and solves with K + s M, for a linear problem whose matrices do not change."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem import pls
from pfem.estimate.loose_solve import solve_to
from pfem.estimate.reference import Grading, Reference
from pfem.fem.assembly import matrix_chunks
from pfem.fem.constraints import DofMap
from pfem.fem.integrate import Quadrature, map_chunks
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.system import Discretisation, MatrixFreeSystem, System
from pfem.parallel import thread_sum
from pfem.transient.factors import Factoriser
from pfem.transient.instants import at_time, mass_problem
from pfem.transient.kept import cell_matrix

# Up to this many unknowns a factor is quicker than multigrid, since each serves many solves.
FACTORED = {1: 10_000_000, 2: 150_000, 3: 10_000}
_BASIS_RTOL = 1e-5  # the noise of looser solves stalls a basis at an error of about 1e-4
_STEADY, _MOST_PASSES = 1e-11, 8
Solve = Callable[[ndarray, float], ndarray]  # from a load and the relative residual that will do


class Solvers:
    """For matrices on a system's unknowns that have one pattern."""

    def __init__(self, pattern: sp.csr_array, system: System) -> None:
        self._pattern, self._system = pattern, system
        is_factored = 0 < pattern.shape[0] <= FACTORED[system.space.mesh.dim]
        self._factoriser = Factoriser(pattern) if is_factored else None

    @cached_property
    def _embedding(self) -> sp.csr_array | None:
        return self._system.linear_embedding()

    def of(self, data: ndarray) -> Solve:
        """For the one that has these entries."""
        pattern = self._pattern
        if not pattern.shape[0]:
            return lambda load, _: load
        if self._factoriser:
            inverse = self._factoriser.inverse(data)
            return lambda load, _: inverse(load)
        matrix = sp.csr_array((data, pattern.indices, pattern.indptr), pattern.shape)
        cycle = pls.multigrid(matrix, self._embedding).cycle
        return lambda load, rtol: solve_to(matrix, cycle, load, None, rtol)


class Operators(ABC):
    """Vectors have a value at every node."""

    system: Discretisation  # with K as its matrix
    _mass: "System | _MassByCells"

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
        return type(self.system)(at_time(self.system.problem, time), self.space)

    def stiffness(self, values: ndarray) -> ndarray:
        return self.system.apply(values)

    def mass(self, values: ndarray) -> ndarray:
        return self._mass.apply(values)

    @abstractmethod
    def solve(self, shift: float, load: ndarray) -> ndarray:
        """About (K + shift M)⁻¹ load, and zero where the constraints hold u."""

    @abstractmethod
    def release(self) -> None:
        """Let go of the factors and the preconditioners."""

    def steady(self) -> ndarray:
        """The steady state under the data at t = 0."""
        start = self.system_at(0)
        values, first = start.dofs.offsets, 0.0
        for _ in range(_MOST_PASSES):
            change = self.solve(0, start.load - self.stiffness(values))
            values, first = values + change, first or np.abs(change).max()
            if np.abs(change).max() <= _STEADY * first:
                break
        return values


class Assembled(Operators):
    def __init__(
        self, problem: Problem, space: Space, softening: sp.csr_array | None = None, home: Space | None = None
    ) -> None:
        """A reference has a `softening`, which may be empty. Runs that name one `home` share their matrices' parts."""
        problem, self._is_reference = at_time(problem, 0), softening is not None
        stiff, heavy = (
            System(one, space, cell_matrix(home, one, space) if home else None)
            for one in (problem, mass_problem(problem))
        )
        self.system: System = stiff
        self._mass: System = heavy
        if softening is not None and softening.nnz:
            self.system.matrix = self.system.matrix - softening
        self._solvers: dict[float, Solve] = {}

    def system_at(self, time: float) -> Discretisation:
        return (MatrixFreeSystem if self._is_reference else System)(at_time(self.system.problem, time), self.space)

    @cached_property
    def _pencil(self) -> tuple[Solvers, ndarray, ndarray]:
        """With the entries of K and of M on one pattern, which a complex sum gives them."""
        both = self.dofs.reduce(self.system.matrix + 1j * self._mass.matrix)
        return Solvers(both, self.system), both.data.real, both.data.imag

    def solve(self, shift: float, load: ndarray) -> ndarray:
        if shift not in self._solvers:
            solvers, stiffness, mass = self._pencil
            self._solvers[shift] = solvers.of(stiffness + shift * mass)
        return self.dofs.expand(self._solvers[shift](self.dofs.restrict(load), _BASIS_RTOL))

    def release(self) -> None:
        self._solvers.clear()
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

        self._size = space.size
        self._chunks = map_chunks(prepare, matrix_chunks(problem, space, space.dofs_per_cell))

    def apply(self, values: ndarray) -> ndarray:
        def terms(chunk: tuple[ndarray, ndarray, ndarray | None, ndarray]) -> tuple[ndarray, ndarray]:
            dofs, first, second, density = chunk
            product = density * (first @ values.take(dofs))
            return dofs, product if second is None else second @ product

        return thread_sum(self._size, terms, self._chunks)


class MatrixFree(Operators):
    """For a large reference."""

    def __init__(self, reference: Reference) -> None:
        self.system, self._softening = reference.system, reference.softening
        self._grading: Grading = reference.grading
        self._mass = _MassByCells(mass_problem(self.system.problem), self.space)
        self._references = {0.0: reference}

    def stiffness(self, values: ndarray) -> ndarray:
        return self.system.apply(values) - self._softening @ values

    def solve(self, shift: float, load: ndarray) -> ndarray:
        if shift not in self._references:
            shifted = at_time(self.system.problem, 0, shift)
            self._references[shift] = Reference(shifted, self._grading, self._grading.corners)
        return self._references[shift].solve(load, np.zeros(len(load)), None, slack=2).values

    def release(self) -> None:
        self._references.clear()
