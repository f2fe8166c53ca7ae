"""Layers at walls and interfaces whose thickness is known beforehand, and may be far less than that of the cells."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.accuracy.singularities import RATIO
from pfem.fem.materials import conduct
from pfem.fem.model import Model
from pfem.mesh.faces import smooth_faces
from pfem.mesh.geometry import Chart, cell_centres, chunks, side_charts, side_measures
from pfem.mesh.lineage import Lineage
from pfem.mesh.refine import grade, shortest_edge
from pfem.mesh.simplices import as_simplices

_LAYERS_IN_A_CELL = 3  # one degree more finds the error in a cell that is no thicker than this many layers
_DEEPEST = 14


@dataclass(frozen=True, eq=False)
class Layers:
    sides: ndarray
    depths: ndarray  # the levels of grading that each side needs

    def within(self, other: "Layers") -> bool:
        """Whether a grading for the other, on the same mesh, serves these too."""
        places = np.searchsorted(other.sides, self.sides)
        return bool(np.isin(self.sides, other.sides).all() and (other.depths[places] >= self.depths).all())


def find_layers(model: Model) -> Layers:
    """A layer is as thick as √(k/c), as the radius of a well, or as the face that has the condition is wide."""
    mesh = model.mesh
    walls = model.sides_with("value", "influx", "exchange")
    sides = np.union1d(walls, _reaction_steps(model))
    widths = np.full(len(sides), np.inf)
    widths[np.isin(sides, walls)] = _face_widths(model, walls)
    ratios, room = np.zeros((2, len(sides)))
    for places, facet, chart, _ in side_charts(mesh, sides, 1):
        normal = np.tensordot(mesh.kind.facet_normal(facet), chart.inverse, 1)
        height = 1 / np.linalg.norm(normal, axis=0)[0]
        inside = Chart(mesh, chart.cells, 0.99 * chart.local + 0.01 * mesh.kind.centre)
        conductivity = model.conductivity.at(inside)
        across = (normal * conduct(conductivity, normal)).sum(axis=0)[0] * height**2
        along = np.trace(conductivity)[0] - across if model.conductivity.is_tensor else across * (mesh.dim - 1)
        rates = [np.sqrt(along / max(mesh.dim - 1, 1) / across) / widths[places]]
        rates.append(np.sqrt(model.reaction.at(inside)[0] / across))
        if model.axisymmetric:
            radii = chart.points[0, 0]
            is_round_axis = np.isin(sides[places], walls) * np.abs(normal[0, 0]) * height
            rates.append(np.divide(is_round_axis, radii, out=np.zeros(len(radii)), where=radii > 0))
        ratios[places], room[places] = height * np.max(rates, axis=0), height / shortest_edge(mesh)
    needed = np.minimum(ratios / _LAYERS_IN_A_CELL, room)
    depths = np.ceil(np.log(needed.clip(min=1)) / -np.log(RATIO)).astype(int).clip(max=_DEEPEST)
    return Layers(sides[depths > 0], depths[depths > 0])


def grade_layers(model: Model, layers: Layers) -> Lineage:
    """Cells shrink towards these sides, and keep their size along them."""
    if not len(layers.sides):
        return Lineage.unchanged(model.mesh)
    split = as_simplices(model.mesh)
    mesh, depths = split.fine, np.zeros(len(model.mesh.points), dtype=int)
    np.maximum.at(depths, model.mesh.side_vertices(layers.sides), layers.depths[:, None])
    facets = mesh.side_vertices(split.pass_sides(layers.sides))
    edges = facets[:, np.array(mesh.kind.facet_type.edges)] if mesh.kind.facet_type else np.empty((0, 2), dtype=int)
    return split.then(grade(mesh, depths, edges.reshape(-1, 2), RATIO))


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
        chart = Chart(mesh, cells, mesh.kind.centre[None])
        reactions[cells], sources[cells] = model.reaction.at(chart)[0], model.source.at(chart)[0]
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
