"""Layers at walls and interfaces whose thickness is known beforehand, and may be far less than that of the cells."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.sparse.csgraph import dijkstra

from pfem.base import tuning
from pfem.base.expressions.syntax import SOLUTION
from pfem.fem.dual import conduct
from pfem.fem.problem import Problem
from pfem.mesh.faces import smooth_faces
from pfem.mesh.geometry import CellPoints, cell_centres, chunks, side_measures, side_points
from pfem.mesh.grading import grade
from pfem.mesh.mesh import Mesh
from pfem.mesh.planes import has_planes, thinned_towards
from pfem.mesh.refine import shortest_edge, split_edges
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.simplices import as_simplices
from pfem.mesh.topology import is_among


class LayerSides(NamedTuple):
    """The sides that have a layer."""

    sides: ndarray
    thicknesses: ndarray
    normals: ndarray  # (sides, dim)

    def only(self, is_kept: ndarray) -> "LayerSides":
        return LayerSides(*(array[is_kept] for array in self))

    def distances_of_middles(self, mesh: Mesh, ends: ndarray) -> ndarray:
        """Return how far the middle of each edge (n, 2) is from the layers at its ends, or zero unless both have one.

        An edge from one layer to another needs grading at both ends, though the length scale is the same at both.
        """
        vertices, found = mesh.side_vertices(self.sides), np.full(len(ends), np.inf)
        owners = np.repeat(np.arange(len(vertices)), vertices.shape[1])
        touches = sp.csr_array((np.ones(len(owners)), (vertices.ravel(), owners)), (len(mesh.points), len(vertices)))
        between = np.flatnonzero((np.diff(touches.indptr) > 0)[ends].all(axis=1))
        halves = (mesh.points[ends[between, 0]] - mesh.points[ends[between, 1]]) / 2
        for end in ends[between].T:
            edges, sides = touches[end].nonzero()
            np.minimum.at(found, between[edges], np.abs(np.vecdot(halves[edges], self.normals[sides])))
        return np.nan_to_num(found, posinf=0)


@dataclass(frozen=True, eq=False)
class Layers:
    """At each vertex: the levels of grading that it needs, and the length over which the solution changes there."""

    depths: ndarray
    scales: ndarray
    faces: LayerSides


def find_layers(problem: Problem, thickest: float = np.inf) -> Layers | None:
    """Return the layers, none of which is taken to be thicker than `thickest`, or None if the cells resolve them."""
    mesh, faces = problem.mesh, _layer_sides(problem, thickest)
    scales = _length_scales(mesh, faces)
    if scales is None:
        return None
    ends, growths = mesh.edge_ends, np.ones(len(scales))
    middles = faces.distances_of_middles(mesh, ends)
    for near, far in (ends.T, ends.T[::-1]):
        np.maximum.at(growths, near, np.maximum(scales[far], scales[ends].min(axis=1) + middles) / scales[near])
    levels = np.log(growths / tuning.LAYER_MOST_GROWTH) / -np.log(tuning.GRADING_RATIO)
    depths = np.ceil(levels).astype(int).clip(0, tuning.LAYER_MOST_LEVELS)
    return Layers(depths, scales, faces) if depths.any() else None


def _length_scales(mesh: Mesh, faces: LayerSides) -> ndarray | None:
    """Return at each vertex the nearest layer's thickness plus the distance to it, or None if no layer is thin."""
    sides, thicknesses, _ = faces
    if not (thicknesses < mesh.extent / tuning.LAYER_MOST_GROWTH).any() or thicknesses.min() >= _largest_cell(mesh) / 3:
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


def refine_across_layers(problem: Problem, marked: ndarray) -> RefinementMap | None:
    """Make the cells in the layers thinner. Return None unless most marked cells are thick for a layer."""
    mesh = problem.mesh
    scales = _length_scales(mesh, _layer_sides(problem))
    if scales is None:
        return None
    growths = np.ptp(np.log(scales[mesh.cells[marked]]), axis=1)
    if np.median(growths) < tuning.LAYER_LEAST_LOG_GROWTH:
        return None
    if layers := find_layers(problem):
        return grade_layers(mesh, layers)
    split = as_simplices(mesh)
    at_ends = np.log(scales[split.fine.edge_ends])
    is_across = np.ptp(at_ends, axis=1) > np.median(growths) / 2
    is_near = at_ends.min(axis=1) <= np.log(scales[mesh.cells[marked]].max())
    return split.then(split_edges(split.fine, split.fine.edge_ends[is_across & is_near]))


def grade_layers(mesh: Mesh, layers: Layers | None) -> RefinementMap:
    """Shrink the cells towards the layers, and keep their size along them."""
    if layers is None:
        return RefinementMap.unchanged(mesh)
    if has_planes(mesh):
        firsts = ((tuning.LAYER_MOST_GROWTH - 1) * layers.faces.thicknesses).clip(min=shortest_edge(mesh))
        return thinned_towards(mesh, layers.faces.sides, firsts)
    split = as_simplices(mesh)
    ends = split.fine.edge_ends
    is_level = np.ptp(np.log(layers.scales[ends]), axis=1) < -np.log(tuning.GRADING_RATIO)
    along = ends[(layers.depths[ends] > 0).all(axis=1) & is_level]
    widest = (tuning.LAYER_MOST_GROWTH - 1) * layers.scales[along].min(axis=1)
    along = along[layers.faces.distances_of_middles(mesh, along) <= widest]
    return split.then(grade(split.fine, layers.depths, along, tuning.GRADING_RATIO))


