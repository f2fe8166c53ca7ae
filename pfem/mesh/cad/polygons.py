"""The shapes of a drawing as fine polygons, to tell what lies in what. The mesh follows the true curves."""

from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy import ndarray

from pfem.mesh.cad.curves import Curves, flattened
from pfem.mesh.cad.shapes import LaidShape, Outline, Polyline, Trim

Geometry = Any  # of shapely
_NARROW = 2e-3  # of the extent: a gap that is narrower may be a slip of the hand
_FINEST = 1e-8  # of the extent: chords follow a curve no closer


class Lengths(NamedTuple):
    """The lengths by which a drawing is judged."""

    extent: float
    reach: float  # what is nearer is joined

    @property
    def narrow(self) -> float:
        return max(_NARROW * self.extent, 2 * self.reach)

    @property
    def chord_error(self) -> float:
        return max(min(self.reach, _NARROW * self.extent / 100) / 4, _FINEST * self.extent)


def polygon_of(loop: Curves, lengths: Lengths) -> Geometry:
    points = flattened(loop, lengths.chord_error)
    polygon = shapely.Polygon(points if len(points) > 3 else None)
    return polygon if polygon.is_valid else shapely.make_valid(polygon).buffer(0)


def trimmed(geometry: Geometry, trim: Trim, lengths: Lengths) -> Geometry:
    for window in trim.windows:
        geometry = geometry.intersection(polygon_of(window, lengths))
    if trim.cutouts:
        geometry = geometry.difference(shapely.union_all([polygon_of(cutout, lengths) for cutout in trim.cutouts]))
    return geometry


def line_of(chain: Curves, trim: Trim, lengths: Lengths) -> Geometry:
    return trimmed(shapely.LineString(flattened(chain, lengths.chord_error)), trim, lengths)


def geometry_of(laid: LaidShape, lengths: Lengths) -> Geometry:
    if isinstance(laid.shape, Polyline):
        return line_of(laid.shape.curves, laid.trim, lengths)
    assert isinstance(laid.shape, Outline)
    area = trimmed(polygon_of(laid.shape.curves, lengths), laid.trim, lengths)
    return area.buffer(0) if any(laid.trim) else area  # a trim that only touches the shape leaves lines


def is_thinner(area: Geometry, width: float) -> bool:
    return bool(area.area <= width * area.length and area.buffer(-width / 2).is_empty)


def point_in(geometry: Geometry) -> ndarray:
    return np.array(geometry.representative_point().coords[0])


def uncovered(areas: list[Geometry]) -> list[Geometry]:
    """Return what shows of each area, when later ones cover earlier ones."""
    tree, shown = shapely.STRtree(areas), []
    for number, area in enumerate(areas):
        over = tree.query(area, "intersects")
        shown.append(area.difference(shapely.union_all(tree.geometries[over[over > number]])).buffer(0))
    return shown
