"""What legacy VTK, VTU and XDMF have in common: VTK's cell types, and groups held as arrays of numbers."""

import re

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.contents import DAMAGED, Contents, listed, places_by_value, unread_cells

_FEW_GROUPS = 16  # so few different values are tags even where each cell has another
_CODES = {
    "vertex": (1,),
    "line": (3, 4, 21, 68),
    "triangle": (5, 22, 34, 69),
    "quad": (8, 9, 23, 28, 70),
    "tet": (10, 24, 71),
    "hex": (11, 12, 25, 29, 72),
    "wedge": (13, 26, 32, 73),
    "pyramid": (14, 27),
}
_SHAPES = {code: shape for shape, codes in _CODES.items() for code in codes}
_NODE_ORDERS = {8: "0 1 3 2", 11: "0 1 3 2 4 5 7 6"}  # pixels and voxels
_POLYLINE, POLYGON, _LAGRANGE_HEX = 4, 7, 72
# The bits that mark a cell as no part of the model: duplicate, refined and hidden; before VTK 6.3, any.
GHOST_ARRAYS = {"vtkGhostType": 1 | 8 | 32, "vtkGhostLevels": 255}
# The arrays that hold groups, in order of preference, with all but letters left out of their names.
_TAG_NAMES = (
    "gmshphysical cellentityids region regions regionid material materials materialid materialids matid attribute "
    "subdomain subdomains subdomainid blockid elementblockids objectid meditref netgenindex nastranref celltags "
    "facettags meshtags nametoread group groups tag tags marker markers"
)


def add_vtk_cells(contents: Contents, types: ndarray, starts: ndarray, sizes: ndarray, nodes: ndarray) -> ndarray:
    """Add cells whose nodes are `nodes[start : start + size]`, and return the number that each gets."""
    if not len(types) == len(starts) == len(sizes) or (sizes < 1).any() or (starts + sizes > len(nodes)).any():
        raise InputError(f"its lists of cells do not fit together. {DAMAGED}")
    numbers = np.empty(len(types), dtype=int)
    for key, places in places_by_value(types.astype(np.int64) << 32 | sizes):
        code, size = divmod(key, 1 << 32)
        shape = {3: "triangle", 4: "quad"}.get(size) if code == POLYGON else _SHAPES.get(code)
        if shape is None or size > (2 if code == _POLYLINE else 27):
            raise unread_cells(f"cells of VTK type {code} with {size} nodes")
        rows = nodes[starts[places, None] + np.arange(size)]
        if code == _LAGRANGE_HEX and size == 27:
            _order_uprights(contents.points, rows)
        numbers[places] = contents.add_cells(shape, rows, _NODE_ORDERS.get(code))
    return numbers


def _order_uprights(points: ndarray, rows: ndarray) -> None:
    """Order the last two edges of a Lagrange hex, which VTK 9 swapped, since not all writers say which they follow."""
    across = points[rows[:, 2]] + points[rows[:, 6]] - points[rows[:, 3]] - points[rows[:, 7]]
    if np.sum((points[rows[:, 18]] - points[rows[:, 19]]) * across) < 0:
        rows[:, [18, 19]] = rows[:, [19, 18]]


def remove_ghosts(contents: Contents, cells: ndarray, arrays: dict[str, ndarray]) -> None:
    """Remove the copies that a piece keeps of its neighbours' cells, and cells that are blanked."""
    for name, bits in GHOST_ARRAYS.items():
        if name in arrays and (ghosts := cells[arrays[name].astype(np.int64) & bits != 0]).size:
            contents.remove_cells(ghosts)
            contents.notes.append(f"Cells that {name} marks as copies or as hidden are left out: {len(ghosts):,}.")
            return


def add_tag_array(contents: Contents, cells: ndarray, arrays: dict[str, ndarray]) -> str:
    """Make groups from the one array that is meant to hold them, and return its name if there is one."""
    whole = {
        name: values.ravel()
        for name, values in arrays.items()
        if values.size == len(cells) and (values == np.round(values)).all() and not name.startswith("vtk")
    }
    plain = {re.sub("[^a-z]", "", name.lower()): name for name in whole}
    known = [plain[name] for name in _TAG_NAMES.split() if name in plain]
    integers = [name for name, values in whole.items() if values.dtype.kind in "iu"]
    # Without a known name, a sole array of integers counts, unless it just numbers the cells.
    sole = len(integers) == 1 and len(np.unique(whole[integers[0]])) <= max(len(cells) // 2, _FEW_GROUPS)
    if known or sole:
        name = (known or integers)[0]
        contents.add_tags(cells, whole[name].astype(np.int64))
        if others := [other for other in (*known, *integers) if other != name]:
            contents.notes.append(f"Groups are taken from the cell array '{name}', and not from {listed(others)}.")
        return name
    if integers:
        contents.notes.append(f"No groups were taken from {', '.join(integers)}. Name the array 'region' to use it.")
    return ""
