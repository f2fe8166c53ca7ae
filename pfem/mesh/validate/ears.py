"""Mending ears: slivers between three nodes of a wall, which Gmsh leaves inside out where the wall bulges inward."""

from dataclasses import replace

import numpy as np

from pfem.mesh.groups import materials_of
from pfem.mesh.mesh import Mesh

# The cosine of the angle at an ear's tip. A wall that turns by over 45° there is no smooth curve, but a moved node.
_BLUNT = -0.7


def without_folded_ears(mesh: Mesh) -> tuple[Mesh, list[str]]:
    """Return the mesh, which must have no boundaries yet, with the same outline and no such fold, and any note.

    An ear (a, b, tip) that lies within its one neighbour (a, b, far) becomes (a, tip, far) and (tip, b, far).
    """
    if mesh.kind.name != "triangle" or mesh.geometry_degree > 2:
        return mesh, []
    cells, edges = mesh.split_sides(mesh.outer)
    twice = np.flatnonzero(cells[1:] == cells[:-1])
    ears, base = cells[twice], 3 - edges[twice] - edges[twice + 1]
    a, b, tip = (mesh.points[mesh.cells[ears, (base + i) % 3]] for i in range(3))
    blunt = ((a - tip) * (b - tip)).sum(axis=1) < _BLUNT * np.hypot(*(a - tip).T) * np.hypot(*(b - tip).T)
    if not blunt.any():
        return mesh, []
    ids, materials = mesh.facets.ids, materials_of(mesh.regions, mesh.n_cells)
    ears, base = ears[blunt], base[blunt]
    at_bases = np.flatnonzero(np.isin(ids.ravel(), ids[ears, base]))
    vertices, nodes = mesh.cells.copy(), None if mesh.curved_nodes is None else mesh.curved_nodes.copy()
    changed: list[int] = []
    for ear, edge in zip(ears.tolist(), base.tolist(), strict=True):
        others = [side // 3 for side in at_bases[ids.ravel()[at_bases] == ids[ear, edge]].tolist() if side // 3 != ear]
        if len(others) != 1 or others[0] in changed or materials[others[0]] != materials[ear]:
            continue
        neighbour, tip_vertex = others[0], mesh.cells[ear, (edge + 2) % 3]
        corners = np.column_stack([mesh.points[mesh.cells[neighbour]], np.ones(3)])
        if not (np.linalg.lstsq(corners.T, [*mesh.points[tip_vertex], 1])[0] > 0).all():
            continue
        for cell, end in ((ear, mesh.cells[ear, edge]), (neighbour, mesh.cells[ear, (edge + 1) % 3])):
            vertices[cell] = np.where(mesh.cells[neighbour] == end, tip_vertex, mesh.cells[neighbour])
            if nodes is not None:
                nodes[cell] = _nodes_of(mesh, vertices[cell], [ear, neighbour])
        changed += [ear, neighbour]
    if not changed:
        return mesh, []
    mended = replace(mesh, cells=vertices, curved_nodes=nodes)
    if nodes is not None:
        for cell in changed:
            _open_corners(mended, nodes, cell, materials)
    place = mesh.place(mesh.points[mesh.cells[changed[0]]].mean(axis=0))
    note = (
        f"Slivers on the outline that were folded over their neighbours, as near {place}, were mended by swapping an "
        f"edge: {len(changed) // 2}. The outline is unchanged."
    )
    return mended, [note]


def _nodes_of(mesh: Mesh, triangle: np.ndarray, old_cells: list[int]) -> np.ndarray:
    """Return the six nodes of a new triangle. An edge of the old cells keeps its curve, and a new edge is straight."""
    nodes = mesh.kind.shape(1, mesh.kind.nodes(2)) @ mesh.points[triangle]
    middles = {
        frozenset(mesh.cells[cell, ends]): old_nodes[3 + edge]
        for cell, old_nodes in zip(old_cells, mesh.geometry(np.array(old_cells)), strict=True)
        for edge, ends in enumerate(mesh.kind.edges)
    }
    for edge, ends in enumerate(mesh.kind.edges):
        nodes[3 + edge] = middles.get(frozenset(triangle[list(ends)]), nodes[3 + edge])
    return nodes


def _open_corners(mesh: Mesh, nodes: np.ndarray, cell: int, materials: np.ndarray) -> None:
    """Bend a thin corner's inner edge by the same angle, where the curve of the wall closes over half of it."""
    ids, points = mesh.facets.ids, nodes[cell] @ [1, 1j]
    sharing = [np.nonzero(ids == facet) for facet in ids[cell]]
    for wall in (edge for edge in range(3) if len(sharing[edge][0]) == 1):
        ends, far = (wall, (wall + 1) % 3), points[(wall + 2) % 3]
        for (corner, other), inner in ((ends, (wall + 2) % 3), (ends[::-1], (wall + 1) % 3)):
            chord, span = points[other] - points[corner], far - points[corner]
            bulge = (points[3 + wall] - points[corner]) / chord - 0.5
            cells, edges = sharing[inner]
            is_free = len(cells) == 2 and materials[cells[0]] == materials[cells[1]]
            if is_free and np.angle(1 + 4 * bulge) / np.angle(span / chord) > 0.5:
                middle = points[corner] + span * (0.5 + bulge)
                nodes[cells, 3 + edges] = middle.real, middle.imag
