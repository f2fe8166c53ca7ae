"""Refusing the slips in a drawing that would silently change the physics: thin voids, and lines that miss a wall."""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np
import shapely
from numpy import ndarray

from pfem.mesh.cad.polygons import Geometry, Lengths, is_thinner, point_in
from pfem.mesh.cad.shapes import PlacedError, place
from pfem.mesh.cad.welding import join_for

_SLENDER = 10  # a sliver is so many times as long as it is wide, and a part beside it is so many times as thick
_ENCLOSED = 0.75  # of its perimeter: a sliver has solids along both sides, and the inside of a corner has not
_WIDENING = 1.2  # a void that grows more when twice the width is allowed is a wedge, as where a pipe rests on a slab
_ALONG = 3  # times the gap: a shorter stretch beside a wall is only an end
_PARALLEL = 0.02  # the greatest slope of a line to a wall that it runs along
_LEAST_SAMPLES = 8  # along a line
_HALVINGS = 12  # in measuring a gap


class ShownArea(NamedTuple):
    label: str
    area: Geometry  # what shows of it


class Slip(NamedTuple):
    gap: float
    point: ndarray
    subject: str


class _Chords(NamedTuple):
    """The straight pieces of the edges of areas."""

    tree: shapely.STRtree
    owners: ndarray  # the number of the area of each


def _chords(areas: list[Geometry]) -> _Chords:
    polygons, area_numbers = shapely.get_parts(areas, return_index=True)
    rings, polygon_numbers = shapely.get_rings(polygons, return_index=True)
    points, ring_numbers = shapely.get_coordinates(rings, return_index=True)
    starts = np.flatnonzero(ring_numbers[:-1] == ring_numbers[1:])
    chords = shapely.linestrings(np.stack([points[starts], points[starts + 1]], axis=1))
    return _Chords(shapely.STRtree(chords), area_numbers[polygon_numbers[ring_numbers[starts]]])


def refuse_slivers(parts: list[ShownArea], declared: Geometry, lengths: Lengths) -> None:
    """Refuse slivers, but for voids within `declared`, which are meant."""
    error, (chords, owners) = lengths.chord_error, _chords([part.area for part in parts])
    solid = shapely.union_all([part.area for part in parts]).buffer(error, join_style="mitre")

    @cache
    def voids(width: float) -> shapely.STRtree:
        closed = solid.buffer(width / 2).buffer(-width / 2)
        pieces = shapely.get_parts(closed.difference(solid).difference(declared))
        return shapely.STRtree(pieces[shapely.area(pieces) > error**2])

    slips = []
    for void in voids(lengths.narrow).geometries:
        near = chords.query(void, "dwithin", 2 * error)
        if len(set(owners[near])) < 2:
            continue
        contacts, mean_width = defaultdict[int, float](float), 2 * void.area / void.length + 2 * error
        for owner, piece in zip(
            owners[near], void.buffer(2 * error).intersection(chords.geometries[near]), strict=True
        ):
            contacts[owner] += piece.length
        if sum(contacts.values()) < _ENCLOSED * void.length or void.length < 2 * _SLENDER * mean_width:
            continue
        gap = min(_greatest_width(void, lengths.narrow) + 2 * error, 2 * mean_width)
        wider = voids(2 * lengths.narrow)
        grown = shapely.length(wider.geometries[wider.query(void, "intersects")]).max(initial=0)
        sides = [parts[n] for n in sorted(contacts, key=lambda n: -contacts[n]) if contacts[n] > _ALONG * gap]
        is_wedge = gap > lengths.narrow / 3 and grown > _WIDENING * void.length
        if len(sides) > 1 and not is_wedge and not all(is_thinner(side.area, _SLENDER * gap) for side in sides):
            slips.append(Slip(gap, point_in(void), f"{sides[0].label} and {sides[1].label}"))
    _refuse(
        slips,
        "a void {gap:.2g} wide lies between {subject} at {place}, and nothing would flow across it.",
        "If it is meant, draw it on a layer in mesh.holes.",
    )


def _greatest_width(area: Geometry, limit: float) -> float:
    low, high = 2 * area.area / area.length, limit
    for _ in range(_HALVINGS):
        middle = (low * high) ** 0.5
        low, high = (low, middle) if is_thinner(area, middle) else (middle, high)
    return high


class ShownEdges:
    """The edges of what shows of a drawing."""

    def __init__(self, areas: list[Geometry], lengths: Lengths) -> None:
        self._tree, self._lengths = _chords(areas).tree, lengths

    def _distances(self, line: Geometry) -> tuple[ndarray, ndarray]:
        """Return equally spaced points of a line, and the distance of each from the walls, which is 0 on them."""
        shares = np.linspace(0, 1, _LEAST_SAMPLES + int(2 * line.length / self._lengths.narrow))
        points = shapely.line_interpolate_point(line, shares, normalized=True)
        distances = self._tree.query_nearest(points, return_distance=True, all_matches=False)[1]
        return shapely.get_coordinates(points), distances * (distances > 2 * self._lengths.chord_error)

    def run_along(self, line: Geometry) -> bool:
        return not self._distances(line)[1].any()

    def refuse_misses(self, lines: list[tuple[str, Geometry]]) -> None:
        """Refuse each of these labelled lines that just misses the walls."""
        slips, narrow = [], self._lengths.narrow
        for label, line in lines:
            points, distances = self._distances(line)
            step, is_near = line.length / (len(points) - 1), (distances > 0) & (distances <= narrow)
            is_level = is_near & (np.abs(np.gradient(distances)) <= _PARALLEL * step)
            if distances.max() <= min(narrow, line.length / _ALONG) and is_near.mean() > 0.5:
                is_level = is_near
            elif is_level.sum() < max(is_near.sum() / 2, narrow / step):
                continue
            worst = (distances * is_level).argmax()
            slips.append(Slip(distances[worst], points[worst], label))
        _refuse(
            slips,
            "a line on {subject} misses its wall by {gap:.2g} at {place}, so the wall would lack its condition.",
            "If the layer is no part of the model, list it in mesh.ignore.",
        )


def _refuse(slips: list[Slip], cause: str, alternative: str) -> None:
    if not slips:
        return
    worst = max(slips, key=lambda slip: slip.gap)
    others = f" There are {len(slips):,} such places, and this is the widest." * (len(slips) > 1)
    raise PlacedError(
        f"{cause.format(gap=worst.gap, subject=worst.subject, place=place(worst.point))}{others} Mend the drawing, or "
        f"set mesh.join = {join_for(worst.gap)} to close it. {alternative} `pfem check --report` marks each place.",
        *(slip.point for slip in slips),
    )
