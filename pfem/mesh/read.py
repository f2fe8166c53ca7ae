"""Reading a mesh file into a checked mesh."""

from collections import Counter
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

from pfem.errors import InputError
from pfem.mesh.arrays import with_arrays_of
from pfem.mesh.contents import DAMAGED, Contents, check_size
from pfem.mesh.coordinates import flatten, rounding_of
from pfem.mesh.groups import (
    MultiMap,
    boundaries_of,
    materials_of,
    sets_of_dimension,
    stray_cells_note,
    unused_groups_note,
)
from pfem.mesh.mesh import Mesh
from pfem.mesh.mixed import join, needs_splitting, split
from pfem.mesh.ordering import in_space_order
from pfem.mesh.smooth.recover import with_smooth_shape
from pfem.mesh.validate.checks import check_cells
from pfem.mesh.validate.contact import check_contact
from pfem.mesh.validate.ears import without_folded_ears

_LARGEST_COORDINATE = 1e50  # the square of a volume must not overflow
_SUFFIXES = {
    "gmsh": ".msh .msh2 .msh4 .gmsh",
    "vtk": ".vtk",
    "vtu": ".vtu",
    "xdmf": ".xdmf .xmf",
    "abaqus": ".inp",
    "exodus": ".e .exo .ex2 .exii .g .gen",
    "med": ".med .rmed",
    "nastran": ".bdf .nas .fem .dat",
    "medit": ".mesh .meshb",
    "netgen": ".vol .vol.gz",
}


def read_mesh(path: Path, scale: float = 1.0, smooth: bool = True) -> Mesh:
    """Return the mesh in a file, with its coordinates multiplied by `scale`.

    If `smooth`, facets that follow a curve stand for that curve, which `Mesh.shape` then holds.
    """
    try:
        with np.errstate(all="ignore"):
            return build_mesh(_load(path), scale, smooth)
    except InputError as error:
        raise InputError(f"{path.name}: {_printable(str(error))}") from error


def _printable(text: str) -> str:
    """Show the bytes of the file that are not UTF-8 as \\xe9."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _check_names(contents: Contents) -> None:
    for group in (*contents.cell_sets, *contents.node_sets):
        if _printable(group.name) != group.name:
            raise InputError(
                f"the name '{group.name}' is not UTF-8 text. It was saved in Windows-1252 or another code page, and "
                "the file does not say which. Save the file as UTF-8, or rename the group in plain ASCII letters."
            )


def _load(path: Path) -> Contents:
    if not path.is_file():
        raise InputError(f"there is no such mesh file in {path.absolute().parent}. Check its name and folder.")
    formats = [name for name, suffixes in _SUFFIXES.items() if path.name.lower().endswith(tuple(suffixes.split()))]
    if not formats:
        raise InputError(f"its name ends like no mesh that is read. Export one of: {' '.join(_SUFFIXES.values())}")
    reader = import_module(f"pfem.mesh.formats.{formats[0]}")  # some need libraries that are slow to import
    try:
        return reader.read(path)
    except InputError:
        raise
    except PermissionError as error:
        raise InputError("it may not be read. Check its permissions, and close programs that hold it.") from error
    except Exception as error:  # libraries raise anything at all on a broken file
        detail = " ".join(f"{type(error).__name__} {error}".split())[:200]
        raise InputError(f"it cannot be read as a {path.suffix} mesh ({detail}). {DAMAGED}") from error


def build_mesh(contents: Contents, scale: float, smooth: bool = True) -> Mesh:
    dim = max((block.shape.dim for block in contents.blocks), default=0)
    if not dim:
        raise InputError("it holds no cells. Mesh the model before exporting it, and put its bodies in groups.")
    _check_names(contents)
    blocks = [block for block in contents.blocks if block.shape.dim == dim]
    count = sum(len(block.nodes) for block in blocks)
    check_size(count)
    points = np.zeros((len(contents.points), 3))
    points[:, : contents.points.shape[1]] = contents.points
    is_vertex, is_node = np.zeros((2, len(points)), dtype=bool)
    for block in blocks:
        is_vertex[block.vertices] = True
        is_node[block.nodes[:, block.shape.size :]] = True
    used = points[is_node | is_vertex]
    if not np.abs(used).max() * scale < _LARGEST_COORDINATE:
        raise InputError(f"some coordinates are not finite numbers of a sensible size. {DAMAGED}")
    rounding = rounding_of(used) * scale
    points, frame = flatten(points * scale, used * scale, dim, rounding)
    vertex_of = np.where(is_vertex, np.cumsum(is_vertex, dtype=np.int32) - 1, -1)

    regions, notes = sets_of_dimension(contents, dim), contents.notes
    if contents.model_dim > dim:
        notes.append(
            f"The model is {contents.model_dim}D, but only {dim}D cells were saved, so it is solved in {dim}D."
        )
    if needs_splitting(blocks):
        mesh, parents = split(blocks, points, vertex_of, rounding, materials_of(regions.members, count))
        pieces_of = MultiMap(parents, np.arange(mesh.n_cells))
        regions.members = {name: pieces_of(cells) for name, cells in regions.members.items()}
        counts: Counter[str] = Counter()
        for block in blocks:
            counts[block.shape.name] += len(block.nodes)
        given = ", ".join(f"{number} {name}" for name, number in counts.items())
        notes.append(f"The file's cells ({given}) were split into {mesh.n_cells} {mesh.kind.name}s.")
    else:
        mesh, parents = join(blocks, points, vertex_of, rounding), np.arange(count)
    mesh = with_arrays_of(contents, mesh, parents, is_vertex)
    order = max(block.order for block in blocks)
    mesh = replace(mesh, order=order, frame=frame, regions=regions.members, region_aliases=regions.aliases)
    mesh, numbers = in_space_order(mesh)
    vertex_of = np.where(is_vertex, numbers[vertex_of], -1)

    mesh, mended = without_folded_ears(mesh)
    notes += mended
    check_cells(mesh)
    boundaries = boundaries_of(contents, mesh, vertex_of, notes)
    notes += unused_groups_note(contents, dim) + stray_cells_note(contents, dim, is_node | is_vertex)
    mesh = mesh.with_groups(mesh.regions, boundaries.members)
    notes += check_contact(mesh, rounding)
    # `replace` would drop the topology.
    mesh = replace(mesh, boundary_aliases=boundaries.aliases, notes=tuple(map(_printable, notes)))
    if not smooth:
        return mesh
    entities = None
    if contents.entities is not None:
        entities = np.empty((len(mesh.points), 2), dtype=np.int32)
        entities[vertex_of[is_vertex]] = contents.entities[is_vertex]
    return with_smooth_shape(mesh, rounding, entities)
