"""What the true Jacobian of a nonlinear problem has besides its symmetric, frozen matrix."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.fem.assembly import matrix_chunks
from pfem.fem.coefficients import conduct
from pfem.fem.integrate import Quadrature, map_chunks, over_sides, side_order
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.state import Linearised
from pfem.fem.terms import Term
from pfem.parallel import thread_map


@dataclass(frozen=True, eq=False)
class _Piece:
    dofs: ndarray  # (cells, nodes)
    shapes: ndarray  # (q, nodes)
    slopes: ndarray  # (dim × q, nodes)
    drift: ndarray | None  # (dim, q, cells): dk/du ∇u in reference coordinates, times the measures
    growth: ndarray | None  # (q, cells): the negative part of the slope of the loss, times the measures
    sides: ndarray | None = None


class JacobianRest:
    """E = J - A, which is ∫ v (dk/du ∇u·∇w + s w) for a trial function v, where s is the slope that A leaves out."""

    def __init__(self, problem: Problem, space: Space) -> None:
        self._space, kind = space, space.mesh.kind

        def piece(chunk: Quadrature, terms: tuple[Term, ...], sides: ndarray | None = None) -> _Piece:
            points, drift, growth = chunk.points, None, 0.0 * chunk.measures
            at = problem.integrand(points, terms)
            for term in (term for term in terms if isinstance(term, Linearised)):
                if "diffusion" not in term.densities:
                    growth = growth + term.loss_slope(at).clip(max=0) * chunk.measures
                    continue
                assert problem.state is not None
                below, above, width = at.around
                slope = (term.diffusion(above) - term.diffusion(below)) / width
                drift = conduct(slope, space.gradients(problem.state.values, points))
                drift = np.einsum("ai...,i...->a...", points.inverse, drift) * chunk.measures
            slopes = kind.shape_gradients(space.degree, points.local).reshape(-1, space.dofs_per_cell)
            shapes = kind.shape(space.degree, points.local)
            return _Piece(space.cell_dofs[points.cells], shapes, slopes, drift, growth if growth.any() else None, sides)

        pieces = []
        if any(isinstance(term, Linearised) for term in problem.cell_terms):
            chunks = matrix_chunks(problem, space, 4 * space.dofs_per_cell)
            pieces = map_chunks(lambda chunk: piece(chunk, problem.cell_terms), chunks)
        for wall in (wall for wall in problem.walls if any(isinstance(term, Linearised) for term in wall.terms)):
            chunks = over_sides(problem, wall.sides, side_order(space))
            pieces += [piece(chunk, wall.terms, wall.sides[chunk.places]) for chunk in chunks]
        self._pieces = [one for one in pieces if one.drift is not None or one.growth is not None]

    def __bool__(self) -> bool:
        return bool(self._pieces)

    @property
    def feeds_back(self) -> bool:
        """Whether some gain grows with u. Only then can there be several solutions, or none."""
        return any(piece.growth is not None for piece in self._pieces)

    def transposed(self, adjoint: ndarray) -> ndarray:
        """Eᵀ z"""

        def moments(piece: _Piece) -> ndarray:
            nodal, density = adjoint[piece.dofs].T, 0.0
            if piece.drift is not None:
                density = ((piece.slopes @ nodal).reshape(piece.drift.shape) * piece.drift).sum(axis=0)
            if piece.growth is not None:
                density = density + piece.growth * (piece.shapes @ nodal)
            return np.transpose(density) @ piece.shapes

        total = np.zeros(self._space.size)
        for piece, of_cells in zip(self._pieces, thread_map(moments, self._pieces), strict=True):
            np.add.at(total, piece.dofs.ravel(), of_cells.ravel())
        return total

    def inflow_weights(self, sides: ndarray, factors: ndarray) -> ndarray:
        """What the slopes that A leaves out add to the weights of these sides' inflows, times their factors."""
        total = np.zeros(self._space.size)
        for piece in self._pieces:
            if piece.sides is not None and piece.growth is not None:
                _, here, listed = np.intersect1d(piece.sides, sides, return_indices=True)
                density = np.zeros(piece.growth.shape)
                density[:, here] = piece.growth[:, here] * factors[listed]
                np.add.at(total, piece.dofs.ravel(), -(density.T @ piece.shapes).ravel())
        return total
