"""The mesh that a case asks for."""

from math import prod

from pfem.case import Case
from pfem.case.mesh_schema import MeshSpec
from pfem.errors import InputError
from pfem.mesh.cells import CELL_TYPES
from pfem.mesh.grids import block_mesh, box_mesh, cells_per_box
from pfem.mesh.mesh import Mesh
from pfem.mesh.refine import refine_uniformly
from pfem.model.limits import check_size


def degree_for(case: Case, mesh_order: int) -> int:
    return case.mesh.degree or (2 if case.has_tolerance else mesh_order)


def build_mesh(case: Case, as_read: Mesh | None = None) -> Mesh:
    """`as_read` is what `read_mesh_of` gave, if the file has been read already."""
    spec, mesh = case.mesh, as_read or _unrefined(case)
    key = "mesh.refine" if spec.refine else "mesh.file" if spec.file else "mesh"
    count = mesh.n_cells << mesh.dim * min(spec.refine, 64)
    check_size(case, mesh.kind, degree_for(case, mesh.order), count, key, 1 - float(mesh.affine.mean()))
    for _ in range(spec.refine):
        mesh = refine_uniformly(mesh).fine
    return mesh


def read_mesh_of(spec: MeshSpec) -> Mesh:
    from pfem.mesh.read import read_mesh

    assert spec.file is not None
    try:
        return read_mesh(spec.file, spec.scale)
    except InputError as error:
        raise InputError(f"mesh.file: {error}") from None


def _unrefined(case: Case) -> Mesh:
    spec = case.mesh
    if spec.file is not None:
        return read_mesh_of(spec)
    kind, degree = CELL_TYPES[str(spec.cell_type)], degree_for(case, 1)
    if spec.box is not None and spec.cells is not None:
        check_size(case, kind, degree, prod(spec.cells) * cells_per_box(kind), "mesh.cells")
        return box_mesh(spec.box, spec.cells, kind)
    assert spec.size is not None
    blocks = [(block.box, block.region, block.boundary) for block in spec.blocks]
    return block_mesh(blocks, spec.size, kind, lambda count: check_size(case, kind, degree, count, "mesh.size"))
