"""Finding the cell that holds a point, in memory that grows with the points alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from pfem.base.parallel.cached import cached_property
from pfem.errors import InputError
from pfem.mesh.bins import Bins
from pfem.mesh.geometry import chunks, positions, reference_coordinates
from pfem.mesh.mesh import Mesh

if TYPE_CHECKING:
    from scipy.spatial import KDTree

_FEW_POINTS = 24  # up to here, looking at every cell costs less than building a tree
_MANY_POINTS = 5000  # with a quarter as many as there are cells, these repay the building of bins
_PAIRS = 100_000
# Of a cell's size, by its degree: a point on a true arc lies a little off the polynomial that stands for it.
_OFF_THE_WALL = {1: 0, 2: 0.005, 3: 0.001}


@dataclass(frozen=True, eq=False)
class LocatedPoints:
    """Points, each given as a cell and reference coordinates (n, dim) in it. Cell -1 is outside the mesh."""

    cells: ndarray
    local: ndarray

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, chosen: ndarray | slice) -> "LocatedPoints":
        return LocatedPoints(self.cells[chosen], self.local[chosen])


class Locator:
    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        self.slack = 1e-6 * mesh.extent  # files may be single precision

    def locate(self, points: ArrayLike) -> LocatedPoints:
        """Do as `find` does, but refuse a point outside the mesh."""
        sites = self.find(points)
        outside = np.flatnonzero(sites.cells < 0)
        if outside.size:
            first = ", ".join(
                f"{x:.9g}" for x in np.reshape(np.asarray(points, dtype=float), (len(sites), -1))[outside[0]]
            )
            others = f" (and {outside.size - 1} more)" if outside.size > 1 else ""
            span = " x ".join(f"[{low:.9g}, {high:.9g}]" for low, high in self.mesh.bounds)
            raise InputError(
                f"the point ({first}){others} is outside the mesh, which lies within {span}. "
                "Move it into a cell or onto the boundary, and check its units."
            )
        return sites

    def find(self, given: ArrayLike) -> LocatedPoints:
        points, off_plane = self._mesh_axes(given)
        sites = LocatedPoints(np.full(len(points), -1), np.zeros(points.shape))
        misses = np.full(len(points), np.inf)
        if len(points) > _MANY_POINTS + self.mesh.n_cells // 4:
            self._bins.find(points, sites.cells, sites.local)
            misses[sites.cells >= 0] = 0
        if len(points) > _FEW_POINTS:
            for ranks in ([1], [2, 3, 4], list(range(5, 17))):
                for batch in _batches(np.flatnonzero(misses > 0), _PAIRS // len(ranks)):
                    cells = self._tree.query(points[batch], k=ranks)[1].clip(max=self.mesh.n_cells - 1)
                    self._try(points, np.repeat(batch, len(ranks)), cells.ravel(), sites, misses)
        for which, cells in self._all_candidates(points, np.flatnonzero(misses > 0)):
            self._try(points, which, cells, sites, misses)
        sites.cells[(misses > 1) | (off_plane > self.slack)] = -1
        return sites

    def nearest(self, points: ArrayLike) -> LocatedPoints:
        """Do as `find` does, but move a point outside the mesh into the cell whose centre is nearest."""
        sites = self.find(points)
        if (outside := np.flatnonzero(sites.cells < 0)).size:
            moved = self._mesh_axes(points)[0][outside]
            sites.cells[outside] = cells = self._tree.query(moved)[1]
            sites.local[outside] = self.mesh.kind.clip(reference_coordinates(self.mesh, cells, moved))
        return sites

    def _mesh_axes(self, given: ArrayLike) -> tuple[ndarray, ndarray]:
        """Return points in the mesh's axes, and how far each lies off its line or plane."""
        dim, frame = self.mesh.dim, self.mesh.frame
        try:
            points = np.asarray(given, dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(f"points must be an array of numbers with shape (n, {dim}).") from error
        if points.ndim == 1:
            points = points[:, None] if dim == 1 else points[None]
        if points.ndim != 2 or points.shape[1] not in (dim, 3) or not np.isfinite(points).all():
            raise InputError(f"the mesh is {dim}D, so give each point {dim} finite coordinate{'s' * (dim > 1)}.")
        if points.shape[1] == dim:
            if frame is not None and np.count_nonzero(np.abs(frame.axes) > 1e-9) > dim:
                raise InputError("the mesh lies at an angle to the axes, so give each point 3 coordinates.")
            return points, np.zeros(len(points))
        origin, axes = (np.zeros(3), np.eye(3)[:dim]) if frame is None else (frame.origin, frame.axes)
        projected = (points - origin) @ axes.T
        return projected, np.linalg.norm(points - origin - projected @ axes, axis=1)

    @cached_property
    def _balls(self) -> tuple[ndarray, ndarray]:
        """A centre and a radius for each cell, which hold it and the slack around it."""
        centres, radii = np.empty((self.mesh.n_cells, self.mesh.dim)), np.empty(self.mesh.n_cells)
        for cells in chunks(self.mesh, 8):
            nodes = np.ascontiguousarray(self.mesh.geometry(cells).T)
            middle = nodes.mean(axis=1, keepdims=True)
            centres[cells] = middle[:, 0].T
            radii[cells] = np.sqrt(((nodes - middle) ** 2).sum(axis=0).max(axis=0))
        return centres, radii * np.where(self.mesh.affine, 1.001, 1.25) + self.slack

    @cached_property
    def _bins(self) -> Bins:
        return Bins(self.mesh)

    @cached_property
    def _tree(self) -> "KDTree":
        return _tree_of(self._balls[0])

    @cached_property
    def _trees_by_size(self) -> list[tuple[ndarray, float, "KDTree"]]:
        """A tree for the cells of each size, so that a search among small cells keeps a small radius."""
        centres, radii = self._balls
        sizes = np.floor(np.log2(radii))
        groups = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
        return [(cells, radii[cells].max(), _tree_of(centres[cells])) for cells in groups]

    def _all_candidates(self, points: ndarray, wanted: ndarray) -> Iterator[tuple[ndarray, ndarray]]:
        centres, radii = self._balls
        if len(wanted) <= _FEW_POINTS:
            for index in wanted:
                near = np.flatnonzero(np.abs(centres[:, 0] - points[index, 0]) <= radii)
                near = near[np.linalg.norm(centres[near] - points[index], axis=1) <= radii[near]]
                yield np.full(len(near), index), near
            return
        for cells, radius, tree in self._trees_by_size:
            counts = tree.query_ball_point(points[wanted], radius, return_length=True)
            for batch in _batches(wanted[counts > 0], max(_PAIRS // max(counts.max(), 1), 1)):
                found = tree.query_ball_point(points[batch], radius)
                yield np.repeat(batch, list(map(len, found))), cells[np.fromiter(chain.from_iterable(found), int)]

    def _try(self, points: ndarray, which: ndarray, cells: ndarray, sites: LocatedPoints, misses: ndarray) -> None:
        """Keep the best cell for each point. A miss is 0 inside a cell, and up to 1 within the slack."""
        mesh = self.mesh
        local = mesh.kind.clip(reference_coordinates(mesh, cells, points[which]))
        distance = np.linalg.norm(positions(mesh, cells, local) - points[which], axis=1)
        size = self._balls[1][cells] - self.slack
        allowed = self.slack + np.where(mesh.affine[cells], 0, _OFF_THE_WALL.get(mesh.geometry_degree, 1e-4) * size)
        miss = np.where(distance <= 1e-10 * size + 4e-16 * np.abs(mesh.bounds).max(), 0, distance / allowed)
        better = np.flatnonzero(miss < misses[which])
        better = better[np.argsort(miss[better], kind="stable")]
        better = better[np.unique(which[better], return_index=True)[1]]
        misses[which[better]] = miss[better]
        sites.cells[which[better]], sites.local[which[better]] = cells[better], local[better]


def _tree_of(centres: ndarray) -> "KDTree":
    from scipy.spatial import KDTree  # slow to import, and few points need none

    return KDTree(centres, balanced_tree=False, compact_nodes=False)


def _batches(indices: ndarray, size: int) -> Iterator[ndarray]:
    return (indices[start : start + size] for start in range(0, len(indices), size))
