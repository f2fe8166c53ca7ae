"""A problem on a space: the equations A u = b, assembled or matrix-free."""

from typing import Self

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.sparse.linalg import LinearOperator

from pfem.base.parallel import thread_map, thread_sum
from pfem.base.parallel.cached import cached_property
from pfem.fem.assembly import assemble_matrix, matrix_chunks
from pfem.fem.boundary import BoundaryTerms
from pfem.fem.constraints import DofMap
from pfem.fem.dofs import dof_map, with_facet_means
from pfem.fem.fronts import Front, fronts_of
from pfem.fem.integrate import Quadrature, over_cells, summed_moments
from pfem.fem.jacobian import JacobianRest, Piece, stabilising_pieces
from pfem.fem.matrix_free import MatrixFreeOperator
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.terms import Term
from pfem.mesh.planes import has_planes

_ASSEMBLED_ON_GRID = 4000  # nodes, up to which a matrix costs less than it saves


class Discretisation:
    """A u = b over all nodes. The constraints are not imposed on the rows, whose residuals then give the flows.

    Each part is made when it is first asked for, so a load costs no matrix, and a matrix no load.
    """

    storing: ndarray | None = None  # M du/dt, which the load loses at an instant of a run in time

    def __init__(self, problem: Problem, space: Space) -> None:
        self.problem, self.space = problem, space

    @cached_property
    def operator(self) -> MatrixFreeOperator:
        return MatrixFreeOperator(self.problem, self.space)

    def apply(self, values: ndarray) -> ndarray:
        """Return A u."""
        result = self.operator.apply(values)
        if self.boundary.matrix.nnz:
            result += self.boundary.matrix @ values
        return result

    @cached_property
    def diagonal(self) -> ndarray:
        """The diagonal of A."""
        return self.operator.diagonal + self.boundary.matrix.diagonal()

    @cached_property
    def dofs(self) -> DofMap:
        return dof_map(self.problem, self.space)

    @cached_property
    def fronts(self) -> list[Front]:
        return list(fronts_of(self.problem, self.space))

    @cached_property
    def boundary(self) -> BoundaryTerms:
        return BoundaryTerms(self.problem, self.space, self.fronts)

    @cached_property
    def jacobian_rest(self) -> JacobianRest | None:
        """The Jacobian less the matrix, or None where the matrix is all of it."""
        if self.problem.state is None:
            return None
        return JacobianRest(self.problem, self.space, self.fronts, self.stabilisation) or None

    @cached_property
    def stabilisation(self) -> list[Piece]:
        return stabilising_pieces(self.problem, self.space) if self.problem.state else []

    @cached_property
    def damping(self) -> ndarray | float:
        """What the stabilisation takes from the load."""
        if not self.stabilisation:
            return 0.0
        return thread_sum(self.space.size, lambda one: one.product(self.problem.state.values), self.stabilisation)  # type: ignore[union-attr]

    @cached_property
    def cell_loads(self) -> dict[Term, ndarray]:
        """The load of each cell term that has one."""
        problem, space = self.problem, self.space
        loads = {term: term_load(problem, space, term) for term in problem.cell_terms if problem.has_load(term)}
        fronts = [front for front in self.fronts if front.sides is None]
        for front, added in zip(fronts, thread_map(lambda one: one.loads(space), fronts), strict=True):
            np.add.at(loads.setdefault(front.term, np.zeros(space.size)), space.cell_dofs[front.cells], added)
        return loads

    @property
    def source_load(self) -> ndarray:
        """The load without the parts that `imposed_products` gives."""
        of_fluxes = (load for term, load in self.cell_loads.items() if "imposed" in self.problem.densities_of(term))
        return self.load + self.damping - sum(of_fluxes, 0.0)

    def imposed_products(self, values: ndarray) -> ndarray:
        """Return ∫ imposed·∇v over each cell."""
        problem, space, found = self.problem, self.space, np.zeros(self.space.mesh.n_cells)
        for chunk in matrix_chunks(problem, space, 4 * space.dofs_per_cell) if problem.has("imposed") else ():
            if (imposed := problem.integrand(chunk.points).imposed) is not None:
                found[chunk.points.cells] = np.vecdot(chunk.flux_moments(space, imposed), values[chunk.dofs(space)])
        return found

    @cached_property
    def load(self) -> ndarray:
        problem = self.problem
        at_points = np.bincount(problem.source_vertices, problem.source_rates, self.space.size)
        load = sum(self.cell_loads.values(), self.boundary.load + at_points - self.damping)
        return load if self.storing is None else load - self.storing

    @cached_property
    def linear_embedding(self) -> sp.csr_array | None:
        """The unknowns of degree 1 inside those of a higher degree: the first coarsening for multigrid."""
        linear = self.dofs.on_first(len(self.space.mesh.points))
        if self.space.degree == 1 or not linear.count:
            return None
        return self.dofs.embedding(self.space.linear_embedding, linear)

    def about(self, values: ndarray) -> Self:
        """Return the equations made linear about another state. Affine ones keep all but their load."""
        other = type(self)(self.problem.about(self.space, values), self.space)
        kept = (
            "matrix",
            "A",
            "product",
            "operator",
            "diagonal",
            "stabilisation",
            "jacobian_rest",
        ) * self.problem.is_affine
        vars(other).update(
            {name: vars(self)[name] for name in (*kept, "dofs", "linear_embedding") if name in vars(self)}
        )
        return other

    def field_units(self, is_adjoint: bool = False) -> ndarray:
        """Return the range of each field, or the size of an adjoint that gives its residuals unit weight."""
        assert self.problem.state is not None
        ranges = self.space.by_field(self.problem.state.values, np.ptp)
        if not is_adjoint:
            return ranges
        return 1 / np.where(ranges > 0, ranges * self.space.by_field(self.diagonal, np.median), np.inf)

    def jacobian(self, values: ndarray, is_transposed: bool = False) -> ndarray:
        """Multiply values at all nodes by the whole Jacobian, or by its transpose."""
        rest = self.jacobian_rest
        return self.apply(values) if rest is None else self.apply(values) + rest.apply(values, is_transposed)


