"""The cell matrix as a weighted sum of fixed matrices, for problems whose densities are constant in each material."""

from functools import partial

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.fem.assembly import CellForm, PartialMatrix, assembly_width, matrix_chunks, partial_matrix, summed
from pfem.fem.integrand import Integrand
from pfem.fem.integrate import Quadrature, map_chunks
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.mesh.geometry import CellPoints

_MOST_MATERIALS = 50  # each costs an assembly to set up


class AffineMatrix:
    """Each material's matrix for a diffusion of 1, and for a mass of 1, on one sparsity pattern."""

    def __init__(self, problem: Problem, space: Space) -> None:
        self._materials, self._has_mass = problem.materials("diffusion", "mass"), problem.has("mass")
        self._examples = np.unique(self._materials, return_index=True)[1]

        def unit_entries(is_mass: bool, chunk: Quadrature) -> PartialMatrix:
            points, one = chunk.points, np.ones((1, len(chunk.points.cells)))
            order = problem.matrix_order(space.degree, bool(problem.mesh.affine[points.cells[0]]))
            form = CellForm.of(points, order, one * (not is_mass), one if is_mass else None, problem.revolution(points))
            return partial_matrix(form, space)

        parts = []
        for is_mass in (False, True)[: 1 + self._has_mass]:
            for material in range(len(self._examples)):
                chunks = matrix_chunks(
                    problem, space, assembly_width(space), np.flatnonzero(self._materials == material)
                )
                parts.append(summed(space, map_chunks(partial(unit_entries, is_mass), chunks)).tocoo())
        keys = np.concatenate([part.row.astype(np.int64) * space.size + part.col for part in parts])
        everywhere, places = np.unique(keys, return_inverse=True)
        rows, columns = (numbers.astype(np.int32) for numbers in np.divmod(everywhere, space.size))
        self._pattern = sp.csr_array((np.ones(len(rows)), (rows, columns)), (space.size, space.size))
        values, starts = np.concatenate([part.data for part in parts]), np.cumsum([0, *(part.nnz for part in parts)])
        self._weights = sp.csr_array((values, places, starts), (len(parts), len(everywhere)))

    @staticmethod
    def suits(problem: Problem) -> bool:
        coefficients = problem.coefficients_in("diffusion", "mass")
        if problem.varies("diffusion", "mass") or any(coefficient.is_tensor for coefficient in coefficients):
            return False
        return bool(problem.materials("diffusion", "mass").max() < _MOST_MATERIALS)

    def serves(self, problem: Problem) -> bool:
        return problem.has("mass") == self._has_mass and np.array_equal(
            problem.materials("diffusion", "mass"), self._materials
        )

    def at(self, problem: Problem) -> sp.csr_array:
        integrand, pattern = at_centres(problem, self._examples), self._pattern
        factors = np.concatenate([integrand.diffusion[0], integrand.mass[0]][: 1 + self._has_mass])
        return sp.csr_array((factors @ self._weights, pattern.indices, pattern.indptr), shape=pattern.shape)


def at_centres(problem: Problem, cells: ndarray) -> Integrand:
    return problem.integrand(CellPoints(problem.mesh, cells, problem.mesh.kind.centre[None]))
