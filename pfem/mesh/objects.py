"""Meshes that are already in memory, as scikit-fem or meshio holds them."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.base.in_memory import InMemory, digest_of
from pfem.errors import InputError
from pfem.mesh.cells import CELL_TYPES
from pfem.mesh.contents import FACET_SHAPES, Contents, FileGroup, places_by_value, unread_cells
from pfem.mesh.formats.vtk_cells import add_tag_array
from pfem.mesh.mesh import Mesh

_SKFEM_CELLS = {"RefLine": "line", "RefTri": "triangle", "RefQuad": "quad", "RefTet": "tet", "RefHex": "hex"}
_MESHIO_CELLS = {"tetra": "tet", "hexahedron": "hex"} | {
    name: name for name in ("vertex", "line", "triangle", "quad", "wedge", "pyramid")
}


def is_mesh_object(value: Any) -> bool:
    homes = {(base.__module__.partition(".")[0], base.__name__) for base in type(value).__mro__}
    return not homes.isdisjoint({("skfem", "Mesh"), ("meshio", "Mesh")})


class MeshObject(InMemory):
    """A copy of a mesh's points, cells, groups and arrays, which later changes to the original do not reach."""

    def __init__(self, value: Any) -> None:
        if not is_mesh_object(value):
            raise InputError(f"must be a skfem.Mesh or a meshio.Mesh, not a {type(value).__name__}.")
        self.contents = contents = _of_skfem(value) if hasattr(value, "refdom") else _of_meshio(value)
        groups, named = (*contents.cell_sets, *contents.node_sets), [*contents.cell_arrays, *contents.point_arrays]
        arrays = [contents.points, *(block.nodes for block in contents.blocks), *(group.members for group in groups)]
        arrays += [*contents.cell_arrays.values(), *contents.point_arrays.values()]
        labels = [block.shape.name for block in contents.blocks], [(one.name, one.number) for one in groups], named
        self.name, self.identity = f"mesh of {len(contents.points)} points", digest_of(labels, arrays)


def mesh_of_object(value: Any, scale: float = 1.0, smooth: bool = True) -> Mesh:
    """Return a `skfem.Mesh`, a `meshio.Mesh` or a `MeshObject`, after the checks that a file gets.

    >>> import skfem
    >>> mesh = mesh_of_object(skfem.MeshTri().with_boundaries({"left": lambda x: x[0] == 0}), scale=2)
    >>> mesh.n_cells, list(mesh.boundaries), mesh.extent
    (2, ['left'], 2.0)
    """
    from pfem.mesh.read import build_mesh

    contents = (value if isinstance(value, MeshObject) else MeshObject(value)).contents
    with np.errstate(all="ignore"):
        return build_mesh(replace(contents, notes=list(contents.notes)), scale, smooth)


def skfem_node_order(element: Any, kind_name: str, degree: int) -> ndarray | None:
    """Return the element's node at each of pfem's nodes in a cell, or None if they are not the same nodes."""
    nodes, given = CELL_TYPES[kind_name].nodes(degree), np.asarray(getattr(element, "doflocs", ()), dtype=float)
    if given.shape != nodes.shape:
        return None
    is_same = np.abs(nodes[:, None] - given).max(axis=2) < 1e-9
    return is_same.argmax(axis=1) if is_same.any(axis=1).all() else None


def skfem_cells(mesh: Any) -> tuple[str, int, ndarray]:
    """Return the name of the cells, their degree, and their nodes (cells, nodes) in pfem's order."""
    name = _SKFEM_CELLS.get(mesh.refdom.__name__)
    for degree in (1, 2) if name and not type(mesh).__name__.endswith("DG") else ():
        if name and (order := skfem_node_order(mesh.elem, name, degree)) is not None:
            return name, degree, np.array((mesh.t if degree == 1 else mesh.dofs.element_dofs)[order].T)
    raise InputError(
        f"a {type(mesh).__name__} is not read. Give a mesh of lines, triangles, quads, tets or hexes of order 1 or 2."
    )


def _of_skfem(mesh: Any) -> Contents:
    contents = Contents(np.array(mesh.doflocs.T, dtype=float))
    name, _, nodes = skfem_cells(mesh)
    cells = contents.add_cells(name, nodes)
    for label, members in (mesh.subdomains or {}).items():
        contents.cell_sets.append(FileGroup(_chosen(cells, members, label), str(label)))
    for label, members in (mesh.boundaries or {}).items():
        facets = _chosen(mesh.facets.T, members, label)
        contents.cell_sets.append(FileGroup(contents.add_cells(FACET_SHAPES[facets.shape[1]], facets), str(label)))
    contents.leave_out("empty groups", (group.name for group in contents.cell_sets if not group.members.size))
    return contents


def _chosen(items: ndarray, members: Any, label: str) -> ndarray:
    members = np.asarray(members if members is not None else ())
    places = np.flatnonzero(members) if members.dtype == bool else members.astype(np.int64).ravel()
    if places.size and not 0 <= places.min() <= places.max() < len(items):
        raise InputError(f"the group '{label}' refers to something that the mesh does not hold. Make the group again.")
    return items[places]


def _of_meshio(mesh: Any) -> Contents:
    contents = Contents(np.array(mesh.points, dtype=float).reshape(len(mesh.points), -1))
    blocks = []
    for block in mesh.cells:
        if (name := _MESHIO_CELLS.get(re.sub(r"\d+$", "", block.type))) is None:
            raise unread_cells(f"cells of the type {block.type}")
        blocks.append(contents.add_cells(name, np.array(block.data, ndmin=2)))
    cells = np.arange(contents.n_cells)
    arrays = {name: np.concatenate([np.ravel(part) for part in parts]) for name, parts in mesh.cell_data.items()}
    arrays = {name: values for name, values in arrays.items() if values.dtype.kind in "fiub"}
    sets = {name: parts for name, parts in mesh.cell_sets.items() if not name.startswith("gmsh:")}
    if "gmsh:physical" in arrays:
        _add_physical_groups(contents, arrays["gmsh:physical"], mesh.field_data)
    elif not sets:
        add_tag_array(contents, cells, arrays)
    for label, parts in sets.items():
        members = [_chosen(block, part, label) for block, part in zip(blocks, parts, strict=False)]
        contents.cell_sets.append(FileGroup(np.concatenate([cells[:0], *members]), label))
    nodes = np.arange(len(contents.points))
    contents.node_sets += [
        FileGroup(_chosen(nodes, members, label), label) for label, members in mesh.point_sets.items()
    ]
    contents.add_arrays(cells, arrays, {name: np.asarray(values) for name, values in mesh.point_data.items()})
    return contents


def _add_physical_groups(contents: Contents, tags: ndarray, field_data: dict[str, Any]) -> None:
    """Add Gmsh's groups, which it numbers afresh in each dimension, with 0 for cells in none."""
    names = {tuple(np.ravel(entry).tolist()): name for name, entry in field_data.items()}
    dims = np.repeat([block.shape.dim for block in contents.blocks], [len(block.nodes) for block in contents.blocks])
    for key, cells in places_by_value(4 * tags.astype(np.int64) + dims):
        tag, dim = divmod(key, 4)
        if tag:
            contents.cell_sets.append(FileGroup(cells, names.get((tag, dim), ""), tag))
