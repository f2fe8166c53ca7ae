"""VTK's XML files: one grid (.vtu) and a series of them (.pvd)."""

import base64
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import BinaryIO
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

_CHUNK_ROWS = 1 << 16
_HEADER = np.dtype(np.uint64)
_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'


def write_vtu(
    path: str | os.PathLike[str],
    points: np.ndarray,
    cells: np.ndarray,
    vtk_cell_type: int,
    point_data: Mapping[str, np.ndarray],
    cell_data: Mapping[str, np.ndarray],
    field_numbers: Mapping[str, int] | None = None,
) -> None:
    """Write a grid of one cell type, with `points` (n, 3) and `cells` (m, k) in VTK's node order.

    `field_numbers` names the numbers of regions, as meshio does.
    """
    root = _root("UnstructuredGrid")
    grid = SubElement(root, "UnstructuredGrid")
    if field_numbers:
        _add_field_data(SubElement(grid, "FieldData"), field_numbers)
    piece = SubElement(grid, "Piece", NumberOfPoints=str(len(points)), NumberOfCells=str(len(cells)))
    blocks: list[tuple[Element, np.ndarray]] = []

    def add(parent: Element, name: str, values: np.ndarray, rows: int, flat: bool = False) -> None:
        array = np.asarray(values)
        array = array.view(np.uint8) if array.dtype == bool else array
        if array.ndim not in (1, 2) or len(array) != rows:
            raise ValueError(f"{name} has shape {array.shape}, but needs {rows} rows")
        kind = {"f": "Float", "i": "Int", "u": "UInt"}[array.dtype.kind] + str(8 * array.itemsize)
        element = SubElement(parent, "DataArray", type=kind, Name=_xml_text(name), format="appended")
        if array.ndim == 2 and not flat:
            element.set("NumberOfComponents", str(array.shape[1]))
        blocks.append((element, array))

    for tag, data, rows in (("PointData", point_data, len(points)), ("CellData", cell_data, len(cells))):
        section = SubElement(piece, tag, {"Scalars": "mean"} if "mean" in data else {})
        for name, values in data.items():
            add(section, name, values, rows)
    add(SubElement(piece, "Points"), "Points", points, len(points))
    topology = SubElement(piece, "Cells")
    count, nodes = cells.shape
    add(topology, "connectivity", cells, count, flat=True)
    add(topology, "offsets", np.arange(nodes, nodes * count + 1, nodes), count)
    add(topology, "types", np.broadcast_to(np.uint8(vtk_cell_type), count), count)

    # Last array first: meshio renumbers offsets as it goes, and in document order can mistake a new one for an old.
    blocks.reverse()
    offset = 0
    for element, array in blocks:
        element.set("offset", str(offset))
        offset += _HEADER.itemsize + array.nbytes
    with open(path, "wb") as file:
        file.write(_serialise(root).removesuffix(b"</VTKFile>") + b'  <AppendedData encoding="raw">\n_')
        for _, array in blocks:
            _write_block(file, array)
        file.write(b"\n  </AppendedData>\n</VTKFile>\n")


def write_pvd(path: str | os.PathLike[str], steps: Iterable[tuple[float, str | os.PathLike[str]]]) -> None:
    """Write a series from (time, file) pairs, with each file relative to the .pvd."""
    root = _root("Collection")
    collection = SubElement(root, "Collection")
    for time, file in steps:
        SubElement(collection, "DataSet", timestep=repr(float(time)), part="0", file=PurePath(file).as_posix())
    Path(path).write_bytes(_serialise(root) + b"\n")


def _root(kind: str) -> Element:
    byte_order = f"{sys.byteorder.title()}Endian"
    return Element("VTKFile", type=kind, version="1.0", byte_order=byte_order, header_type="UInt64")


def _serialise(root: Element) -> bytes:
    indent(root)
    return (_DECLARATION + tostring(root, encoding="unicode")).encode()


def _xml_text(text: str) -> str:
    """Replace the control characters that XML cannot hold, even escaped."""
    return re.sub("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


def _add_field_data(parent: Element, numbers: Mapping[str, int]) -> None:
    for name, number in numbers.items():
        data = np.int64(number).tobytes()
        element = SubElement(
            parent, "DataArray", type="Int64", Name=_xml_text(name), NumberOfTuples="1", format="binary"
        )
        element.text = base64.b64encode(_HEADER.type(len(data)).tobytes() + data).decode()


def _write_block(file: BinaryIO, array: np.ndarray) -> None:
    file.write(_HEADER.type(array.nbytes).tobytes())
    for start in range(0, len(array), _CHUNK_ROWS):
        file.write(np.ascontiguousarray(array[start : start + _CHUNK_ROWS], array.dtype.newbyteorder("=")).data)
