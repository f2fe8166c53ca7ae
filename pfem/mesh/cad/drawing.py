"""What a drawing means: closed outlines and fills are regions or holes, and open lines are boundaries."""

from collections import defaultdict
from functools import partial
from math import dist
from typing import NamedTuple

import numpy as np
import shapely

from pfem.errors import InputError
from pfem.mesh.cad.curves import Curve, flattened
from pfem.mesh.cad.dxf import Drawn, read_drawn
from pfem.mesh.cad.job import GeometryFile
from pfem.mesh.cad.loops import in_order, length_of, loops_and_rest, refuse_open
from pfem.mesh.cad.polygons import Geometry, Lengths, geometry_of, is_thinner, line_of, point_in, polygon_of, uncovered
from pfem.mesh.cad.regions import LayerArea, fills_of, laid_in_order
from pfem.mesh.cad.shapes import LaidShape, Outline, PlacedError, Polyline, check_outline, too_thin
from pfem.mesh.cad.slivers import ShownArea, ShownEdges, refuse_slivers
from pfem.mesh.cad.survey import Survey
from pfem.mesh.cad.welding import encloses_nothing, weld, welded

_ROUNDING = 2e-5  # of the extent: a tenth of the thinnest layer that is promised, and five digits in a coordinate
_UNSAID = 2e-9  # of the extent: a smaller move is not worth a note
_MOSTLY_BOUNDARY = 0.1  # the share of a boundary line that may overshoot the outlines


class DrawingShapes(NamedTuple):
    shapes: list[LaidShape]  # areas in the order in which they are laid, then open lines
    join: float
    notes: list[str]


class _Traced(NamedTuple):
    """What the curves of a drawing make once they are welded."""

    outlines: list[LayerArea]
    lines: list[LaidShape]
    lost: list[LayerArea]  # the entities of which welding leaves nothing
    moved: float  # the farthest that it moved a point


def shapes_in_drawing(file: GeometryFile, join: float | None) -> DrawingShapes:
    survey = Survey()
    drawn = read_drawn(file, survey)
    lengths = _lengths(drawn, join)
    return DrawingShapes(_shapes(drawn, file.blocks, lengths, survey), lengths.reach, survey.facts + survey.remarks)


def survey_of(file: GeometryFile, join: float | None) -> Survey:
    """Return the lines of a drawing, with the places of its notes and of the fault for which it is refused."""
    survey = Survey()
    try:
        drawn = read_drawn(file, survey)
        lengths = _lengths(drawn, join)
        for each in drawn:
            lines = shapely.get_parts([line_of(chain, each.trim, lengths) for chain in each.chains])
            survey.lines[each.layer] += map(shapely.get_coordinates, lines)
        _shapes(drawn, file.blocks, lengths, survey)
    except PlacedError as error:
        for point in error.points:
            survey.remark(f"Refused: {error}", point)
    return survey


def _lengths(drawn: list[Drawn], join: float | None) -> Lengths:
    boxes = [LaidShape(Polyline(chain), "", trim=each.trim).bounds for each in drawn for chain in each.chains]
    corners = [corner for box in boxes if (box[:, 0] <= box[:, 1]).all() for corner in box.T]
    if not corners or not (extent := float(np.ptp(corners, axis=0).max())):
        raise InputError("it has no curves in model space. Draw each material as a closed outline on its own layer.")
    return Lengths(extent, max(join or _ROUNDING * extent, _UNSAID * extent))


def _shapes(drawn: list[Drawn], blocks: tuple[LaidShape, ...], lengths: Lengths, survey: Survey) -> list[LaidShape]:
    outlines, lines, lost, moved = _traced([each for each in drawn if not each.is_filled], lengths)
    fills = [fill for each in drawn if each.is_filled for fill in fills_of(each, lengths)]
    lost += [each for each in outlines + fills if is_thinner(each.area, lengths.reach)]
    outlines, fills = ([e for e in areas if not is_thinner(e.area, lengths.reach)] for areas in (outlines, fills))
    _tell_of_lost(lost, {each.layer for each in outlines + fills} | {str(laid.boundary) for laid in lines}, survey)
    areas = laid_in_order(outlines, fills, lengths, survey)
    if not any(laid.region is not None for laid in areas):
        _refuse_open_lines(lines, lines, [], [], lengths)
        raise InputError("it has no closed outline that is not a hole. Draw each material as one, on its own layer.")
    # Fills are welded only now, so that a hatch which repeats its outline moves nothing.
    shapes, moved_later = welded(areas + lines, lengths.reach)
    if max(moved, moved_later) > _UNSAID * lengths.extent:
        survey.facts.append(
            f"Ends and sides that missed each other by up to {max(moved, moved_later):.2g} were joined."
        )
    return _checked(shapes[: len(areas)], shapes[len(areas) :], blocks, lengths, survey)


