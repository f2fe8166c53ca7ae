"""Legacy VTK files, as text or binary."""

import re
from math import prod
from pathlib import Path
from urllib.parse import unquote

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.contents import DAMAGED, Contents, check_size
from pfem.mesh.formats.numbers import Numbers, parse
from pfem.mesh.formats.text import decode
from pfem.mesh.formats.vtk_cells import POLYGON, add_tag_array, add_vtk_cells, remove_ghosts
from pfem.mesh.shapes import SHAPES

_TYPES = {
    **dict.fromkeys(("char", "signed_char", "vtktypeint8"), ">i1"),
    **dict.fromkeys(("unsigned_char", "vtktypeuint8"), ">u1"),
    **dict.fromkeys(("short", "unsigned_short", "vtktypeint16", "vtktypeuint16"), ">i2"),
    **dict.fromkeys(("int", "unsigned_int", "vtkidtype", "vtktypeint32", "vtktypeuint32"), ">i4"),
    **dict.fromkeys(("long", "unsigned_long", "vtktypeint64", "vtktypeuint64"), ">i8"),
    "float": ">f4",
    "double": ">f8",
}
_WIDTHS = {"VECTORS": 3, "NORMALS": 3, "TENSORS": 9, "TENSORS6": 6, "GLOBAL_IDS": 1, "PEDIGREE_IDS": 1, "EDGE_FLAGS": 1}
_POLYDATA_TYPES = {"VERTICES": 1, "LINES": 4, "POLYGONS": POLYGON, "TRIANGLE_STRIPS": 6}
_AXES = ("X_COORDINATES", "Y_COORDINATES", "Z_COORDINATES")
_HEADER = re.compile(rb"# vtk DataFile[^\n]*\n[^\n]*\n\s*(ASCII|BINARY)\s+DATASET\s+(\w+)", re.IGNORECASE)
_LINE = re.compile(rb"\s*([^\n]*)\n?")
_WORD_LINE = re.compile(rb"\n[ \t]*(?![-+.\d\s]|(?i:nan|inf)\s)")
_METADATA = re.compile(rb"\s*METADATA.*?(\n\r?\n|\Z)", re.DOTALL)


