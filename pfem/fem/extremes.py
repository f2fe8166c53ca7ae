"""Where a function is largest, between the nodes too."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import product

import numpy as np
from numpy import ndarray

from pfem.fem.data import Role
from pfem.fem.space import Space
from pfem.mesh.cells import CellType
from pfem.mesh.geometry import CellPoints, chunks
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.mesh import Mesh

_MOST_CANDIDATES = 400
_CLIMBED = 4  # the cells that are searched for the maximum of an expression
_CLIMBS = 7  # the ever smaller lattices in each
Heights = Callable[[CellPoints, int | None], ndarray]  # (q, cells), at points that may lie on one facet of each cell


@cache
def _overshoot(kind: CellType, degree: int) -> float:
    """Return the most that a polynomial passes its node values by, over their range, with a margin for sampling."""
    negative_parts = -kind.shape(degree, kind.nodes(3 * degree)).clip(max=0).sum(axis=1)
    return 0.0 if degree == 1 else 1.5 * float(negative_parts.max())


def highest_site(space: Space, values: ndarray, role: Role, members: ndarray) -> LocatedPoints:
    """Return the place among these cells or sides where the function is highest."""
    mesh, kind = space.mesh, space.mesh.kind
    nodal = values[(space.cell_dofs[members] if role == "region" else space.side_nodes(members)).T]
    top = nodal.max(axis=0)
    hope = top + (top - nodal.min(axis=0)) * _overshoot(kind, space.degree)
    chosen = np.flatnonzero(hope >= top.max())
    chosen = members[chosen[np.argsort(-top[chosen], kind="stable")[:_MOST_CANDIDATES]]]
    if role == "region":
        cells, patch, corners = chosen, kind, np.broadcast_to(kind.vertices, (len(chosen), *kind.vertices.shape))
    else:
        cells, facets = mesh.split_sides(chosen)
        corners = kind.vertices[np.array(kind.facets)[facets]]
        if kind.facet_type is None:
            return LocatedPoints(cells[:1], corners[0])
        patch = kind.facet_type
    # On each cell or side the function is a polynomial of the patch, so all share the first lattice.
    degree, lattice = space.degree, patch.nodes(3 * space.degree)
    if role == "region":
        nodal = values[space.cell_dofs[cells]]
    else:
        shapes = kind.shape(degree, patch.shape(1, patch.nodes(degree)) @ corners)
        nodal = np.einsum("ntb,nb->nt", shapes, values[space.cell_dofs[cells]])
    moves, step = np.array(list(product((0, -1, 1, -2, 2), repeat=patch.dim))), 0.3 / degree
    trials, found = np.broadcast_to(lattice, (len(cells), *lattice.shape)), nodal @ patch.shape(degree, lattice).T
    while True:
        # The better ones go on each time, down to the few that may share the peak.
        keep = np.argsort(-found.max(axis=1), kind="stable")[: max(len(cells) // 2, 8)]
        cells, corners, nodal = cells[keep], corners[keep], nodal[keep]
        peaks = trials[keep, found[keep].argmax(axis=1)]
        # At degree 1 the peak is a vertex, which the first trials include.
        if degree == 1 or step < 1e-7:
            return LocatedPoints(cells[:1], patch.shape(1, peaks[:1]) @ corners[0])
        trials, step = patch.clip(peaks[:, None] + step * moves), step * 0.4
        found = np.einsum("ntb,nb->nt", patch.shape(degree, trials), nodal)


def lattices(mesh: Mesh, role: Role, members: ndarray, degree: int) -> Iterator[tuple[CellPoints, int | None]]:
    """Yield the nodes of this degree on some cells or sides, in chunks."""
    nodes = mesh.kind.nodes(degree)
    if role == "region":
        yield from ((CellPoints(mesh, cells, nodes), None) for cells in chunks(mesh, 4 * len(nodes), members))
        return
    cells, facets = mesh.split_sides(members)
    for facet in np.unique(facets).tolist():
        yield CellPoints(mesh, cells[facets == facet], nodes[mesh.kind.facet_nodes(degree)[facet]]), facet


def highest_point(
    heights: Heights,
    mesh: Mesh,
    role: Role,
    members: ndarray,
    degree: int,
    others: Sequence[tuple[CellPoints, int | None]] = (),
) -> tuple[CellPoints, int | None]:
    """Return the point where any function, even a discontinuous one, is highest, and the facet that it lies on."""
    starts = []
    nodes, on_facets = mesh.kind.nodes(degree + 1), mesh.kind.facet_nodes(degree + 1)
    for points, facet in (*lattices(mesh, role, members, degree + 1), *others):
        found, lattice = heights(points, facet), nodes if facet is None else nodes[on_facets[facet]]
        for place in np.argsort(-found.max(axis=0), kind="stable")[:_CLIMBED]:
            best = found[:, place].argmax()
            starts.append(
                (
                    found[best, place],
                    points.cells[[place]],
                    points.only(np.array([place])).local[best].ravel(),
                    lattice,
                    facet,
                )
            )
    peaks = []
    for height, cell, peak, lattice, facet in sorted(starts, key=lambda start: -start[0])[:_CLIMBED]:
        # Each lattice is the first one shrunk towards the peak so far, and so stays on the cell or the facet.
        for climb in range(1, _CLIMBS * (2 if others else 1) + 1):
            trials = peak + (lattice - peak) * 0.45**climb
            found = heights(CellPoints(mesh, cell, trials), facet)[:, 0]
            if found.max() > height:
                height, peak = found.max(), trials[found.argmax()]
        peaks.append((height, CellPoints(mesh, cell, peak[None]), facet))
    return max(peaks, key=lambda one: one[0])[1:]
