"""Gmsh's MSH 2.2 and 4.0 to 4.2, as text or binary."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.cells import CELL_TYPES
from pfem.mesh.contents import DAMAGED, Contents, FileGroup, FileLabels, places_by_value, unread_cells
from pfem.mesh.formats.numbers import Numbers, parse
from pfem.mesh.formats.text import decode
from pfem.mesh.lattices import gmsh_lattice
from pfem.mesh.shapes import SHAPES
from pfem.mesh.topology import number_keys

_NODE_COUNTS = {
    "vertex": {15: 1},
    "line": {1: 2, 8: 3},
    "triangle": {2: 3, 9: 6},
    "quad": {3: 4, 16: 8, 10: 9},
    "tet": {4: 4, 11: 10},
    "hex": {5: 8, 17: 20, 12: 27},
    "wedge": {6: 6, 18: 15, 13: 18},
    "pyramid": {7: 5, 19: 13, 14: 14},
}
_TYPES = {code: (shape, count) for shape, counts in _NODE_COUNTS.items() for code, count in counts.items()}
# The types of order 3, 4, ...: full cells, and then those with nodes on their edges alone.
_HIGH_ORDERS = {
    "line": ((26, 27, 28, 62, 63, 64, 65, 66), ()),
    "triangle": ((21, 23, 25, 42, 43, 44, 45, 46), (20, 22, 24, 52, 53, 54, 55, 56)),
    "quad": ((36, 37, 38, 47, 48, 49, 50, 51), (39, 40, 41, 57, 58, 59, 60, 61)),
    "tet": ((29, 30, 31, 71, 72, 73, 74, 75), (137, 32, 33, 79, 80, 81, 82, 83)),
    "hex": ((92, 93, 94, 95), (99, 100, 101, 102)),
}
_HIGH_TYPES = {
    code: (shape, order, is_full)
    for shape, both in _HIGH_ORDERS.items()
    for is_full, codes in zip((True, False), both, strict=True)
    for order, code in enumerate(codes, start=3)
}
_NODE_ORDERS = {
    "tet": "0 1 2 3 01 12 20 30 32 31",
    "hex": "0 1 2 3 4 5 6 7 01 03 04 12 15 23 26 37 45 47 56 67 0123 0145 0347 1256 2367 4567 01234567",
    "wedge": "0 1 2 3 4 5 01 02 03 12 14 25 34 35 45 0134 0235 1245",
    "pyramid": "0 1 2 3 4 01 03 04 12 14 23 24 34 0123",
}
_MESH_SECTIONS = (
    "MeshFormat", "PhysicalNames", "Entities", "PartitionedEntities", "Nodes", "ParametricNodes", "Elements",
    "GhostElements", "Parametrizations", "Comments", "Edges", "Faces",
)  # fmt: skip
_SECTION = re.compile(rb"\$(\w+)[ \t\r]*\n")
_NAME = re.compile(r'^\s*(\d+)\s+(-?\d+)\s+"(.*)"', re.MULTILINE)

Key = tuple[int, int]  # a dimension and a tag
Members = dict[Key, list[ndarray]]


def read(path: Path) -> Contents:
    file = _GmshFile(path.read_bytes())
    members: Members = defaultdict(list)
    elementary: Members = defaultdict(list)
    labels, points, entities = (*_nodes_2(file), None) if file.version < 4 else _nodes_4(file)
    contents = Contents(points, entities=entities)
    (_elements_2 if file.version < 4 else _elements_4)(file, FileLabels(labels, "node"), contents, members, elementary)
    listed = decode(bytes(file.sections.get("PhysicalNames", b"")))
    names = {(int(dim), abs(int(tag))): name for dim, tag, name in _NAME.findall(listed)}
    if names and contents.blocks and not members and file.version < 4:
        raise InputError(
            f"its groups ({', '.join(names.values())}) are empty, which is what Mesh.SaveAll does in format 2.2. "
            "Export it again without SaveAll ('Save all elements'), or in format 4.1."
        )
    if elementary and not members and not names:
        top = max(block.shape.dim for block in contents.blocks)
        members = {key: cells for key, cells in elementary.items() if key[0] >= top - 1}
        contents.notes.append("The file has no physical groups, so its groups are its elementary entities, by number.")
    for key in sorted(members.keys() | names.keys()):
        contents.cell_sets.append(
            FileGroup(np.concatenate(members[key] or [np.empty(0, int)]), names.get(key, ""), key[1])
        )
    contents.leave_out("sections", (f"${name}" for name in file.sections if name not in _MESH_SECTIONS))
    return contents


class _GmshFile:
    def __init__(self, data: bytes) -> None:
        self.sections: dict[str, memoryview] = {}
        position = 0
        while opening := _SECTION.search(data, position):
            name = opening[1].decode()
            if name in ("NOD", "NOE"):
                raise InputError("it is in Gmsh's format 1, which is not read. Open it in Gmsh and export it as 4.1.")
            end = data.find(b"$End" + opening[1], opening.end())
            if end < 0:
                raise InputError(f"it is truncated: it ends inside ${name}. {DAMAGED}")
            if name in self.sections and name in ("Nodes", "Elements"):
                raise InputError(f"it has ${name} twice. Open it in Gmsh and export it as one mesh.")
            self.sections[name] = memoryview(data)[opening.end() : end]
            position = end + 4
        header = re.match(rb"\s*(2|2\.[0-2]|4|4\.[0-2])\s+([01])\s+([48])\s*?\n", self.sections.get("MeshFormat", b""))
        if not header:
            raise InputError(
                "it is not a Gmsh mesh of format 2.2, 4.0, 4.1 or 4.2. Export it from Gmsh in one of these."
            )
        self.version, self.binary, self.size = float(header[1]), header[2] == b"1", f"i{int(header[3])}"
        if self.binary and bytes(self.sections["MeshFormat"][header.end() :][:4]) != b"\1\0\0\0":
            raise InputError("its binary numbers are big-endian or damaged. Export it again, as ASCII.")

    def numbers(self, name: str, text_type: type = float) -> Numbers:
        if name not in self.sections:
            raise InputError(f"it has no ${name}: it is truncated, or was saved before meshing. Mesh and export again.")
        body = self.sections[name]
        return Numbers(body if self.binary else parse(bytes(body), text_type, f"${name}"), f"${name}")

    def counted(self, name: str, text_type: type = float) -> tuple[int, Numbers]:
        """Return a section of format 2, whose count is text even in a binary file."""
        numbers = self.numbers(name, text_type)
        if not self.binary:
            return numbers.one("i4"), numbers
        line = bytes(self.sections[name][:32]).partition(b"\n")[0]
        numbers.position = len(line) + 1
        return int(line), numbers

    def finish(self, numbers: Numbers) -> None:
        if numbers.left("i4"):
            raise InputError(f"{numbers.where} holds more than its header says. {DAMAGED}")


def _element_type(code: int) -> tuple[str, int, str | ndarray | None]:
    """Return the shape, the number of nodes, and their order as `Contents.add_cells` takes it."""
    if code in _HIGH_TYPES:
        shape, order, is_full = _HIGH_TYPES[code]
        kind = CELL_TYPES[shape]
        lattice = gmsh_lattice(shape, order)[: None if is_full else len(kind.corners) + len(kind.edges) * (order - 1)]
        return shape, len(lattice), lattice
    if code not in _TYPES:
        raise unread_cells(f"elements of Gmsh type {code}")
    return *_TYPES[code], _NODE_ORDERS.get(_TYPES[code][0])


def _nodes_2(file: _GmshFile) -> tuple[ndarray, ndarray]:
    if "ParametricNodes" not in file.sections:
        count, numbers = file.counted("Nodes")
        labels, points = numbers.labelled_rows(count, 3)
    else:
        count, numbers = file.counted("ParametricNodes")
        rows = []
        for _ in range(count):
            rows.append((numbers.one("i4"), *numbers.take(3, "f8")))
            numbers.take(int(numbers.take(2, "i4")[0]) % 3, "f8")  # curves have one parameter and surfaces two
        table = np.reshape(rows, (-1, 4))
        labels, points = table[:, 0].astype(np.int64), table[:, 1:]
    file.finish(numbers)
    return labels, points


def _elements_2(file: _GmshFile, nodes: FileLabels, contents: Contents, members: Members, elementary: Members) -> None:
    left, numbers = file.counted("Elements", np.int64)
    runs = defaultdict(list)
    while left > 0:
        code, n_tags, rows = _run_of_elements(numbers, file.binary, left)
        runs[code].append((rows[:, 0] * (n_tags > 0), rows[:, min(n_tags, 1)] * (n_tags > 1), rows[:, n_tags:]))
        left -= len(rows)
    file.finish(numbers)
    for code, parts in runs.items():
        shape, _, order = _element_type(code)
        tags, entities, labels = map(np.concatenate, zip(*parts, strict=True))
        rows = nodes.find(labels)
        kept, copy_of = _without_copies(rows[:, : SHAPES[shape].size], tags)
        cells = contents.add_cells(shape, rows[kept], order)[copy_of]
        groups, numbered = (members, tags) if tags.any() else (elementary, entities)
        for tag, places in places_by_value(np.abs(numbered)):
            if tag:
                groups[SHAPES[shape].dim, tag].append(cells[places])


def _run_of_elements(numbers: Numbers, binary: bool, left: int) -> tuple[int, int, ndarray]:
    """Return the type and the number of tags of the next elements that agree in both, and their tags and nodes."""
    head = numbers.peek(3, "i4").tolist()
    code, count, n_tags = head if binary else (head[1], 1, head[2])
    if n_tags < 0 or not 1 <= count <= left:
        raise InputError(f"$Elements has a broken entry. {DAMAGED}")
    width = n_tags + _element_type(code)[1]
    if count > 1:
        return code, n_tags, numbers.take(3 + count * (1 + width), "i4")[3:].reshape(count, -1)[:, 1:]
    # Each element has its own header. Looking twice as far each time keeps the cost in step with the run.
    stride, same = 3 + binary + width, slice(0 if binary else 1, 3)
    most = min(left, numbers.left("i4") // stride)
    while count < most:
        ahead = numbers.peek(min(2 * count, most) * stride, "i4").reshape(-1, stride)[count:, same]
        changes = np.flatnonzero((ahead != head[same]).any(axis=1))
        count += int(changes[0]) if changes.size else len(ahead)
        if changes.size:
            break
    return code, n_tags, numbers.take(count * stride, "i4").reshape(count, stride)[:, -width:]


def _without_copies(vertices: ndarray, tags: ndarray) -> tuple[ndarray | slice, ndarray | slice]:
    """Return the rows to keep and which of those each row is, since format 2 writes a cell once for each group."""
    if tags.min() == tags.max():
        return slice(None), slice(None)
    ids = np.zeros(len(vertices), dtype=np.int32)
    for column in np.sort(vertices, axis=1).T:
        ids = number_keys(ids.astype(np.int64) << 32 | column).ids
    first = np.unique(ids, return_index=True)[1]
    kept = np.sort(first)
    return kept, np.searchsorted(kept, first)[ids]


def _block_count(file: _GmshFile, numbers: Numbers) -> tuple[int, int]:
    blocks, total, *_ = numbers.take(2 if file.version == 4 else 4, file.size).tolist()
    return blocks, total


def _block_header(file: _GmshFile, numbers: Numbers) -> tuple[Key, int, int]:
    first, second, kind = numbers.take(3, "i4").tolist()
    return (second, first) if file.version == 4 else (first, second), kind, numbers.one(file.size)


def _check_total(numbers: Numbers, claimed: int, found: int) -> None:
    if claimed != found:
        raise InputError(f"{numbers.where} claims {claimed} entries but holds {found}. {DAMAGED}")


def _nodes_4(file: _GmshFile) -> tuple[ndarray, ndarray, ndarray]:
    numbers = file.numbers("Nodes")
    blocks, total = _block_count(file, numbers)
    labels, points, entities = [np.empty(0, dtype=np.int64)], [np.empty((0, 3))], [(0, 0)]
    for _ in range(blocks):
        (dim, tag), parametric, count = _block_header(file, numbers)
        width = 3 + (dim if parametric else 0)
        if file.version == 4:
            block_labels, rows = numbers.labelled_rows(count, width)
        else:
            block_labels, rows = numbers.take(count, file.size), numbers.take(count * width, "f8").reshape(count, width)
        labels.append(block_labels)
        points.append(rows[:, :3])
        entities.append((dim, tag))
    _check_total(numbers, total, sum(map(len, labels)))
    file.finish(numbers)
    holders = np.repeat(np.array(entities).astype(np.int32), list(map(len, labels)), axis=0)
    return np.concatenate(labels), np.concatenate(points), holders


class _EntityTags(NamedTuple):
    elementary: int  # for a piece of a partitioned mesh, that of the entity which it was cut from; 0 for none
    physical: list[int]


def _entity_tags(file: _GmshFile) -> dict[Key, _EntityTags]:
    tags = {}
    for name in [name for name in ("Entities", "PartitionedEntities") if name in file.sections]:
        numbers, partitioned = file.numbers(name), name != "Entities"
        if partitioned:
            numbers.take(2 * int(numbers.take(2, file.size)[1]), "i4")  # ghost entities
        for dim, count in enumerate(numbers.take(4, file.size).tolist()):
            for _ in range(count):
                tag = numbers.one("i4")
                parent_dim, parent = dim, tag
                if partitioned:
                    parent_dim, parent = numbers.take(2, "i4").tolist()
                    numbers.take(numbers.one(file.size), "i4")
                numbers.take(3 if dim == 0 and file.version > 4 else 6, "f8")
                physical = np.abs(numbers.take(numbers.one(file.size), "i4")).tolist()
                # The cut between two partitions carries the tags of the body that it cuts.
                tags[dim, tag] = _EntityTags(parent, physical) if parent_dim == dim else _EntityTags(0, [])
                if dim:
                    numbers.take(numbers.one(file.size), "i4")  # the entities that bound it
                if dim and file.version >= 4.2:
                    numbers.take(2 * numbers.one(file.size), "i4")  # the dimension and tag of those embedded in it
        file.finish(numbers)
    return tags


def _elements_4(file: _GmshFile, nodes: FileLabels, contents: Contents, members: Members, elementary: Members) -> None:
    listed = _entity_tags(file)
    contents.model_dim = max((dim for dim, _ in listed), default=0)
    numbers = file.numbers("Elements", np.int64)
    blocks, total = _block_count(file, numbers)
    for _ in range(blocks):
        entity, code, count = _block_header(file, numbers)
        shape, width, order = _element_type(code)
        rows = numbers.take(count * (1 + width), "i4" if file.version == 4 else file.size).reshape(count, 1 + width)
        cells = contents.add_cells(shape, nodes.find(rows[:, 1:]), order)
        tags = listed.get(entity, _EntityTags(entity[1], []))
        for tag in tags.physical:
            members[entity[0], tag].append(cells)
        if tags.elementary and count:
            elementary[SHAPES[shape].dim, tags.elementary].append(cells)
    _check_total(numbers, total, contents.n_cells)
    file.finish(numbers)
