"""A richer space than the mean's, one degree higher and graded at singularities, and loose solves in it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import call, matmul
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.sparse.linalg import LinearOperator

from pfem import pls
from pfem.base import tuning
from pfem.base.expressions.syntax import TIME
from pfem.base.parallel import thread_map
from pfem.base.parallel.cached import cached_property
from pfem.base.parallel.sparse import multiplier
from pfem.estimate.corners import Corners, core_softening, find_corners
from pfem.estimate.layers import Layers, find_layers, grade_layers, has_steep_layers
from pfem.estimate.slivers import without_slivers
from pfem.fem.constraints import DofMap, submatrix
from pfem.fem.kirchhoff import carried
from pfem.fem.low_order import LowOrderCycle
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.system import MatrixFreeSystem, System
from pfem.mesh.grading import grade
from pfem.mesh.planes import has_planes
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.simplices import as_simplices
from pfem.pls.corrections import MOST_STEPS, Correction, solve_loosely
from pfem.pls.factor import Factor
from pfem.solvers.linear import (
    ONE_LOAD,
    SEVERAL_LOADS,
    LinearSolver,
    UnsymmetricSolver,
    is_factor_quicker,
    solve_fields,
    solver_for,
    steps_worth_a_factor,
)

_SPARE_CELLS = 200_000  # grading may add this many cells, or as many as there are
_CELLS_AT_JUNCTION = 150  # about how many of those each junction takes
_FEW_LOADS = 2  # the difference, and one adjoint
_MOST_MATRIX_FREE_STEPS = 50  # after which assembling a matrix that is not symmetric costs less


@dataclass(frozen=True, eq=False)
class Grading:
    """What the reference's mesh is made of, and the layers and singularities that it was graded for."""

    layers: Layers | None
    corners: Corners
    base: RefinementMap  # from the mean's mesh to the one before any grading
    layered: RefinementMap  # from there to the one that is graded towards layers and junctions, on which `corners` is
    layered_cells: ndarray  # for each cell, the one of that mesh that it came from
    refinement: RefinementMap  # from the mean's mesh
    space: Space
    coarse: Space  # the mean's
    transfer: sp.csr_array  # from there

    @classmethod
    def of(cls, problem: Problem, coarse: Space, base: RefinementMap) -> "Grading":
        # A grid's cells are long along its edges already, and tets would lose that.
        is_split = not has_planes(base.fine)
        needs_state = problem.has_advection or has_steep_layers(problem)
        layers = find_layers(carried(problem, base) if needs_state else problem.on(base.fine))
        layered = grade_layers(base.fine, layers)
        corners = find_corners(on_layered := problem.on(layered.fine), coarse.degree)
        if is_split and (mended := without_slivers(on_layered, corners)):
            layered = layered.then(mended)
            corners = find_corners(problem.on(layered.fine), coarse.degree)
        junctions = corners.junctions(layered.fine)
        if is_split and 0 < len(junctions) * _CELLS_AT_JUNCTION < base.fine.n_cells + _SPARE_CELLS:
            split = as_simplices(layered.fine)
            depths = tuning.JUNCTION_LEVELS * np.isin(np.arange(len(split.fine.points)), junctions)
            layered = layered.then(split).then(
                grade(split.fine, depths, np.empty((0, 2), dtype=int), tuning.GRADING_RATIO)
            )
            corners = find_corners(problem.on(layered.fine), coarse.degree)
        step = RefinementMap.unchanged(layered.fine)
        if is_split and corners.depths.any():
            step = as_simplices(layered.fine)
            step = step.then(grade(step.fine, _affordable_depths(step, corners), corners.ends, tuning.GRADING_RATIO))
        refinement = base.then(layered).then(step)
        space = Space(refinement.fine, coarse.degree + 1)
        transfer = space.interpolation(coarse, refinement)
        return cls(layers, corners, base, layered, step.parents, refinement, space, coarse, transfer)

    def corners_of(self, problem: Problem) -> Corners | None:
        """Return the corners of a model with other coefficients, if this grading is as deep as they need."""
        corners, count = (
            find_corners(problem.on(self.layered.fine), self.space.degree - 1),
            len(self.layered.fine.points),
        )
        is_deep = (self.corners.depths_at_vertices(count) >= corners.depths_at_vertices(count)).all()
        layers = find_layers(problem.on(self.base.fine))
        is_thin = layers is None or (self.layers is not None and (self.layers.depths >= layers.depths).all())
        return corners if is_deep and is_thin else None

    @property
    def base_cells(self) -> ndarray:
        """For each cell, the one that it came from before any grading."""
        return self.layered.parents[self.layered_cells]

    @cached_property
    def from_linear(self) -> list[sp.csr_array]:
        """Matrices that take a function of degree 1 on this mesh into this space, one after the other."""
        if self.space.mesh is not self.coarse.mesh:
            return [self.space.linear_embedding]
        return [self.transfer] if self.coarse.degree == 1 else [self.coarse.linear_embedding, self.transfer]


