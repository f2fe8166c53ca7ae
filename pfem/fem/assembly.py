"""The cell matrices of the weak form, by scikit-fem. Nothing here knows a term.

The form is first pulled back to the reference cell, where it is ∫ metric ∇̂u·∇̂v + mass u v. scikit-fem integrates that
on copies of the reference cell, so its mesh classes never see the real mesh, whose groups they would lose.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse as sp
import skfem
from numpy import ndarray

from pfem.fem.integrate import Quadrature, map_chunks, over_cells
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.triplets import Triplets, merged
from pfem.mesh.cells import CellType
from pfem.mesh.geometry import CellPoints
from pfem.mesh.quadrature import cell_rule

_MESHES = {
    "line": skfem.MeshLine1,
    "triangle": skfem.MeshTri1,
    "quad": skfem.MeshQuad1,
    "tet": skfem.MeshTet1,
    "hex": skfem.MeshHex1,
}
_CANCELLED = 8 * np.finfo(float).eps  # an entry this small beside its terms is a zero, as between perpendicular edges


@dataclass(frozen=True, eq=False)
class CellForm:
    """The weak form on some cells, in reference coordinates. An axis q or cells has length 1 where nothing varies."""

    cells: ndarray
    order: int  # of the quadrature rule
    metric: ndarray  # (dim, dim, q, cells)
    scale: ndarray  # (q, cells), a factor of the metric
    mass: ndarray | None  # (q, cells)

    @classmethod
    def of(
        cls, points: CellPoints, order: int, diffusion: ndarray, mass: ndarray | None, revolution: ndarray
    ) -> "CellForm":
        volume, inverse, scale = np.abs(points.determinant), points.inverse, revolution
        if diffusion.ndim == 4:
            metric = np.einsum("ai...,ij...,bj...->ab...", inverse, diffusion, inverse) * volume
        elif len(diffusion) > 1:
            metric, scale = np.einsum("ai...,bi...->ab...", inverse, inverse) * volume, revolution * diffusion
        else:
            metric = np.einsum("ai...,bi...->ab...", inverse, inverse) * (volume * diffusion)
        return cls(points.cells, order, metric, scale, None if mass is None else mass * volume * revolution)

    @property
    def is_uniform(self) -> bool:
        """Whether it is constant inside each cell."""
        return self.metric.shape[2] == 1 and self.scale.size == 1 and (self.mass is None or len(self.mass) == 1)

    def averaged(self, weights: ndarray) -> "CellForm":
        """With the mean of the metric over each cell, by the weights of its rule."""
        shares = self.scale * (weights / weights.sum())[:, None]
        metric = (
            self.metric * shares.sum(axis=0)
            if self.metric.shape[2] == 1
            else (self.metric * shares).sum(axis=2, keepdims=True)
        )
        return CellForm(self.cells, self.order, metric, np.ones((1, 1)), None)

    def scaled(self, factors: ndarray) -> "CellForm":
        """Each cell's form times its factor. Those whose factor is zero are left out."""
        kept = np.flatnonzero(factors)
        scale = self.scale if self.scale.shape[1] == 1 else self.scale[:, kept]
        mass = None if self.mass is None else self.mass[:, kept] * factors[kept]
        return CellForm(self.cells[kept], self.order, self.metric[..., kept] * factors[kept], scale, mass)


def cell_form(chunk: Quadrature, degree: int) -> CellForm:
    problem, points = chunk.problem, chunk.points
    integrand, order = (
        problem.integrand(points),
        problem.matrix_order(degree, bool(problem.mesh.affine[points.cells[0]])),
    )
    mass = integrand.mass if problem.has("mass") else None
    return CellForm.of(points, order, integrand.diffusion, mass, problem.revolution(points))


def matrix_chunks(problem: Problem, space: Space, width: int, cells: ndarray | None = None) -> list[Quadrature]:
    return over_cells(problem, lambda affine: problem.matrix_order(space.degree, affine), width, cells)


def assemble_matrix(problem: Problem, space: Space, cells: ndarray | None = None) -> sp.csr_array:
    """The matrix of the cell terms, over all cells or some."""
    chunks = matrix_chunks(problem, space, assembly_width(space), cells)
    return summed(space, map_chunks(lambda chunk: matrix_entries(cell_form(chunk, space.degree), space), chunks))


def assembly_width(space: Space) -> int:
    return space.dofs_per_cell**2 // 5 + 4


