"""Small moves of the cells along curved walls, for the derivatives of a solution by its shape."""

from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
from numpy import ndarray

from pfem.base.parallel.cached import cached_property
from pfem.mesh.faces import side_normals
from pfem.mesh.mesh import Mesh, Placement
from pfem.mesh.quadrature import cell_rule
from pfem.mesh.smooth.bend import widths
from pfem.mesh.smooth.blending import facet_lattices, resampled
from pfem.mesh.smooth.shape import BULGE, CURVED, GAP, at_vertices, side_offsets, spread

# A gap under this share of the bulge widens a bar by less than a thousandth.
_NEGLIGIBLE = 0.04
_AT_INFLECTIONS = 0.1  # of the mean bulge: where a wall has none of its own, that nearby sets the bar
# What a first-order response leaves out, as a share of it, for each unit of a wall's move over its cells' size.
_SECOND_ORDER = 2
_WAVE_GAP = 1e-5  # of a cell: a smaller gap is the rounding of an exact curve, and one pattern shows its effect
_WAVE = 5.3, 4.1, 3.3  # radians across the mesh along each axis; no symmetry of a model maps this onto itself


@dataclass(frozen=True, eq=False)
class Motion:
    """A displacement that is zero outside some cells.

    A flat facet that bulges gains area only at second order, yet as much of it as the cells gain volume. A small move
    would miss that, so it stretches the sides by its share of the whole gain.
    """

    mesh: Mesh
    cells: ndarray
    offsets: ndarray  # (cells, nodes, dim)
    degree: int
    gains: tuple[ndarray, ndarray] | None = None  # sides, and the share by which each grows at second order

    @classmethod
    def of_vertices(cls, mesh: Mesh, moves: ndarray) -> "Motion":
        cells = np.flatnonzero(np.take(moves.any(axis=1), mesh.cells).any(axis=1))
        return cls(mesh, cells, moves[mesh.cells[cells]], 1)

    @cached_property
    def rows(self) -> ndarray:
        """For each cell of the mesh, its place in `cells`, or -1."""
        rows = np.full(self.mesh.n_cells, -1, dtype=np.int32)
        rows[self.cells] = np.arange(len(self.cells))
        return rows

    @cached_property
    def widths(self) -> ndarray:
        return widths(self.mesh, self.cells)

    @cached_property
    def strain(self) -> float:
        """The largest move of a cell beside its width."""
        return float((np.abs(self.offsets).max(axis=(1, 2)) / self.widths).max(initial=0))

    def at(self, cells: ndarray, local: ndarray) -> ndarray:
        """Return the displacement (n, dim) at a reference point in each of these cells."""
        result, rows = np.zeros(local.shape), self.rows[cells]
        moved = rows >= 0
        result[moved] = (self.mesh.kind.shape(self.degree, local[moved])[:, None] @ self.offsets[rows[moved]])[:, 0]
        return result

    def moved(self, step: float) -> Mesh:
        """Return the mesh, moved by this multiple of the displacement."""
        mesh, degree = self.mesh, max(self.degree, self.mesh.geometry_degree)
        points = mesh.points.copy()
        points[mesh.cells[self.cells]] += step * self.offsets[:, : mesh.cells.shape[1]]
        nodes = cast(ndarray, _MovedNodes(self, step, degree))
        placement = Placement(mesh.kind, degree, points, mesh.cells, nodes)
        placement.bounds, placement.affine = mesh.bounds, mesh.affine & (self.rows < 0)
        if self.gains is not None:
            stretches = np.zeros(mesh.n_cells * len(mesh.kind.facets))
            stretches[self.gains[0]] = step * self.gains[1]
            mesh = replace(mesh, stretches=stretches)
        return replace(mesh, points=points, curved_nodes=nodes, geometry_degree=degree, placement=placement)