def share_found(exponents: ndarray, degree: int) -> ndarray:
    """Return the share of the error at singular edges that a reference of this degree finds with no grading."""
    found = 1 - (1 - 1 / degree) ** (4 * exponents)
    return np.asarray(found.clip(min=tuning.PLANE_LEAST_FOUND))


def _affordable_depths(refinement: RefinementMap, corners: Corners) -> ndarray:
    """Return the depth at each vertex, capped so that a mesh with corners everywhere grows a few times at most."""
    mesh = refinement.fine
    depths = corners.depths_at_vertices(len(mesh.points))
    of_cells = depths[mesh.cells].max(axis=1)
    counts, levels = np.bincount(of_cells), np.arange(of_cells.max() + 1)
    cap = levels[-1]
    while cap > 1 and counts @ np.minimum(levels, cap) * (2, 6)[mesh.dim - 2] > mesh.n_cells + _SPARE_CELLS:
        cap -= 1
    return np.minimum(depths, cap)


class CoarseLevel(NamedTuple):
    """A smaller space, whose solver preconditions a reference that is not symmetric."""

    embedding: sp.csr_array
    dofs: DofMap
    solver: LinearSolver

    def correction(self, residual: ndarray, is_transposed: bool) -> ndarray:
        cycle = (self.solver.transposed if is_transposed else self.solver).preconditioner
        load = self.dofs.restrict(residual @ self.embedding)
        return multiplier(self.embedding)(self.dofs.expand(cycle.cycle(load) if cycle else load))


