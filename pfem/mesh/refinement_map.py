"""How a refined mesh sits in the mesh it came from. Groups, curved geometry and fields pass down through this."""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from pfem.base.parallel import thread_map
from pfem.base.parallel.cached import cached_property
from pfem.mesh.cells import CellType
from pfem.mesh.geometry import adjugate, piece_nodes, positions, reference_coordinates
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.mesh import MAIN_CELL, Mesh
from pfem.mesh.topology import Topology, number_rows

_PAIRS = 200_000


@dataclass(frozen=True, eq=False)
class RefinementMap:
    """The fine mesh lists first the cells that are whole coarse cells, then the pieces. Vertices keep their numbers."""

    coarse: Mesh
    fine: Mesh
    parents: ndarray
    corners: ndarray  # (pieces, vertices, dim), in the reference coordinates of each piece's parent

    @classmethod
    def unchanged(cls, mesh: Mesh) -> "RefinementMap":
        return cls(mesh, mesh, np.arange(mesh.n_cells), np.empty((0, *mesh.kind.vertices.shape)))

    @property
    def n_whole(self) -> int:
        return len(self.parents) - len(self.corners)

    @cached_property
    def patterns(self) -> ndarray:
        """For each piece, a number that it shares with others whose points have the same places in their parents."""
        if self.fine.kind != self.coarse.kind and not self.coarse.affine.all():
            return np.arange(len(self.corners))
        return number_rows(self.corners.reshape(len(self.corners), -1))

    def then(self, later: "RefinementMap") -> "RefinementMap":
        """Return this refinement followed by a later one. Whole cells keep their order, so they still come first."""
        if self.fine is self.coarse:
            return later
        if later.fine is self.fine:
            return self
        carried = later.parents[: later.n_whole]
        carried = self.corners[carried[carried >= self.n_whole] - self.n_whole]
        cut = self._in_parent(later.parents[later.n_whole :], later.corners)
        corners = np.concatenate([carried, cut]) if len(carried) else cut
        return RefinementMap(self.coarse, later.fine, self.parents[later.parents], corners)

    def _in_parent(self, cells: ndarray, local: ndarray) -> ndarray:
        result = local.copy()
        pieces = cells >= self.n_whole
        result[pieces] = self.fine.kind.shape(1, local[pieces]) @ self.corners[cells[pieces] - self.n_whole]
        return result

    def to_coarse(self, sites: LocatedPoints) -> LocatedPoints:
        """Return the same points in the coarse mesh."""
        parents = self.parents[sites.cells]
        local = self._in_parent(sites.cells, sites.local[:, None])[:, 0]
        if self.fine.kind != self.coarse.kind:
            # Simplices follow the faces of a warped quad or hex, but not its inside.
            warped = np.flatnonzero(~self.coarse.affine[parents])
            points = positions(self.fine, sites.cells[warped], sites.local[warped])
            local[warped] = reference_coordinates(self.coarse, parents[warped], points, local[warped])
        return LocatedPoints(parents, local)

    @cached_property
    def _children(self) -> tuple[ndarray, ndarray]:
        counts = np.bincount(self.parents, minlength=self.coarse.n_cells)
        return np.argsort(self.parents, kind="stable"), np.concatenate([[0], np.cumsum(counts)])

    @cached_property
    def _piece_inverses(self) -> ndarray:
        spans = self.corners[:, self.fine.kind.axis_ends] - self.corners[:, :1]
        scaled, determinant = adjugate(spans.T)
        return np.ascontiguousarray((scaled / determinant).transpose(2, 0, 1))

    def to_fine(self, sites: LocatedPoints) -> LocatedPoints:
        """Return the same points in the fine mesh; in a warped quad or hex, points close by."""
        if self.fine is self.coarse:
            return sites
        children, starts = self._children
        result = LocatedPoints(children[starts[sites.cells]], sites.local.copy())
        split = np.flatnonzero(result.cells >= self.n_whole)
        first, counts = starts[sites.cells[split]], np.diff(starts)[sites.cells[split]]
        cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _PAIRS)) + 1
        for batch in np.split(np.arange(len(split)), cuts) if split.size else ():
            offsets = np.cumsum(counts[batch]) - counts[batch]
            which = np.repeat(np.arange(len(batch)), counts[batch])
            pieces = children[first[batch][which] + np.arange(len(which)) - offsets[which]] - self.n_whole
            gaps = sites.local[split[batch]][which] - self.corners[pieces, 0]
            local = np.einsum("nai,ni->na", self._piece_inverses[pieces], gaps)
            miss = np.abs(self.fine.kind.clip(local) - local).sum(axis=1)
            best = np.flatnonzero(miss == np.minimum.reduceat(miss, offsets)[which])
            best = best[np.unique(which[best], return_index=True)[1]]
            result.cells[split[batch]] = pieces[best] + self.n_whole
            result.local[split[batch]] = self.fine.kind.clip(local[best])
        return result

    def with_fine(self, fine: Mesh) -> "RefinementMap":
        """Return the refinement to the same fine cells with other groups."""
        return self if fine is self.fine else replace(self, fine=fine)

    def sum_in_parents(self, values: ndarray) -> ndarray:
        """Return, for each coarse cell, the sum of the values of its fine ones."""
        return values if self.fine is self.coarse else np.bincount(self.parents, values)

    def pass_cells(self, cells: ndarray) -> ndarray:
        chosen = np.zeros(self.coarse.n_cells, dtype=bool)
        chosen[cells] = True
        return np.flatnonzero(chosen[self.parents])

    def pass_point_array(self, values: ndarray) -> ndarray:
        """Interpolate values (vertices, ...) at the coarse vertices to the fine ones."""
        result, pieces = np.empty((len(self.fine.points), *values.shape[1:])), slice(self.n_whole, None)
        at_parents = values[self.coarse.cells[self.parents[pieces]]]
        result[self.fine.cells[pieces]] = np.einsum(
            "nvb,nb...->nv...", self.coarse.kind.shape(1, self.corners), at_parents
        )
        result[: len(values)] = values
        return result

    def pass_sides(self, sides: ndarray) -> ndarray:
        """Return the fine sides that lie on these coarse ones."""
        old, new = self.coarse.kind, self.fine.kind
        chosen = np.zeros((self.coarse.n_cells, len(old.facets)), dtype=bool)
        chosen.ravel()[sides] = True
        cells = self.pass_cells(self.coarse.split_sides(sides).cells)
        whole, pieces = cells[cells < self.n_whole], cells[cells >= self.n_whole]
        rows, facets = np.nonzero(chosen[self.parents[whole]])
        found = [whole[rows] * len(new.facets) + facets]
        for facet, vertices in enumerate(old.facets):
            on = pieces[chosen[self.parents[pieces], facet]]
            heights = (self.corners[on - self.n_whole] - old.vertices[vertices[0]]) @ old.facet_normal(facet)
            rows, facets = np.nonzero((np.abs(heights) < 1e-13)[:, np.array(new.facets)].all(axis=2))
            found.append(on[rows] * len(new.facets) + facets)
        return np.sort(np.concatenate(found))


