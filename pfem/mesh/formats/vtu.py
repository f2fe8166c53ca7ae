"""VTK's XML unstructured grids: text, inline or appended, compressed or not, in any number of pieces."""

import lzma
import re
import zlib
from base64 import b64decode
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.contents import DAMAGED, Contents
from pfem.mesh.formats.numbers import Numbers, parse
from pfem.mesh.formats.vtk_cells import GHOST_ARRAYS, add_tag_array, add_vtk_cells, remove_ghosts

_APPENDED = re.compile(rb"<AppendedData([^>]*)>\s*_")
_NUMERIC = re.compile(r"(U?Int|Float)\d+")


class VtuFile:
    def __init__(self, data: bytes) -> None:
        appended = _APPENDED.search(data)  # raw bytes are not XML, so they are cut off first
        self.root = ElementTree.fromstring(data[: appended.start()] + b"</VTKFile>" if appended else data)
        self._tail = memoryview(data)[appended.end() : data.rindex(b"</AppendedData")] if appended else memoryview(b"")
        self._raw = bool(appended and b"raw" in appended[1])
        offsets = sorted({int(array.get("offset", 0)) for array in self.root.iter("DataArray")})
        self._ends = dict(zip(offsets, [*offsets[1:], None], strict=False))

    def _dtype(self, name: str) -> str:
        return np.dtype(name.lower()).newbyteorder(">" if self.root.get("byte_order") == "BigEndian" else "<").str

    def array(self, element: ElementTree.Element | None, count: int) -> ndarray:
        if element is None:
            raise InputError(f"it lacks its points or cells. {DAMAGED}")
        dtype, where = self._dtype(element.attrib["type"]), f"the array '{element.get('Name', 'Points')}'"
        native = float if "f" in dtype else np.int64
        if element.get("format", "ascii") == "ascii":
            values = parse(element.text or "", native, where)
        else:
            values = np.frombuffer(self._unpack(Numbers(self._bytes(element), where)), dtype)
        if len(values) != count:
            raise InputError(f"{where} should hold {count} numbers but holds {len(values)}. {DAMAGED}")
        return values.astype(native)

    def scalars(self, elements: list[ElementTree.Element], count: int) -> dict[str, ndarray]:
        return {
            element.get("Name", ""): self.array(element, count)
            for element in elements
            if element.get("NumberOfComponents", "1") == "1" and _NUMERIC.fullmatch(element.get("type", ""))
        }

    def _bytes(self, element: ElementTree.Element) -> memoryview:
        if element.get("format") == "appended":
            start = int(element.attrib["offset"])
            stored = self._tail[start : self._ends[start]]
            if self._raw:
                return stored
        else:
            stored = memoryview((element.text or "").encode())
        # The header may be encoded apart from the data, with padding between them.
        return memoryview(b"".join(map(b64decode, re.findall(rb"[^=]+=*", stored))))

    def _unpack(self, stored: Numbers) -> bytes:
        size, compressor = self._dtype(self.root.get("header_type", "UInt32")), self.root.get("compressor")
        if not compressor:
            return stored.take(stored.one(size), "u1").tobytes()
        if compressor not in ("vtkZLibDataCompressor", "vtkLZMADataCompressor"):
            raise InputError(f"it is compressed by {compressor}, which is not read. Save it with ZLib or none.")
        decompress = zlib.decompress if "ZLib" in compressor else lzma.decompress
        lengths = stored.take(int(stored.take(3, size)[0]), size).tolist()
        return b"".join(decompress(stored.take(length, "u1").data) for length in lengths)


def read(path: Path) -> Contents:
    file = VtuFile(path.read_bytes())
    pieces = file.root.findall("UnstructuredGrid/Piece")
    pieces = [piece for piece in pieces if int(piece.attrib["NumberOfCells"])]
    points = [file.array(piece.find("Points/DataArray"), 3 * int(piece.attrib["NumberOfPoints"])) for piece in pieces]
    contents = Contents(np.concatenate([np.empty(0), *points]).reshape(-1, 3))
    places = np.arange(len(contents.points))
    if len(pieces) > 1:  # each piece has its own copy of the points that it shares
        contents.points, places = np.unique(contents.points, axis=0, return_inverse=True)
    cells = [np.empty(0, dtype=int)]
    arrays: dict[str, list[ndarray]] = {}
    at_points: dict[str, ndarray] = {}
    for piece, coordinates in zip(pieces, points, strict=True):
        count, lists = int(piece.attrib["NumberOfCells"]), {a.get("Name"): a for a in piece.findall("Cells/DataArray")}
        ends, types = file.array(lists.get("offsets"), count), file.array(lists.get("types"), count)
        nodes, sizes = file.array(lists.get("connectivity"), int(ends[-1])), np.diff(ends, prepend=0)
        piece_places, places = np.split(places, [len(coordinates) // 3])
        cells.append(add_vtk_cells(contents, types, ends - sizes, sizes, piece_places[nodes]))
        found = {name: np.zeros(count, dtype=int) for name in GHOST_ARRAYS}  # a piece without ghosts may have none
        found |= file.scalars(piece.findall("CellData/DataArray"), count)
        for name, values in file.scalars(piece.findall("PointData/DataArray"), len(piece_places)).items():
            at_points.setdefault(name, np.full(len(contents.points), np.nan))[piece_places] = values
        for name, values in found.items():
            arrays.setdefault(name, []).append(values)
    joined = {name: np.concatenate(parts) for name, parts in arrays.items()}
    add_tag_array(contents, np.concatenate(cells), joined)
    data = {name: values for name, values in joined.items() if name not in GHOST_ARRAYS}
    contents.add_arrays(np.concatenate(cells), data, at_points)
    remove_ghosts(contents, np.concatenate(cells), joined)
    return contents