def summed(space: Space, entries: list[tuple[ndarray, ndarray, ndarray]]) -> sp.csr_array:
    """The symmetric matrix of some chunks' `matrix_entries`."""
    triplets = Triplets()
    while entries:
        triplets.add(*entries.pop(0))
    upper = triplets.summed(space.size, space.size)
    return upper + upper.T.tocsr()


def matrix_entries(form: CellForm, space: Space) -> tuple[ndarray, ndarray, ndarray]:
    """Rows, columns and values above the diagonal, each pair of nodes once, and half of the diagonal."""
    kind, dofs = space.mesh.kind, np.ascontiguousarray(space.cell_dofs[form.cells].T)
    if space.degree == 1 and kind.is_simplex and form.mass is None and not form.is_uniform:
        form = form.averaged(cell_rule(kind, form.order)[1])  # the gradients are constant
    first, second = np.triu_indices(len(dofs))
    pairs, shares = first * len(dofs) + second, np.where(first == second, 0.5, 1)[:, None]
    if form.is_uniform:
        # The form is linear in its metric and its mass, so a few matrices serve every cell.
        weights = form.metric.reshape(kind.dim**2, -1) * form.scale
        weights = weights if form.mass is None else np.vstack([weights, form.mass])
        units = _unit_matrices(kind, space.degree, form.order)[pairs, : len(weights)] * shares
        values = units @ weights
        values *= np.abs(values) > (_CANCELLED * np.abs(units)) @ np.abs(weights)
    else:
        values = _cell_matrices(kind, space.degree, form)[pairs] * shares
    rows, columns = dofs[first], dofs[second]
    return merged(np.minimum(rows, columns), np.maximum(rows, columns), values)


@cache
def _unit_matrices(kind: CellType, degree: int, order: int) -> ndarray:
    """(nodes², dim² + 1): for a 1 in each entry of the metric in turn, and then for a mass of 1."""
    units = np.eye(kind.dim**2 + 1)
    metric = units[:-1].reshape(kind.dim, kind.dim, 1, -1)
    metric = (metric + metric.swapaxes(0, 1)) / 2
    matrices = _cell_matrices(kind, degree, CellForm(units[0], order, metric, np.ones((1, 1)), units[-1:]))
    return np.where(np.abs(matrices) > 100 * _CANCELLED * np.abs(matrices).max(axis=0), matrices, 0)


def _cell_matrices(kind: CellType, degree: int, form: CellForm) -> ndarray:
    """(nodes², cells)"""
    (local, weights), count = cell_rule(kind, form.order), len(form.cells)
    mesh_type = _MESHES[kind.name]
    refdom = mesh_type.elem.refdom
    copies = mesh_type(refdom.p, np.repeat(refdom.t, count, axis=1), sort_t=False, validate=False)
    shapes, gradients = (
        kind.shape(degree, local).T[..., None],
        kind.shape_gradients(degree, local).transpose(2, 0, 1)[..., None],
    )
    metric, mass = form.metric * form.scale, 0 if form.mass is None else form.mass
    tests = _Tabulated(refdom, shapes, gradients, count)
    trials = _Tabulated(refdom, shapes * mass, np.einsum("ab...,kb...->ka...", metric, gradients), count)
    bases = [
        skfem.CellBasis(copies, element, quadrature=(local.T, weights), disable_doflocs=True)
        for element in (trials, tests)
    ]
    bases[0].dx = np.asfortranarray(bases[0].dx)

    def integrand(u: Any, v: Any, _: Any) -> ndarray:
        diffusion = np.einsum("a...,a...->...", u.grad, v.grad)
        return diffusion if form.mass is None else diffusion + np.asarray(u) * np.asarray(v)

    return skfem.BilinearForm(integrand).elemental(*bases).data.reshape(-1, count)


class _Tabulated(skfem.Element):
    """Functions given by their values (nodes, q, cells) and gradients (nodes, dim, q, cells) in each cell."""

    def __init__(self, refdom: Any, values: ndarray, gradients: ndarray, count: int) -> None:
        self.refdom, self.interior_dofs = refdom, len(values)
        # scikit-fem wants q last. The memory keeps cells innermost, which makes its loops long.
        self._tables = [
            np.broadcast_to(table, (*table.shape[:-1], count)).swapaxes(-1, -2) for table in (values, gradients)
        ]

    def gbasis(self, mapping: Any, X: ndarray, i: int, tind: None = None) -> tuple[skfem.DiscreteField]:
        return (skfem.DiscreteField(self._tables[0][i], self._tables[1][i]),)
