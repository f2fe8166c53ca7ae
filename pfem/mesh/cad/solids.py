"""Reading STEP and BREP files: solids, or faces in the plane z = 0, with their names."""

import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from netgen import occ

from pfem.errors import InputError
from pfem.mesh.cad.job import GeometryFile, geometry_format
from pfem.mesh.cad.kernel import Body, Owner, Placing, bodies_in, box_of_body, coordinates_of, kernel_point, sides_of
from pfem.mesh.cad.shapes import place
from pfem.mesh.cad.step_text import declared_units, for_the_kernel

_NO_NAME = re.compile(r"|none|default|solid|compound|open cascade step translator.*|=>.*", re.IGNORECASE)


@dataclass(frozen=True)
class FileSolids:
    bodies: list[Body]
    owners: list[Owner]
    placing: Placing
    accuracy: float  # that the file declares, in the units of the case
    notes: list[str]


class _Instance(NamedTuple):
    """One use of a part, in its place."""

    part: str | None
    shape: Body


def read_solids(file: GeometryFile) -> FileSolids:
    # The kernel goes by the suffix, in lower case only, so it reads a copy.
    if geometry_format(file.path) == "step":
        text = file.path.read_text(encoding="latin-1")
        units = declared_units(text)
        # The kernel converts every length to millimetres.
        scale, accuracy = file.scale / units.millimetres, units.accuracy
        notes = [f"The file declares {units.name}. Its numbers are taken as they stand, times mesh.scale."]
        Path("model.step").write_text(for_the_kernel(text), encoding="latin-1")
        instances = list(_instances(occ.OCCGeometry("model.step").GetAssemblyTree(), None))
    else:
        scale, accuracy, notes = file.scale, 0, []
        instances = [_Instance(None, occ.OCCGeometry(shutil.copyfile(file.path, "model.brep")).shape)]
    shape = occ.Compound([instance.shape for instance in instances])
    dim = _dimension(shape, scale)
    file.check_blocks(dim)
    given = [(instance.part, body) for instance in instances for body in bodies_in(instance.shape, dim)]
    in_solids = {face for _, body in given for face in body.faces}
    if loose := [face for face in dict.fromkeys(shape.faces) if face not in in_solids]:
        point = place(coordinates_of(loose[0].center) * scale)
        notes.append(f"{len(loose)} faces belong to no solid, and were left out. See {point}.")
    boxes = [box_of_body(body)[:dim] * scale for _, body in given] + [b.bounds for b in file.blocks if b.region]
    placing = Placing.of(np.column_stack([np.min(boxes, axis=(0, 2)), np.max(boxes, axis=(0, 2))]))
    shift = occ.Vec(*-coordinates_of(kernel_point(placing.origin / scale)))
    bodies, names, nowhere = [], [], occ.Vertex(occ.Pnt(0, 0, 0)).location
    for _, body in given:
        # The kernel keeps names on the part as it was defined, and not on its instances.
        defined = body.Located(nowhere)
        moved = bodies_in(body.Move(shift).Scale(occ.Pnt(0, 0, 0), scale * placing.factor), dim)[0]
        for side, original in zip(sides_of(moved, dim), sides_of(defined, dim), strict=True):
            side.name = _name(original.name)
        bodies.append(moved)
        names.append(_name(defined.name))
    return FileSolids(bodies, _owners(names, [part for part, _ in given]), placing, accuracy * scale, notes)


def _instances(node: Any, outer_name: str | None) -> Iterator[_Instance]:
    """Yield the instances of every root and every assembly."""
    if node is not None:
        name = _name(node.name) or outer_name
        if node.shape is not None:
            yield _Instance(name, node.shape)
        for child in node.children:
            yield from _instances(child, name)


def _dimension(shape: Body, scale: float) -> int:
    if not len(shape.faces):
        raise InputError("it holds no solids or faces. It may be damaged; export the bodies again, as solids.")
    box = box_of_body(shape)
    if not len(shape.solids) and np.abs(box[2]).max() > 1e-6 * (1 + np.ptp(box, axis=1).max()):
        raise InputError(
            f"it holds only surfaces, as at {place(coordinates_of(shape.faces[0].center) * scale)}, which enclose no "
            "solid. Close them and export solids, or for a 2D model draw the faces in the plane z = 0."
        )
    return 3 if len(shape.solids) else 2


def _name(given: str | None) -> str | None:
    return None if given is None or _NO_NAME.fullmatch(given.strip()) else given.strip()


def _owners(body_names: list[str | None], parts: list[str | None]) -> list[Owner]:
    """Name the solids. Those that share a name are numbered, and the name is all of them."""
    names = [body or part or f"solid{n}" for n, (body, part) in enumerate(zip(body_names, parts, strict=True), 1)]
    counts, parts_of = Counter(names), defaultdict(set)
    for name, part in zip(names, parts, strict=True):
        parts_of[name].add(part)
    numbers, owners = defaultdict[str, Iterator[int]](lambda: count(1)), []
    for name, part in zip(names, parts, strict=True):
        own, groups = name, []
        if counts[name] > 1:
            own = next(numbered for n in numbers[name] if (numbered := f"{name}.{n}") not in counts)
            groups.append(name)
        # Some programs call the body of every part `Body1`, so only the parts' names tell them apart.
        if part and len(parts_of[name]) > 1 and part not in counts:
            groups.append(part)
        owners.append(Owner(own, f"the solid '{own}'", tuple(groups)))
    return owners
