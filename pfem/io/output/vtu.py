"""A field as a VTK file."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy import ndarray

from pfem.base.parallel import thread_map
from pfem.fem.flows import cell_flux
from pfem.fem.space import Space
from pfem.field import Field
from pfem.field.views import FieldView
from pfem.io.output.summary import cell_regions, region_numbers
from pfem.io.output.vtk_lagrange import vtk_order, vtk_type
from pfem.io.output.vtk_xml import write_vtu
from pfem.mesh.geometry import CellPoints, chunks
from pfem.model.model import Model

if TYPE_CHECKING:
    import meshio

_MESHIO_TYPES = {3: "line", 5: "triangle", 9: "quad", 10: "tetra", 12: "hexahedron"}
_MESHIO_TYPES |= {21: "line3", 22: "triangle6", 28: "quad9", 24: "tetra10", 29: "hexahedron27"}
_MESHIO_TYPES |= {68: "VTK_LAGRANGE_CURVE", 69: "VTK_LAGRANGE_TRIANGLE", 70: "VTK_LAGRANGE_QUADRILATERAL"}
_MESHIO_TYPES |= {71: "VTK_LAGRANGE_TETRAHEDRON", 72: "VTK_LAGRANGE_HEXAHEDRON"}


class Grid(NamedTuple):
    """What a VTU file holds."""

    points: ndarray
    cells: ndarray
    vtk_type: int
    point_data: dict[str, ndarray]
    cell_data: dict[str, ndarray]
    region_numbers: dict[str, int]

    def with_inputs(self, inputs: Mapping[str, Any]) -> "Grid":
        """Add the fitted random fields."""
        arrays = {
            f"{name}.{key}": getattr(one, key)(self.points) for name, one in inputs.items() for key in ("mean", "std")
        }
        return self._replace(point_data=self.point_data | arrays)

    def to_meshio(self) -> "meshio.Mesh":
        import meshio

        cell_data = {name: [np.array(values)] for name, values in self.cell_data.items()}
        point_data = {name: np.array(values) for name, values in self.point_data.items()}
        field_data = {name: np.array([number]) for name, number in self.region_numbers.items()}
        return meshio.Mesh(self.points, [(_MESHIO_TYPES[self.vtk_type], self.cells)], point_data, cell_data, field_data)


def write_field(
    path: Path,
    model: Model,
    field: Field,
    more_point_data: dict[str, ndarray] | None = None,
    inputs: Mapping[str, Any] | None = None,
) -> None:
    grid = grid_of(field, model).with_inputs(inputs or {})
    write_vtu(path, *grid._replace(point_data=grid.point_data | (more_point_data or {})))


def grid_of(field: Field, model: Model | None = None) -> Grid:
    """Return the field's grid. Without a model, there are no regions, flux or samples."""
    space, mesh = field.space, field.space.mesh
    if model is not None and not mesh.is_plain:
        return _with_further_fields(field, model)
    point_data, cell_data = field.node_arrays(), {"std_cell": np.sqrt(field.cell_variance)}
    if model is not None:
        if model.case.output.samples:
            rng = np.random.default_rng(model.case.solver.seed)
            draws = field.sample_at(space.node_sites(), model.case.output.samples, rng)
            point_data |= {f"sample_{index:03d}": draw for index, draw in enumerate(draws)}
        flux = cell_flux(model.problem, space, field.values) if field.flux is None else field.flux
        flux = in_three_dimensions(flux) if mesh.frame is None else flux @ mesh.frame.axes
        cell_data = {"region": cell_regions(model), "flux": flux, **cell_data}
    points, cells = in_three_dimensions(mesh.to_world(space.points)), _positive_cells(space)
    code = vtk_type(mesh.kind, space.degree)
    return Grid(points, cells, code, point_data, cell_data, region_numbers(model) if model else {})


def _with_further_fields(whole: Field, model: Model) -> Grid:
    """Return the main field's grid, with the arrays of each other field as `NAME.mean` and so on."""
    mesh = model.mesh
    views = [FieldView(whole, own.space, mesh.cells_of(number)) for number, own in enumerate(model.fields.values())]
    main, *further = map(grid_of, views, model.fields.values())
    point_data, cell_data = dict(main.point_data), dict(main.cell_data)
    for name, view, grid in zip(mesh.fields[1:], views[1:], further, strict=True):
        cells = np.searchsorted(views[0].places.cells, mesh.twin_cells[0][view.places.cells])
        nodes = np.empty(view.space.size, dtype=int)
        nodes[view.space.cell_dofs] = views[0].space.cell_dofs[cells]
        point_data |= {f"{name}.{key}": _spread(one, nodes, len(main.points)) for key, one in grid.point_data.items()}
        cell_data |= {
            f"{name}.{key}": _spread(grid.cell_data[key], cells, len(main.cells)) for key in ("flux", "std_cell")
        }
    return main._replace(point_data=point_data, cell_data=cell_data)


def _spread(values: ndarray, places: ndarray, count: int) -> ndarray:
    found = np.full((count, *values.shape[1:]), np.nan)
    found[places] = values
    return found


def in_three_dimensions(vectors: ndarray) -> ndarray:
    return np.pad(vectors, ((0, 0), (0, 3 - vectors.shape[1])))


def _positive_cells(space: Space) -> ndarray:
    """Return the cells turned the way that VTK wants them."""
    mesh, kind = space.mesh, space.mesh.kind
    nodes, lattice = space.cell_dofs.copy(), kind.nodes(space.degree)
    mirrored = 1 - lattice if mesh.dim == 1 else lattice[:, [1, 0, 2][: mesh.dim]]
    mirror = (mirrored[:, None] == lattice).all(axis=2).argmax(axis=1)

    def turn(cells: ndarray) -> None:
        turned = cells[CellPoints(mesh, cells, kind.centre[None]).determinant[0] < 0]
        nodes[turned] = nodes[turned][:, mirror]

    thread_map(turn, chunks(mesh, space.dofs_per_cell + 4))
    return nodes if space.degree < 3 else nodes[:, vtk_order(kind, space.degree)]
