"""Gluing the solids of a file where they touch, and laying blocks over them."""

from collections import Counter
from dataclasses import replace
from itertools import count

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.cad.kernel import (
    TOUCHING,
    Assembly,
    Body,
    bodies_in,
    box_of_body,
    boxes_meet,
    coordinates_of,
    glued,
    sides_of,
)
from pfem.mesh.cad.laying import lay
from pfem.mesh.cad.shapes import Imported, LaidShape, place
from pfem.mesh.cad.solids import FileSolids
from pfem.mesh.cad.welding import join_for

_OVERLAP = 1e-7  # of the smaller solid: less is rounding
_NARROW = 1e-4  # of the extent: solids that are nearer were most likely meant to touch
_SHARE_OF_EDGE = 0.25  # of the shortest edge: the most that a declared accuracy may close, so that no feature is lost
_SHARE_OF_JOIN = 0.51  # each of two solids reaches a little over half way


def glue_solids(solids: FileSolids, blocks: tuple[LaidShape, ...], join: float | None) -> Assembly:
    placing, owners = solids.placing, dict(enumerate(solids.owners))
    shortest = min(edge.mass for body in solids.bodies for edge in body.edges if edge.mass > TOUCHING)
    reach = join * placing.factor if join else min(solids.accuracy * placing.factor, _SHARE_OF_EDGE * shortest)
    for number, body in enumerate(solids.bodies):
        body.name = str(number)
        if reach > TOUCHING and len(owners) > 1:
            body.LimitTolerance(_SHARE_OF_JOIN * reach)
    bodies = bodies_in(glued(solids.bodies), placing.dim)
    if sorted(int(body.name or -1) for body in bodies) != list(owners):
        _refuse_overlaps(solids)
    if lost := set(owners) - {int(body.name or -1) for body in bodies}:
        raise InputError(f"{owners[min(lost)].label} was lost in gluing. Set mesh.join below its thickness.")
    _refuse_gaps(solids, bodies, blocks)
    _number_outer_faces(bodies, placing.dim)
    if not blocks:
        return Assembly(bodies, owners, placing, lambda patch: (patch.name, False), notes=solids.notes, slack=reach)
    in_order = [owners[int(body.name)] for body in bodies]
    shapes = [
        LaidShape(Imported(body, placing.in_case(box_of_body(body).T).T), owner.label, owner.region, is_from_file=True)
        for body, owner in zip(bodies, in_order, strict=True)
    ]
    laid = lay([*shapes, *blocks], join, placing)
    return replace(laid, owners=laid.owners | dict(enumerate(in_order)), notes=solids.notes + laid.notes, slack=reach)


def _number_outer_faces(bodies: list[Body], dim: int) -> None:
    """Number the outer faces before blocks are laid, so that those change no number."""
    uses = Counter(side for body in bodies for side in dict.fromkeys(sides_of(body, dim)))
    taken = {side.name for side in uses}
    numbered = (name for number in count(1) if (name := f"face{number}") not in taken)
    for side in uses:
        if uses[side] == 1 and not side.name:
            side.name = next(numbered)


def _refuse_overlaps(solids: FileSolids) -> None:
    boxes = np.array([box_of_body(body) for body in solids.bodies])
    for first, body in enumerate(solids.bodies):
        for second in np.flatnonzero(boxes_meet(boxes[first], boxes[:first])):
            other = solids.bodies[second]
            for shared in bodies_in(body * other, solids.placing.dim):
                if shared.mass > _OVERLAP * min(body.mass, other.mass):
                    depth = _thickness(shared, solids.placing.dim)
                    is_slight = depth < 10 * _NARROW * solids.placing.extent
                    join = f", or set mesh.join = {join_for(depth / solids.placing.factor)}" * is_slight
                    raise InputError(
                        f"the solids '{solids.owners[second].region}' and '{solids.owners[first].region}' overlap near "
                        f"{place(solids.placing.in_case(coordinates_of(shared.center)))}, so the material there is "
                        f"not known. Subtract one from the other and export again{join}."
                    )


def _thickness(body: Body, dim: int) -> float:
    """Return the thickness of a body that is thin."""
    return 2 * abs(body.mass) / sum(abs(side.mass) for side in sides_of(body, dim))


def _refuse_gaps(solids: FileSolids, bodies: list[Body], blocks: tuple[LaidShape, ...]) -> None:
    """Refuse solids that nearly touch, unless a thin solid or a block may lie between them."""
    placing, narrow = solids.placing, _NARROW * solids.placing.extent
    boxes, corners = np.array([box_of_body(body) for body in bodies]), [set(body.vertices) for body in bodies]
    is_thin = np.array([_thickness(body, placing.dim) <= narrow for body in bodies])

    def is_declared(point: ndarray) -> bool:
        spot = np.column_stack([point, point])
        return any(boxes_meet(spot, block.bounds, narrow / placing.factor) for block in blocks)

    for first, body in enumerate(bodies):
        for second in np.flatnonzero(boxes_meet(boxes[first], boxes[:first], narrow)).tolist():
            pair = boxes[[first, second]]
            shared = np.sort([pair[..., 0].max(axis=0), pair[..., 1].min(axis=0)], axis=0).T
            between = np.setdiff1d(np.flatnonzero(is_thin & boxes_meet(shared, boxes)), [first, second])
            point = placing.in_case(shared.mean(axis=1))
            if corners[first] & corners[second] or between.size or is_declared(point):
                continue
            if TOUCHING < (gap := body.Distance(bodies[second])) <= narrow:
                labels = " and ".join(solids.owners[int(bodies[n].name)].label for n in (second, first))
                raise InputError(
                    f"a void {gap / placing.factor:.2g} wide lies between {labels} near {place(point)}, and nothing "
                    f"would flow across it. Mend the file, or set mesh.join = {join_for(gap / placing.factor)} to "
                    "close it. If it is meant, lay a boundary block in it."
                )
