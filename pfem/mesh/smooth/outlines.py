"""The outlines of named boundaries that lie within a flat face, such as a round electrode on a block."""

from collections.abc import Iterator

import numpy as np
from numpy import ndarray

from pfem.mesh.cells import LINE
from pfem.mesh.contents import places_by_value
from pfem.mesh.smooth.blending import facet_lattices
from pfem.mesh.smooth.patches import Patches, find_patches
from pfem.mesh.smooth.walls import Walls, unit


class FlatOutline:
    """The edges between differently named facets of one flat face, as the walls of a 2D mesh."""

    def __init__(self, walls: Walls, hinges: ndarray) -> None:
        """`hinges` (n, 2) has the rim of the facet with the lower name first."""
        facets, rims = np.divmod(hinges[:, 0], len(walls.kind.facets))
        self.hinges, self.axes = hinges, np.linalg.svd(walls.normals[facets[:1]])[2][1:]
        self.origin = walls.centres[facets[0]]
        nodes = (
            walls.nodes[facets[:, None], facet_lattices(walls.kind, walls.degree)[rims]] - self.origin
        ) @ self.axes.T
        normals = unit(nodes[:, 1] - nodes[:, 0]) @ [[0, 1], [-1, 0]]
        normals *= np.sign(np.vecdot(normals, nodes[:, 0] - (walls.centres[facets] - self.origin) @ self.axes.T))[
            :, None
        ]
        vertices, is_outer = walls.rims[hinges[:, 0]], np.ones(len(nodes), dtype=bool)
        self.walls = Walls(
            LINE, vertices, nodes, walls.degree, walls.order, normals, is_outer, walls.rounding, walls.entities
        )
        self.patches = find_patches(self.walls)

    def edge_offsets(self, walls: Walls, edges: ndarray, offsets: ndarray) -> Iterator[tuple[int, ndarray]]:
        """Yield the offsets of the inner nodes for both rims at each of these edges, in their facet's order."""
        for edge, of_edge in zip(edges, offsets[:, 2:] @ self.axes, strict=True):
            for rim in self.hinges[edge].tolist():
                nodes = facet_lattices(walls.kind, len(of_edge) + 1)[rim % len(walls.kind.facets), 2:]
                is_forward = walls.rims[rim, 0] == self.walls.vertices[edge, 0]
                yield rim, (of_edge if is_forward else of_edge[::-1])[np.argsort(nodes)]


def curved_outlines(walls: Walls, patches: Patches, names: ndarray) -> list[FlatOutline]:
    """Return the curved outlines between facets of different `names`, unless a curved interface ends there."""
    a, b = walls.pairs.T
    is_on_a_curve = np.zeros(walls.vertices.max() + 1, dtype=bool)
    is_on_a_curve[walls.vertices[patches.labels >= 0]] = True
    chosen = (names[a] != names[b]) & (patches.planes[a] == patches.planes[b])
    chosen &= ~is_on_a_curve[walls.rims[walls.hinges[:, 0]]].all(axis=1)
    hinges = np.where((names[a] < names[b])[:, None], walls.hinges, walls.hinges[:, ::-1])[chosen]
    outlines = [FlatOutline(walls, hinges[places]) for _, places in places_by_value(patches.planes[a[chosen]])]
    return [outline for outline in outlines if (outline.patches.labels >= 0).any()]