class _Stream:
    def __init__(self, data: bytes, position: int, binary: bool) -> None:
        self._data, self._position, self._binary = data, position, binary

    def words(self, only: str = "") -> list[str]:
        """Return the next line; none if it does not start with `only`."""
        line = _LINE.match(self._data, self._position)
        if not line or not line[1].upper().startswith(only.encode()):
            return []
        self._position = line.end()
        return decode(line[1]).split()

    def array(self, count: int, type_name: str, where: str) -> ndarray:
        if type_name.lower() in ("string", "utf8_string", "variant"):
            self._skip_strings(count, self._binary and type_name.lower() != "variant", where)
            return np.empty(0)
        if type_name.lower() == "bit":
            if self._binary:
                return np.unpackbits(self.array(-(-count // 8), "unsigned_char", where).astype(np.uint8))[:count]
            type_name = "unsigned_char"
        if type_name.lower() not in _TYPES:
            raise InputError(f"its array {where} has the type '{type_name}', which is not read. Save it without that.")
        dtype = _TYPES[type_name.lower()]
        native = float if "f" in dtype else np.int64
        if self._binary:
            values = Numbers(memoryview(self._data)[self._position :], where).take(count, dtype)
            self._position += values.nbytes
        else:
            following = _WORD_LINE.search(self._data, self._position - 1)
            end = max(following.start(), self._position) if following else len(self._data)
            values, self._position = parse(self._data[self._position : end], native, where), end
            if len(values) != count:
                raise InputError(f"{where} claims {count} numbers but holds {len(values)}. {DAMAGED}")
        self._skip_metadata()
        return values.astype(native)

    def colours(self, count: int, where: str) -> ndarray:
        """Read bytes, which a text file gives as shares of 255."""
        if self._binary:
            return self.array(count, "unsigned_char", where)
        return np.round(255 * self.array(count, "float", where)).astype(np.int64)

    def _skip_strings(self, count: int, with_lengths: bool, where: str) -> None:
        """Skip strings: lines, or each after its length, whose first two bits say if it takes 8, 4, 2 or 1 bytes."""
        for _ in range(count):
            if self._position >= len(self._data):
                raise InputError(f"{where} claims more than it holds. {DAMAGED}")
            if with_lengths:
                width = 8 >> (self._data[self._position] >> 6)
                header = int.from_bytes(self._data[self._position : self._position + width], "big")
                self._position += width + header % (1 << 8 * width - 2)
            else:
                self._position = self._data.find(b"\n", self._position) + 1 or len(self._data)
        self._skip_metadata()

    def _skip_metadata(self) -> None:
        if metadata := _METADATA.match(self._data, self._position):
            self._position = metadata.end()


def read(path: Path) -> Contents:
    data = path.read_bytes()
    header = _HEADER.search(data[:1000])
    if not header:
        raise InputError(f"it does not start as a legacy VTK file does. {DAMAGED}")
    stream = _Stream(data, header.end(), header[1].upper() == b"BINARY")
    points, lists, types = np.empty((0, 3)), [], []
    arrays: dict[str, dict[str, ndarray]] = {"": {}, "POINT_DATA": {}, "CELL_DATA": {}}
    section, count = "", 0
    lattice = {"ORIGIN": np.zeros(3), "SPACING": np.ones(3)}
    while words := stream.words():
        keyword = words[0].upper()
        if keyword == "POINTS":
            points = stream.array(3 * int(words[1]), words[2], keyword).reshape(-1, 3)
        elif keyword == "CELLS" or keyword in _POLYDATA_TYPES:
            lists.append(_cell_list(stream, int(words[1]), int(words[2])))
            types += [np.full(len(lists[-1][0]), _POLYDATA_TYPES[keyword])] if keyword != "CELLS" else []
        elif keyword == "CELL_TYPES":
            types.append(stream.array(int(words[1]), "int", keyword))
        elif keyword in ("DIMENSIONS", "ORIGIN", "SPACING", "ASPECT_RATIO"):
            lattice[keyword.replace("ASPECT_RATIO", "SPACING")] = np.array(words[1:], dtype=float).reshape(3)
        elif keyword in _AXES:
            lattice[keyword] = stream.array(int(words[1]), words[2], keyword)
        elif keyword in arrays:
            section, count = keyword, int(words[1])
        else:
            arrays[section].update(_attribute(stream, words, count))
    contents = Contents(points)
    if "DIMENSIONS" in lattice:
        cells = [_add_lattice(contents, lattice, header[2].upper().decode())]
    elif lists and len(lists) == len(types):
        cells = [add_vtk_cells(contents, codes, *listed) for codes, listed in zip(types, lists, strict=True)]
    else:
        raise InputError(f"it lacks its cells or their types. {DAMAGED}")
    add_tag_array(contents, np.concatenate(cells), arrays["CELL_DATA"])
    contents.add_arrays(np.concatenate(cells), arrays["CELL_DATA"], arrays["POINT_DATA"])
    remove_ghosts(contents, np.concatenate(cells), arrays["CELL_DATA"])
    return contents


def _add_lattice(contents: Contents, lattice: dict[str, ndarray], dataset: str) -> ndarray:
    """Add the cells of a structured data set, in which x runs fastest."""
    counts = [int(count) for count in lattice["DIMENSIONS"]]
    check_size(prod(max(count - 1, 1) for count in counts))
    if dataset == "STRUCTURED_POINTS":
        for axis, origin, step, count in zip(_AXES, lattice["ORIGIN"], lattice["SPACING"], counts, strict=True):
            lattice[axis] = origin + step * np.arange(count)
    if dataset != "STRUCTURED_GRID":
        contents.points = np.array(np.meshgrid(*(lattice[axis] for axis in _AXES), indexing="ij")).T.reshape(-1, 3)
    numbers = np.arange(len(contents.points)).reshape(counts[::-1]).squeeze()
    shape = ("vertex", "line", "quad", "hex")[numbers.ndim]
    ends = (slice(None, -1), slice(1, None))
    corners = [numbers[tuple(ends[i] for i in corner[::-1])].ravel() for corner in SHAPES[shape].corners]
    return contents.add_cells(shape, np.transpose(corners))


def _cell_list(stream: _Stream, count: int, total: int) -> tuple[ndarray, ndarray, ndarray]:
    """Return where each cell starts, how many nodes it has, and the nodes."""
    if words := stream.words(only="OFFSETS"):
        offsets = stream.array(count, words[1], "OFFSETS")
        return offsets[:-1], np.diff(offsets), stream.array(total, stream.words()[1], "CONNECTIVITY")
    nodes = stream.array(total, "int", "CELLS")
    if count > 0 and total == count * (nodes[0] + 1) and (nodes[:: nodes[0] + 1] == nodes[0]).all():
        starts = np.arange(count) * (nodes[0] + 1)
    else:
        found, position, items = [], 0, nodes.data
        while position < total:
            found.append(position)
            position += max(items[position], 0) + 1
        starts = np.array(found, dtype=int)
    return starts + 1, nodes[starts], nodes


def _attribute(stream: _Stream, words: list[str], count: int) -> dict[str, ndarray]:
    keyword = words[0].upper()
    if keyword == "FIELD":
        arrays = {}
        for _ in range(int(words[2])):
            if stream.words(only="NULL_ARRAY"):
                continue
            name, width, length, type_name = stream.words()
            arrays[unquote(name)] = stream.array(int(width) * int(length), type_name, name)
        return arrays
    if keyword == "SCALARS":
        stream.words(only="LOOKUP_TABLE")
        return {unquote(words[1]): stream.array(count * int([*words, "1"][3]), words[2], words[1])}
    if keyword == "COLOR_SCALARS":  # how VTK writes any scalars of the type unsigned char
        return {unquote(words[1]): stream.colours(count * int(words[2]), words[1])}
    if keyword == "LOOKUP_TABLE":
        stream.colours(4 * int(words[2]), words[1])
    elif keyword in _WIDTHS:
        stream.array(count * _WIDTHS[keyword], words[2], words[1])
    elif keyword == "TEXTURE_COORDINATES":
        stream.array(count * int(words[2]), words[3], words[1])
    else:
        raise InputError(f"it has a section '{words[0][:30]}' that is not read. If it is whole, save it as .vtu.")
    return {}
