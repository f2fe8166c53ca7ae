"""The curves of one DXF entity, in its own coordinates."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from ezdxf.entities.boundary_paths import ArcEdge, EllipseEdge, LineEdge, PolylinePath
from ezdxf.lldxf.const import BOUNDARY_PATH_TEXTBOX
from ezdxf.math import fit_points_to_cad_cv
from numpy import ndarray

from pfem.mesh.cad.curves import FIT_DEGREE, Curve, fitted

_WHOLE_TURN = 4e-3  # radians: an ellipse that is as near to a turn is whole, even if 2π is written as 6.28
_WHOLE_CIRCLE = 1e-3  # degrees: likewise for an arc
_LONGEST_ARC = 1.5 * np.pi  # three points fix a longer one badly
_LONGEST_FIT = 1.6  # radians of an ellipse
_SHARPEST_MITRE = -0.99  # the cosine of the turn at a corner of a wide polyline
_LEAST_BULGE = 1e-9  # less is rounding
_CLOSED = 1e-6  # of its size: a hatch's path that returns as near to its start has closed


class Stroke(NamedTuple):
    """A `Curve` whose points (n, 3) have a height."""

    points: ndarray
    is_arc: bool = False

    def reversed(self) -> "Stroke":
        return Stroke(self.points[::-1], self.is_arc)


class Figure2D(NamedTuple):
    """One chain of strokes, or the loops round a filled area."""

    chains: list[list[Stroke]]
    is_filled: bool = False
    island_style: int = 0  # as in DXF: 0 fills every other depth, 1 only the outermost, and 2 ignores islands


class _Segment(NamedTuple):
    """A part of a polyline. Points in its plane are complex numbers."""

    start: complex
    end: complex
    bulge: float = 0  # the tangent of a quarter of the angle of its arc
    start_width: float = 0
    end_width: float = 0

    @property
    def left(self) -> complex:
        return 1j * (self.end - self.start) / abs(self.end - self.start)


def own_axes(entity: Any) -> ndarray:
    """Return the matrix that takes a row (x, y, z, 1) of the entity's figures to its block."""
    kind, matrix = entity.dxftype(), np.eye(4)
    if kind not in ("LINE", "ELLIPSE", "SPLINE") and not (kind == "POLYLINE" and entity.is_3d_polyline):
        axes = entity.ocs()
        matrix[:3, :3] = [axes.ux.xyz, axes.uy.xyz, axes.uz.xyz]
    return matrix


def figures_of(entity: Any) -> list[Figure2D] | None:
    """Return the figures, or None if it is no curve or fill. Heights that are the same all over are left at 0."""
    dxf = entity.dxf
    match entity.dxftype():
        case "LINE":
            chain = [Stroke(np.array([dxf.start.xyz, dxf.end.xyz]))]
        case "CIRCLE":
            chain = _arc(_flat(dxf.center), abs(dxf.radius), 0, 360)
        case "ARC":
            chain = _arc(_flat(dxf.center), abs(dxf.radius), dxf.start_angle, dxf.end_angle)
        case "ELLIPSE":
            chain = _ellipse(entity.construction_tool(), dxf.start_param, dxf.end_param)
        case "SPLINE":
            tangents = dxf.get("start_tangent"), dxf.get("end_tangent")
            chain = _spline(entity, dxf.degree, entity.knots, tangents, entity.closed)
        case "LWPOLYLINE":
            rows = np.array(entity.get_points("xybse")).reshape(-1, 5)
            if not rows[:, 3:].any():
                rows[:, 3:] = dxf.const_width
            return _polyline(rows, entity.closed)
        case "POLYLINE" if entity.is_2d_polyline or entity.is_3d_polyline:
            return _old_polyline(entity)
        case "HATCH" | "MPOLYGON":
            # The box round a label only keeps the pattern clear of the text.
            paths = [path for path in entity.paths if not path.path_type_flags & BOUNDARY_PATH_TEXTBOX]
            style = dxf.hatch_style if entity.dxftype() == "HATCH" else 0
            return [Figure2D([loop for path in paths for loop in _hatch_loops(path)], True, style)]
        case "SOLID" | "TRACE":
            return [
                Figure2D([_bridged([_through(_flat(corner), _flat(corner)) for corner in entity.vertices()])], True)
            ]
        case _:
            return None
    return [Figure2D([chain])]


