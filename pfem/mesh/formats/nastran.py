"""Nastran bulk data in small, large or free fields. Property ids are the groups."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.contents import UPRIGHTS_FIRST, Contents, FileLabels, places_by_value, unread_cells
from pfem.mesh.formats.numbers import parse
from pfem.mesh.formats.text import read_with_includes

# The shape of each card, and how many of its fields may be nodes.
_ELEMENTS = {
    **dict.fromkeys(("CROD", "CBAR", "CBEAM", "CTUBE"), ("line", 2)),
    **dict.fromkeys(("CTRIA3", "CTRIAR", "CPLSTN3", "CPLSTS3", "CTRAX3"), ("triangle", 3)),
    **dict.fromkeys(("CTRIA6", "CTRIAX", "CPLSTN6", "CPLSTS6", "CTRAX6"), ("triangle", 6)),
    **dict.fromkeys(("CQUAD4", "CQUADR", "CSHEAR", "CPLSTN4", "CPLSTS4", "CQUADX4"), ("quad", 4)),
    **dict.fromkeys(("CQUAD", "CQUAD9", "CQUADX"), ("quad", 9)),
    **dict.fromkeys(("CPYRAM", "CPYRA"), ("pyramid", 13)),
    **dict.fromkeys(("CQUAD8", "CPLSTN8", "CPLSTS8", "CQUADX8"), ("quad", 8)),
    "CTETRA": ("tet", 10),
    "CPENTA": ("wedge", 15),
    "CHEXA": ("hex", 20),
}
_AXISYMMETRIC = ("CTRIAX", "CTRAX", "CQUADX")
_OTHER_CELLS = ("CHEX", "CTETR", "CPENT", "CPYR", "CQUAD", "CTRIA", "CTRAX", "CPLST")
_INCLUDE = re.compile(r"^INCLUDE[ \t]+['\"]?([^'\"\n]+)['\"]?", re.IGNORECASE | re.MULTILINE)
_BARE_EXPONENT = re.compile(r"(?<=[\d.])(?=[-+]\d)")  # 1.5-3 is 1.5E-3


def read(path: Path) -> Contents:
    text = read_with_includes(path, _INCLUDE).upper()
    bulk, *end = re.split(r"\n[ \t]*ENDDATA", re.split(r"(?m)^[ \t]*BEGIN +BULK.*", text, maxsplit=1)[-1], maxsplit=1)
    cards = defaultdict(list)
    for name, *fields in _cards(bulk):
        cards[name].append(fields)
    grids = cards["GRID"]
    labels, systems = _table(grids, 0, 2, np.int64, "GRID").T
    if systems.any() or _table(cards["GRDSET"], 1, 2, np.int64, "GRDSET").any():
        raise InputError("its GRID points are given in a local coordinate system. Export them in the basic system.")
    contents, nodes = Contents(_table(grids, 2, 5, float, "GRID")), FileLabels(labels, "node")
    for name, entries in cards.items():
        if name in _ELEMENTS:
            shape, most = _ELEMENTS[name]
            if shape in ("hex", "wedge") and _table(entries, 2 + most, 3 + most, np.int64, name).any():
                raise unread_cells(f"{name} elements of more than {most} nodes")
            rows = _table(entries, 1, 2 + most, np.int64, name)
            for count, places in places_by_value(np.count_nonzero(rows[:, 1:], axis=1)):
                if not rows[places, 1 : 1 + count].all():
                    raise unread_cells(f"{name} elements with only some of their midside nodes")
                cells = contents.add_cells(shape, nodes.find(rows[places, 1 : 1 + count]), UPRIGHTS_FIRST.get(shape))
                contents.add_tags(cells, rows[places, 0])
        elif name.startswith(_OTHER_CELLS):
            raise unread_cells(f"{name} elements")
    if any(name.startswith(_AXISYMMETRIC) for name in cards):
        contents.notes.append("The elements are axisymmetric: set axisymmetric = true under [mesh].")
    contents.leave_out("cards", (name for name in cards if name not in (*_ELEMENTS, "GRID", "GRDSET")))
    if not end:
        contents.notes.append("The file has no ENDDATA, so it may have been cut short. Check its extent and measure.")
    return contents


def _cards(bulk: str) -> Iterator[list[str]]:
    """Yield each card's name and fields, with its continuation lines joined."""
    card: list[str] = []
    for whole in bulk.split("\n"):
        line = whole.partition("$")[0].expandtabs()
        if not line.strip():
            continue
        free = "," in line
        head, *fields = line.split(",") if free else (line[:8],)
        width = 16 if "*" in head else 8
        count = 64 // width
        if not free:
            fields = [line[start : start + width] for start in range(8, 72, width)]
        elif len(fields) <= count or (len(fields) == count + 1 and not fields[-1].strip().isdigit()):
            fields = (fields + [""] * count)[:count]
        if head.strip()[:1].isalpha():
            if card:
                yield card
            card = [head.strip().rstrip("*").strip()]
        if card:
            card += fields
    if card:
        yield card


def _table(cards: list[list[str]], start: int, stop: int, dtype: type, name: str) -> ndarray:
    """Return fields of all cards, in which blanks are zero."""
    blank = [""] * stop
    text = " ".join([field.strip() or "0" for card in cards for field in (card + blank)[start:stop]])
    if dtype is float:
        text = _BARE_EXPONENT.sub("E", text.replace("D", "E"))
    values = parse(text, dtype, f"a {name} card")
    if values.size != len(cards) * (stop - start):
        raise InputError(f"the fields of a {name} card are out of line. Keep them 8 columns wide, or use commas.")
    return values.reshape(len(cards), stop - start)
