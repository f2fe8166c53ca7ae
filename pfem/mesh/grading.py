"""Geometric grading of simplices towards vertices, edges and walls."""

from itertools import permutations

import numpy as np
from numpy import ndarray

from pfem.base.arrays import places_in_runs
from pfem.mesh.mesh import Mesh
from pfem.mesh.refine import EdgeCutter
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.topology import pair_keys


def grade(mesh: Mesh, depths: ndarray, kept_edges: ndarray, ratio: float) -> RefinementMap:
    """Shrink the simplices around each vertex by `ratio`, `depths[vertex]` times over.

    `kept_edges` (n, 2) are never cut, so cells shrink towards those edges and not along them. Each level adds the same
    number of cells.
    """
    classes, given = mesh.vertex_classes, depths
    depths = np.zeros_like(given)
    np.maximum.at(depths, classes, given)
    depths = depths[classes]
    cutter = EdgeCutter(mesh, (depths > 0)[mesh.cells].any(axis=1))
    # Any other edge that joins two graded vertices is halved, so that each half can shrink to its own.
    ends = cutter.cells[:, np.array(mesh.kind.edges)].reshape(-1, 2)
    ends = ends[(depths[ends] > 0).all(axis=1)]
    keys, first = np.unique(pair_keys(*classes[ends].T), return_index=True)
    ends = ends[first[~np.isin(keys, pair_keys(*classes[kept_edges].T))]]
    lengths = np.linalg.norm(mesh.points[ends[:, 0]] - mesh.points[ends[:, 1]], axis=1)
    cutter.cut(ends[np.argsort(lengths, kind="stable")], np.full(len(ends), 0.5))
    _slice(cutter, np.pad(depths.astype(np.int64), (0, len(cutter.points) - len(depths))), ratio)
    return cutter.finish()


def _slice(cutter: EdgeCutter, depths: ndarray, ratio: float) -> None:
    """Cut each cell into layers between its graded vertices and its others.

    A layer is the product of the two simplices that those span, and an interval. Its staircase triangulation, in the
    order of the vertices' numbers, agrees with that of its neighbours.
    """
    is_graded, count = depths[cutter.cells] > 0, len(depths)
    order = np.argsort(cutter.classes[cutter.cells] + count * ~is_graded, axis=1)
    cells = np.take_along_axis(cutter.cells, order, axis=1).astype(np.int64)
    corners, sizes = np.take_along_axis(cutter.corners, order[..., None], axis=1), is_graded.sum(axis=1)
    width = cells.shape[1]
    rows, a, b = np.nonzero(
        (np.arange(width)[:, None] < sizes[:, None, None]) & (np.arange(width) >= sizes[:, None, None])
    )
    rays = np.unique(cells[rows, a] * count + cells[rows, b])
    starts = count + np.concatenate([[0], np.cumsum(depths[rays // count])])
    ray = np.repeat(np.arange(len(rays)), depths[rays // count])
    near, far = cutter.points[rays[ray] // count], cutter.points[rays[ray] % count]
    shares = ratio ** (count + np.arange(len(ray)) - starts[ray] + 1.0)
    is_whole = (sizes == 0) | (sizes == width)
    pieces = [(cutter.cells[is_whole], cutter.parents[is_whole], cutter.corners[is_whole])]
    for size in range(1, width):
        chosen = np.flatnonzero(sizes == size)
        deepest = depths[cells[chosen, :size]].max(axis=1)
        each = np.repeat(chosen, deepest + 1)[:, None]
        layers = places_in_runs(deepest + 1)
        for steps in sorted(set(permutations([0] * (size - 1) + [1] * (width - size - 1) + [2]))):
            a, b, rise = np.cumsum(np.vstack([[0, size, 0], np.eye(3, dtype=int)[list(steps)]]), axis=0).T
            levels, graded, other = layers[:, None] + rise, cells[each, a], cells[each, b]
            is_innermost = levels > np.repeat(deepest, deepest + 1)[:, None]
            levels = np.minimum(levels, depths[graded])
            between = starts[np.searchsorted(rays, graded * count + other)] + levels - 1
            numbers = np.where(is_innermost, graded, np.where(levels == 0, other, between))
            kept = (np.diff(np.sort(numbers, axis=1), axis=1) > 0).all(axis=1)
            reach, origins = np.where(is_innermost, 0, ratio**levels)[kept, :, None], corners[each[kept], a]
            local = (1 - reach) * origins + reach * corners[each[kept], b]
            pieces.append((numbers[kept].astype(np.int32), cutter.parents[each[kept, 0]], local))
    cutter.points = np.concatenate([cutter.points, near + shares[:, None] * (far - near)])
    cutter.cells, cutter.parents, cutter.corners = map(np.concatenate, zip(*pieces, strict=True))
