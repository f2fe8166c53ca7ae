"""Which outlines and fills of a drawing are regions and which are holes, and the order in which they are laid."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely

from pfem.mesh.cad.curves import Curve, Curves
from pfem.mesh.cad.dxf import Drawn
from pfem.mesh.cad.polygons import Geometry, Lengths, geometry_of, is_thinner, point_in, polygon_of
from pfem.mesh.cad.shapes import LaidShape, Outline, PlacedError, Trim, check_outline, place
from pfem.mesh.cad.survey import Survey

_MOSTLY = 0.5  # of an area
_ALIKE = 0.01  # of an area: an outline that differs less from an island draws it


class LayerArea(NamedTuple):
    """An outline or a fill."""

    layer: str
    laid: LaidShape
    area: Geometry

    @classmethod
    def of(cls, drawn: Drawn, loop: Curves, lengths: Lengths, islands: tuple[Curves, ...] = ()) -> "LayerArea":
        region, boundary = (None, drawn.layer) if drawn.is_hole else (drawn.layer, None)
        trim = Trim(drawn.trim.windows, drawn.trim.cutouts + islands)
        laid = LaidShape(Outline(loop), f"layer '{drawn.layer}'", region, boundary, trim=trim, is_from_file=True)
        return cls(drawn.layer, laid, geometry_of(laid, lengths))

    @property
    def loop(self) -> Curves:
        assert isinstance(self.laid.shape, Outline)
        return self.laid.shape.anticlockwise()


def fills_of(drawn: Drawn, lengths: Lengths) -> list[LayerArea]:
    """Return each filled area of a hatch with its islands, which the nesting of the paths decides, as in CAD."""
    polygons = np.array([polygon_of(loop, lengths) for loop in drawn.chains])
    parents = _parents(polygons, lengths)
    depths, islands = {-1: -1}, defaultdict[int, list[Curves]](list)
    for number in np.argsort(-shapely.area(polygons)).tolist():
        depths[number] = depths[parents[number]] + 1
        islands[parents[number]] += [drawn.chains[number]] * (drawn.island_style != 2)
    filled = [n for n in range(len(polygons)) if (depths[n] if drawn.island_style else depths[n] % 2) == 0]
    return [LayerArea.of(drawn, drawn.chains[n], lengths, tuple(islands[n])) for n in filled]


def _parents(areas: np.ndarray, lengths: Lengths) -> list[int]:
    """Return, for each area, the smallest of those that are larger and hold it, or else -1."""
    sizes, parents = shapely.area(areas), [-1] * len(areas)
    outer, inner = shapely.STRtree(areas).query(shapely.buffer(areas, 2 * lengths.chord_error), "covers")
    for place_in_order in np.argsort(-sizes[outer], kind="stable"):
        if sizes[outer[place_in_order]] > sizes[inner[place_in_order]]:
            parents[inner[place_in_order]] = int(outer[place_in_order])
    return parents


class _ByLayer:
    def __init__(self, areas: list[LayerArea]) -> None:
        self._areas, self._tree = areas, shapely.STRtree([each.area for each in areas])

    def near(self, given: LayerArea) -> list[LayerArea]:
        """Return the areas of the same layer whose boxes meet its box."""
        return [self._areas[n] for n in self._tree.query(given.area) if self._areas[n].layer == given.layer]


def laid_in_order(
    outlines: list[LayerArea], fills: list[LayerArea], lengths: Lengths, survey: Survey
) -> list[LaidShape]:
    """Lay the smaller over the larger, and a fill over an outline of the same size."""
    by_layer = _ByLayer(outlines)
    kept = [fill for fill in fills if not _is_outlined(fill, by_layer.near(fill), lengths)]
    sized = [(each.area.area, each) for each in _regions_and_holes(outlines, _ByLayer(fills), lengths, survey)]
    sized += [(each.area.area - lengths.reach * each.area.length / 2, each) for each in kept]
    for each in kept:
        check_outline(each.laid)
    return [each.laid for _, each in sorted(sized, key=lambda pair: -pair[0])]


def _is_outlined(fill: LayerArea, outlines: list[LayerArea], lengths: Lengths) -> bool:
    """Return whether outlines already draw a fill. A hatch is often a little off, as it stays when they are moved."""
    if not outlines:
        return False
    whole = polygon_of(fill.loop, lengths).buffer(lengths.narrow, join_style="mitre")
    rest = fill.area.difference(shapely.union_all([each.area for each in outlines if whole.covers(each.area)]))
    return rest.area < _MOSTLY * fill.area.area and is_thinner(rest, lengths.narrow)


def _regions_and_holes(outlines: list[LayerArea], fills: _ByLayer, lengths: Lengths, survey: Survey) -> list[LayerArea]:
    """Return one meaning for each outline, however many layers draw it."""
    alike: dict[tuple[frozenset[Curve], Trim], dict[str, LayerArea]] = defaultdict(dict)
    for each in sorted(outlines, key=lambda each: -each.area.area):
        alike[frozenset(each.loop), each.laid.trim].setdefault(each.layer, each)
    groups = [list(group.values()) for group in alike.values()]
    meanings: list[LayerArea] = []
    for group, number in zip(groups, _parents(np.array([g[0].area for g in groups]), lengths), strict=True):
        parent = meanings[number] if number >= 0 else None
        holes = [each for each in group if each.laid.region is None]
        claims = holes or [each for each in group if not _is_bore(each, parent, fills.near(each), lengths, survey)]
        if len(claims) > 1:
            point = np.array(claims[0].loop[0].points[0])
            raise PlacedError(
                f"the layers '{claims[0].layer}' and '{claims[1].layer}' have the same outline, through "
                f"{place(point)}, so what fills it is not known. Delete it from one of them.",
                point,
            )
        void = replace(group[0].laid, region=None)
        meanings.append(claims[0] if claims else group[0]._replace(laid=void))
    return meanings


def _is_bore(
    outline: LayerArea, parent: LayerArea | None, fills: list[LayerArea], lengths: Lengths, survey: Survey
) -> bool:
    """Return whether an outline bounds its layer from the inside, as the inner circle of a tube does."""
    area = outline.area
    if sum(fill.area.intersection(area).area for fill in fills) > _MOSTLY * area.area:
        return False
    islands = (polygon_of(island, lengths) for fill in fills for island in fill.laid.trim.cutouts)
    if any(island.symmetric_difference(area).area < _ALIKE * area.area for island in islands):
        return True
    if parent is None or parent.laid.region != outline.layer:
        return False
    if set(parent.loop).isdisjoint(outline.loop):
        return True
    survey.remark(
        f"An outline on {outline.laid.label} shares a side with one round it, and is filled. "
        "If it is a notch, move it to a layer in mesh.holes.",
        point_in(area),
    )
    return False