def derive(
    coarse: Mesh, kind: CellType, cells: ndarray, parents: ndarray, corners: ndarray, degree: int
) -> RefinementMap:
    """Return the mesh that has these cells, with the coarse one's groups and its geometry interpolated to `degree`."""
    n_whole = len(parents) - len(corners)
    points = np.empty((int(cells.max()) + 1, coarse.dim))
    lattice = kind.shape(1, kind.nodes(degree))
    curved = None if degree == 1 else np.empty((len(cells), len(lattice), coarse.dim))
    if curved is not None and n_whole:
        curved[:n_whole] = coarse.geometry(parents[:n_whole])
    if curved is None:
        homes = np.empty(len(points), dtype=np.intp)
        homes[cells[n_whole:].ravel()] = np.arange(corners[..., 0].size)
        pieces, vertices = np.divmod(homes[len(coarse.points) :], cells.shape[1])
        points[len(coarse.points) :] = positions(coarse, parents[n_whole + pieces], corners[pieces, vertices])
    else:

        def place(start: int) -> None:
            part = slice(start, start + 8192)
            curved[part] = piece_nodes(coarse, parents[part], corners[start - n_whole : part.stop - n_whole], lattice)

        thread_map(place, range(n_whole, len(cells), 8192))
        points[cells[n_whole:]] = curved[n_whole:, : cells.shape[1]]
    points[: len(coarse.points)] = coarse.points
    bare = Mesh(kind, points, cells.astype(np.int32, copy=False), curved_nodes=curved, geometry_degree=degree)
    refinement = RefinementMap(coarse, bare, parents, corners)
    cell_arrays = {name: values[parents] for name, values in coarse.cell_arrays.items()}
    if coarse.is_stacked:  # twin cells are cut alike, and list their pieces in the same order
        children, starts = refinement._children
        places = np.argsort(children) - starts[parents]
        cell_arrays[MAIN_CELL] = children[starts[cell_arrays[MAIN_CELL]] + places]
    fine = replace(
        coarse,
        kind=kind,
        points=points,
        cells=bare.cells,
        curved_nodes=curved,
        geometry_degree=degree,
        regions={name: refinement.pass_cells(members) for name, members in coarse.regions.items()},
        boundaries={name: refinement.pass_sides(members) for name, members in coarse.boundaries.items()},
        marks={name: refinement.pass_sides(members) for name, members in coarse.marks.items()},
        cell_arrays=cell_arrays,
        point_arrays={name: refinement.pass_point_array(values) for name, values in coarse.point_arrays.items()},
        topology=Topology(kind, bare.cells, refinement.pass_sides(coarse.outer)),
    )
    return replace(refinement, fine=fine)
