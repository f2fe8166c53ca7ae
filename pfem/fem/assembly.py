"""The integrals over cells, assembled by scikit-fem in chunks that stay in cache."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import skfem
from numpy import ndarray
from skfem.element import ElementH1
from skfem.mapping import Mapping

from pfem.fem.coefficients import conduct
from pfem.fem.space import Space
from pfem.fem.triplets import Triplets, merged
from pfem.mesh.geometry import CellPoints, chunks
from pfem.mesh.quadrature import cell_rule
from pfem.model.model import Model
from pfem.parallel import thread_map

_MESHES = {
    "line": skfem.MeshLine1,
    "triangle": skfem.MeshTri1,
    "quad": skfem.MeshQuad1,
    "tet": skfem.MeshTet1,
    "hex": skfem.MeshHex1,
}


class _Lagrange(ElementH1):
    """pfem's shape functions, in its node order, tabulated at one quadrature rule."""

    def __init__(self, space: Space, local: ndarray) -> None:
        kind = space.mesh.kind
        self.refdom = _MESHES[kind.name].elem.refdom
        self.values, self.gradients = kind.shape(space.degree, local), kind.shape_gradients(space.degree, local)

    def lbasis(self, X: ndarray, i: int) -> tuple[ndarray, ndarray]:
        return self.values[:, i], self.gradients[:, :, i]


class _ChartMapping(Mapping):
    """A chart with its last two axes in scikit-fem's order. The memory keeps cells innermost."""

    def __init__(self, cell_points: CellPoints) -> None:
        self.cell_points = cell_points

    def _spread(self, array: ndarray) -> ndarray:
        return np.broadcast_to(array, (*array.shape[:-2], len(self.cell_points.local), array.shape[-1])).swapaxes(
            -1, -2
        )

    def invDF(self, X: ndarray, tind: None = None) -> ndarray:
        return self._spread(self.cell_points.inverse)

    def detDF(self, X: ndarray, tind: None = None) -> ndarray:
        return self._spread(self.cell_points.determinant)


class _ChunkBasis(skfem.CellBasis):
    """A basis on some cells that takes its numbering from pfem, so that no chunk searches for facets or edges."""

    def __init__(self, space: Space, cell_points: CellPoints, weights: ndarray) -> None:
        element = _Lagrange(space, cell_points.local)
        cells = _Numbered(
            element.refdom,
            len(cell_points.cells),
            np.ascontiguousarray(space.cell_dofs[cell_points.cells].T),
            space.size,
        )
        quadrature = cell_points.local.T, weights
        super().__init__(
            cells, element, _ChartMapping(cell_points), quadrature=quadrature, dofs=cells, disable_doflocs=True
        )

    def default_parameters(self) -> dict[str, Any]:
        return {}


class _Numbered:
    """What a scikit-fem basis reads from its mesh and from its degrees of freedom."""

    def __init__(self, refdom: Any, nelements: int, element_dofs: ndarray, size: int) -> None:
        self.refdom, self.nelements, self.element_dofs, self.N = refdom, nelements, element_dofs, size


def _matrix_terms(model: Model, space: Space, cells: ndarray) -> Any:
    local, weights = cell_rule(model.mesh.kind, model.matrix_order(space.degree, model.mesh.affine[cells[0]]))
    cell_points = CellPoints(model.mesh, cells, local)
    basis = _ChunkBasis(space, cell_points, weights)
    conductivity = model.conductivity.at(cell_points) * model.revolution(cell_points)
    reaction = None if model.reaction.is_zero else (model.reaction.at(cell_points) * model.revolution(cell_points)).T
    fluxes = {id(u): conduct(conductivity, u.grad.swapaxes(1, 2)).swapaxes(1, 2) for (u,) in basis.basis}

    def form(u: Any, v: Any, _: Any) -> ndarray:
        diffusion = np.einsum("i...,i...->...", fluxes[id(u)], v.grad)
        return diffusion if reaction is None else diffusion + reaction * np.asarray(u) * np.asarray(v)

    basis.dx = np.asfortranarray(basis.dx)
    return skfem.BilinearForm(form).elemental(basis)


def _load_terms(model: Model, space: Space, cells: ndarray) -> Any:
    local, weights = cell_rule(model.mesh.kind, model.load_order(space.degree, model.mesh.affine[cells[0]]))
    cell_points = CellPoints(model.mesh, cells, local)
    source = (model.source.at(cell_points) * model.revolution(cell_points)).T
    return skfem.LinearForm(lambda v, _: source * np.asarray(v)).elemental(_ChunkBasis(space, cell_points, weights))


def assemble_matrix(model: Model, space: Space, region: ndarray | None = None) -> sp.csr_array:
    """∫ k ∇u·∇v + c u v, over all cells or those of a region."""

    def entries(cells: ndarray) -> tuple[ndarray, ndarray, ndarray]:
        terms = _matrix_terms(model, space, cells)
        return merged(terms.indices[0], terms.indices[1], terms.data)

    triplets = Triplets()
    for part in thread_map(entries, chunks(model.mesh, space.dofs_per_cell**2 // 5 + 4, region)):
        triplets.add(*part)
    return triplets.summed(space.size, space.size)


def assemble_load(model: Model, space: Space) -> ndarray:
    """∫ f v"""
    load = np.zeros(space.size)
    if not model.source.is_zero:
        for terms in thread_map(
            lambda cells: _load_terms(model, space, cells), chunks(model.mesh, space.dofs_per_cell + 4)
        ):
            np.add.at(load, terms.indices[0], terms.data)
    return load
