"""Medit and libMeshb files, as MMG, FreeFEM and TetGen write them."""

import re
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import meshio
import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.contents import DAMAGED, Contents, unread_cells
from pfem.mesh.formats.numbers import parse
from pfem.mesh.formats.text import read_text
from pfem.mesh.shapes import SHAPES, Shape

_CELLS = {
    "edges": ("line", 2),
    "edgesp2": ("line", 3),
    "triangles": ("triangle", 3),
    "trianglesp2": ("triangle", 6),
    "quadrilaterals": ("quad", 4),
    "quadrilateralsq2": ("quad", 9),
    "tetrahedra": ("tet", 4),
    "tetrahedrap2": ("tet", 10),
    "hexahedra": ("hex", 8),
    "hexaedra": ("hex", 8),
    "hexahedraq2": ("hex", 27),
    "prisms": ("wedge", 6),
    "pentahedra": ("wedge", 6),
    "pyramids": ("pyramid", 5),
}
_NODE_ORDERS = {"hex": "0 1 2 3 4 5 6 7 01 12 23 30 45 56 67 74 04 15 26 37 0123 4567 0145 1256 2367 0347 01234567"}
_KEYWORD = re.compile(r"([A-Za-z]{3}\w*)")
_HIGHER_ORDER = re.compile(r"(edges|triangles|quadrilaterals|tetrahedra|hexahedra|prisms|pyramids)[pq]\d")
_HEADINGS = ("meshversionformatted", "dimension", "vertices")


def read(path: Path) -> Contents:
    if path.suffix.lower() == ".meshb":
        return _read_binary(path)
    _, *parts = _KEYWORD.split(re.sub("#.*", "", read_text(path)))
    sections = [(keyword.lower(), body) for keyword, body in zip(parts[::2], parts[1::2], strict=True)]
    bodies = dict(sections)
    if not set(_HEADINGS) <= bodies.keys():
        raise InputError("it is not a whole Medit mesh (MFEM's .mesh is another format). Export it as Medit or Gmsh.")
    dim = int(bodies["dimension"])
    contents = Contents(_rows(bodies["vertices"], float, dim + 1, "Vertices")[:, :dim])
    for keyword, body in sections:
        if keyword in _CELLS:
            shape, count = _CELLS[keyword]
            rows = _rows(body, np.int64, count + 1, keyword.capitalize())
            nodes, order = rows[:, :-1] - 1, _NODE_ORDERS.get(shape)
            if f"{keyword}ordering" in bodies:
                nodes, order = nodes[:, _places_of_nodes(bodies[f"{keyword}ordering"], SHAPES[shape])], None
            contents.add_tags(contents.add_cells(shape, nodes, order), rows[:, -1])
        elif _HIGHER_ORDER.fullmatch(keyword):
            raise unread_cells(keyword)
    known = (*_HEADINGS, *_CELLS, "end")
    contents.leave_out("sections", (word for word in parts[::2] if word.lower().removesuffix("ordering") not in known))
    return contents


def _places_of_nodes(table: str, shape: Shape) -> ndarray:
    """Place the nodes of an ordering table, which has twice their reference coordinates, barycentric in simplices."""
    barycentric = shape.name in ("triangle", "tet")
    given = _rows(table, np.int64, shape.dim + barycentric, "An ordering table")[:, int(barycentric) :]
    matches = (2 * shape.nodes[:, None] == given).all(axis=2)
    if len(given) != len(matches) or not matches.any(axis=1).all():
        raise InputError(f"an ordering table does not list each node of a {shape.name} once. {DAMAGED}")
    return matches.argmax(axis=1)


def _read_binary(path: Path) -> Contents:
    with redirect_stderr(StringIO()) as warnings:
        found = meshio.medit.read(str(path))  # `meshio.read` would print and exit
    if "End-of-file" in warnings.getvalue():
        raise InputError(f"it is truncated. {DAMAGED}")
    if skipped := re.search(r"Gmf(\w+[PQ]\d)", warnings.getvalue()):
        raise InputError(f"it holds {skipped[1]}, and binary Medit is read only at order 1. Save it as .mesh text.")
    contents = Contents(found.points)
    for block, tags in zip(found.cells, found.cell_data["medit:ref"], strict=True):
        shape = {"tetra": "tet", "hexahedron": "hex"}.get(block.type, block.type)
        contents.add_tags(contents.add_cells(shape, block.data), tags)
    contents.leave_out("sections", re.findall(r"Gmf(\w+)", warnings.getvalue()))
    return contents


def _rows(body: str, dtype: type, width: int, where: str) -> ndarray:
    numbers = parse(body, dtype, where)
    if not numbers.size or numbers.size != 1 + int(numbers[0]) * width:
        raise InputError(f"{where} does not hold as many entries as it claims. {DAMAGED}")
    return numbers[1:].reshape(-1, width)
