"""Numbering vertices and cells along a space-filling curve. In a generator's own order, solves wait for memory."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.mesh.mesh import Mesh

_BITS = 16  # for each axis; three such fit in one key


def in_space_order(mesh: Mesh) -> tuple[Mesh, ndarray]:
    """Return the same mesh, which must have no boundaries yet, and the new number of each vertex."""
    old_vertices = np.argsort(_morton_keys(mesh), kind="stable")
    numbers = _inverse(old_vertices)
    cells = numbers.take(mesh.cells)
    # The cell's own number rides in the low bits, since sorting values is several times quicker than `argsort`.
    keys = np.minimum.reduce(np.ascontiguousarray(cells.T)).astype(np.int64) << 32 | np.arange(mesh.n_cells)
    keys.sort()
    old_cells = keys & 0xFFFFFFFF
    cell_numbers = _inverse(old_cells)
    ordered = replace(
        mesh,
        points=mesh.points.take(old_vertices, axis=0),
        cells=cells.take(old_cells, axis=0),
        curved_nodes=None if mesh.curved_nodes is None else mesh.curved_nodes.take(old_cells, axis=0),
        cell_arrays={name: values[old_cells] for name, values in mesh.cell_arrays.items()},
        point_arrays={name: values[old_vertices] for name, values in mesh.point_arrays.items()},
        regions={
            name: np.sort(cell_numbers.take(members)).astype(members.dtype) for name, members in mesh.regions.items()
        },
    )
    return ordered, numbers


def _morton_keys(mesh: Mesh) -> ndarray:
    """Return the bits of the coordinates, interleaved."""
    spaced = np.zeros(1, dtype=np.int64)
    for bit in range(_BITS):
        spaced = np.concatenate([spaced, spaced + (1 << bit * mesh.dim)])
    steps = (mesh.points - mesh.bounds[:, 0]) * ((2**_BITS - 1) / (mesh.extent or 1))
    return spaced.take(steps.astype(np.intp)) @ (1 << np.arange(mesh.dim))


def _inverse(order: ndarray) -> ndarray:
    numbers = np.empty(len(order), dtype=np.int32)
    numbers[order] = np.arange(len(order), dtype=np.int32)
    return numbers