class Reference:
    """The reference's equations, which solve for corrections with the innermost cells at a singularity softened.

    Those cells stand for all the levels of grading that were not made. Softening only the correction's equations
    leaves an exact mean exact.
    """

    def __init__(
        self, problem: Problem, grading: Grading, corners: Corners, system: MatrixFreeSystem | None = None
    ) -> None:
        self.grading, self.space = grading, grading.space
        self.system = system or MatrixFreeSystem(problem.on(self.space.mesh), self.space)
        self.mean_solver: CoarseLevel | None = None  # which a caller may set, if the matrix is not symmetric
        self.lender: Reference | None = None  # one that differs in its mass alone, which a caller may set
        self.corners, self._loads = corners, 0  # that it has been solved for
        # A plain problem in 2D mostly needs one or two loose solves, which cost half as much as a factor.
        is_plain = self.space.mesh.dim == 2 and not problem.is_nonlinear
        self._is_direct = self._suits_factor(_FEW_LOADS if is_plain else SEVERAL_LOADS)
        self._solver: Reference | None = None
        self._borrowed: Factor | None = None  # of a nearby matrix, as the preconditioner
        self.stiffness_factors = np.ones(self.space.mesh.n_cells)
        self.is_core = np.zeros(self.space.mesh.n_cells, dtype=bool)
        if len(corners.ends):
            exponents = corners.exponents_at_vertices(len(self.space.mesh.points))[self.space.mesh.cells].min(axis=1)
            self.is_core = exponents < 1
            factors = core_softening(exponents[self.is_core], self.space.degree)
            # In time the softening acts on the whole solution, so there the difference is widened instead.
            if has_planes(self.space.mesh) and TIME not in problem.scope.values:
                found = share_found(exponents[self.is_core].clip(max=tuning.PLANE_EXPONENT), self.space.degree)
                factors = np.minimum(factors, found)
            self.stiffness_factors[self.is_core] = np.where(factors < tuning.CORE_MOST_STIFFNESS, factors, 1)
        self.softening = self.system.operator.scaled(1 - self.stiffness_factors)
        self._linear_dofs = self.system.dofs.on_first(len(self.space.mesh.points))

    def _suits_factor(self, loads: int) -> bool:
        return is_factor_quicker(self.space.size, self.space.mesh.dim, loads)

    def about(self, values: ndarray) -> "Reference":
        """Freeze a nonlinear problem at other values. While the matrix is near, solves stay with the old one."""
        solver, _ = self._solver or self, self.system.dofs
        other = Reference((system := self.system.about(values)).problem, self.grading, self.corners, system)
        other.mean_solver = self.mean_solver
        if np.abs(np.log(other.system.diagonal / solver.system.diagonal)).max() < tuning.DIAGONAL_MOST_DRIFT:
            other._solver = solver
        return other

    def use_own_matrix(self) -> bool:
        """Stop solving with an earlier matrix that is not symmetric, since a diagonal hides much of its drift.

        Return whether anything has changed.
        """
        if is_changed := self._solver is not None and self.system.problem.is_unsymmetric:
            self._solver = None
        return is_changed

    def borrow_from(self, near: "Reference") -> None:
        """Precondition with what a reference for a nearby matrix has made, which saves making it anew."""
        factor = near._factor if near._is_direct else near._borrowed
        if factor is not None and np.array_equal(near.system.dofs.free, self.system.dofs.free):
            self._borrowed, self._is_direct = factor, False
        elif not self._is_direct and not has_planes(self.space.mesh):
            self.cycle = near.cycle
        elif not self._is_direct and np.array_equal(near.system.dofs.free, self.system.dofs.free):
            self._low_order = near._low_order

    def prepare_solver(self, has_cycle: bool, *others: Callable[[], object]) -> None:
        """Make what a solve will need, beside any other work. `has_cycle` tells that the caller will set `cycle`."""
        needs: list[Callable[[], object]] = [lambda: self._factor]
        if not self._is_direct and has_planes(self.space.mesh):
            needs = [lambda: self._low_order]
        elif not self._is_direct:
            needs = [lambda: self._patch, lambda: self.grading.from_linear if has_cycle else self.cycle]
            needs.append(lambda: self._contact_pairs)
        thread_map(call, [*needs, *others])

    def apply(self, correction: ndarray) -> ndarray:
        product = self.system.apply(correction)
        if self.softening.forms:
            product -= self.softening.apply(correction)
        return self.system.dofs.fold(product)

    def solve(
        self, load: ndarray, held: ndarray, near: Correction | None, slack: float = 1.0, is_transposed: bool = False
    ) -> Correction:
        """Return the correction that meets the constraints as `held` does. `near` is that of a nearby problem."""
        if self._solver is not None:
            return self._solver.solve(load, held, near, slack, is_transposed)
        dofs = self.system.dofs
        x, residual = held - dofs.expand(dofs.unknowns_of(held)), dofs.fold(load.copy())
        if x.any():
            residual -= self.apply(x)
        if self.system.problem.is_unsymmetric:
            if x.any() and (rest := self.system.jacobian_rest):
                residual -= dofs.fold(rest.apply(x, is_transposed, only_strong=True))
            is_carried = self.system.problem.has_advection or self.system.problem.has_driven_flux
            rtol = tuning.CARRIED_REFERENCE_RTOL if is_carried else tuning.COUPLED_REFERENCE_RTOL
            found = self._solve_unsymmetric(residual[dofs.free], slack * rtol, is_transposed)
            residual[dofs.free] = found.residual
            return Correction(x + dofs.expand(found.values), residual)
        if self._suits_factor(SEVERAL_LOADS) and self._borrowed is None:
            self._loads, slack = self._loads + 1, slack * tuning.SMALL_REFERENCE_SLACK
            self._is_direct |= self._loads > SEVERAL_LOADS
        if not self._is_direct:
            guess = (dofs.expand(dofs.unknowns_of(near.values)), near.steps) if near else None
            slack *= tuning.OPEN_SPACE_SLACK if self.space.mesh.is_open_solid else 1
            slack *= tuning.NEAR_PROBE_SLACK if self.corners.has_near_probe else 1
            limit = steps_worth_a_factor(self.space, slack)
            # Next to the energy in a good contact, that of all other errors would look settled.
            nodes = self._contact_pairs[0][0]
            slack /= np.sqrt((self.system.diagonal[nodes] / self.system.operator.diagonal[nodes]).max(initial=1))
            solved = solve_loosely(
                self.apply,
                self._precondition,
                x,
                residual,
                slack * tuning.REFERENCE_RTOL,
                guess,
                limit,
                self._node_weights,
            )
            if solved.is_converged or limit == MOST_STEPS:
                return replace(solved, values=solved.checked())
            self._is_direct = True
        if dofs.count:
            x += dofs.expand(self._factor.solve(dofs.restrict(residual)))
        return Correction(x, np.zeros(self.space.size))

    def _solve_unsymmetric(self, load: ndarray, rtol: float, is_transposed: bool) -> Correction:
        """Do without a matrix for as long as that converges quickly, which it does where cells resolve the flow."""
        system, dofs, rest = self.system, self.system.dofs, self.system.jacobian_rest

        def apply(unknowns: ndarray) -> ndarray:
            values = dofs.expand(unknowns)
            carried = 0.0 if rest is None else dofs.fold(rest.apply(values, is_transposed, only_strong=True))
            return (self.apply(values) + carried)[dofs.free]

        def precondition(residual: ndarray) -> ndarray:
            at_nodes = np.zeros(self.space.size)
            at_nodes[dofs.free] = residual
            return self._precondition(at_nodes, is_transposed)[dofs.free]

        if not (self._is_direct or "_unsymmetric" in vars(self) or system.stabilisation) and load.any():
            diagonal, fields = 1 / self._smoothing[dofs.free], self.space.node_fields[dofs.free]
            found = solve_fields(apply, precondition, load, diagonal, fields, rtol, _MOST_MATRIX_FREE_STEPS)
            if found.is_converged:
                return found
        solver = self._unsymmetric.transposed if is_transposed else self._unsymmetric
        return Correction(unknowns := solver.solve(load, rtol), load - solver.A @ unknowns)

    @cached_property
    def _coarse_level(self) -> CoarseLevel:
        """The mean's own solver where it has these cells, and else one for degree 1 on them."""
        if self.mean_solver and self.space.mesh is self.grading.coarse.mesh:
            return self.mean_solver
        linear = System(self.system.problem, Space(self.space.mesh, 1))
        return CoarseLevel(self.space.linear_embedding, linear.dofs, solver_for(linear, ONE_LOAD))

    def _matrix(self) -> sp.csr_array:
        matrix = self.system.operator.matrix(self.space, self.stiffness_factors) + self.system.boundary.matrix
        return self.system.dofs.reduce(matrix)

    @cached_property
    def _factor(self) -> Factor:
        return Factor(self._matrix())

    @cached_property
    def _unsymmetric(self) -> UnsymmetricSolver:
        return UnsymmetricSolver(self.system, SEVERAL_LOADS, self._matrix())

    @cached_property
    def cycle(self) -> LinearOperator | None:
        """Multigrid for degree 1 on this mesh. A caller that has one already may set it."""
        if not self._linear_dofs.count:
            return None
        matrix = self.system.operator.matrix(Space(self.space.mesh, 1), self.stiffness_factors)
        if (on_walls := self.system.boundary.matrix).nnz:
            for step in reversed(self.grading.from_linear):
                on_walls = step.T @ (on_walls @ step)
            matrix = matrix + on_walls
        matrix.eliminate_zeros()
        return pls.multigrid(self._linear_dofs.reduce(sp.csr_array(matrix)))

    @cached_property
    def _node_weights(self) -> ndarray | None:
        """The room round each node, since the huge values in the tiny cells at a point source would hide all others."""
        if not self.system.problem.sources:
            return None
        return np.bincount(self.space.cell_dofs.ravel(), self.space.measures.repeat(self.space.dofs_per_cell))

    @cached_property
    def _smoothing(self) -> ndarray:
        dofs = self.system.dofs
        diagonal = dofs.gather(self.system.diagonal - self.softening.diagonal)
        return np.divide(~dofs.is_fixed, diagonal, out=np.zeros(len(diagonal)), where=diagonal > 0)

    @cached_property
    def _contact_pairs(self) -> tuple[ndarray, ndarray]:
        """Twin nodes (2, n) of the contacts, and Jacobi for moving both at once, which a good contact hides from it."""
        problem, is_moved = self.system.problem, self._smoothing > 0
        twins = [
            self.space.twin_nodes(problem.link(wall.name)).reshape(2, -1) for wall in problem.walls if wall.has_jump
        ]
        pairs = np.unique(np.hstack([np.empty((2, 0), dtype=int), *twins]), axis=1)
        pairs = pairs[:, is_moved[pairs].all(axis=0)]
        return pairs, 1 / self.system.operator.diagonal[pairs].sum(axis=0)

    @cached_property
    def _patch(self) -> tuple[ndarray, LinearOperator] | None:
        """The free nodes of the stretched cells, and multigrid for them."""
        # The few slivers that grading cuts from a plump cell do no harm.
        least = np.full(self.grading.layered.fine.n_cells, np.inf)
        np.minimum.at(least, self.grading.layered_cells, self.system.operator.stretches())
        is_stretched = least[self.grading.layered_cells] > tuning.STRETCHED_CELL_RATIO
        dofs = self.system.dofs
        places = np.flatnonzero(
            dofs.gather(np.bincount(self.space.cell_dofs[is_stretched].ravel(), minlength=self.space.size))[dofs.free]
        )
        if not len(places):
            return None
        matrix = (
            self.system.operator.matrix(self.space, self.stiffness_factors * is_stretched) + self.system.boundary.matrix
        )
        matrix, nodes = submatrix(dofs.reduce(matrix), places, places), dofs.free[places]
        matrix.setdiag(1 / self._smoothing[nodes])
        return nodes, pls.multigrid(matrix)

    @cached_property
    def _low_order(self) -> LowOrderCycle:
        near = None if self.lender is None else self.lender._low_order
        return LowOrderCycle(self.system, self.stiffness_factors, near=near)

    def _precondition(self, residual: ndarray, is_transposed: bool = False) -> ndarray:
        """Apply Jacobi, or multigrid where cells are stretched, plus multigrid for degree 1."""
        if self._borrowed is not None or has_planes(self.space.mesh):
            inverse = self._low_order if self._borrowed is None else self._borrowed.solve
            return self.system.dofs.expand(inverse(residual[self.system.dofs.free]))
        result = self._smoothing * residual
        if self._patch is not None:
            nodes, cycle = self._patch
            result[nodes] = cycle @ residual[nodes]
        pairs, smoothing = self._contact_pairs
        np.add.at(result, pairs.ravel(), np.tile(smoothing * residual[pairs].sum(axis=0), 2))
        if self.system.problem.is_unsymmetric:
            result += self._coarse_level.correction(residual, is_transposed)
        elif self.cycle is not None:
            steps, dofs = self.grading.from_linear, self._linear_dofs
            smooth = dofs.expand(self.cycle @ dofs.restrict(reduce(matmul, reversed(steps), residual)))
            result += reduce(lambda values, step: multiplier(step)(values), steps, smooth)
        return self.system.dofs.unfold(result)
