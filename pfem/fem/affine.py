"""The cell matrix of many problems on one space: as a weighted sum of fixed matrices, or on a kept pattern."""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.base.parallel import thread_map
from pfem.fem.assembly import (
    CellForm,
    PartialMatrix,
    assembly_width,
    cell_entries,
    cell_form,
    matrix_chunks,
    partial_matrix,
    summed,
)
from pfem.fem.integrand import Integrand
from pfem.fem.integrate import Quadrature, map_chunks
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.mesh.geometry import CellPoints

_MOST_MATERIALS = 50  # each costs an assembly to set up
_MOST_KEPT_ENTRIES = 10_000_000  # of all cell matrices, for which about 300 MB are kept


class AffineMatrix:
    """Each material's matrix for a diffusion of 1, and for a mass of 1, on one sparsity pattern."""

    def __init__(self, problem: Problem, space: Space) -> None:
        self._materials, self._has_mass = problem.materials("diffusion", "mass"), problem.has("mass")
        self._examples = problem.examples_of("diffusion", "mass")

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
        integrand, pattern = _at_centres(problem, self._examples), self._pattern
        factors = np.concatenate([integrand.diffusion[0], integrand.mass[0]][: 1 + self._has_mass])
        return sp.csr_array((factors @ self._weights, pattern.indices, pattern.indptr), shape=pattern.shape)


class KeptPattern:
    """The cells' geometry, and the place of each entry of their matrices in the whole. It serves any coefficients."""

    def __init__(self, problem: Problem, space: Space) -> None:
        self._space, self._orders = space, _orders(problem, space)
        self._chunks = matrix_chunks(problem, space, assembly_width(space))
        dofs = space.cell_dofs[np.concatenate([chunk.points.cells for chunk in self._chunks])].astype(np.int64)
        keys, self._places = np.unique((dofs[:, :, None] * space.size + dofs[:, None]).ravel(), return_inverse=True)
        self._columns = (keys % space.size).astype(np.int32)
        self._starts = np.searchsorted(keys, np.arange(space.size + 1) * space.size).astype(np.int32)

    @staticmethod
    def suits(space: Space) -> bool:
        return space.mesh.n_cells * space.dofs_per_cell**2 <= _MOST_KEPT_ENTRIES

    def serves(self, problem: Problem) -> bool:
        return problem.mesh.placement is self._space.mesh.placement and _orders(problem, self._space) == self._orders

    def at(self, problem: Problem) -> sp.csr_array:
        space, chunks = self._space, [replace(chunk, problem=problem) for chunk in self._chunks]
        entries = thread_map(lambda chunk: cell_entries(cell_form(chunk, space.degree), space), chunks)
        values = np.bincount(self._places, np.concatenate(entries, axis=None))
        return sp.csr_array((values, self._columns, self._starts), shape=(space.size, space.size))


def _orders(problem: Problem, space: Space) -> list[int]:
    return [problem.matrix_order(space.degree, is_affine) for is_affine in (False, True)]


def material_conductivities(problem: Problem) -> ndarray:
    """Return the entries of the diffusion in one cell of each material, as a flat array."""
    return _at_centres(problem, problem.examples_of("diffusion")).diffusion.ravel()


def _at_centres(problem: Problem, cells: ndarray) -> Integrand:
    return problem.integrand(CellPoints(problem.mesh, cells, problem.mesh.kind.centre[None]))
