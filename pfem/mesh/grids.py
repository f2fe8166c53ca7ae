"""Meshes of a box, and of boxes laid over one another."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from math import ceil, factorial, prod

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.cells import HEX, LINE, QUAD, CellType
from pfem.mesh.geometry import side_centres
from pfem.mesh.mesh import MAX_CELLS, Mesh
from pfem.mesh.planes import distinct, graded_stops
from pfem.mesh.simplices import triangulate
from pfem.mesh.slits import open_slit, slit_note
from pfem.mesh.topology import Topology

Box = Sequence[Sequence[float]]
Boxes = Sequence[tuple[Box, str | None, str | None]]
_LARGE_GRID = 1_000_000  # cells
_PRECISION = 1e-9  # of the extent: what sums of typed lengths may be off by


def cells_per_box(kind: CellType) -> int:
    return factorial(kind.dim) if kind.is_simplex else 1


def box_mesh(box: Box, counts: Sequence[int], kind: CellType) -> Mesh:
    lines = [np.linspace(low, high, count + 1) for (low, high), count in zip(box, counts, strict=True)]
    mesh = _grid_mesh(lines, np.ones(counts, dtype=bool), kind)
    # One bit for each wall that a vertex lies on. A facet lies on those that all its vertices share.
    walls = [(axis, name, line[end]) for axis, line in enumerate(lines) for name, end in (("min", 0), ("max", -1))]
    bits = sum((mesh.points[:, axis] == at).view(np.uint8) << bit for bit, (axis, _, at) in enumerate(walls))
    shared = np.bitwise_and.reduce(np.asarray(bits)[mesh.cells].T[np.array(kind.facets).T]).T
    outer = np.flatnonzero(shared)
    on = shared.ravel()[outer]
    boundaries = {"xyz"[axis] + name: outer[on & (1 << bit) > 0] for bit, (axis, name, _) in enumerate(walls)}
    return replace(mesh, boundaries=boundaries, topology=Topology(kind, mesh.cells, outer))


def extent_of(blocks: Boxes) -> float:
    _, low, high = _boxes_and_corners(blocks)
    return float((high - low).max())


def is_wasteful(blocks: Boxes, size: float, kind: CellType) -> bool:
    """Return whether the grid is huge only because the planes of every box run through the whole model."""
    boxes, low, high = _boxes_and_corners(blocks)
    stops = _stops(boxes, low, high)
    count = prod(np.ceil(np.diff(ends).clip(max=size * MAX_CELLS) / size).sum() for ends in stops)
    asked_for = np.ceil((high - low).clip(max=size * MAX_CELLS) / size).prod()
    return kind.is_simplex and kind.dim > 1 and count > max(_LARGE_GRID / cells_per_box(kind), 10 * asked_for)


def _boxes_and_corners(blocks: Boxes) -> tuple[ndarray, ndarray, ndarray]:
    """Return the boxes, and the lowest and the highest corner of the solids."""
    boxes = np.array([box for box, _, _ in blocks], dtype=float)
    solids = boxes[[region is not None for _, region, _ in blocks]]
    return boxes, solids[:, :, 0].min(axis=0), solids[:, :, 1].max(axis=0)


def _stops(boxes: ndarray, low: ndarray, high: ndarray) -> list[ndarray]:
    slack = _PRECISION * (high - low).max()
    return [distinct(boxes[:, axis].clip(low[axis], high[axis]), slack) for axis in range(len(low))]


def block_mesh(
    blocks: Boxes,
    size: float,
    kind: CellType,
    admit: Callable[[int], object] = int,
    keeps_planes: bool = False,
) -> Mesh:
    """Mesh blocks (box, region, boundary), later over earlier. One with a boundary name is empty space.

    A flat one that is laid over a solid is a slit.

    `admit` sees the number of cells before they are made, and may refuse it.
    """
    boxes, low, high = _boxes_and_corners(blocks)
    slack, stops = _PRECISION * (high - low).max(), _stops(boxes, low, high)
    if keeps_planes:
        within = boxes.clip(low[:, None], high[:, None])
        stops = [graded_stops(ends, within, axis, slack) for axis, ends in enumerate(stops)]
    counts = [
        [ceil(min(gap / size, MAX_CELLS + 1) * (1 - 1e-9)) for gap in np.diff(ends_of_gaps)] for ends_of_gaps in stops
    ]
    is_flat = np.diff(boxes)[:, :, 0] <= slack
    sheets = [number for number, (_, region, _) in enumerate(blocks) if region is None and is_flat[number].sum() == 1]
    for number in sheets if not kind.is_simplex else ():
        if _is_inside(boxes[number], is_flat[number], low + slack, high - slack):
            for axis in np.flatnonzero(~is_flat[number]):
                for gap in range(
                    *np.searchsorted(stops[axis], boxes[number, axis].clip(low[axis], high[axis]) - slack)
                ):
                    counts[axis][gap] = max(counts[axis][gap], 2)
    if prod(map(sum, counts)) > 4 * MAX_CELLS:
        raise InputError(f"mesh.size: {size:g} gives far more than the limit of {MAX_CELLS:,} cells. Make it larger.")
    lines = [
        np.concatenate(
            [
                ends_of_gaps[:1],
                *(np.linspace(a, b, n + 1)[1:] for (a, b), n in zip(pairwise(ends_of_gaps), ns, strict=True)),
            ]
        )
        for ends_of_gaps, ns in zip(stops, counts, strict=True)
    ]
    names = list(dict.fromkeys(region for _, region, _ in blocks if region is not None))
    owner = np.full([len(line) - 1 for line in lines], -1, dtype=np.int32)
    centres = [(line[1:] + line[:-1]) / 2 for line in lines]
    for number, (box, (_, region, _)) in enumerate(zip(boxes, blocks, strict=True)):
        inside = tuple(slice(*np.searchsorted(middles, ends)) for middles, ends in zip(centres, box, strict=True))
        owner[inside] = -1 if region is None else number
    if owner.max(initial=-1) < 0:
        raise InputError("mesh.blocks: later boundary blocks empty every region. List the empty space first.")
    admit(int(np.count_nonzero(owner >= 0)) * cells_per_box(kind))
    mesh = replace(_grid_mesh(lines, owner >= 0, kind), keeps_planes=keeps_planes)
    owners = np.repeat(owner[owner >= 0], cells_per_box(kind))
    slits = {number: _covered_sides(mesh, boxes[number], slack, owners < number) for number in sheets}
    is_named = np.array([[region == name for _, region, _ in blocks] for name in names])
    mesh = mesh.with_groups({name: np.flatnonzero(row[owners]) for name, row in zip(names, is_named, strict=True)}, {})
    if opened := list(dict.fromkeys(str(blocks[number][2]) for number, sides in slits.items() if len(sides))):
        mesh = replace(open_slit(mesh, np.unique(np.concatenate(list(slits.values())))), notes=(slit_note(opened),))
    middles, last = side_centres(mesh, mesh.outer), np.full(len(mesh.outer), -1)
    walls = list(dict.fromkeys(boundary for _, _, boundary in blocks if boundary is not None))
    for box, (_, _, boundary) in zip(boxes, blocks, strict=True):
        if boundary is not None:
            last[_holds(box, slack, middles)] = walls.index(boundary)
    return mesh.with_groups(mesh.regions, {name: mesh.outer[last == i] for i, name in enumerate(walls)})


def _is_inside(box: ndarray, is_flat: ndarray, low: ndarray, high: ndarray) -> bool:
    return bool(((box[:, 0] > low) & (box[:, 0] < high))[is_flat].all())


def _holds(box: ndarray, slack: float, points: ndarray) -> ndarray:
    return ((points >= box[:, 0] - slack) & (points <= box[:, 1] + slack)).all(axis=-1)


def _covered_sides(mesh: Mesh, box: ndarray, slack: float, is_earlier: ndarray) -> ndarray:
    """Return both sides of the facets in a flat box, where the cells on both were laid before it."""
    in_box = _holds(box, slack, mesh.points)
    cells = np.flatnonzero(is_earlier & in_box[mesh.cells].any(axis=1))
    rows, facets = np.nonzero(in_box[mesh.cells[cells][:, np.array(mesh.kind.facets)]].all(axis=2))
    sides = cells[rows] * len(mesh.kind.facets) + facets
    ids = mesh.facets.ids.ravel()[sides]
    return sides[np.bincount(ids)[ids] == 2]


def _grid_mesh(lines: list[ndarray], solid: ndarray, kind: CellType) -> Mesh:
    brick = (LINE, QUAD, HEX)[kind.dim - 1]
    shape = [len(line) for line in lines]
    steps = np.ravel_multi_index(tuple(np.array(brick.corners).T), shape)
    # Vertices are numbered in the same order in every brick, so all are split alike.
    steps = steps[None] if kind == brick else steps[triangulate(steps[None], brick.facets)[1]]
    origins = np.ravel_multi_index(np.nonzero(solid), shape).astype(np.int32)
    cells = (origins[:, None, None] + steps.astype(np.int32)).reshape(-1, steps.shape[1])
    points = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, kind.dim)
    if solid.all():
        return Mesh(kind, points, cells, precision=_PRECISION)
    used = np.zeros(len(points), dtype=bool)
    used[cells] = True
    return Mesh(kind, points[used], (np.cumsum(used, dtype=np.int32) - 1)[cells], precision=_PRECISION)
