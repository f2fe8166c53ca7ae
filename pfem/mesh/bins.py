"""A quick search for very many points: a grid of bins, each of which lists the affine cells that reach into it."""

import numpy as np
from numpy import ndarray

from pfem.base.parallel import thread_map
from pfem.mesh.geometry import CellPoints, chunks
from pfem.mesh.mesh import Mesh

_MOST_TRIES = {1: 4, 2: 12, 3: 60}  # cells for each point; where they crowd a bin more than that, a tree does better
_MOST_BINS_PER_CELL = 16  # on average; long, slanted cells reach into more
_INSIDE = 1e-12  # in reference coordinates
_POINTS_AT_ONCE = 30_000


class Bins:
    def __init__(self, mesh: Mesh) -> None:
        self._mesh, sides = mesh, np.ptp(mesh.bounds, axis=1)
        self._inverses = np.zeros((mesh.dim, mesh.dim, mesh.n_cells))
        cells = np.flatnonzero(mesh.affine)
        for chunk in chunks(mesh, 8, cells):
            self._inverses[..., chunk] = CellPoints(mesh, chunk, mesh.kind.centre[None]).inverse[:, :, 0]
        self._origins = np.ascontiguousarray(mesh.points[mesh.cells[:, 0]].T)
        self._shape = np.ceil(sides * (mesh.n_cells / sides.prod()) ** (1 / mesh.dim)).clip(1, mesh.n_cells).astype(int)
        corners = mesh.points.T[:, mesh.cells[cells].T]
        first, last = self._places(corners.min(axis=1)), self._places(corners.max(axis=1))
        counts = (last - first + 1).prod(axis=0)
        counts *= counts.sum() <= _MOST_BINS_PER_CELL * mesh.n_cells * (mesh.dim - 1 or 1)
        which = np.repeat(np.arange(len(cells)), counts)
        rest, bins = np.arange(len(which)) - (np.cumsum(counts) - counts)[which], np.zeros(len(which), dtype=np.int64)
        for size, low, high in zip(self._shape, first, last, strict=True):
            rest, offsets = np.divmod(rest, (high - low + 1)[which])
            bins = bins * size + low[which] + offsets
        self._cells = np.sort(bins << 32 | cells[which]) & 0xFFFFFFFF
        self._starts = np.append(0, np.cumsum(np.bincount(bins, minlength=self._shape.prod())))

    def _places(self, points: ndarray) -> ndarray:
        low, high, shape = *self._mesh.bounds.T[:, :, None], self._shape[:, None]
        return ((points - low) * (shape / (high - low))).clip(0, shape - 1).astype(np.int64)

    def find(self, points: ndarray, cells: ndarray, local: ndarray) -> None:
        """Fill in the cells (n,) and the reference coordinates (n, dim) of the points (n, dim) that it finds."""
        kind = self._mesh.kind

        def search(start: int) -> None:
            places = np.ascontiguousarray(points[start : start + _POINTS_AT_ONCE].T)
            bins = np.ravel_multi_index(tuple(self._places(places)), tuple(self._shape))
            slots, ends = self._starts[bins], self._starts[bins + 1]
            left = np.flatnonzero(slots < ends)
            for attempt in range(_MOST_TRIES[kind.dim]):
                tried = self._cells[slots[left] + attempt]
                gaps = places.take(left, axis=1) - self._origins.take(tried, axis=1)
                found = np.einsum("ain,in->an", self._inverses.take(tried, axis=2), gaps)
                reach = found.sum(axis=0) if kind.is_simplex else found.max(axis=0)
                is_in = (found.min(axis=0) >= -_INSIDE) & (reach <= 1 + _INSIDE)
                cells[start + left[is_in]], local[start + left[is_in]] = tried[is_in], found[:, is_in].T.clip(0, 1)
                left = left[~is_in & (slots[left] + attempt + 1 < ends[left])]
                if not len(left):
                    break

        thread_map(search, range(0, len(points), _POINTS_AT_ONCE))
