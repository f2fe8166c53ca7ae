"""The flux of a finite element function."""

import numpy as np
from numpy import ndarray

from pfem.fem.coefficients import conduct
from pfem.fem.space import Space
from pfem.mesh.geometry import CellPoints, chunks
from pfem.model.model import Model
from pfem.parallel import thread_map


def cell_flux(model: Model, space: Space, values: ndarray) -> ndarray:
    """-k grad u at the cell centres, as (cells, dim) in the mesh's axes."""
    mesh, centre = model.mesh, model.mesh.kind.centre[None]
    flux, slopes = np.empty((mesh.n_cells, mesh.dim)), mesh.kind.shape_gradients(space.degree, centre)

    def fill(cells: ndarray) -> None:
        cell_points = CellPoints(mesh, cells, centre)
        gradient = np.einsum("ai...,a...->i...", cell_points.inverse, slopes @ values[space.cell_dofs[cells].T])
        flux[cells] = -conduct(model.conductivity.at(cell_points), gradient)[:, 0].T

    thread_map(fill, chunks(mesh, space.dofs_per_cell + 4))
    return flux
