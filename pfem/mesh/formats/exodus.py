"""Exodus II: element blocks, side sets and node sets."""

from collections.abc import Iterator
from pathlib import Path

import netCDF4
import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.contents import DAMAGED, UPRIGHTS_FIRST, Contents, FileGroup, unread_cells
from pfem.mesh.formats.hdf5 import MOST_COMPRESSION
from pfem.mesh.formats.text import decode
from pfem.mesh.lattices import exodus_lattice
from pfem.mesh.topology import entity_keys

_SHAPES = {
    **dict.fromkeys(("SPH", "CIR", "POI", "NOD"), "vertex"),
    **dict.fromkeys(("BAR", "BEA", "TRU", "EDG", "ROD", "LIN"), "line"),
    **dict.fromkeys(("QUA", "SHE"), "quad"),
    **{"TRI": "triangle", "TET": "tet", "HEX": "hex", "WED": "wedge", "PYR": "pyramid"},
}
_SIDES = {
    "line": "0 1",
    "triangle": "01 12 20",
    "quad": "01 12 23 30",
    "tet": "013 123 032 021",
    "hex": "0154 1265 2376 0473 0321 4567",
    "wedge": "0143 1254 0352 021 345",
    "pyramid": "014 124 234 304 0321",
}
_CUBIC = {"line": (4,), "triangle": (9, 10), "quad": (12, 16), "tet": (16,), "hex": (32, 64)}  # numbers of nodes
_OTHER_SETS = (("els", "elem_els", "element sets"), ("fs", "face_fs", "face sets"), ("es", "edge_es", "edge sets"))


class _ExodusFile:
    def __init__(self, dataset: netCDF4.Dataset, size: int) -> None:
        dataset.set_auto_maskandscale(False)
        dataset.set_auto_chartostring(False)
        self.variables, self._most = (
            dataset.variables,
            size * (MOST_COMPRESSION if dataset.disk_format == "HDF5" else 1),
        )

    def array(self, name: str) -> ndarray:
        variable = self.variables[name]
        if variable.size > self._most:
            raise InputError(f"{name} claims more than the file holds. {DAMAGED}")
        try:
            return np.asarray(variable[:])
        except RuntimeError as error:
            raise InputError(f"{name} cannot be read. {DAMAGED}") from error

    def sets(self, prefix: str, variable: str) -> Iterator[tuple[int, str, int]]:
        """Yield, for each block or set that is not empty, its place from 1, its name and its id."""
        ids = self.array(f"{prefix}_prop1").tolist() if f"{prefix}_prop1" in self.variables else []
        names = self.array(f"{prefix}_names") if f"{prefix}_names" in self.variables else np.zeros((len(ids), 1), "S1")
        for place, (number, letters) in enumerate(zip(ids, names, strict=True), start=1):
            if f"{variable}{place}" in self.variables:
                yield place, decode(letters.tobytes().partition(b"\0")[0]).strip(), number

    def places(self, name: str, count: int) -> ndarray:
        places = self.array(name).astype(np.int64) - 1
        if ((places < 0) | (places >= count)).any():
            raise InputError(f"{name} refers to something that the file does not hold. {DAMAGED}")
        return places


def read(path: Path) -> Contents:
    # From disk, netCDF reads zeros past the end of a truncated file; from memory it refuses.
    data = path.read_bytes()
    with netCDF4.Dataset("mesh", memory=data) as dataset:
        file = _ExodusFile(dataset, len(data))
        axes = [file.array(f"coord{axis}") for axis in "xyz" if f"coord{axis}" in file.variables]
        contents = Contents(np.transpose(axes or file.array("coord")))
        side_sets = list(file.sets("ss", "elem_ss"))
        sides = [file.array(f"side_ss{place}").astype(int) for place, _, _ in side_sets]
        declared = _add_blocks(file, contents)
        elements = [file.places(f"elem_ss{place}", contents.n_cells) for place, _, _ in side_sets]
        shells = _shells(contents, declared, *(np.concatenate([np.empty(0, int), *a]) for a in (elements, sides)))
        for (_, name, number), cells, side_numbers in zip(side_sets, elements, sides, strict=True):
            # The first two sides of a shell are the shell itself, and its edges follow.
            whole = shells[cells] & (side_numbers <= 2)
            faces = contents.add_faces(cells[~whole], (side_numbers - 2 * shells[cells])[~whole], _SIDES)
            contents.cell_sets.append(FileGroup(np.append(cells[whole], faces), name, number))
        for place, name, number in file.sets("ns", "node_ns"):
            contents.node_sets.append(FileGroup(file.places(f"node_ns{place}", len(contents.points)), name, number))
        for prefix, variable, what in _OTHER_SETS:
            contents.leave_out(what, (name or str(number) for _, name, number in file.sets(prefix, variable)))
    return contents


def _add_blocks(file: _ExodusFile, contents: Contents) -> list[bool]:
    """Add the blocks, and return for each whether its type says that it holds shells."""
    declared = []
    for place, name, number in file.sets("eb", "connect"):
        kind, nodes = str(file.variables[f"connect{place}"].elem_type).upper(), file.array(f"connect{place}") - 1
        if kind[:3] not in _SHAPES:
            raise unread_cells(f"elements of type {kind}")
        shape = _SHAPES[kind[:3]]
        if kind.startswith("SHE"):
            shape = {2: "line", 3: "triangle", 6: "triangle"}.get(nodes.shape[1], shape)
        is_cubic = nodes.shape[1] in _CUBIC.get(shape, ())
        order = exodus_lattice(shape)[: nodes.shape[1]] if is_cubic else UPRIGHTS_FIRST.get(shape)
        contents.cell_sets.append(FileGroup(contents.add_cells(shape, nodes, order), name, number))
        declared += ["SHELL" in kind] * bool(nodes.size)
    return declared


def _shells(contents: Contents, declared: list[bool], cells: ndarray, sides: ndarray) -> ndarray:
    """Return whether each cell numbers its sides as a shell does. `cells` and `sides` are the entries of all side sets.

    By the standard a triangle with three coordinates is a shell, but writers of plane meshes give it the sides 1 to 3.
    """
    sizes = [len(block.nodes) for block in contents.blocks]
    shells = np.repeat(np.array(declared, dtype=bool), sizes)
    is_triangle, is_quad, is_solid = (
        np.repeat(np.array([block.shape.name in names for block in contents.blocks], dtype=bool), sizes) & ~shells
        for names in (("triangle",), ("quad",), ("tet", "hex", "wedge", "pyramid"))
    )
    if contents.points.shape[1] < 3:
        return shells
    if (sides[is_quad[cells]] > 4).any():
        return shells | is_triangle | is_quad
    cells, sides = cells[is_triangle[cells]], sides[is_triangle[cells]]
    if (sides > 3).any() or is_solid.any() or shells.any():
        return shells | is_triangle
    if is_quad.any() or (sides < 3).any() or not sides.size:
        return shells
    # Side 3 is a shell's first edge or a plane triangle's last. Side sets lie on the outline, as a rule.
    triangles = np.concatenate([block.vertices for block in contents.blocks if block.shape.name == "triangle"])
    _, ids, uses = np.unique(
        entity_keys(triangles[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2)), return_inverse=True, return_counts=True
    )
    first, _, last = (uses[ids] == 1).reshape(-1, 3)[(np.cumsum(is_triangle) - 1)[cells]].all(axis=0)
    if first == last:
        contents.notes.append(
            "The triangles have three coordinates, so side 3 is taken as their first edge, as for shells. "
            "If the boundaries are not where they should be, export the mesh in two dimensions."
        )
    return shells if last and not first else shells | is_triangle
