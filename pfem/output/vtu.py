"""A field as a VTK file."""

from pathlib import Path

import numpy as np
from numpy import ndarray

from pfem.fem.flows import cell_flux
from pfem.fem.space import Space
from pfem.field import Field
from pfem.mesh.geometry import CellPoints, chunks
from pfem.model.model import Model
from pfem.output.summary import cell_regions, region_numbers
from pfem.output.vtk_xml import write_vtu
from pfem.parallel import thread_map

_VTK_TYPES = {"line": (3, 21), "triangle": (5, 22), "quad": (9, 28), "tet": (10, 24), "hex": (12, 29)}


def write_field(path: Path, model: Model, field: Field, more_point_data: dict[str, ndarray] | None = None) -> None:
    space, mesh = field.space, model.mesh
    point_data = field.node_arrays() | (more_point_data or {})
    if model.case.output.samples:
        draws = field.sample_at(
            space.node_sites(), model.case.output.samples, np.random.default_rng(model.case.solver.seed)
        )
        point_data |= {f"sample_{index:03d}": draw for index, draw in enumerate(draws)}
    flux, cells = (
        cell_flux(model.problem, space, field.values) if field.flux is None else field.flux,
        _positive_cells(space),
    )
    flux = in_three_dimensions(flux) if mesh.frame is None else flux @ mesh.frame.axes
    numbers, region = region_numbers(model), cell_regions(model)
    cell_data = {"region": region, "flux": flux, "std_cell": np.sqrt(field.cell_variance)}
    points = in_three_dimensions(mesh.to_world(space.points))
    write_vtu(path, points, cells, _VTK_TYPES[mesh.kind.name][space.degree - 1], point_data, cell_data, numbers)


def in_three_dimensions(vectors: ndarray) -> ndarray:
    return np.pad(vectors, ((0, 0), (0, 3 - vectors.shape[1])))


def _positive_cells(space: Space) -> ndarray:
    """The cells turned the way that VTK wants them."""
    mesh, kind = space.mesh, space.mesh.kind
    nodes, lattice = space.cell_dofs.copy(), kind.nodes(space.degree)
    mirrored = 1 - lattice if mesh.dim == 1 else lattice[:, [1, 0, 2][: mesh.dim]]
    mirror = (mirrored[:, None] == lattice).all(axis=2).argmax(axis=1)

    def turn(cells: ndarray) -> None:
        turned = cells[CellPoints(mesh, cells, kind.centre[None]).determinant[0] < 0]
        nodes[turned] = nodes[turned][:, mirror]

    thread_map(turn, chunks(mesh, space.dofs_per_cell + 4))
    return nodes
