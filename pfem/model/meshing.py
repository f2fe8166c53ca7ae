"""The mesh that a case asks for."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np
from numpy import ndarray

from pfem.base.expressions.syntax import GRADIENT_NAMES, expressions_in
from pfem.base.expressions.variables import variables_in
from pfem.base.temporary import TemporaryFolderError
from pfem.case import Case
from pfem.case.mesh_schema import MeshSpec
from pfem.errors import InputError
from pfem.mesh.cad.curves import Curves
from pfem.mesh.cad.job import CELLS_ACROSS, GeometryFile, geometry_format
from pfem.mesh.cad.mesher import mesh_geometry, survey_drawing
from pfem.mesh.cad.prisms import mesh_prisms
from pfem.mesh.cad.survey import Survey
from pfem.mesh.cells import CELL_TYPES, HEX, CellType
from pfem.mesh.grids import block_mesh, box_mesh, cells_per_box, extent_of, is_wasteful
from pfem.mesh.mesh import Mesh
from pfem.mesh.objects import mesh_of_object
from pfem.mesh.refine import refine_uniformly
from pfem.model.blocks import check_uncovered, laid_shapes
from pfem.model.dimensions import drawn_dimensions
from pfem.model.limits import check_size

_CELLS_IN_DEPTH = 14  # of a section that has a water table
_MOST_ALONG = 150  # cells, which a very long one gets at most
_THIN = 0.01  # of the largest box: with a thinner one, even the first bar takes long on tets


def degree_for(case: Case, mesh_order: int) -> int:
    return case.mesh.degree or (2 if case.has_tolerance or case.has_advection else min(mesh_order, 2))


def build_mesh(case: Case, as_read: Mesh | None = None) -> Mesh:
    """Build the case's mesh. `as_read` is what `read_mesh_of` gave, if the file has been read already."""
    spec, mesh = case.mesh, as_read or _unrefined(case)
    key = "mesh.refine" if spec.refine else "mesh.file" if spec.file else "mesh"
    count = len(case.field_names) * mesh.n_cells << mesh.dim * min(spec.refine, 64)
    check_size(case, mesh.kind, degree_for(case, mesh.order), count, key, mesh)
    for _ in range(spec.refine):
        mesh = refine_uniformly(mesh).fine
    return mesh


def read_mesh_of(spec: MeshSpec) -> Mesh:
    """Read the mesh, which is the same for all specs that have the same `reading`."""
    assert spec.file is not None
    with _naming("mesh.file"):
        if not geometry_format(spec.file):
            from pfem.mesh.read import read_mesh

            return read_mesh(spec.file, spec.scale, smooth=spec.shape == "smooth")
        mesh = mesh_geometry(_geometry_file(spec), spec.size, spec.is_periodic, spec.join)
    with _naming("mesh.blocks"):
        check_uncovered(spec, mesh)
    return mesh


def survey_of_drawing(spec: MeshSpec) -> Survey | None:
    """Return the survey of the DXF file that the mesh comes from, or None if there is none."""
    if spec.file is None or geometry_format(spec.file) != "dxf":
        return None
    with _naming("mesh.file"):
        return survey_drawing(_geometry_file(spec), spec.join)


def _geometry_file(spec: MeshSpec) -> GeometryFile:
    assert spec.file is not None
    return GeometryFile(spec.file, spec.scale, spec.holes, spec.ignore, tuple(laid_shapes(spec)))


@contextmanager
def _naming(key: str) -> Iterator[None]:
    try:
        yield
    except TemporaryFolderError:
        raise
    except InputError as error:
        raise type(error)(f"{key}: {error}") from None


