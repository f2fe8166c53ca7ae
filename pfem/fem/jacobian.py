"""What the Jacobian of a nonlinear problem has besides its symmetric matrix."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.base.parallel import thread_sum
from pfem.fem.assembly import matrix_chunks
from pfem.fem.fronts import Front
from pfem.fem.integrate import Quadrature, map_chunks, over_sides, side_order
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.terms import Term


@dataclass(frozen=True, eq=False)
class _Piece:
    """The densities on some cells or sides, in reference coordinates and times the measures."""

    dofs: ndarray  # (cells, nodes)
    shapes: ndarray  # (q, nodes)
    slopes: ndarray  # (dim × q, nodes)
    drift: ndarray | None  # (dim, q, cells)
    advection: ndarray | None  # (dim, q, cells)
    growth: ndarray | None  # (q, cells)
    sides: ndarray | None

    def product(self, values: ndarray, is_transposed: bool) -> tuple[ndarray, ndarray]:
        """Return the nodes of each cell, and what the cell adds to each."""
        into_flux, into_loss = (self.advection, self.drift) if is_transposed else (self.drift, self.advection)
        nodal = values[self.dofs].T
        at_points = self.shapes @ nodal
        loss = at_points * (0 if self.growth is None else self.growth)
        if into_loss is not None:
            loss += ((self.slopes @ nodal).reshape(into_loss.shape) * into_loss).sum(axis=0)
        moments = loss.T @ self.shapes
        if into_flux is not None:
            moments += (into_flux * at_points).reshape(len(self.slopes), -1).T @ self.slopes
        return self.dofs, moments

    def outflow_weights(self, factors: ndarray) -> ndarray:
        """Return the slope (sides, nodes) of what leaves through each side, times its factor."""
        return (factors * (0 * self.shapes[:, :1] if self.growth is None else self.growth)).T @ self.shapes


@dataclass(frozen=True, eq=False)
class _AtFront:
    dofs: ndarray  # (cells, nodes)
    matrices: ndarray  # (cells, nodes, nodes)
    sides: ndarray | None

    def product(self, values: ndarray, is_transposed: bool) -> tuple[ndarray, ndarray]:
        return self.dofs, np.einsum("nij,ni->nj" if is_transposed else "nij,nj->ni", self.matrices, values[self.dofs])

    def outflow_weights(self, factors: ndarray) -> ndarray:
        return factors[:, None] * self.matrices.sum(axis=1)


class JacobianRest:
    """E = J - A, which is ∫ v drift·∇w + (advection·∇v + growth v) w for a trial function v and a test function w."""

    def __init__(self, problem: Problem, space: Space, fronts: list[Front]) -> None:
        self._space, kind = space, space.mesh.kind

        def piece(chunk: Quadrature, terms: tuple[Term, ...], sides: ndarray | None = None) -> _Piece:
            points, at = chunk.points, problem.integrand(chunk.points, terms)
            drift, advection = (
                None if vector is None else np.einsum("ai...,i...->a...", points.inverse, vector) * chunk.measures
                for vector in (at.drift, at.advection)
            )
            growth = None if at.growth is None else at.growth * chunk.measures
            slopes = kind.shape_gradients(space.degree, points.local).reshape(-1, space.dofs_per_cell)
            shapes = kind.shape(space.degree, points.local)
            return _Piece(space.cell_dofs[points.cells], shapes, slopes, drift, advection, growth, sides)

        pieces, on = [], {term.boundary for term in problem.nonlinear_terms}
        if None in on:
            chunks = matrix_chunks(problem, space, 4 * space.dofs_per_cell)
            pieces = map_chunks(lambda chunk: piece(chunk, problem.cell_terms), chunks)
        for wall in (wall for wall in problem.walls if wall.name in on):
            chunks = over_sides(problem, wall.sides, side_order(space))
            pieces += [piece(chunk, wall.terms, wall.sides[chunk.places]) for chunk in chunks]
        kept = [one for one in pieces if any(density is not None for density in (one.drift, one.advection, one.growth))]
        at_fronts = [_AtFront(space.cell_dofs[one.cells], one.matrices(space), one.sides) for one in fronts]
        self._pieces: list[_Piece | _AtFront] = [*kept, *at_fronts]
        # Only where some gain may grow with u can there be several solutions, or none.
        self.feeds_back = any(one.growth is not None for one in kept) or any(
            hasattr(one.term, "source") for one in fronts
        )

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def apply(self, values: ndarray, is_transposed: bool = False) -> ndarray:
        """Multiply values at all nodes by E, or by its transpose."""
        return thread_sum(self._space.size, lambda piece: piece.product(values, is_transposed), self._pieces)

    def inflow_weights(self, sides: ndarray, factors: ndarray) -> ndarray:
        """Return what the slopes that A leaves out add to the weights of these sides' inflows, times their factors."""
        total = np.zeros(self._space.size)
        for piece in self._pieces:
            if piece.sides is not None:
                _, here, listed = np.intersect1d(piece.sides, sides, return_indices=True)
                np.add.at(
                    total, piece.dofs, -piece.outflow_weights(np.bincount(here, factors[listed], len(piece.sides)))
                )
        return total
