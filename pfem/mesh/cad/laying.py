"""Laying shapes in order, later over earlier."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from netgen import occ
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.cad.curves import straight_through
from pfem.mesh.cad.kernel import (
    TOUCHING,
    Assembly,
    Body,
    OuterFace,
    Owner,
    Placing,
    bodies_in,
    box_of_body,
    boxes_meet,
    glued,
    kernel_point,
    trimmed_body,
)
from pfem.mesh.cad.shapes import (
    Brick,
    Imported,
    LaidShape,
    Outline,
    Polyline,
    Prism,
    check_outline,
    solid_bounds,
    too_thin,
)
from pfem.mesh.cad.welding import welded

_SUMS = 1e-9  # of the extent: what sums of typed lengths may be off by
_TYPED = 1e-6  # of the extent: what a corner that is typed on a sloping side may miss it by


def lay(given: list[LaidShape], join: float | None, placing: Placing | None = None) -> Assembly:
    """Return the shapes as bodies that share their faces.

    Args:
        given: the shapes in order, with those of a file first.
        join: in 2D, corners and sides that are nearer are taken to meet.
        placing: that of the imported solids, if there are any.
    """
    bounds = solid_bounds(given)
    placing, extent, notes = placing or Placing.of(bounds), np.ptp(bounds, axis=1).max(), []
    shapes = [near for laid in given if (near := _within(laid, bounds, extent)) is not None]
    if placing.dim == 2:
        shapes, moved = welded(shapes, max(join or _TYPED * extent, _SUMS * extent))
        if moved > _SUMS * extent:
            notes.append(f"Corners and sides that missed each other by up to {moved:.2g} were joined.")
    for laid in shapes:
        if not laid.is_from_file:
            check_outline(laid)
    whole = [trimmed_body(laid.shape, laid.trim, placing) for laid in shapes]
    boxes = np.array([box_of_body(body) for body in whole])
    is_flat = np.array([not bodies_in(body, placing.dim) for body in whole])
    pieces = _uncovered(shapes, whole, boxes, is_flat, placing.dim)
    if not pieces:
        raise InputError("empty space that is laid later covers every region. List the empty space first.")
    walls = np.flatnonzero([laid.boundary is not None for laid in shapes])
    # Empty space is glued in too, since a face that lies partly in it has to be split there.
    joined = glued(pieces + [whole[number] for number in walls])

    def name_patch(patch: OuterFace) -> tuple[str | None, bool]:
        near = walls[boxes_meet(np.column_stack([patch.point] * 2), boxes[walls, : placing.dim], patch.slack)]
        is_outer = len(patch.owners) == 1
        for number in near[::-1]:
            laid = shapes[number]
            is_slit = bool(is_flat[number] and max(patch.owners) < number) and not (is_outer or laid.is_mark)
            applies = is_outer or is_slit or laid.is_mark
            if applies and whole[number].Distance(occ.Vertex(kernel_point(patch.point))) <= patch.slack:
                return laid.boundary, is_slit
        return patch.name, False

    return Assembly(
        [body for body in bodies_in(joined, placing.dim) if body.name is not None],
        {number: Owner(laid.region, laid.label) for number, laid in enumerate(shapes) if laid.region is not None},
        placing,
        name_patch,
        list(dict.fromkeys(laid.boundary for laid in given if laid.boundary is not None)),
        [np.unique([x for laid in shapes for x in _typed(laid, axis)]) for axis in range(placing.dim)],
        notes,
    )


def _uncovered(shapes: list[LaidShape], whole: list[Body], boxes: ndarray, is_flat: ndarray, dim: int) -> list[Body]:
    """Return what shows of each region, named by its number. A block lies round a part that it would hide whole."""
    is_in_file = np.array([laid.is_from_file for laid in shapes])
    is_solid_block = ~is_in_file & [laid.region is not None for laid in shapes]
    pieces, embedded = [], defaultdict[int, list[Body]](list)
    for number, laid in enumerate(shapes):
        if laid.region is None:
            continue
        is_over = boxes_meet(boxes[number], boxes, -TOUCHING * (dim == 3)) & ~is_flat
        # The solids of a file do not overlap.
        is_over[: is_in_file.sum() if isinstance(laid.shape, Imported) else number + 1] = False
        may_embed, visible = is_over & is_solid_block & is_in_file[number], whole[number]
        batches = [[whole[other] for other in batch] for batch in _apart(np.flatnonzero(is_over & ~may_embed), boxes)]
        for batch in batches + [[part] for part in embedded[number]]:
            if bodies_in(visible, dim):
                visible = visible - occ.Compound(batch)
        for block in np.flatnonzero(may_embed).tolist() if bodies_in(visible, dim) else ():
            if bodies_in(rest := visible - whole[block], dim):
                visible = rest
            else:
                embedded[block].append(visible)
        pieces += [(number, body) for body in bodies_in(visible, dim)]
    for number, body in pieces:
        body.name = str(number)
    return [body for _, body in pieces]


def _within(laid: LaidShape, bounds: ndarray, extent: float) -> LaidShape | None:
    """Cut a box down to near the solids, and in 2D to its sides. Return None if it can hold no face."""
    if not isinstance(laid.shape, Brick):
        return laid
    box = laid.shape.bounds.clip(bounds[:, :1] - extent, bounds[:, 1:] + extent)
    is_flat = np.diff(box)[:, 0] <= _SUMS * extent
    if is_flat.any() and laid.region is not None:
        raise too_thin(laid.label, box[:, 0])
    if is_flat.sum() > 1:
        return None
    box[is_flat, 1] = box[is_flat, 0]
    if len(box) == 3:
        return replace(laid, shape=Brick(tuple((low, high) for low, high in box.tolist())))
    (left, right), (bottom, top) = box.tolist()
    if is_flat.any():
        return replace(laid, shape=Polyline(straight_through([(left, bottom), (right, top)])))
    corners = [(left, bottom), (right, bottom), (right, top), (left, top), (left, bottom)]
    return replace(laid, shape=Outline(straight_through(corners)))


def _apart(numbers: ndarray, boxes: ndarray) -> list[list[int]]:
    """Return batches in which no two boxes meet, since the kernel subtracts such a batch at once."""
    batches: list[list[int]] = []
    for number in numbers.tolist():
        for batch in batches:
            if not boxes_meet(boxes[number], boxes[batch]).any():
                batch.append(number)
                break
        else:
            batches.append([number])
    return batches


def _typed(laid: LaidShape, axis: int) -> list[float]:
    shape = laid.shape.base if isinstance(laid.shape, Prism) and axis < 2 else laid.shape
    if isinstance(shape, Outline | Polyline):
        return [curve.points[end][axis] for curve in shape.curves for end in (0, -1)]
    return [] if isinstance(shape, Imported) else shape.bounds[axis].tolist()