def _flat(point: Sequence[float]) -> complex:
    return complex(point[0], point[1])


def _spatial(points: Any) -> ndarray:
    return np.column_stack([np.real(points), np.imag(points), np.zeros(len(points))])


def _through(*points: complex) -> Stroke:
    """Return a line through two points, or an arc through three."""
    return Stroke(_spatial(points), len(points) == 3)


def _sweep(start: float, end: float, turn: float, slack: float) -> float:
    return turn if abs(abs(end - start) - turn) <= slack else (end - start) % turn


def _arc(centre: complex, radius: float, start: float, end: float) -> list[Stroke]:
    """Return an arc that runs anticlockwise between two angles in degrees."""
    return _swept(centre, radius * np.exp(1j * np.radians(start)), np.radians(_sweep(start, end, 360, _WHOLE_CIRCLE)))


def _swept(centre: complex, arm: complex, angle: float) -> list[Stroke]:
    points = centre + arm * np.exp(1j * np.linspace(0, angle, 5 if abs(angle) > _LONGEST_ARC else 3))
    return [_through(*points[first : first + 3]) for first in range(0, len(points) - 1, 2)]


def _ellipse(ellipse: Any, start: float, end: float) -> list[Stroke]:
    centre, axes = np.array(ellipse.center.xyz), np.array([ellipse.major_axis.xyz, ellipse.minor_axis.xyz])
    sweep = _sweep(start, end, 2 * np.pi, _WHOLE_TURN) or 2 * np.pi

    def at(angles: ndarray) -> ndarray:
        return centre + np.column_stack([np.cos(angles), np.sin(angles)]) @ axes

    stops = np.linspace(start, start + sweep, int(sweep / _LONGEST_FIT) + 2)
    return [Stroke(points) for low, high in pairwise(stops) for points in fitted(at, low, high)]


def _rows(points: Any) -> ndarray:
    return np.array([(*point, 0)[:3] for point in points], dtype=float).reshape(-1, 3)


def _spline(spline: Any, degree: int, knots: Any, tangents: tuple[Any, Any], is_closed: bool) -> list[Stroke]:
    """Return the strokes of a SPLINE, or of a spline in the path of a hatch."""
    from scipy.interpolate import BSpline, CubicSpline

    controls, through, knots = _rows(spline.control_points), _rows(spline.fit_points), np.array(knots, dtype=float)
    if not len(controls):
        through = np.concatenate([through, through[: int(is_closed)]])
        through = through[np.append(True, np.diff(through, axis=0).any(axis=1))]
        if is_closed:
            stops = np.append(0, np.linalg.norm(np.diff(through, axis=0), axis=1).cumsum())
            cubic = CubicSpline(stops, through, bc_type="periodic")
            return [Stroke(points) for low, high in pairwise(stops) for points in fitted(cubic, low, high, 3)]
        made = fit_points_to_cad_cv(through.tolist(), list(tangents) if all(tangents) else None)
        controls, knots, degree = _rows(made.control_points), np.array(made.knots()), made.degree
    count = len(controls)
    weights = np.array(spline.weights) if len(spline.weights) else np.ones(count)
    weighted = np.column_stack([(controls - controls[0]) * weights[:, None], weights])
    if not len(knots):
        knots = np.arange(count + 1.0) if is_closed else np.arange(-degree, count + 1.0).clip(0, count - degree)
    if len(knots) == count + 1:
        # A periodic spline may list one period only.
        turns, places = np.divmod(np.arange(-degree, count + degree + 1), count)
        knots, weighted = knots[places] + turns * np.ptp(knots), weighted[np.arange(count + degree) % count]
    if len(knots) != len(weighted) + degree + 1:
        raise ValueError("its knots do not fit its control points")
    homogeneous = BSpline(knots, weighted, degree)

    def at(stops: ndarray) -> ndarray:
        rows = homogeneous(stops)
        return controls[0] + rows[:, :3] / rows[:, 3:]

    fit = partial(fitted, at, degree=FIT_DEGREE if np.ptp(weights) else min(degree, FIT_DEGREE))
    return [Stroke(points) for span in pairwise(np.unique(knots[degree:-degree])) for points in fit(*span)]