class ReducedOperator(LinearOperator):
    """The matrix of the unknowns, which is applied cell by cell."""

    def __init__(self, system: Discretisation) -> None:
        super().__init__(float, (system.dofs.count,) * 2)
        self._dofs, self._of_cells, self._of_walls = system.dofs, system.operator, system.boundary.matrix
        self._diagonal = system.dofs.gather(system.diagonal)[system.dofs.free]

    def diagonal(self) -> ndarray:
        """Return it, but for what couples two nodes that are tied."""
        return self._diagonal

    def _matvec(self, unknowns: ndarray) -> ndarray:
        values = self._dofs.expand(unknowns.ravel())
        return self._dofs.fold(self._of_cells.apply(values) + self._of_walls @ values)[self._dofs.free]


class System(Discretisation):
    """The equations of the mean. `A x = b` is the system for the unknowns, which is symmetric and positive definite."""

    def __init__(
        self,
        problem: Problem,
        space: Space,
        cell_matrix: sp.csr_array | None = None,
        cell_loads: dict[Term, ndarray] | None = None,
    ) -> None:
        """The last two are given where they are known already."""
        super().__init__(problem, space)
        self._cell_matrix = cell_matrix
        # A box of degree 2 is quicker to apply by its modes than by its entries. Hexes of degree 3 assemble slowly.
        is_grid = has_planes(space.mesh) and space.degree > 1 and space.size > _ASSEMBLED_ON_GRID
        self.is_assembled = cell_matrix is not None or not (is_grid and (space.degree > 2 or space.mesh.affine.all()))
        if cell_loads is not None:
            self.cell_loads = cell_loads

    @cached_property
    def matrix(self) -> sp.csr_array:
        of_cells, self._cell_matrix = self._cell_matrix, None
        of_cells = assemble_matrix(self.problem, self.space) if of_cells is None else of_cells
        return of_cells + self.boundary.matrix if self.boundary.matrix.nnz else of_cells

    def apply(self, values: ndarray) -> ndarray:
        return self.matrix @ values if self.is_assembled else super().apply(values)

    @cached_property
    def diagonal(self) -> ndarray:
        return self.matrix.diagonal() if self.is_assembled else self.operator.diagonal + self.boundary.matrix.diagonal()

    @cached_property
    def A(self) -> sp.csr_array:
        return self.dofs.reduce(self.matrix)

    @cached_property
    def product(self) -> sp.csr_array | ReducedOperator:
        """A, for those who need only its products and its diagonal."""
        return self.A if self.is_assembled else ReducedOperator(self)

    @cached_property
    def b(self) -> ndarray:
        return self.dofs.restrict(self.load - self.apply(self.dofs.offsets))


class MatrixFreeSystem(Discretisation):
    """The equations of the reference, whose matrix would cost more than all the rest of a run."""

    @cached_property
    def dofs(self) -> DofMap:
        return with_facet_means(dof_map(self.problem, self.space), self.problem, self.space)


def term_load(problem: Problem, space: Space, term: Term, cells: ndarray | None = None) -> ndarray:
    """Return ∫ load v + imposed·∇v for one cell term."""
    # The load of a term with a mass holds that times a level of u, so the two must share a rule.
    has_level = term in problem.nonlinear_terms or "mass" in term.structure.densities
    order = problem.matrix_order if has_level else problem.load_order
    chunks = over_cells(problem, lambda affine: order(space.degree, affine), space.dofs_per_cell + 4, cells)

    def moments(chunk: Quadrature) -> ndarray:
        at, densities = problem.integrand(chunk.points, (term,)), problem.densities_of(term)
        found = chunk.moments(space, at.load if "load" in densities else 0.0)
        return found if at.imposed is None else found + chunk.flux_moments(space, at.imposed)

    return summed_moments(space, chunks, moments)


def count_unknowns(problem: Problem, space: Space) -> int:
    return dof_map(problem, space).count
