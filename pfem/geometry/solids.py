"""STEP and BREP files: solids that are glued where they touch, or faces in the plane z = 0."""

import re
import shutil
from dataclasses import dataclass
from itertools import count

import numpy as np
from netgen import occ

from pfem.errors import InputError
from pfem.geometry.job import GeometryFile, geometry_format
from pfem.geometry.kernel import (
    Assembly,
    Body,
    OuterFace,
    Owner,
    Placing,
    bodies_in,
    box_of_body,
    boxes_meet,
    coordinates_of,
    glued,
    kernel_point,
)
from pfem.geometry.shapes import place
from pfem.geometry.step_units import declared_unit

_NO_NAME = re.compile(r"|none|default|solid|compound|open cascade step translator.*", re.IGNORECASE)
_OVERLAP = 1e-7  # of the smaller solid: less is rounding


@dataclass(frozen=True)
class FileSolids:
    bodies: list[Body]
    names: list[str]
    placing: Placing
    notes: list[str]


def read_solids(file: GeometryFile) -> FileSolids:
    kind, scale, notes = geometry_format(file.path), file.scale, []
    if kind == "step":
        # The kernel converts every length to millimetres.
        unit, millimetres = declared_unit(file.path.read_text(encoding="latin-1"))
        scale /= millimetres
        notes.append(f"The file declares {unit}. Its numbers are taken as they stand, times mesh.scale.")
    # The kernel goes by the suffix, in lower case only.
    shape = occ.OCCGeometry(str(shutil.copyfile(file.path, f"model.{kind}"))).shape
    if not len(shape.faces):
        raise InputError("it holds no solids or faces. It may be damaged; export the bodies again, as solids.")
    box = box_of_body(shape)
    dim = 3 if len(shape.solids) else 2
    if dim == 2 and np.abs(box[2]).max() > 1e-6 * (1 + np.ptp(box, axis=1).max()):
        raise InputError(
            f"it holds only surfaces, as at {place(coordinates_of(shape.faces[0].center) * scale)}, which enclose no "
            "solid. Close them and export solids, or for a 2D model draw the faces in the plane z = 0."
        )
    bodies, placing = bodies_in(shape, dim), Placing.of(box[:dim] * scale)
    if loose := len(set(shape.faces) - {face for body in bodies for face in body.faces}):
        notes.append(f"{loose} faces belong to no solid, and were left out.")
    names = [_name(body.name) or f"solid{number}" for number, body in enumerate(bodies, 1)]
    shift = occ.Vec(*-coordinates_of(kernel_point(placing.origin / scale)))
    moved = [bodies_in(body.Move(shift).Scale(occ.Pnt(0, 0, 0), scale * placing.factor), dim)[0] for body in bodies]
    return FileSolids(moved, names, placing, notes)


def glue_solids(solids: FileSolids) -> Assembly:
    dim, taken = solids.placing.dim, set()
    for number, body in enumerate(solids.bodies):
        body.name = str(number)
        for face in body.faces if dim == 3 else body.edges:
            face.name = _name(face.name)
            taken.add(face.name)
    bodies = bodies_in(glued(solids.bodies), dim)
    if sorted(int(body.name or -1) for body in bodies) != list(range(len(solids.bodies))):
        _refuse_overlaps(solids)
    if {body.name for body in bodies} != {body.name for body in solids.bodies}:
        raise RuntimeError("a solid was lost")
    numbered = (name for number in count(1) if (name := f"face{number}") not in taken)

    def name_patch(patch: OuterFace) -> tuple[str | None, bool]:
        return patch.name or (next(numbered) if len(patch.owners) == 1 else None), False

    owners = {number: Owner(name, f"the solid '{name}'") for number, name in enumerate(solids.names)}
    return Assembly(bodies, owners, solids.placing, name_patch, notes=solids.notes)


def _name(given: str | None) -> str | None:
    return None if given is None or _NO_NAME.fullmatch(given.strip()) else given.strip()


def _refuse_overlaps(solids: FileSolids) -> None:
    boxes = np.array([box_of_body(body) for body in solids.bodies])
    for first, body in enumerate(solids.bodies):
        for second in np.flatnonzero(boxes_meet(boxes[first], boxes[:first])):
            other = solids.bodies[second]
            for shared in bodies_in(body * other, solids.placing.dim):
                if shared.mass > _OVERLAP * min(body.mass, other.mass):
                    raise InputError(
                        f"the solids '{solids.names[second]}' and '{solids.names[first]}' overlap near "
                        f"{place(solids.placing.in_case(coordinates_of(shared.center)))}, so the material there is "
                        "not known. Subtract one from the other, and export again."
                    )
