"""From a file's arrays to those of a mesh."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.mesh.contents import Contents
from pfem.mesh.mesh import GIVEN, Mesh


def with_arrays_of(contents: Contents, mesh: Mesh, parents: ndarray, is_vertex: ndarray) -> Mesh:
    """Add the file's arrays. `parents` has each cell's place among the file's, and `is_vertex` marks its points."""
    blocks = [block for block in contents.blocks if block.shape.dim == mesh.dim]
    cells = np.concatenate([block.start + np.arange(len(block.nodes)) for block in blocks])

    def of_cells(values: ndarray) -> ndarray:
        return np.pad(values, (0, contents.n_cells - len(values)), constant_values=np.nan)[cells[parents]]

    places = parents
    if contents.given_order is not None and cells[-1] < len(contents.given_order):
        places = np.argsort(np.argsort(contents.given_order[cells], kind="stable"), kind="stable")[parents]
    cell_arrays = {GIVEN + name: of_cells(values) for name, values in contents.cell_arrays.items() if name}
    return replace(
        mesh,
        cell_arrays={GIVEN: places.astype(np.int32), **cell_arrays},
        point_arrays={GIVEN + name: values[is_vertex] for name, values in contents.point_arrays.items() if name},
    )