def _old_polyline(entity: Any) -> list[Figure2D]:
    vertices = [vertex.dxf for vertex in entity.vertices if not vertex.dxf.flags & vertex.SPLINE_FRAME_CONTROL_POINT]
    if entity.is_3d_polyline:
        points = [vertex.location.xyz for vertex in vertices + vertices[: entity.is_closed]]
        return [Figure2D([[Stroke(np.array(ends)) for ends in pairwise(points)]])]
    start, end = entity.dxf.default_start_width, entity.dxf.default_end_width
    rows = [(*v.location.vec2, v.bulge, v.get("start_width", start), v.get("end_width", end)) for v in vertices]
    return _polyline(np.array(rows).reshape(-1, 5), entity.is_closed)


def _segments(rows: ndarray, is_closed: bool) -> list[_Segment]:
    """Return the segments of rows that have x, y and a bulge, and may have two widths."""
    rows[:, 2:3] *= np.abs(rows[:, 2:3]) >= _LEAST_BULGE
    corners = rows.tolist() + rows[: int(is_closed)].tolist()
    return [_Segment(_flat(a), _flat(b), *a[2:]) for a, b in pairwise(corners) if a[:2] != b[:2]]


def _centre_line(segment: _Segment) -> list[Stroke]:
    start, end, bulge = segment[:3]
    if not bulge:
        return [_through(start, end)]
    middle = (start + end) / 2 - 0.5j * bulge * (end - start)
    if 4 * np.arctan(abs(bulge)) <= _LONGEST_ARC:
        return [_through(start, middle, end)]
    half = np.tan(np.arctan(bulge) / 2)
    return _centre_line(_Segment(start, middle, half)) + _centre_line(_Segment(middle, end, half))


def _polyline(rows: ndarray, is_closed: bool) -> list[Figure2D]:
    """Return a polyline's figures, in which each segment that has a width is a filled band."""
    segments, figures, thin = _segments(rows, is_closed), [], list[Stroke]()
    for number, segment in enumerate(segments):
        if not (segment.start_width or segment.end_width):
            thin += _centre_line(segment)
            continue
        before, after = segments[number - 1], segments[(number + 1) % len(segments)]
        left, right = (_band_side(segment, before, after, side) for side in (0.5, -0.5))
        figures.append(Figure2D([_bridged(left + [stroke.reversed() for stroke in right[::-1]])], True))
    return figures + [Figure2D([thin])] * bool(thin or not figures)


def _band_side(segment: _Segment, before: _Segment, after: _Segment, side: float) -> list[Stroke]:
    """Return the edge that lies this share of the width to the left. Straight segments meet in a mitre."""
    first, last = side * segment.start_width, side * segment.end_width
    if not segment.bulge:
        start, end = _mitre(before, segment) or segment.left, _mitre(segment, after) or segment.left
        return [_through(segment.start + first * start, segment.end + last * end)]
    angle = 4 * np.arctan(segment.bulge)
    arm = (segment.end - segment.start) / (np.exp(1j * angle) - 1)
    centre, (near, far) = segment.start - arm, (1 - np.sign(angle) * np.array([first, last]) / abs(arm)).clip(min=0)
    if near == far:
        return _swept(centre, near * arm, angle) if near else [_through(centre, centre)]

    def spiral(shares: ndarray) -> ndarray:
        return _spatial(centre + (near + (far - near) * shares) * arm * np.exp(1j * angle * shares))

    return [Stroke(points) for points in fitted(spiral, 0, 1)]


