"""Cutting simplices along the zeros of functions, so that no cell lies on both sides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.mesh.geometry import positions
from pfem.mesh.mesh import Mesh
from pfem.mesh.refine import EdgeCutter
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.topology import pair_keys

_MOST_ROOT_STEPS = 60


@dataclass(frozen=True, eq=False)
class Cut:
    level: Callable[[ndarray], ndarray]  # from points (..., dim) to values (...), which are zero on the surface
    cells: ndarray  # those to cut
    # A vertex that is this near to a curved surface, as a share of the gap that a straight cut leaves anyway, is taken
    # to lie on it. That avoids the thinnest slivers.
    snap: float = 0.0


def rounding_of(mesh: Mesh) -> float:
    """Return the distance under which points cannot be told apart."""
    return 1e-12 * float(np.abs(mesh.bounds).max())


def cut_cells(mesh: Mesh, cuts: Sequence[Cut]) -> RefinementMap:
    """Put a vertex where a surface crosses an edge. A surface may cross an edge only once."""
    touched = np.zeros(len(mesh.points), dtype=bool)
    for cut in cuts:
        touched[mesh.cells[cut.cells]] = True
    cutter = EdgeCutter(mesh, touched[mesh.cells].any(axis=1))
    for cut in cuts:
        cutter.cut(*_crossings(cutter, cut))
    return cutter.finish()


def _crossings(cutter: EdgeCutter, cut: Cut) -> tuple[ndarray, ndarray]:
    """Return the crossed edges, the longest last, and how far along each the surface lies."""
    mesh, local = cutter.mesh, np.array(cutter.mesh.kind.edges)
    pieces = np.flatnonzero(np.isin(cutter.parents, cut.cells))
    values = np.empty(len(cutter.points))
    values[cutter.cells[pieces]] = cut.level(positions(mesh, cutter.parents[pieces], cutter.corners[pieces]))
    ends = cutter.cells[pieces][:, local]
    rows, edges = np.nonzero(np.sign(values[ends]).prod(axis=2) < 0)
    first = np.unique(pair_keys(*ends[rows, edges].T), return_index=True)[1]
    rows, edges = rows[first], edges[first]
    ends, parents = ends[rows, edges], cutter.parents[pieces[rows]]
    corners = cutter.corners[pieces[rows, None], local[edges]]

    def along(fractions: ndarray) -> ndarray:
        return cut.level(positions(mesh, parents, corners[:, 0] + fractions[:, None] * np.diff(corners, axis=1)[:, 0]))

    lengths = np.linalg.norm(np.diff(cutter.points[ends], axis=1)[:, 0], axis=1)
    slack = rounding_of(mesh) * np.ptp(values[ends], axis=1) / lengths
    fractions = find_roots(along, values[ends[:, 0]], values[ends[:, 1]], 1e-3 * slack)
    if cut.snap:
        slack += cut.snap * np.abs(along(np.full(len(ends), 0.5)) - values[ends].mean(axis=1))
    is_on = np.zeros(len(values), dtype=bool)
    is_on[ends[np.abs(values[ends]) <= slack[:, None]]] = True
    is_clear = np.minimum(fractions, 1 - fractions) * lengths > rounding_of(mesh)
    kept = np.flatnonzero(is_clear & ~is_on[ends].any(axis=1))
    kept = kept[np.argsort(lengths[kept], kind="stable")]
    return ends[kept], fractions[kept]


def find_roots(function: Callable[[ndarray], ndarray], at_start: ndarray, at_end: ndarray, slack: ndarray) -> ndarray:
    """Find zeros in [0, 1] by the Illinois method, which takes one step on a plane. SciPy's is slow to import."""
    old, new, at_old, at_new = np.zeros(len(slack)), np.ones(len(slack)), at_start, at_end
    for _ in range(_MOST_ROOT_STEPS):
        is_open = np.abs(at_new) > slack
        if not is_open.any():
            break
        with np.errstate(all="ignore"):
            trial = new - at_new * (new - old) / (at_new - at_old)
        trial = np.where(is_open, np.where(np.isfinite(trial), trial, (old + new) / 2), new)
        at_trial = np.nan_to_num(function(trial))
        turned = np.sign(at_trial) != np.sign(at_new)
        old, at_old = np.where(turned, new, old), np.where(turned, at_new, at_old / 2)
        new, at_new = trial, at_trial
    return new
