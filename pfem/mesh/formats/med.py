"""MED, the format of Salome and code_aster. A cell belongs to one family, and a family to any number of groups."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.contents import Contents, FileGroup, places_by_value, unread_cells
from pfem.mesh.formats.hdf5 import open_hdf5, whole_array
from pfem.mesh.formats.text import decode

_NODE_COUNTS = {
    "vertex": {"PO1": 1},
    "line": {"SE2": 2, "SE3": 3},
    "triangle": {"TR3": 3, "TR6": 6, "TR7": 7},
    "quad": {"QU4": 4, "QU8": 8, "QU9": 9},
    "tet": {"TE4": 4, "T10": 10},
    "hex": {"HE8": 8, "H20": 20, "H27": 27},
    "wedge": {"PE6": 6, "P15": 15, "P18": 18},
    "pyramid": {"PY5": 5, "P13": 13},
}
_TYPES = {name: (shape, count) for shape, counts in _NODE_COUNTS.items() for name, count in counts.items()}
# The others are VTK's cells in mirror image, which is as good.
_NODE_ORDERS = {"hex": "0 1 2 3 4 5 6 7 01 12 23 30 45 56 67 74 04 15 26 37 0123 0145 1256 2367 0347 4567 01234567"}
_BY_ROWS = 0  # MED_FULL_INTERLACE


def read(path: Path) -> Contents:
    with open_hdf5(path) as file:
        names = list(file["ENS_MAA"])
        if len(names) != 1:
            raise InputError(f"it holds {len(names)} meshes ({', '.join(names)}). Export just one.")
        mesh = file["ENS_MAA"][names[0]]
        step = mesh if "NOE" in mesh else mesh[min(mesh)]  # MED 3 added time steps
        families = mesh["FAS"] if "FAS" in mesh else file.get(f"FAS/{names[0]}", {})
        contents = Contents(_rows(step["NOE/COO"], int(step["NOE/COO"].attrs["NBR"]), -1))
        tags = [np.empty(0, dtype=int)]
        for name, block in step.get("MAI", {}).items():
            if name not in _TYPES:
                raise unread_cells(f"cells of MED type {name}")
            shape, count = _TYPES[name]
            cells = contents.add_cells(shape, _rows(block["NOD"], -1, count) - 1, _NODE_ORDERS.get(shape))
            tags.append(_family_numbers(block, len(cells)))
        contents.cell_sets = _groups(families.get("ELEME", {}), np.concatenate(tags))
        contents.node_sets = _groups(families.get("NOEUD", {}), _family_numbers(step["NOE"], len(contents.points)))
        contents.leave_out("fields", file.get("CHA", ()))
    return contents


def _rows(dataset: Any, count: int, width: int) -> ndarray:
    """Return a table, which is stored by columns unless it says otherwise, as it may from MED 6 on."""
    return whole_array(dataset).reshape(count, width, order="C" if dataset.attrs.get("ILC") == _BY_ROWS else "F")


def _family_numbers(block: Any, count: int) -> ndarray:
    return whole_array(block["FAM"]).reshape(count) if "FAM" in block else np.zeros(count, dtype=int)


def _groups(families: Any, tags: ndarray) -> list[FileGroup]:
    members, parts = dict(places_by_value(tags)), defaultdict(list)
    for family in families.values():
        if "GRO" in family:
            for letters in whole_array(family["GRO/NOM"]).reshape(-1, 80):
                name = decode(letters.astype(np.uint8).tobytes().partition(b"\0")[0]).strip()
                parts[name].append(members.get(int(family.attrs["NUM"]), np.empty(0, dtype=int)))
    return [FileGroup(np.concatenate(arrays), name) for name, arrays in parts.items()]
