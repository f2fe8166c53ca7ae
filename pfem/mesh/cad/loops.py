"""Finding the outlines that welded curves make, and those that failed to close."""

from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np

from pfem.mesh.cad.curves import XY, Curve, Curves, flattened, signed_area
from pfem.mesh.cad.shapes import PlacedError, place
from pfem.mesh.cad.welding import encloses_nothing, join_for

_BREAK = 0.02  # of the size of a layer's open lines: loose ends as near as this were meant to meet


def in_order(chain: Curves) -> Curves:
    """Put one entity's curves head to tail, if they close. Arcs come anticlockwise, however they were drawn."""
    for first in (*chain[:1], *(curve.reversed() for curve in chain[:1])):
        loop, rest = [first], list(chain[1:])
        while rest and (following := next((c for c in rest if loop[-1].points[-1] in _ends(c)), None)):
            rest.remove(following)
            loop.append(following if following.points[0] == loop[-1].points[-1] else following.reversed())
        if not rest and loop[-1].points[-1] == first.points[0] and not encloses_nothing(tuple(loop)):
            return tuple(loop)
    return ()


def length_of(curves: list[Curve]) -> float:
    return sum(abs(complex(*curve.points[-1]) - complex(*curve.points[0])) for curve in curves)


def _ends(curve: Curve) -> tuple[XY, XY]:
    return curve.points[0], curve.points[-1]


def loops_and_rest(curves: list[Curve]) -> tuple[list[Curves], list[Curve]]:
    """Return the smallest areas that pieces enclose, found by always turning left, and the pieces that bound none."""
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


def refuse_open(layer: str, stray: list[Curve], corners: set[XY], may_turn: bool = False) -> None:
    """Refuse lines whose loose ends nearly meet, or that turn back, as an outline that failed to close."""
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
            is_near = other != end and distance < _BREAK * size
            if (turns_back and (is_near or not may_turn)) if is_far_end else (is_near and end not in corners):
                gaps.append((distance, end, other))
        if turns_back and not may_turn:
            gaps.append((np.inf, end, chain[-1].points[-1]))
    if gaps:
        distance, end, other = min(gaps)
        join = f", set mesh.join = {join_for(distance)}" * bool(distance < _BREAK * size)
        raise PlacedError(
            f"an outline on layer '{layer}' is open between {place(np.array(end))} and {place(np.array(other))}. "
            f"Close it on that layer{join} or, if the layer is no part of the model, list it in mesh.ignore.",
            np.array(end),
            np.array(other),
        )