def _unrefined(case: Case) -> Mesh:
    spec = case.mesh
    if spec.file is not None:
        return read_mesh_of(spec)
    if spec.object is not None:
        with _naming("mesh.object"):
            return mesh_of_object(spec.object, spec.scale, spec.shape == "smooth")
    kind, degree = CELL_TYPES[str(spec.cell_type)], degree_for(case, 1)
    if spec.box is not None and spec.cells is not None:
        check_size(case, kind, degree, prod(spec.cells) * cells_per_box(kind), "mesh.cells")
        return box_mesh(spec.box, spec.cells, kind)
    mesh = _laid(case, kind, degree)
    with _naming("mesh.blocks"):
        check_uncovered(spec, mesh)
    return mesh


def block_sizes(spec: MeshSpec) -> ndarray:
    """Return the extents (blocks, dim) of the solid blocks."""
    return np.ptp([one.shape.bounds for one in laid_shapes(spec) if one.region] or [np.zeros((1, 2))], axis=2)


def _has_thin_block(spec: MeshSpec) -> bool:
    sizes = block_sizes(spec)
    return bool(sizes.min() < _THIN * sizes.max())


def suits_layers(case: Case) -> bool:
    """Return whether thin prisms are best meshed as layers, which a moving wall would not keep."""
    spec = case.mesh
    is_plain = not (spec.is_periodic or spec.join or (case.varied and drawn_dimensions(case)))
    return is_plain and suits_planes(case) and _has_thin_block(spec)


def suits_planes(case: Case) -> bool:
    """Return whether boxes are best kept as hexes, which needs an error that lies at their planes and edges."""
    spec, tables = case.mesh, case.field_tables
    if spec.cell_type != "tet" or "cell_type" in case.written["mesh"] or not case.solver.is_plain:
        return False
    materials = [one for own in tables for one in (own.equation, *own.regions.values())]
    used = {name for one in expressions_in([one.conductivity for one in materials]) for name in one.names}
    has_gradient_law = any(kind in GRADIENT_NAMES for _, kind in variables_in(used, case.parameters).values())
    is_driven = case.has_advection or case.equation.water_table or any(one.imposed_flux for one in materials)
    has_sources, is_open = any(own.sources for own in tables), any(one.open for one in case.boundaries.values())
    needs_tets = has_gradient_law or is_driven or has_sources or is_open
    return not needs_tets and (case.has_tolerance or _has_thin_block(spec))


def _size_under_water_table(case: Case) -> float | None:
    """Return a size that keeps the fringe of a water table thin beside a long, low section, or None for any other."""
    if case.equation.water_table is None:
        return None
    bounds = np.array([one.shape.bounds for one in laid_shapes(case.mesh) if one.region])
    extents = bounds[..., 1].max(axis=0) - bounds[..., 0].min(axis=0)
    return float(max(extents.min() / _CELLS_IN_DEPTH, extents.max() / _MOST_ALONG)) if len(extents) == 2 else None


def layered_mesh(case: Case, imprints: Mapping[int, Sequence[Curves]]) -> Mesh | None:
    """Return hexes along the first of these axes that suits the blocks. Each axis has further curves for its plan."""
    admit = partial(check_size, case, HEX, degree_for(case, 1), key="mesh.size")
    return mesh_prisms(laid_shapes(case.mesh), imprints, case.mesh.size, admit)


def _laid(case: Case, kind: CellType, degree: int) -> Mesh:
    spec = replace(case.mesh, size=case.mesh.size or _size_under_water_table(case))
    boxes = [(block.box, block.region, block.boundary) for block in spec.blocks if block.box is not None]
    if len(boxes) == len(spec.blocks) and spec.join is None:
        size = spec.size or extent_of(boxes) / CELLS_ACROSS[kind.dim]
        if not is_wasteful(boxes, size, kind):
            kind = HEX if (by_planes := suits_planes(case)) else kind
            admit = partial(check_size, case, kind, degree, key="mesh.size")
            return block_mesh(boxes, size, kind, admit, by_planes)
    if suits_layers(case) and (layers := layered_mesh(case, dict.fromkeys((2, 1, 0), ()))):
        return layers
    with _naming("mesh.blocks"):
        return mesh_geometry(laid_shapes(spec), spec.size, spec.is_periodic, spec.join)
