"""Abaqus and CalculiX input files: parts placed by an assembly, element and node sets, surfaces and materials."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.contents import DAMAGED, Contents, FileGroup, FileLabels, listed
from pfem.mesh.formats.abaqus_parts import AbaqusPart, Keyword, fields, key_of, keywords, spelled_out
from pfem.mesh.formats.text import read_with_includes

_INCLUDE = re.compile(
    r'^[ \t]*\*[ \t]*INC[LUDE \t]*,\s*I[NPUT \t]*=[ \t]*"?((?<=")[^"\n]+|[^",\n]+).*', re.IGNORECASE | re.MULTILINE
)
# A whole model has a few nodes outside its elements, such as reference points. More than both of these is suspect.
_SPARE_NODES = 3
_SPARE_SHARE = 0.01
_NODE_ORDERS = {
    "line": "0 01 1",
    "hex": "0 1 2 3 4 5 6 7 01 12 23 30 45 56 67 74 04 15 26 37 01234567 0123 4567 0145 1256 2367 0347",
}
_FACES = {
    "triangle": "01 12 20",
    "quad": "01 12 23 30",
    "tet": "012 031 132 230",
    "hex": "0123 4765 0451 1562 2673 3740",
    "wedge": "012 354 0341 1452 2530",
    "pyramid": "0123 041 142 243 340",
}


def read(path: Path) -> Contents:
    model, instances, unplaced = _parts(read_with_includes(path, _INCLUDE))
    placed = {**instances, "": model}  # the assembly's sets come last, since they refer to the others
    nodes = {name: np.concatenate([np.empty((0, 4)), *part.nodes]) for name, part in placed.items()}
    contents = Contents(np.concatenate(list(nodes.values()))[:, 1:])
    sets, start, is_used = _AbaqusSets(contents), 0, np.zeros(len(contents.points), dtype=bool)
    for name, part in placed.items():
        labels = FileLabels(nodes[name][:, 0].astype(np.int64), "node")
        numbers = np.concatenate([np.empty(0, dtype=int), *(elements.rows[:, 0] for elements in part.elements)])
        sets.labels[key_of(name)] = {
            "NSET": (labels, start),
            "ELSET": (FileLabels(numbers, "element"), contents.n_cells),
        }
        for elements in part.elements:
            order = None if elements.rows.shape[1] == 3 else _NODE_ORDERS.get(elements.shape)
            places = start + labels.find(elements.rows[:, 1:])
            is_used[places] = True
            if contents.add_cells(elements.shape, places, order).size:
                sets.is_shell.append(elements.is_shell)
        for others in part.other_nodes:
            is_used[start + labels.find(others[labels.holds(others)])] = True
        start += len(nodes[name])
        contents.notes += part.notes
    if (spare := np.count_nonzero(~is_used)) > max(_SPARE_NODES, _SPARE_SHARE * len(is_used)):
        contents.notes.append(
            f"{spare:,} of the file's {len(is_used):,} nodes are in no element, so it may have been cut short. "
            "Check its extent and measure."
        )
    for name, part in placed.items():
        for keyword, made in sorted(part.sets, key=lambda pair: pair[0].name not in ("NSET", "ELSET")):
            sets.define(name, keyword, made)
    sets.publish()
    contents.leave_out("parts, which have no instance,", unplaced)
    contents.leave_out("keywords", (word for part in placed.values() for word in part.unread))
    contents.notes = list(dict.fromkeys(contents.notes))
    return contents


def _parts(text: str) -> tuple[AbaqusPart, dict[str, AbaqusPart], list[str]]:
    """Return what stands outside any part; the instances, each moved to its place; and the parts that have none."""
    current = model = AbaqusPart()
    parts: dict[str, AbaqusPart] = {}
    instances: dict[str, AbaqusPart] = {}
    moves, unclosed, used = {}, 0, set()
    for keyword in keywords(text):
        if keyword.name in ("PART", "ASSEMBLY", "INSTANCE"):
            unclosed += 1
        if keyword.name == "PART":
            current = parts[key_of(keyword.option("NAME"))] = AbaqusPart()
        elif keyword.name == "INSTANCE":
            name, source = keyword.option("NAME"), parts.get(key_of(keyword.option("PART")))
            if source is None:
                raise InputError(f"instance {name} is of a part that the file does not hold. {DAMAGED}")
            current = instances[name] = source.copy()
            used.add(source)
            moves[name] = keyword.numbers(float)
        elif keyword.name in ("END PART", "END ASSEMBLY", "END INSTANCE"):
            current, unclosed = model, unclosed - 1
        elif keyword.name in ("NODE", "ELEMENT") and "INPUT" in keyword.options:
            raise InputError(f"*{keyword.name} takes its data from INPUT=. Put *Include, input=... on the next line.")
        else:
            current.add(keyword)
    if unclosed > 0:
        raise InputError(f"it is truncated: a part or the assembly has no *End. {DAMAGED}")
    for name, move in moves.items():
        instances[name].nodes = [_moved(rows, move) for rows in instances[name].nodes]
    if not instances:
        return model, {f'"{name}"': part for name, part in parts.items()}, []
    return model, instances, [name for name, part in parts.items() if part not in used]


def _moved(rows: ndarray, move: ndarray) -> ndarray:
    """Apply a translation, then perhaps a turn in degrees about the line through two points."""
    points = rows[:, 1:] + np.append(move, np.zeros(3))[:3]
    if len(move) > 3:
        origin, axis, angle = move[3:6], move[6:9] - move[3:6], np.radians(move[9])
        cross = np.cross(axis / np.linalg.norm(axis), np.eye(3))
        points = origin + (points - origin) @ (np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross)
    return np.column_stack([rows[:, 0], points])


@dataclass(eq=False)
class _AbaqusSet:
    instance: str
    name: str
    of_nodes: bool
    shown: bool
    parts: list[ndarray] = field(default_factory=lambda: [np.empty(0, dtype=int)])

    @property
    def members(self) -> ndarray:
        if len(self.parts) > 1:
            self.parts = [np.unique(np.concatenate(self.parts))]
        return self.parts[0]


class _AbaqusSets:
    """Sets by their kind, instance and name. Letter case does not matter."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self.labels: dict[str, dict[str, tuple[FileLabels, int]]] = {}  # by instance and kind, with the first place
        self.is_shell: list[bool] = []  # for each block of elements
        self._sets: dict[tuple[str, str, str], _AbaqusSet] = {}
        self._skipped = 0  # numbers in sets that stand for nothing
        self._incomplete: list[str] = []

    def _open(self, kind: str, instance: str, name: str, of_nodes: bool, shown: bool = True) -> list[ndarray]:
        return self._sets.setdefault(
            (kind, key_of(instance), key_of(name)), _AbaqusSet(instance, name, of_nodes, shown)
        ).parts

    def _numbered(self, kind: str, instance: str, numbers: ndarray) -> ndarray:
        if key_of(instance) not in self.labels:
            raise InputError(f"a set refers to instance {instance}, which the file does not hold. {DAMAGED}")
        labels, start = self.labels[key_of(instance)][kind]
        known = labels.holds(numbers)
        self._skipped += int(np.count_nonzero(numbers[~known]))  # Abaqus too skips numbers that are not in use
        return start + labels.find(numbers[known])

    def _resolve(self, kind: str, instance: str, words: list[str]) -> ndarray:
        """Return the members that numbers and names of sets stand for. Either may start with an instance and a dot."""
        found, numbers = [np.empty(0, dtype=int)], defaultdict(list)
        for word in words:
            prefix, _, rest = word.partition(".")
            if prefix.count('"') % 2:  # the dot is within quotes
                prefix, rest = f'{prefix}"', f'"{rest}'
            home, name = (prefix, rest) if rest and key_of(prefix) in self.labels else (instance, word)
            if name.isdecimal():
                numbers[home].append(int(name))
            elif known := self._sets.get((kind, key_of(home), key_of(name))):
                found.append(known.members)
            else:
                raise InputError(f"it refers to the {kind.lower()} '{word}' before defining it. Define or remove it.")
        return np.concatenate(found + [self._numbered(kind, home, np.array(given)) for home, given in numbers.items()])

    def define(self, instance: str, keyword: Keyword, made: ndarray | None) -> None:
        kind, options, skipped = keyword.name, keyword.options, self._skipped
        if kind == "SURFACE":
            self._define_surface(instance, keyword)
        elif kind in ("NSET", "ELSET"):
            home = options.get("INSTANCE", instance)
            if made is not None:
                members = self._numbered(kind, home, made)
            elif "GENERATE" in options:
                members = self._generated(kind, home, keyword)
            elif kind == "NSET" and "ELSET" in options:
                members = self._nodes_of(self._resolve("ELSET", home, [options["ELSET"]]))
            else:
                members = self._resolve(kind, home, fields(keyword.data))
            self._open(kind, instance, keyword.option(kind), kind == "NSET", "INTERNAL" not in options).append(members)
        elif "MATERIAL" in options:
            members = self._resolve("ELSET", instance, [keyword.option("ELSET")])
            self._open("MATERIAL", "", options["MATERIAL"], False).append(members)
        if self._skipped > skipped:
            self._incomplete.append(_unquoted(options.get(kind) or options.get("NAME") or options["ELSET"]))

    def _generated(self, kind: str, instance: str, keyword: Keyword) -> ndarray:
        known = self.labels.get(key_of(instance), self.labels[""])[kind][0]
        found = [np.empty(0, dtype=int)]
        for row in keyword.rows():
            first, last, step = map(int, [*row, "1"][:3])
            numbers = known.between(first, last)
            found.append(numbers[(numbers - first) % step == 0])
        return self._numbered(kind, instance, np.concatenate(found))

    def _nodes_of(self, cells: ndarray) -> ndarray:
        chosen = np.zeros(self.contents.n_cells, dtype=bool)
        chosen[cells] = True
        blocks = self.contents.blocks
        return np.concatenate(
            [block.nodes[chosen[block.start : block.start + len(block.nodes)]].ravel() for block in blocks]
        )

    def _define_surface(self, instance: str, keyword: Keyword) -> None:
        name, rows = keyword.option("NAME"), keyword.rows()
        kind = spelled_out(keyword.options.get("TYPE", "ELEMENT"), ("ELEMENT", "NODE"))
        if kind == "NODE":
            nodes = self._resolve("NSET", instance, [row[0] for row in rows])
            self._open("NODE SURFACE", instance, name, True).append(nodes)
            return
        by_face = defaultdict(list)
        for row in rows if kind == "ELEMENT" else ():
            by_face[key_of("".join(row[1:2]))].append(row[0])
        found = [self._faces(self._resolve("ELSET", instance, words), face) for face, words in by_face.items()]
        faces = [cells for cells in found if cells is not None]
        if faces and len(faces) == len(found):
            self._open("SURFACE", instance, name, False).extend(faces)
        else:
            self.contents.notes.append(
                f"The surface '{_unquoted(name)}' does not list faces of cells (S1, S2, ...) and is left out."
            )

    def _faces(self, cells: ndarray, label: str) -> ndarray | None:
        """Return the cells that stand for one face of each of these; None if the label names no facet of them.

        A solid or plane element numbers its facets from S1. A shell's S1 and S2 are its two sides, like SNEG and
        SPOS, and its edges are numbered from S3 in CalculiX and from E1 in Abaqus.
        """
        if label in ("SPOS", "SNEG", "SP", "SN"):
            return cells
        blocks = self.contents.blocks[: len(self.is_shell)]
        homes = np.searchsorted([block.start for block in blocks], cells, side="right") - 1
        dims = {blocks[home].shape.dim for home in np.unique(homes)}
        if not re.fullmatch(r"[SE]\d", label) or not dims <= ({2, 3} if label[0] == "S" else {2}):
            return None
        numbers = int(label[1]) - 2 * (np.array(self.is_shell, dtype=bool)[homes] & (label[0] == "S"))
        is_side = (numbers < 1) & (label[1] != "0")
        return np.append(cells[is_side], self.contents.add_faces(cells[~is_side], numbers[~is_side], _FACES))

    def publish(self) -> None:
        """Publish the sets. Instances that share a name prefix it, and a material yields its name to a set."""
        shown = {key: group for key, group in self._sets.items() if group.shown}
        uses = Counter(name for _, name in {(home, name) for kind, home, name in shown if kind != "MATERIAL"})
        cell_sets = defaultdict(list)
        for (kind, _, name), group in shown.items():
            if kind in ("ELSET", "SURFACE"):
                cell_sets[name].append(group.members)
        hidden = []
        for (kind, _, name), group in shown.items():
            label = _unquoted(f"{group.instance}.{group.name}" if group.instance and uses[name] > 1 else group.name)
            namesakes = cell_sets[name]
            if kind != "MATERIAL" or not namesakes:
                target = self.contents.node_sets if group.of_nodes else self.contents.cell_sets
                target.append(FileGroup(group.members, label))
            elif not np.array_equal(np.unique(np.concatenate(namesakes)), group.members):
                hidden.append(label)
        self.contents.leave_out("materials, whose names are those of other sets,", hidden)
        if self._incomplete:
            self.contents.notes.append(
                f"These sets list nodes or elements that the mesh does not hold: {listed(self._incomplete)}."
            )


def _unquoted(name: str) -> str:
    return name.replace('"', "").strip()