def _largest_cell(mesh: Mesh) -> float:
    return max(np.ptp(mesh.points[:, axis].take(mesh.cells.T), axis=0).max() for axis in range(mesh.dim))


def _layer_sides(problem: Problem, thickest: float = np.inf) -> LayerSides:
    """Return the sides with a layer, whose thickness is √(k/c), k/b, the radius of a well, or the wall's width."""
    mesh, walls = problem.mesh, np.setdiff1d(problem.wall_sides, problem.tied_sides, assume_unique=True)
    sides = np.union1d(walls, _reaction_steps(problem))
    sides, walls = (one[~mesh.in_shell[mesh.split_sides(one).cells]] for one in (sides, walls))
    is_wall, widths, rates = is_among(sides, walls), np.full(len(sides), np.inf), np.zeros(len(sides))
    is_held = is_among(sides, problem.equipotential_sides)  # a flow that leaves through any other wall has no layer
    widths[is_wall], normals = _face_widths(problem, walls), np.empty((len(sides), mesh.dim))
    for places, facet, cell_points, _ in side_points(mesh, sides, 1):
        normal = np.tensordot(mesh.kind.facet_normal(facet), cell_points.inverse, 1)
        normal = normal / np.linalg.norm(normal, axis=0)
        normals[places] = normal[:, 0].T
        inside = CellPoints(mesh, cell_points.cells, 0.99 * cell_points.local + 0.01 * mesh.kind.centre)
        conductivity = problem.integrand(inside).diffusion
        across = (normal * conduct(conductivity, normal)).sum(axis=0)[0]
        along = (np.trace(conductivity)[0] - across) / max(mesh.dim - 1, 1) if conductivity.ndim == 4 else across
        rates[places] = np.maximum(
            np.sqrt(along / across) / widths[places], np.sqrt(problem.integrand(inside).mass[0] / across)
        )
        if (velocity := problem.integrand(inside).velocity) is not None:
            rates[places] = np.maximum(rates[places], is_held[places] * (velocity * normal).sum(axis=0)[0] / across)
        if has_steep_layers(problem):
            rates[places] = np.maximum(rates[places], is_held[places] * _steepening(problem, cell_points, facet))
        if problem.axisymmetric:
            curvatures = (
                is_wall[places] * np.abs(normal[0, 0]) / cell_points.coordinates[0, 0].clip(min=shortest_edge(mesh))
            )
            rates[places] = np.maximum(rates[places], curvatures)
    rates = np.maximum(rates, 1 / thickest)
    return LayerSides(sides[rates > 0], 1 / rates[rates > 0], normals[rates > 0])


def has_steep_layers(problem: Problem) -> bool:
    """Return whether the state may make layers, by a conductivity that falls as u nears the value of a wall."""
    return problem.state is not None and problem.conducts_by([SOLUTION]) and not problem.has_water_table


def _steepening(problem: Problem, on_wall: CellPoints, facet: int) -> ndarray:
    """Return one over the thickness of such a layer. It is as much thinner than its cell as the wall conducts less."""
    kind = problem.mesh.kind
    in_cell, at_wall = (
        problem.integrand(points).conductivity for points in (replace(on_wall, local=kind.vertices), on_wall)
    )
    highest, lowest = ((np.trace(one) if one.ndim == 4 else one).max(axis=0) for one in (in_cell, at_wall))
    heights = 1 / np.linalg.norm(np.tensordot(kind.facet_normal(facet), on_wall.inverse, 1), axis=0)[0]
    return np.where(highest > tuning.STEEP_LAYER_CONTRAST * lowest, highest / lowest / heights, 0)


def _face_widths(problem: Problem, walls: ndarray) -> ndarray:
    """Return, for each of these sides, the width of the smooth face that it shares with others of its condition."""
    mesh, widths = problem.mesh, np.full(len(walls), np.inf)
    if mesh.dim == 1:
        return widths
    faces = smooth_faces(mesh)
    for wall in problem.walls:
        sides = wall.sides[is_among(wall.sides, mesh.outer) & is_among(wall.sides, walls)]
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


def _reaction_steps(problem: Problem) -> ndarray:
    """Return both sides of each facet where a cell with a strong reaction meets one with other data."""
    mesh = problem.mesh
    if not problem.has("mass"):
        return np.empty(0, dtype=int)
    reactions, sources = np.empty((2, mesh.n_cells))
    for cells in chunks(mesh, 8):
        cell_points = CellPoints(mesh, cells, mesh.kind.centre[None])
        reactions[cells], sources[cells] = (
            problem.integrand(cell_points).mass[0],
            problem.integrand(cell_points).load[0],
        )
    sizes = 2 * np.linalg.norm(mesh.points[mesh.cells[:, 0]] - cell_centres(mesh), axis=1)
    is_strong = reactions * sizes**2 > problem.conductivities
    if not is_strong.any():
        return np.empty(0, dtype=int)
    ids, is_step = mesh.facets.ids, np.zeros(mesh.facets.count, dtype=bool)
    neighbours = (mesh.facets.first // ids.shape[1])[ids]
    for values in (reactions, sources):
        # A smooth datum changes by less than this from cell to cell.
        is_step[ids[np.abs(values[neighbours] - values[:, None]) > 0.3 * np.abs(values).max()]] = True
    materials = problem.materials("mass", "load")
    is_step[ids[materials[neighbours] != materials[:, None]]] = True
    is_step[ids.ravel()[problem.tied_sides]] = True
    return np.flatnonzero(is_step[ids] & is_strong[:, None])
