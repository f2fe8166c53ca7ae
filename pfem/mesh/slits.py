"""Opening a mesh along inner facets, so that the cells on either side no longer touch."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.mesh.faces import component_labels
from pfem.mesh.mesh import Mesh
from pfem.mesh.refine import split_edges
from pfem.mesh.topology import pair_keys

_OPEN = "slit"


def open_slit(mesh: Mesh, sides: ndarray) -> Mesh:
    """Open a slit, whose `sides` are both sides of each facet. Vertices on its rim stay shared.

    Among quads or hexes, a slit must be at least two facets across, or it has no vertex of its own to part.
    """
    mesh = replace(mesh, marks={**mesh.marks, _OPEN: sides})
    cells, originals = _parted(mesh, sides)
    if mesh.kind.is_simplex and mesh.dim > 1 and len(ends := _still_joined(mesh, sides, cells)):
        mesh = split_edges(mesh, ends).fine
        cells, originals = _parted(mesh, mesh.marks[_OPEN])
    marks = {name: marked for name, marked in mesh.marks.items() if name != _OPEN}
    point_arrays = {name: values[originals] for name, values in mesh.point_arrays.items()}
    return replace(mesh, points=mesh.points[originals], cells=cells, marks=marks, point_arrays=point_arrays)


def _parted(mesh: Mesh, sides: ndarray) -> tuple[ndarray, ndarray]:
    """Return cells in which each fan round a vertex has a vertex of its own, and each vertex's original."""
    on_slit = np.zeros(len(mesh.points), dtype=bool)
    on_slit[mesh.side_vertices(sides)] = True
    near = np.flatnonzero(on_slit[mesh.cells].any(axis=1))
    count, each = len(mesh.kind.facets), mesh.cells.shape[1]
    joined = np.setdiff1d((near[:, None] * count + np.arange(count)).ravel(), sides)
    joined = joined[np.argsort(mesh.facets.ids.ravel()[joined], kind="stable")]
    first = np.flatnonzero(np.diff(mesh.facets.ids.ravel()[joined]) == 0)

    def corners(of_sides: ndarray) -> ndarray:
        """Return the sides' corners in the cells of `near`, in the order of their vertices' numbers."""
        cells, facets = mesh.split_sides(of_sides)
        places = np.searchsorted(near, cells)[:, None] * each + np.array(mesh.kind.facets)[facets]
        return np.take_along_axis(places, mesh.side_vertices(of_sides).argsort(axis=1), axis=1).ravel()

    fans = component_labels(len(near) * each, np.column_stack([corners(joined[first]), corners(joined[first + 1])]))
    vertices = mesh.cells[near].ravel()
    places = np.flatnonzero(on_slit[vertices])
    _, example, fan_of = np.unique(fans[places], return_index=True, return_inverse=True)
    numbers = vertices[places[example]]
    is_copy = np.ones(len(numbers), dtype=bool)
    is_copy[np.unique(numbers, return_index=True)[1]] = False
    originals = np.concatenate([np.arange(len(mesh.points)), numbers[is_copy]])
    numbers[is_copy] = np.arange(len(mesh.points), len(originals))
    vertices[places] = numbers[fan_of]
    cells = mesh.cells.copy()
    cells[near] = vertices.reshape(-1, each)
    return cells, originals


def _still_joined(mesh: Mesh, sides: ndarray, parted: ndarray) -> ndarray:
    """Return the edges (n, 2) inside the slit that run from rim to rim, which parting the vertices leaves shared."""
    assert mesh.kind.facet_type is not None
    local = np.array(mesh.kind.facet_type.edges)
    before = mesh.side_vertices(sides)[:, local].reshape(-1, 2)
    after = replace(mesh, cells=parted).side_vertices(sides)[:, local].reshape(-1, 2)
    _, first, counts = np.unique(pair_keys(*after.T), return_index=True, return_counts=True)
    # An edge of the rim has one facet's two sides. In 2D the facet is the edge.
    return before[first[counts > (2 if mesh.dim == 3 else 1)]]


def slit_note(names: list[str]) -> str:
    if len(names) == 1:
        return f"The flat boundary {names[0]!r} lies inside a solid, and is a slit in it."
    return f"The flat boundaries {', '.join(map(repr, names[:-1]))} and {names[-1]!r} cut slits in a solid."
