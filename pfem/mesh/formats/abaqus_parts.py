"""The keywords of an Abaqus input file, and the parts that they define."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.contents import DAMAGED, unread_cells
from pfem.mesh.formats.numbers import parse

_SOLIDS = {4: "tet", 10: "tet", 5: "pyramid", 13: "pyramid", 6: "wedge", 15: "wedge", 8: "hex", 20: "hex", 27: "hex"}
_FAMILIES = (
    (r"(?:D?C|DCC|AC|EMC|Q|COH)3D(\d+)|SC(\d)", _SOLIDS),
    (r"(?:T[23]D|DCC?1D|R[23]D(?=2)|RAX)(\d)", {2: "line", 3: "line"}),
    (
        r"(?:CPS|CPEG?|CG?AX|(?:DCC?|AC|EMC|COH)(?:2D|AX)|C2D|D?S|STRI|M3D|R3D|SFM3D)(\d)",
        {3: "triangle", 6: "triangle", 4: "quad", 8: "quad", 9: "quad"},
    ),
)
_BEAM = re.compile(r"(?:B[23]|PIPE[23]|D?SAX)([123])")
_SHELL = re.compile(r"(?:D?S|STRI|M3D|R3D|SFM3D)\d")
_DISCRETE = re.compile("MASS|ROTARYI|HEATCAP|SPRING|DASHPOT|CONN|DCOUP|D?GAP|JOINT|D$")
_GENERATORS = ("NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY", "SYSTEM")
_SECTIONS = ("SOLID SECTION", "SHELL SECTION", "MEMBRANE SECTION")
# The keywords that are read, each with the parameters that matter.
_PARAMETERS = {
    "NODE": ("NSET", "SYSTEM", "INPUT"),
    "ELEMENT": ("TYPE", "ELSET", "INPUT"),
    "NSET": ("NSET", "ELSET", "GENERATE", "INSTANCE", "INTERNAL"),
    "ELSET": ("ELSET", "GENERATE", "INSTANCE", "INTERNAL"),
    "SURFACE": ("NAME", "TYPE"),
    "PART": ("NAME",),
    "INSTANCE": ("NAME", "PART"),
    **dict.fromkeys(_SECTIONS, ("ELSET", "MATERIAL")),
    **dict.fromkeys(("ASSEMBLY", "END PART", "END ASSEMBLY", "END INSTANCE", "INCLUDE", *_GENERATORS), ()),
}
_WITHOUT_MEANING = ("HEADING", "PREPRINT", "END")  # the starts of keywords that are not worth a note
# After a last comma the line goes on, unless what follows can only be data.
_KEYWORD = re.compile(
    r"\n[ \t]*\*((?:.*,[ \t]*\n(?=[ \t]*(?:[A-Z][\w ]*=|(?:GENERATE|INTERNAL|UNSORTED)[ \t]*[,\n])))*.*)", re.IGNORECASE
)
_FIELD = re.compile(r'(?:"[^"]*"|[^,\n])+')


@dataclass(frozen=True)
class Keyword:
    name: str
    options: dict[str, str]
    data: str

    def option(self, name: str) -> str:
        if not self.options.get(name):
            raise InputError(f"a *{self.name} line lacks its {name}=. {DAMAGED}")
        return self.options[name]

    def rows(self) -> list[list[str]]:
        return [row for line in self.data.split("\n") if (row := fields(line))]

    def numbers(self, dtype: type) -> ndarray:
        return parse(self.data.replace(",", " "), dtype, f"*{self.name}")


def fields(text: str) -> list[str]:
    """Return the entries between commas, with their quotation marks."""
    return [word for found in _FIELD.findall(text) if (word := found.strip())]


def key_of(word: str) -> str:
    """Return what decides whether two words are the same: letter case does not count, and blanks only within quotes."""
    return "".join(part if i % 2 else "".join(part.split()) for i, part in enumerate(word.upper().split('"')))


def spelled_out(word: str, known: Iterable[str]) -> str:
    """Spell out a keyword, parameter or value, which may be cut short as long as it stays distinct."""
    key = key_of(word)
    matches = [name for name in known if key and name.replace(" ", "").startswith(key)]
    return matches[0] if len(matches) == 1 else " ".join(word.upper().split())


def keywords(text: str) -> Iterator[Keyword]:
    _, *parts = _KEYWORD.split(re.sub(r"\n[ \t]*\*\*.*", "", "\n" + text))
    for line, data in zip(parts[::2], parts[1::2], strict=True):
        word, *options = fields(line) or [""]
        name, pairs = spelled_out(word, _PARAMETERS), [option.partition("=") for option in options]
        keyword = Keyword(name, {spelled_out(k, _PARAMETERS.get(name, ())): v.strip() for k, _, v in pairs}, data)
        if name == "INCLUDE":
            raise InputError("an *INCLUDE line names no file. Write it as *INCLUDE, INPUT=name.")
        moved = keyword.name == "NODE" and not key_of(keyword.options.get("SYSTEM", "R")).startswith("R")
        if moved or (keyword.name in _GENERATORS and data.strip()):
            raise InputError(
                f"it uses *{keyword.name} to generate or move nodes or elements, which is not read. "
                "Import it into Abaqus/CAE and write the input file again."
            )
        yield keyword


def _element_type(name: str) -> tuple[str, int]:
    if beam := _BEAM.match(name):
        return "line", 3 if beam[1] == "2" else 2
    for pattern, shapes in _FAMILIES:
        if (found := re.match(pattern, name)) and (count := int(found[found.lastindex or 1])) in shapes:
            return shapes[count], count
    raise unread_cells(f"elements of type {name}")


@dataclass(frozen=True, eq=False)
class ElementRows:
    shape: str
    rows: ndarray  # of a number and nodes
    is_shell: bool


@dataclass(eq=False)
class AbaqusPart:
    """Nodes and elements under the part's own numbers, with the keywords that define its sets."""

    nodes: list[ndarray] = field(default_factory=list)  # rows of a number and three coordinates
    elements: list[ElementRows] = field(default_factory=list)
    sets: list[tuple[Keyword, ndarray | None]] = field(default_factory=list)  # with the numbers, if it made them
    notes: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # keywords
    other_nodes: list[ndarray] = field(default_factory=list)  # the numbers of those that elements use and cells do not

    def copy(self) -> "AbaqusPart":
        return AbaqusPart(**{name: list(items) for name, items in vars(self).items()})

    def add(self, keyword: Keyword) -> None:
        if keyword.name == "NODE":
            self.nodes.append(_node_rows(keyword))
            if "NSET" in keyword.options:
                self.sets.append((Keyword("NSET", keyword.options, ""), self.nodes[-1][:, 0].astype(np.int64)))
        elif keyword.name == "ELEMENT":
            rows = self._element_rows(keyword)
            if "ELSET" in keyword.options:
                self.sets.append((Keyword("ELSET", keyword.options, ""), rows[:, 0]))
        elif keyword.name in ("NSET", "ELSET", "SURFACE", *_SECTIONS):
            self.sets.append((keyword, None))
        elif keyword.name not in _PARAMETERS and not keyword.name.startswith(_WITHOUT_MEANING):
            self.unread.append(f"*{keyword.name}")

    def _element_rows(self, keyword: Keyword) -> ndarray:
        name = key_of(keyword.option("TYPE"))
        if _DISCRETE.match(name):
            self.notes.append(f"Elements of type {name} are left out.")
            nodes = [int(word) for row in keyword.rows() for word in row[1:] if word.isdecimal()]
            self.other_nodes.append(np.array(nodes, dtype=np.int64))
            return np.empty((0, 1), dtype=np.int64)
        if "AX" in name:
            self.notes.append("The elements are axisymmetric: set axisymmetric = true under [mesh].")
        (shape, count), numbers = _element_type(name), keyword.numbers(np.int64)
        starts = _element_starts(keyword.data, 1 + count)
        if starts is None:
            raise InputError(f"a {name} element does not have {count} nodes. {DAMAGED}")
        places = starts[:, None] + np.arange(1 + count)
        if places.size < numbers.size:
            self.other_nodes.append(surplus := np.delete(numbers, places.ravel()))
            if surplus.any() and shape != "line":  # a beam may list one more node, which only turns its section
                self.notes.append(f"Some {name} elements list more than {count} nodes, and the rest are left out.")
        self.elements.append(ElementRows(shape, numbers[places], bool(_SHELL.match(name))))
        return self.elements[-1].rows


