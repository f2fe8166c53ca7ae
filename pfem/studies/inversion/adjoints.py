"""The slopes of a steady solution by the values of a random field on its grid, from one adjoint for each answer.

Any datum depends on the field only at its own point. So one shift of the whole field gives the slope at every point.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.base import tuning
from pfem.base.parallel import thread_map
from pfem.estimate.coarse import CoarseSolution
from pfem.fem.assembly import matrix_chunks
from pfem.fem.derived import Adjoint
from pfem.fem.dofs import dof_map
from pfem.fem.integrate import Quadrature, over_sides, side_order
from pfem.fem.observables import Observed
from pfem.fem.point_state import SolutionState
from pfem.fem.problem import Problem
from pfem.fem.quantities import Functional, Integral, QuantityOfInterest
from pfem.fem.terms import Term
from pfem.mesh.geometry import CellPoints
from pfem.studies.propagation.random_field import RandomField

SHIFT = 1e-6  # of a field's normal scores


class FieldSlopes:
    def __init__(self, solution: CoarseSolution, shifted: Problem, field: RandomField) -> None:
        """`shifted` is the problem with the field's scores raised by `SHIFT` everywhere."""
        self._solution, self._field, space = solution, field, solution.system.space
        state = SolutionState(space, solution.values)
        self._problems = [replace(one, state=state) for one in (solution.system.problem, shifted)]
        rules: list[tuple[Quadrature, tuple[Term, ...] | None]] = [
            (chunk, None) for chunk in matrix_chunks(self._problems[0], space, 16 * space.dofs_per_cell)
        ]
        for wall in (wall for wall in (*shifted.walls, *shifted.skins) if wall.terms):
            rules += [(chunk, wall.terms) for chunk in over_sides(self._problems[0], wall.sides, side_order(space))]
        of_nodes, of_sides = zip(*thread_map(lambda one: self._in_rule(*one), rules), strict=True)
        self._residual, self._influx = sum(of_nodes[1:], of_nodes[0]), sum(of_sides[1:], of_sides[0])  # (grid, ...)
        held = (dof_map(shifted, space).offsets - dof_map(self._problems[0], space).offsets) / SHIFT
        self._held = sp.csr_array(field.interpolation(space.points.T).T @ sp.diags_array(held)) if held.any() else None

    def _spread(self, points: CellPoints) -> sp.csr_array:
        """Return the matrix (grid, q × cells) that shares a value at each point out among the grid."""
        return sp.csr_array(self._field.interpolation(points.coordinates.reshape(points.mesh.dim, -1)).T)

    def _in_rule(self, rule: Quadrature, terms: tuple[Term, ...] | None) -> tuple[sp.csr_array, sp.csr_array]:
        space, points, mesh = self._solution.system.space, rule.points, rule.points.mesh
        before, after = (problem.integrand(points, terms) for problem in self._problems)
        u, gradient = before.state.acting, before.state.gradient
        source = (after.load - before.load - (after.mass - before.mass) * u) * rule.measures / SHIFT
        flux = (after.flux_for(gradient) - before.flux_for(gradient)) * rule.measures / SHIFT
        shapes, slopes = points.shapes_by_cell(space.degree), points.gradients_by_cell(space.degree)
        in_cell = np.einsum("ai...,i...->a...", points.inverse, flux)
        entries = source[..., None] * shapes[0][:, None] + np.einsum("aqc,aqn->qcn", in_cell, slopes[:, 0])
        nodes, spread = np.broadcast_to(space.cell_dofs[points.cells], entries.shape), self._spread(points)
        starts = np.arange(source.size + 1)
        of_nodes = sp.csr_array(
            (entries.ravel(), nodes.ravel(), starts * space.dofs_per_cell), (source.size, space.size)
        )
        sides = np.broadcast_to(points.cells * len(mesh.kind.facets) + (rule.facet or 0), source.shape)
        is_wall = terms is not None and not terms[0].is_skin
        of_sides = sp.csr_array(
            (is_wall * source.ravel(), sides.flatten(), starts), (source.size, mesh.facets.ids.size)
        )
        of_sides.eliminate_zeros()
        return spread @ of_nodes, spread @ of_sides

    def of_adjoints(self, adjoints: list[Adjoint]) -> ndarray:
        """Return the slopes (adjoints, grid) of their quantities."""
        system = self._solution.system
        found = (self._residual @ np.column_stack([one.values for one in adjoints])).T
        for row, one in zip(found, adjoints, strict=True):
            if len(sides := one.functional.inflows[0]):
                row += self._influx[:, sides] @ one.functional.inflows[1]
            if self._held is not None:
                row += self._held @ (one.load - system.jacobian(one.values, is_transposed=True))
            for points, changes in self._direct_changes(one.quantity, one.functional):
                row += self._spread(points) @ changes.ravel() / SHIFT
        return np.asarray(found)

    def _direct_changes(
        self, quantity: QuantityOfInterest, functional: Functional
    ) -> Iterator[tuple[CellPoints, ndarray]]:
        """Yield what the shift adds to an `of` that uses the field, as a flux does."""
        system, values = self._solution.system, self._solution.values
        parts: list[tuple[Observed, ndarray | float]] = [(functional.observed, 1.0)] if functional.observed else []
        if isinstance(quantity, Integral) and quantity.of:
            parts += quantity.observations(system, values, np.ones(system.space.mesh.n_cells, dtype=bool))
        for observed, weights in parts:
            yield observed.points, (replace(observed, problem=self._problems[1]).values - observed.values) * weights

    def loads(self, changes: ndarray) -> tuple[ndarray, ndarray]:
        """Return what changes (count, grid) of the scores add to the residual and to the fixed values, by nodes."""
        loads = changes @ self._residual
        return loads, 0 * loads if self._held is None else changes @ self._held


def adjoint_of(solution: CoarseSolution, quantity: QuantityOfInterest) -> Adjoint:
    system, functional = solution.system, quantity.linearise(solution.system, solution.values)
    if system.jacobian_rest is None and functional.lift is None:
        values = system.dofs.expand(
            solution.solver.solve(system.dofs.restrict(functional.weights), tuning.ADJOINT_RTOL)
        )
    else:
        values = solution.adjoint(quantity, functional)
    return Adjoint(system, quantity, functional, values)
