"""What the curves of a drawing mean: closed outlines are regions or holes, and open lines are boundaries."""

from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np

from pfem.errors import InputError, suggest
from pfem.geometry.curves import XY, Curve, Curves, flattened, signed_area, weld
from pfem.geometry.dxf import read_layers
from pfem.geometry.job import GeometryFile
from pfem.geometry.shapes import LaidShape, Outline, Polyline, place

ROUNDING = 2e-5  # of the extent: a tenth of the thinnest layer that is promised, and five digits in a coordinate
_MOSTLY_BOUNDARY = 0.1  # the share of a boundary line that may overshoot the outlines
_BREAK = 0.02  # of the size of a layer's open lines: loose ends as near as this were meant to meet


def shapes_in_drawing(file: GeometryFile) -> tuple[list[LaidShape], list[str]]:
    """Outlines with the smaller over the larger, then open lines; and notes for the user."""
    drawing = read_layers(file)
    notes, holes = drawing.notes, {name.casefold() for name in file.holes}
    for name in file.holes:
        if name.casefold() not in map(str.casefold, drawing.chains):
            raise InputError(
                f"mesh.holes names '{name}', and no such layer has a curve. {suggest(name, drawing.chains)}"
            )
    given = [(layer, chain) for layer, chains in drawing.chains.items() for chain in chains]
    if not given:
        raise InputError("it has no curves in model space. Draw each material as a closed outline on its own layer.")
    extent = np.ptp([point for _, chain in given for curve in chain for point in curve.points], axis=0).max()
    chains, moved = weld([chain for _, chain in given], ROUNDING * extent or 1.0)
    if moved > 1e-4 * ROUNDING * extent:
        notes.append(f"Ends and sides that missed each other by up to {moved:.2g} were joined.")
    loops, loose = [], defaultdict[str, list[Curve]](list)
    for (layer, _), chain in zip(given, chains, strict=True):
        if closed := _in_order(chain):
            loops.append((layer, closed))
        else:
            loose[layer] += chain
    lines = {}
    for layer, curves in loose.items():
        found, lines[layer] = _loops_and_rest(curves)
        loops += [(layer, loop) for loop in found]
    drawn = {way for _, loop in loops for curve in loop for way in (curve, curve.reversed())}
    corners = {curve.points[0] for curve in drawn}
    for layer, curves in lines.items():
        if stray := [curve for curve in curves if curve not in drawn]:
            _refuse_open(layer, stray, corners)
            if _length(stray) > _MOSTLY_BOUNDARY * _length(curves):
                _refuse_open(layer, curves, corners)  # an outline that runs partly along others
            if layer.casefold() not in holes:
                notes.append(
                    f"Layer '{layer}' has open lines off the outlines, as from {place(np.array(stray[0].points[0]))}. "
                    "They enclose nothing, and are no barrier."
                )
    shapes = _outlines(loops, holes, notes)
    if not any(laid.region is not None for laid in shapes):
        raise InputError("it has no closed outline that is not a hole. Draw each material as one, on its own layer.")
    return shapes + [
        LaidShape(Polyline((curve,)), f"layer '{layer}'", boundary=layer, is_mark=layer.casefold() not in holes)
        for layer, curves in lines.items()
        for curve in curves
    ], notes


def _in_order(chain: Curves) -> Curves:
    """The curves of one entity head to tail, if they close. Arcs come anticlockwise, whichever way they were drawn."""
    for first in (*chain[:1], *(curve.reversed() for curve in chain[:1])):
        loop, rest = [first], list(chain[1:])
        while rest and (following := next((c for c in rest if loop[-1].points[-1] in _ends(c)), None)):
            rest.remove(following)
            loop.append(following if following.points[0] == loop[-1].points[-1] else following.reversed())
        if not rest and loop[-1].points[-1] == first.points[0] and set(loop) != {c.reversed() for c in loop}:
            return tuple(loop)
    return ()


def _length(curves: list[Curve]) -> float:
    return sum(abs(complex(*curve.points[-1]) - complex(*curve.points[0])) for curve in curves)


def _ends(curve: Curve) -> tuple[XY, XY]:
    return curve.points[0], curve.points[-1]