def _element_starts(data: str, width: int) -> ndarray | None:
    """Return where each element starts among the numbers of its data lines; None if one is incomplete.

    An element starts a line. It goes on over further lines until it has `width` numbers, or else ends with its line.
    """
    characters = np.frombuffer(f" {data}\n".encode(), dtype=np.uint8)
    is_digit = (characters >= ord("0")) & (characters <= ord("9"))
    firsts = np.flatnonzero(is_digit[1:] & ~is_digit[:-1]) + 1
    ends_line = np.zeros(len(firsts) + 1, dtype=bool)
    ends_line[np.searchsorted(firsts, np.flatnonzero(characters == ord("\n")))] = True
    if len(firsts) % width == 0 and ends_line[width::width].all():
        return np.arange(0, len(firsts), width)
    starts, start, previous = [], 0, 0
    for end in np.flatnonzero(ends_line).tolist():
        if end - start >= width:
            if end - start > width and previous > start:
                return None
            starts.append(start)
            start = end
        previous = end
    return np.array(starts, dtype=int) if start == len(firsts) else None


def _node_rows(keyword: Keyword) -> ndarray:
    text = keyword.data.strip().upper().replace("D", "E")
    numbers, count = parse(text.replace(",", " "), float, "*NODE"), text.count("\n") + 1
    if numbers.size in (3 * count, 4 * count) and text.count(",") == numbers.size - count:
        rows = numbers.reshape(count, -1)
        if (rows[:, 0] == rows[:, 0].round()).all() and (np.diff(rows[:, 0]) > 0).all():
            return np.pad(rows, ((0, 0), (0, 4 - rows.shape[1])))
    # Lines may differ in length, and a blank coordinate is zero.
    lines = [f"{line},,,".split(",")[:4] for line in text.split("\n") if line.strip()]
    return np.array([[float(word.strip() or 0) for word in line] for line in lines]).reshape(-1, 4)