class _MovedNodes:
    """A stand-in for `Mesh.curved_nodes`, which for all cells would take more memory than the solve."""

    def __init__(self, motion: Motion, step: float, degree: int) -> None:
        self._motion, self._step, self._degree = motion, step, degree
        self.shape = motion.mesh.n_cells, len(motion.mesh.kind.nodes(degree)), motion.mesh.dim

    def __getitem__(self, cells: ndarray | slice) -> ndarray:
        motion, mesh, rows = self._motion, self._motion.mesh, self._motion.rows[cells]
        nodes = resampled(mesh.kind, mesh.geometry(cells), mesh.geometry_degree, self._degree).copy()
        nodes[rows >= 0] += self._step * resampled(
            mesh.kind, motion.offsets[rows[rows >= 0]], motion.degree, self._degree
        )
        return nodes


def _area_gains(mesh: Mesh, sides: ndarray, offsets: ndarray, degree: int) -> tuple[ndarray, ndarray]:
    """Return these sides, and for each half the mean square of the slope that the offsets give it."""
    facet, (cells, facets) = mesh.kind.facet_type, mesh.split_sides(sides)
    assert facet is not None
    local, weights = cell_rule(facet, 2 * degree - 2)
    nodes = np.take_along_axis(
        mesh.geometry(cells), facet_lattices(mesh.kind, mesh.geometry_degree)[facets, :, None], 1
    )
    tangents = facet.shape_gradients(mesh.geometry_degree, facet.centre) @ nodes
    rises = np.tensordot(
        np.vecdot(offsets, side_normals(mesh, sides)[:, None]), facet.shape_gradients(degree, local), (1, 2)
    )
    gains = (rises * np.linalg.solve(tangents @ tangents.mT, rises)).sum(axis=1) @ weights / (2 * weights.sum())
    return sides, gains


class Motions(NamedTuple):
    onto: Motion | None
    undecided: list[Motion]


def motions_of(mesh: Mesh) -> Motions:
    """Return the move onto the smooth shape, unless the cells follow it already, and those that are left open."""
    shape, gaps, onto = mesh.shape, mesh.point_arrays.get(GAP), None
    if gaps is None:
        return Motions(None, [])
    if shape is not None:
        # Refinement spreads the gap to new vertices off the walls, where a move changes no shape.
        on_walls = np.unique(mesh.side_vertices(mesh.marks[CURVED]))
        gaps = np.zeros(gaps.shape)
        gaps[on_walls] = mesh.point_arrays[GAP][on_walls]
    if shape is not None and not shape.is_followed:
        assert mesh.kind.facet_type is not None
        sides, degree = mesh.marks[CURVED], min(shape.degree, mesh.geometry_degree + 2)
        offsets = side_offsets(shape, mesh, sides, mesh.kind.facet_type.nodes(degree))
        onto = Motion(mesh, *spread(mesh, sides, degree, offsets), degree, _area_gains(mesh, sides, offsets, degree))
        bulges, sizes = mesh.point_arrays[BULGE][on_walls], np.ptp(mesh.points[mesh.side_vertices(sides)], axis=1)
        sizes = at_vertices(mesh, mesh.side_vertices(sides), np.linalg.norm(sizes, axis=1))[on_walls]
        sizes *= (mesh.n_cells / shape.mesh_size) ** (1 / mesh.dim)  # of the facets before they were refined
        heights = np.linalg.norm(bulges, axis=1)
        gaps[on_walls] += bulges * (_SECOND_ORDER * heights / sizes)[:, None]
        if (np.linalg.norm(gaps[on_walls], axis=1) <= _NEGLIGIBLE * (heights + _AT_INFLECTIONS * heights.mean())).all():
            return Motions(onto, [])
    outward = Motion.of_vertices(mesh, gaps)
    # The walls of prisms are exact curves too, but their cells are thin in a direction in which nothing moves.
    if outward.strain < _WAVE_GAP or mesh.extruded_along is not None:
        return Motions(onto, [outward])
    # The moves of two walls may cancel in a quantity, and the gap's sign is not known.
    phases = (mesh.points - mesh.bounds[:, 0]) @ _WAVE[: mesh.dim] / mesh.extent
    # With only one wave, both responses may happen to vanish at the same point.
    waves = (gaps * (wave(phases) / np.sqrt(2))[:, None] for wave in (np.cos, np.sin))
    return Motions(onto, [outward, *(Motion.of_vertices(mesh, moves) for moves in waves)])
