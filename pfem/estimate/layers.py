"""Layers at walls and interfaces whose thickness is known beforehand, and may be far less than that of the cells."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.sparse.csgraph import dijkstra

from pfem.estimate.singularities import RATIO
from pfem.fem.coefficients import conduct
from pfem.mesh.faces import smooth_faces
from pfem.mesh.geometry import CellPoints, cell_centres, chunks, side_measures, side_points
from pfem.mesh.grading import grade
from pfem.mesh.mesh import Mesh
from pfem.mesh.refine import shortest_edge, split_edges
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.simplices import as_simplices
from pfem.model.model import Model

# One degree more finds the error in a cell if the solution's length scale grows by no more than this across it.
_MOST_GROWTH = 4
_LEAST_LOG_GROWTH = 0.1  # across a cell; under it, a layer is resolved and the error has another cause
_DEEPEST = 14


@dataclass(frozen=True, eq=False)
class Layers:
    """At each vertex: the levels of grading that it needs, and the length over which the solution changes there."""

    depths: ndarray
    scales: ndarray


def find_layers(model: Model) -> Layers | None:
    """None if the cells are fine enough for every layer."""
    scales = length_scales(model)
    if scales is None:
        return None
    ends, growths = model.mesh.edge_ends, np.ones(len(scales))
    for near, far in (ends.T, ends.T[::-1]):
        np.maximum.at(growths, near, scales[far] / scales[near])
    depths = np.ceil(np.log(growths / _MOST_GROWTH) / -np.log(RATIO)).astype(int).clip(0, _DEEPEST)
    return Layers(depths, scales) if depths.any() else None


def length_scales(model: Model) -> ndarray | None:
    """At each vertex, the thickness of the nearest layer plus the distance to it. None if no layer is thin."""
    mesh = model.mesh
    sides, thicknesses = _thicknesses(model)
    if not (thicknesses < mesh.extent / _MOST_GROWTH).any() or thicknesses.min() >= _largest_cell(mesh) / 3:
        return None
    count, ends = len(mesh.points), mesh.edge_ends
    at_walls = np.full(count, np.inf)
    np.minimum.at(at_walls, mesh.side_vertices(sides), np.maximum(thicknesses, shortest_edge(mesh))[:, None])
    starts = np.flatnonzero(np.isfinite(at_walls))
    lengths = np.linalg.norm(mesh.points[ends[:, 0]] - mesh.points[ends[:, 1]], axis=1)
    # One more vertex, joined to each layer by its thickness, makes this a single shortest-path search.
    links = np.concatenate([ends, np.column_stack([np.full(len(starts), count), starts])])
    graph = sp.csr_array((np.concatenate([lengths, at_walls[starts]]), tuple(links.T)), shape=(count + 1, count + 1))
    return dijkstra(graph, directed=False, indices=count)[:count].clip(max=mesh.extent)


def refine_across_layers(model: Model, marked: ndarray) -> RefinementMap | None:
    """Thinner cells in the layers, of the same size along them. None unless most marked cells are thick for a layer."""
    scales, mesh = length_scales(model), model.mesh
    if scales is None:
        return None
    growths = np.ptp(np.log(scales[mesh.cells[marked]]), axis=1)
    if np.median(growths) < _LEAST_LOG_GROWTH:
        return None
    if layers := find_layers(model):
        return grade_layers(mesh, layers)
    split = as_simplices(mesh)
    at_ends = np.log(scales[split.fine.edge_ends])
    is_across = np.ptp(at_ends, axis=1) > np.median(growths) / 2
    is_near = at_ends.min(axis=1) <= np.log(scales[mesh.cells[marked]].max())
    return split.then(split_edges(split.fine, split.fine.edge_ends[is_across & is_near]))


def grade_layers(mesh: Mesh, layers: Layers | None) -> RefinementMap:
    """Cells shrink towards the layers, and keep their size along them."""
    if layers is None:
        return RefinementMap.unchanged(mesh)
    split = as_simplices(mesh)
    ends = split.fine.edge_ends
    is_along = (layers.depths[ends] > 0).all(axis=1) & (np.ptp(np.log(layers.scales[ends]), axis=1) < -np.log(RATIO))
    return split.then(grade(split.fine, layers.depths, ends[is_along], RATIO))


def _largest_cell(mesh: Mesh) -> float:
    return max(np.ptp(mesh.points[:, axis].take(mesh.cells.T), axis=0).max() for axis in range(mesh.dim))


def _thicknesses(model: Model) -> tuple[ndarray, ndarray]:
    """Sides, and a layer at each: as thick as √(k/c), as the radius of a well, or as its wall is wide."""
    mesh, walls = model.mesh, model.sides_with("value", "influx", "exchange")
    sides = np.union1d(walls, _reaction_steps(model))
    is_wall, widths, rates = np.isin(sides, walls), np.full(len(sides), np.inf), np.zeros(len(sides))
    widths[is_wall] = _face_widths(model, walls)
    for places, facet, cell_points, _ in side_points(mesh, sides, 1):
        normal = np.tensordot(mesh.kind.facet_normal(facet), cell_points.inverse, 1)
        normal = normal / np.linalg.norm(normal, axis=0)
        inside = CellPoints(mesh, cell_points.cells, 0.99 * cell_points.local + 0.01 * mesh.kind.centre)
        conductivity = model.conductivity.at(inside)
        across = (normal * conduct(conductivity, normal)).sum(axis=0)[0]
        along = (np.trace(conductivity)[0] - across) / max(mesh.dim - 1, 1) if model.conductivity.is_tensor else across
        rates[places] = np.maximum(
            np.sqrt(along / across) / widths[places], np.sqrt(model.reaction.at(inside)[0] / across)
        )
        if model.axisymmetric:
            curvatures = (
                is_wall[places] * np.abs(normal[0, 0]) / cell_points.coordinates[0, 0].clip(min=shortest_edge(mesh))
            )
            rates[places] = np.maximum(rates[places], curvatures)
    return sides[rates > 0], 1 / rates[rates > 0]


def _face_widths(model: Model, walls: ndarray) -> ndarray:
    """For each of these sides, the width of the smooth face that it shares with others of its condition."""
    mesh, widths = model.mesh, np.full(len(walls), np.inf)
    if mesh.dim == 1:
        return widths
    faces = smooth_faces(mesh)
    for condition in model.conditions:
        sides = np.intersect1d(condition.sides, mesh.outer, assume_unique=True)
        labels = np.unique(faces[np.searchsorted(mesh.outer, sides)], return_inverse=True)[1]
        sizes = np.bincount(labels, side_measures(mesh, sides))
        if mesh.dim == 3:
            corners = mesh.points[mesh.side_vertices(sides)]
            low, high = np.full((len(sizes), 3), np.inf), np.full((len(sizes), 3), -np.inf)
            np.minimum.at(low, labels, corners.min(axis=1))
            np.maximum.at(high, labels, corners.max(axis=1))
            sizes = sizes / (high - low).max(axis=1, initial=0)
        widths[np.searchsorted(walls, sides)] = sizes[labels]
    return widths


def _reaction_steps(model: Model) -> ndarray:
    """Both sides of each facet where a cell with a strong reaction meets one with other data."""
    mesh = model.mesh
    if model.reaction.is_zero:
        return np.empty(0, dtype=int)
    reactions, sources = np.empty((2, mesh.n_cells))
    for cells in chunks(mesh, 8):
        cell_points = CellPoints(mesh, cells, mesh.kind.centre[None])
        reactions[cells], sources[cells] = model.reaction.at(cell_points)[0], model.source.at(cell_points)[0]
    sizes = 2 * np.linalg.norm(mesh.points[mesh.cells[:, 0]] - cell_centres(mesh), axis=1)
    is_strong = reactions * sizes**2 > model.conductivity.sizes
    if not is_strong.any():
        return np.empty(0, dtype=int)
    ids, is_step = mesh.facets.ids, np.zeros(mesh.facets.count, dtype=bool)
    neighbours = (mesh.facets.first // ids.shape[1])[ids]
    for values in (reactions, sources):
        # A smooth datum changes by less than this from cell to cell.
        is_step[ids[np.abs(values[neighbours] - values[:, None]) > 0.3 * np.abs(values).max()]] = True
    for owner in (model.reaction.owner, model.source.owner):
        is_step[ids[owner[neighbours] != owner[:, None]]] = True
    return np.flatnonzero(is_step[ids] & is_strong[:, None])