def _traced(drawn: list[Drawn], lengths: Lengths) -> _Traced:
    def is_closed(each: Drawn) -> bool:
        return dist(each.chains[0][0].points[0], each.chains[0][-1].points[-1]) <= lengths.reach

    # Outlines come first, so that lines are moved onto them.
    drawn = sorted(drawn, key=lambda each: not is_closed(each))
    chains, moved = weld([each.chains[0] for each in drawn], lengths.reach)
    outlines, lost, loose = [], [], defaultdict[Drawn, list[Curve]](list)
    for each, chain in zip(drawn, chains, strict=True):
        if loop := in_order(chain):
            outlines.append(LayerArea.of(each, loop, lengths))
        elif not chain or (is_closed(each) and polygon_of(each.chains[0], lengths).area and encloses_nothing(chain)):
            lost.append(LayerArea.of(each, each.chains[0], lengths))
        else:
            loose[each._replace(chains=())] += chain
    lines = []
    for group, curves in loose.items():
        loops, rest = loops_and_rest(curves)
        outlines += [LayerArea.of(group, loop, lengths) for loop in loops]
        line = partial(LaidShape, label=f"layer '{group.layer}'", boundary=group.layer, is_from_file=True)
        lines += [line(Polyline((curve,)), is_mark=not group.is_hole, trim=group.trim) for curve in rest]
    for outline in outlines:
        check_outline(outline.laid)
    return _Traced(outlines, [laid for laid in lines if geometry_of(laid, lengths).length], lost, moved)


def _tell_of_lost(lost: list[LayerArea], layers_left: set[str], survey: Survey) -> None:
    """Refuse a material that would vanish whole. What a clip hides is not drawn, and needs no word."""
    for each in lost:
        point = flattened(each.loop)[0]
        if each.area.area and each.layer not in layers_left:
            raise too_thin(each.laid.label, point)
        if each.area.area or not any(each.laid.trim):
            survey.remark(f"Layer '{each.layer}' has a shape that is thinner than mesh.join, and was left out.", point)


def _checked(
    areas: list[LaidShape], lines: list[LaidShape], blocks: tuple[LaidShape, ...], lengths: Lengths, survey: Survey
) -> list[LaidShape]:
    """Return the shapes that show, once the drawing has been searched for slips."""
    whole = [geometry_of(laid, lengths) for laid in areas]
    shown, kept, parts = uncovered(whole), [], []
    for laid, area, visible in zip(areas, whole, shown, strict=True):
        is_covered = is_thinner(visible, 2 * lengths.chord_error)
        if laid.region is not None and is_covered:
            survey.remark(f"An area on {laid.label} is covered by others, and was left out.", point_in(area))
            continue
        kept.append(laid)
        if laid.region is not None:
            parts.append(ShownArea(laid.label, visible))
        elif laid.boundary is None and not is_covered:
            survey.remark(f"An outline on {laid.label} lies inside another of it, and is a hole.", point_in(visible))
    if not parts:
        raise InputError("its holes cover every region. Check the layers in mesh.holes.")
    # A stray line far from the model must not make its gaps count as narrow.
    box = shapely.total_bounds([part.area for part in parts]).reshape(2, 2)
    lengths = lengths._replace(extent=float(np.ptp(box, axis=0).max()))
    walls, materials = ShownEdges(shown, lengths), {laid.region for laid in areas}
    stray = {laid: line for laid in lines if not walls.run_along(line := geometry_of(laid, lengths))}
    walls.refuse_misses([(k.label, line) for k, line in stray.items() if k.is_mark and k.boundary not in materials])
    _refuse_open_lines(lines, list(stray), areas, parts, lengths)
    holes = {laid: area for laid, area in zip(areas, whole, strict=True) if laid.boundary is not None}
    slits = {laid: geometry_of(laid, lengths).buffer(lengths.narrow) for laid in lines if not laid.is_mark}
    declared = [*holes.values(), *slits.values(), *(_box_round(laid, lengths) for laid in blocks)]
    refuse_slivers(parts, shapely.union_all(declared), lengths)
    solids = shapely.STRtree([part.area for part in parts])
    for laid, geometry in (holes | stray).items():
        if not solids.query(geometry, "dwithin", lengths.reach).size:
            survey.remark(f"A shape on {laid.label} lies outside every region.", point_in(geometry))
        elif laid.is_mark:
            text = f"Open lines on {laid.label} lie off the outlines. They enclose nothing, and are no barrier."
            survey.remark(text, geometry.interpolate(0.5, normalized=True).coords[0])
    return kept + lines


def _box_round(block: LaidShape, lengths: Lengths) -> Geometry:
    low, high = block.bounds.T
    return shapely.box(*low - lengths.narrow, *high + lengths.narrow)


def _curves(shapes: list[LaidShape]) -> list[Curve]:
    return [curve for laid in shapes if isinstance(laid.shape, Outline | Polyline) for curve in laid.shape.curves]


def _refuse_open_lines(
    lines: list[LaidShape], stray: list[LaidShape], areas: list[LaidShape], parts: list[ShownArea], lengths: Lengths
) -> None:
    """Refuse the lines off the outlines that look like an outline which failed to close."""
    corners = {curve.points[0] for curve in _curves(areas)}
    for layer, label in {str(laid.boundary): laid.label for laid in stray}.items():
        off, every = ([laid for laid in group if laid.boundary == layer] for group in (stray, lines))
        # A line within its own material is often a symbol for it, such as the zigzag of insulation.
        material = shapely.union_all([part.area for part in parts if part.label == label]).buffer(lengths.reach)
        is_symbol = all(material.covers(geometry_of(laid, lengths)) for laid in off)
        refuse_open(layer, _curves(off), corners, is_symbol)
        if length_of(_curves(off)) > _MOSTLY_BOUNDARY * length_of(_curves(every)):
            refuse_open(layer, _curves(every), corners, is_symbol)  # an outline that runs partly along others