def _loops_and_rest(curves: list[Curve]) -> tuple[list[Curves], list[Curve]]:
    """The smallest areas that pieces enclose, found by always turning left, and the pieces that bound none."""
    distinct = list(dict.fromkeys(min(curve, curve.reversed(), key=lambda way: way.points) for curve in curves))
    leaving: dict[XY, list[Curve]] = defaultdict(list)
    for curve in distinct:
        for way in (curve, curve.reversed()):
            leaving[way.points[0]].append(way)
    following: dict[Curve, Curve] = {}
    for ways in leaving.values():
        ways.sort(key=lambda way: np.angle((way.at(np.array([1e-3]))[0] - way.points[0]) @ [1, 1j]))
        following |= {way.reversed(): before for before, way in pairwise([ways[-1], *ways])}
    loops = []
    while following:
        way, walk, visited = next(iter(following)), list[Curve](), dict[XY, int]()
        while way in following:
            visited[way.points[0]] = len(walk)
            walk.append(way)
            if way.points[-1] in visited:
                start = visited[way.points[-1]]
                loop, walk = tuple(walk[start:]), walk[:start]
                for curve in loop:
                    del visited[curve.points[0]]
                if loop[0] != loop[-1].reversed():
                    loops.append(loop)
            way = following.pop(way)
    # Each area is walked anticlockwise, and the outside of each cluster clockwise. One that crosses itself has no sign.
    kept = [loop for loop in loops if signed_area(loop) >= 0]
    used = {way for loop in kept for curve in loop for way in (curve, curve.reversed())}
    return kept, [curve for curve in distinct if curve not in used]


def _refuse_open(layer: str, stray: list[Curve], corners: set[XY]) -> None:
    """Lines that turn back on themselves, or whose loose ends nearly meet, are an outline that failed to close."""
    at_end: dict[XY, list[Curve]] = defaultdict(list)
    for curve in stray:
        for way in (curve, curve.reversed()):
            at_end[way.points[0]].append(way)
    ends = [point for point, count in Counter(end for c in stray for end in _ends(c)).items() if count == 1]
    size, gaps = np.ptp(list(at_end), axis=0).max(), []
    for end in ends:
        chain = list(at_end[end])
        while len(ways := at_end[chain[-1].points[-1]]) == 2:
            chain.append(ways[ways[0] == chain[-1].reversed()])
        steps = np.diff(flattened(tuple(chain)) @ [1, 1j])
        turns_back = abs(np.angle(steps[1:] / steps[:-1]).sum()) > 0.9 * np.pi
        for other in ends:
            distance, is_far_end = abs(complex(*other) - complex(*end)), other == chain[-1].points[-1]
            is_break = other != end and not is_far_end and distance < _BREAK * size and end not in corners
            if is_break or (turns_back and is_far_end):
                gaps.append((distance, end, other))
        if turns_back:
            gaps.append((np.inf, end, chain[-1].points[-1]))
    if gaps:
        _, end, other = min(gaps)
        raise InputError(
            f"an outline on layer '{layer}' is open between {place(np.array(end))} and {place(np.array(other))}. "
            f"Close it on that layer or, if the layer is no part of the model, list it in mesh.ignore."
        )


def _outlines(loops: list[tuple[str, Curves]], holes: set[str], notes: list[str]) -> list[LaidShape]:
    by_curves: dict[frozenset[Curve], tuple[str, Curves]] = {}
    for layer, loop in sorted(loops, key=lambda pair: pair[0].casefold() not in holes):
        other, _ = by_curves.setdefault(frozenset(Outline(loop).anticlockwise()), (layer, loop))
        if other != layer and (other.casefold() in holes) == (layer.casefold() in holes):
            raise InputError(
                f"the layers '{other}' and '{layer}' have the same outline, through "
                f"{place(np.array(loop[0].points[0]))}, so what fills it is not known. Delete it from one of them."
            )
    ordered = sorted(by_curves.values(), key=lambda pair: -abs(signed_area(pair[1])))
    shapes = [
        LaidShape(Outline(loop), f"layer '{layer}'", *((None, layer) if layer.casefold() in holes else (layer, None)))
        for layer, loop in ordered
    ]
    notes += _nested_notes(shapes)
    return shapes


def _nested_notes(shapes: list[LaidShape]) -> list[str]:
    """A ring is often drawn as two outlines on one layer."""
    boxes, notes = np.array([laid.shape.bounds for laid in shapes]), {}
    for number, laid in enumerate(shapes):
        inside = (boxes[:number, :, 0] < boxes[number, :, 0]) & (boxes[:number, :, 1] > boxes[number, :, 1])
        around = [other for other in np.flatnonzero(inside.all(axis=1)) if _encloses(shapes[other], laid)]
        if around and laid.region is not None and shapes[around[-1]].region == laid.region:
            notes[laid.region] = (
                f"An outline on {laid.label} lies inside another, near {place(boxes[number].mean(axis=1))}, and is "
                "filled. If it is a hole, move it to a layer in mesh.holes."
            )
    return list(notes.values())


def _encloses(outer: LaidShape, inner: LaidShape) -> bool:
    assert isinstance(outer.shape, Outline) and isinstance(inner.shape, Outline)
    arms = (flattened(outer.shape.curves) - inner.shape.curves[0].at(np.array([0.37]))) @ [1, 1j]
    return bool(abs(np.angle(arms[1:] * arms[:-1].conj()).sum()) > np.pi)
