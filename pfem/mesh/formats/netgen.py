"""Netgen's .vol files."""

import gzip
import re
from pathlib import Path

import numpy as np

from pfem.errors import InputError
from pfem.mesh.contents import DAMAGED, Contents, places_by_value, unread_cells
from pfem.mesh.formats.numbers import parse

_SHAPES = {
    2: {3: "triangle", 6: "triangle", 4: "quad", 8: "quad"},
    3: {4: "tet", 10: "tet", 5: "pyramid", 13: "pyramid", 6: "wedge", 15: "wedge", 8: "hex", 20: "hex"},
}
_NODE_ORDERS = {
    "triangle": "0 1 2 12 02 01",
    "quad": "0 1 2 3 01 23 30 12",
    "tet": "0 1 2 3 01 02 03 12 13 23",
    "pyramid": "0 1 2 3 4 01 23 03 12 04 14 24 34",
    "wedge": "0 1 2 3 4 5 01 02 12 03 14 25 34 35 45",
    "hex": "0 1 2 3 4 5 6 7 01 23 30 12 45 67 74 56 04 15 26 37",
}
_NAMES = ("materials", "bcnames")  # of cells, and of one dimension less
_KEYWORD = re.compile(r"\n[ \t]*([A-Za-z]\w*)[ \t]*(?=\n)")


def read(path: Path) -> Contents:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(
        path, "rt", encoding="utf-8-sig", errors="surrogateescape"
    ) as file:
        _, *parts = _KEYWORD.split(re.sub(r"\n#.*", "", f"\n{file.read()}\n"))
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    if not {"mesh3d", "points", "endmesh"} <= sections.keys():
        raise InputError(f"it is truncated, or is not a Netgen mesh. {DAMAGED}")
    dim = int(sections.get("dimension", "3"))
    lines = _lines(sections, "points")
    contents = Contents(parse(" ".join(lines), float, "points").reshape(len(lines), 3))
    names = {dim - i: _names(_lines(sections, key)) for i, key in enumerate(_NAMES) if key in sections}
    for keyword in sections:
        if keyword == "volumeelements":
            _add_elements(contents, _lines(sections, keyword), 3, names.get(3))
        elif keyword.startswith("surfaceelements"):
            _add_elements(contents, _lines(sections, keyword), 2, names.get(2))
        elif keyword.startswith("edgesegments") and dim <= 2 and (lines := _lines(sections, keyword)):
            if keyword == "edgesegmentsgi3":  # each names an edge descriptor, counted from 0
                rows = np.loadtxt(lines, dtype=int, usecols=(6, 0, 1), ndmin=2) + np.array([1, 0, 0])
                described = enumerate(_lines(sections, "edgedescriptors"), start=1)
                names[1] = {number: " ".join(line.split()[8:]) for number, line in described}
            else:
                rows = np.loadtxt(lines, dtype=int, usecols=(0, 2, 3), ndmin=2)
            contents.add_tags(contents.add_cells("line", rows[:, 1:] - 1), rows[:, 0], names.get(1))
        elif keyword == "pointelements" and dim == 1 and (lines := _lines(sections, keyword)):
            rows = np.loadtxt(lines, dtype=int, ndmin=2)
            contents.add_tags(contents.add_cells("vertex", rows[:, :1] - 1), rows[:, 1], names.get(0))
    if int(sections.get("identifications", "0").split()[0]):
        contents.leave_out("sections", ["identifications (periodic pairs of nodes)"])
    if "curvedelements" in sections:
        contents.notes.append("Netgen's curving is not read. Call SecondOrder() before saving to keep curved walls.")
    return contents


def _lines(sections: dict[str, str], keyword: str) -> list[str]:
    count, *lines = [line for line in sections[keyword].split("\n") if line.strip()]
    if int(count) != len(lines):
        raise InputError(f"{keyword} claims {int(count)} entries but holds {len(lines)}. {DAMAGED}")
    return lines


def _names(lines: list[str]) -> dict[int, str]:
    return {int(number): "".join(name).strip() for number, *name in (line.split(maxsplit=1) for line in lines)}


def _add_elements(contents: Contents, lines: list[str], dim: int, names: dict[int, str] | None) -> None:
    if not lines:
        return
    tag_column, count_column = (0, 1) if dim == 3 else (1, 4)
    tags, counts = np.loadtxt(lines, dtype=int, usecols=(tag_column, count_column), ndmin=2).T
    for count, places in places_by_value(counts):
        if count not in _SHAPES[dim]:
            raise unread_cells(f"{dim}D elements of {count} nodes")
        columns = range(count_column + 1, count_column + 1 + count)
        nodes = np.loadtxt([lines[i] for i in places.tolist()], dtype=int, usecols=columns, ndmin=2) - 1
        shape = _SHAPES[dim][count]
        contents.add_tags(contents.add_cells(shape, nodes, _NODE_ORDERS[shape]), tags[places], names)
