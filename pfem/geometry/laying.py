"""Laying shapes in order, later over earlier."""

from dataclasses import replace

import numpy as np
from netgen import occ
from numpy import ndarray

from pfem.errors import InputError
from pfem.geometry.curves import crossing, straight_through, weld
from pfem.geometry.kernel import (
    TOUCHING,
    Assembly,
    OuterFace,
    Owner,
    Placing,
    bodies_in,
    body_of,
    box_of_body,
    boxes_meet,
    glued,
    kernel_point,
)
from pfem.geometry.shapes import Brick, LaidShape, Outline, Polyline, Prism, place, solid_bounds

_SUMS = 1e-9  # of the extent: what sums of typed lengths may be off by
TYPED = 1e-6  # of the extent: what a corner that is typed on a sloping side may miss it by


def lay(given: list[LaidShape], rounding: float = TYPED) -> Assembly:
    """In 2D, corners and sides that are nearer than `rounding` times the extent are taken to meet."""
    bounds = solid_bounds(given)
    placing, extent, notes = Placing.of(bounds), np.ptp(bounds, axis=1).max(), []
    shapes = [near for laid in given if (near := _within(laid, bounds, extent)) is not None]
    if placing.dim == 2:
        shapes, moved = _welded(shapes, rounding * extent)
        if moved > _SUMS * extent:
            notes.append(f"Corners and sides that missed each other by up to {moved:.2g} were joined.")
    for laid in shapes:
        _check_outline(laid)
    whole = [body_of(laid.shape, placing) for laid in shapes]
    boxes = np.array([box_of_body(body) for body in whole])
    is_flat = np.array([not bodies_in(body, placing.dim) for body in whole])
    pieces = []
    for number, laid in enumerate(shapes):
        if laid.region is not None:
            over = boxes_meet(boxes[number], boxes, -TOUCHING * (placing.dim == 3)) & ~is_flat
            visible = whole[number]
            for batch in _apart(np.flatnonzero(over[number + 1 :]) + number + 1, boxes):
                if bodies_in(visible, placing.dim):
                    visible = visible - occ.Compound([whole[other] for other in batch])
            for body in bodies_in(visible, placing.dim):
                body.name = str(number)
                pieces.append(body)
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
        return None, False

    return Assembly(
        [body for body in bodies_in(joined, placing.dim) if body.name is not None],
        {number: Owner(laid.region, laid.label) for number, laid in enumerate(shapes) if laid.region is not None},
        placing,
        name_patch,
        list(dict.fromkeys(laid.boundary for laid in given if laid.boundary is not None)),
        [np.unique([x for laid in shapes for x in _typed(laid, axis)]) for axis in range(placing.dim)],
        notes,
    )


def _within(laid: LaidShape, bounds: ndarray, extent: float) -> LaidShape | None:
    """A box cut down to near the solids, and in 2D as its sides. It is None if it can hold no face."""
    if not isinstance(laid.shape, Brick):
        return laid
    box = laid.shape.bounds.clip(bounds[:, :1] - extent, bounds[:, 1:] + extent)
    is_flat = np.diff(box)[:, 0] <= _SUMS * extent
    if is_flat.any() and laid.region is not None:
        raise _too_thin(laid, box[:, 0])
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


def _welded(shapes: list[LaidShape], reach: float) -> tuple[list[LaidShape], float]:
    drawn = {number: laid.shape for number, laid in enumerate(shapes) if isinstance(laid.shape, Outline | Polyline)}
    chains, moved = weld([shape.curves for shape in drawn.values()], reach)
    result = list(shapes)
    for (number, shape), curves in zip(drawn.items(), chains, strict=True):
        if not curves or (isinstance(shape, Outline) and set(curves) == {curve.reversed() for curve in curves}):
            raise _too_thin(shapes[number], shape.bounds[:, 0])
        result[number] = replace(shapes[number], shape=replace(shape, curves=curves))
    return result, moved


def _too_thin(laid: LaidShape, point: ndarray) -> InputError:
    return InputError(
        f"{laid.label} at {place(point)} has no width, or too little to mesh beside the size of the model. "
        "Check its corners and its units, or leave it out."
    )


def _check_outline(laid: LaidShape) -> None:
    outline = laid.shape.base if isinstance(laid.shape, Prism) else laid.shape
    if isinstance(outline, Outline) and (point := crossing(outline.curves)) is not None:
        raise InputError(
            f"the outline of {laid.label} crosses or touches itself at {place(point)}. "
            "Give its corners in order round it, or make it two outlines."
        )


def _apart(numbers: ndarray, boxes: ndarray) -> list[list[int]]:
    """Batches in which no two boxes meet, since the kernel subtracts such a batch at once."""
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
    return shape.bounds[axis].tolist()