def _mitre(first: _Segment, second: _Segment) -> complex | None:
    """Return the vector from the corner of two segments to where their edges meet, if those are 1 to the left."""
    cosine = (second.left / first.left).real
    if first.end != second.start or first.bulge or second.bulge or not first.end_width or not second.start_width:
        return None
    return (first.left + second.left) / (1 + cosine) if cosine > _SHARPEST_MITRE else None


def _bridged(strokes: list[Stroke]) -> list[Stroke]:
    """Return a loop of these strokes, with a line across each gap."""
    loop = []
    for stroke, following in pairwise([*strokes, *strokes[:1]]):
        loop += [stroke, Stroke(np.array([stroke.points[-1], following.points[0]]))]
    return [stroke for stroke in loop if np.ptp(stroke.points, axis=0).any()]


def _hatch_loops(path: Any) -> Iterator[list[Stroke]]:
    """Join edges end to nearest end, since programs list them in any order and direction."""
    if isinstance(path, PolylinePath):
        yield [
            stroke
            for segment in _segments(np.array(path.vertices).reshape(-1, 3), True)
            for stroke in _centre_line(segment)
        ]
        return
    strokes = [stroke for edge in path.edges for stroke in _edge(edge)]
    ends = np.array([[_flat(stroke.points[end]) for end in (0, -1)] for stroke in strokes]).reshape(-1, 2)
    loop, slack = list[Stroke](), _CLOSED * np.abs(ends - ends[:1, :1]).max(initial=0)
    for _ in strokes:
        distances = np.abs(ends - _flat(loop[-1].points[-1] if loop else strokes[0].points[0]))
        if loop and abs(_flat(loop[-1].points[-1]) - _flat(loop[0].points[0])) <= slack < distances.min():
            yield _bridged(loop)
            loop = []
        number, is_backwards = divmod(int(distances.argmin()), 2)
        loop.append(strokes[number].reversed() if is_backwards else strokes[number])
        ends[number] = np.inf
    yield _bridged(loop)


def _edge(edge: Any) -> list[Stroke]:
    if isinstance(edge, LineEdge):
        return [_through(_flat(edge.start), _flat(edge.end))]
    if isinstance(edge, ArcEdge):
        return _arc(_flat(edge.center), edge.radius, edge.start_angle, edge.end_angle)
    if isinstance(edge, EllipseEdge):
        sweep = _sweep(edge.start_angle, edge.end_angle, 360, _WHOLE_CIRCLE)
        return _ellipse(
            edge.construction_tool(), edge.start_param, edge.start_param if sweep == 360 else edge.end_param
        )
    return _spline(edge, edge.degree, edge.knot_values, (edge.start_tangent, edge.end_tangent), bool(edge.periodic))


def placed(stroke: Stroke, matrix: ndarray) -> Iterator[Stroke]:
    """Yield the stroke after a transformation. An arc that is stretched becomes part of an ellipse."""
    products = matrix[:2, :3] @ matrix[:2, :3].T
    points = stroke.points @ matrix[:3, :3] + matrix[3, :3]
    if stroke.is_arc and (_is_in_line(points) or _is_in_line(stroke.points)):
        yield Stroke(points[::2])
    elif stroke.is_arc and np.abs(products - products[0, 0] * np.eye(2)).max() > 1e-12 * products[0, 0]:
        for controls in fitted(Curve.through(stroke.points[:, :2], True).at, 0, 1):
            yield Stroke(controls @ matrix[:2, :3] + matrix[3, :3])
    else:
        yield Stroke(points, stroke.is_arc)


def _is_in_line(points: ndarray) -> bool:
    return not np.cross(*np.diff(points, axis=0)).any()
