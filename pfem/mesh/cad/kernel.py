"""What the CAD kernel works on: bodies of a standard size about the origin. Only the mesher's process imports this."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from netgen import occ
from numpy import ndarray
from numpy.typing import ArrayLike

from pfem.mesh.cad.curves import Curve, Curves
from pfem.mesh.cad.shapes import Ball, Brick, Cylinder, Imported, Outline, Polyline, Primitive, Prism, Trim

Body = Any  # a shape of OpenCASCADE
# The kernel takes lengths below 1e-7 for none, which at this size is what sums of typed lengths may be off by.
_STANDARD_SIZE = 128
TOUCHING = 1e-6  # at the standard size


@dataclass(frozen=True)
class Placing:
    """The map `kernel = (case - origin) * factor`."""

    origin: ndarray
    factor: float
    extent: float  # in the kernel

    @classmethod
    def of(cls, bounds: ndarray) -> "Placing":
        extent = float(np.ptp(bounds, axis=1).max())
        factor = _STANDARD_SIZE / 2.0 ** np.round(np.log2(extent))  # a power of 2 rounds nothing
        return cls(bounds.mean(axis=1), float(factor), float(extent * factor))

    @property
    def dim(self) -> int:
        return len(self.origin)

    def point(self, *coordinates: float) -> Any:
        return kernel_point((np.array(coordinates) - self.origin[: len(coordinates)]) * self.factor)

    def in_case(self, points: ArrayLike) -> ndarray:
        return np.asarray(points)[..., : self.dim] / self.factor + self.origin


@dataclass(frozen=True)
class Owner:
    """What a body came from. Each body is named by the number of its owner."""

    region: str
    label: str
    groups: tuple[str, ...] = ()  # further regions, which it shares with others


@dataclass(frozen=True)
class OuterFace:
    """One face of the bodies, or one edge in 2D, as it was meshed."""

    point: ndarray  # on it, in the kernel
    slack: float  # how far off it that point may be
    name: str | None  # in the kernel
    owners: tuple[int, ...]  # one for an outer face, and two for an inner one


@dataclass(frozen=True)
class Assembly:
    """Bodies that share the faces where they touch."""

    bodies: list[Body]
    owners: dict[int, Owner]
    placing: Placing
    # The boundary that a patch belongs to, and whether it is a slit. It sees each patch once, in order.
    name_patch: Callable[[OuterFace], tuple[str | None, bool]]
    boundaries: list[str] = field(default_factory=list)  # those that exist even if they have no patch
    stops: list[ndarray] = field(default_factory=list)  # on each axis, coordinates that are to come back exactly
    notes: list[str] = field(default_factory=list)
    slack: float = 0  # how far gluing may have moved a face


def kernel_point(coordinates: ArrayLike) -> Any:
    return occ.Pnt(*[*np.asarray(coordinates, dtype=float).tolist(), 0.0][:3])


def coordinates_of(point: Any) -> ndarray:
    return np.array([point.x, point.y, point.z])


def box_of_body(body: Body) -> ndarray:
    """Return the bounding box, as (3, 2)."""
    return np.column_stack([coordinates_of(corner) for corner in body.bounding_box])


def pair_opposite_faces(bodies: list[Body]) -> None:
    """Have the mesher copy the facets of each face on a side of the model's box to an equal face on the far side."""
    faces = list(dict.fromkeys(face for body in bodies for face in body.faces))
    boxes, centres = (
        np.array([box_of_body(face) for face in faces]),
        np.array([coordinates_of(face.center) for face in faces]),
    )
    slack = 1e-5 * np.ptp(centres, axis=0).max()
    for axis in range(3):
        is_across = np.ptp(boxes[:, axis], axis=1) < slack
        shift = np.ptp(centres[is_across, axis]) * np.eye(3)[axis] if is_across.sum() > 1 else np.zeros(3)
        for near in np.flatnonzero(is_across) if shift[axis] > slack else ():
            for far in np.flatnonzero(is_across & (np.abs(centres - centres[near] - shift).max(axis=1) < slack)):
                if np.isclose(faces[near].mass, faces[far].mass, rtol=1e-6):
                    move = occ.gp_Trsf.Translation(occ.Vec(*shift.tolist()))
                    faces[near].Identify(faces[far], f"periodic {axis}", occ.IdentificationType.PERIODIC, move)


def boxes_meet(box: ndarray, others: ndarray, slack: float = TOUCHING) -> ndarray:
    return ((others[..., 0] <= box[:, 1] + slack) & (others[..., 1] >= box[:, 0] - slack)).all(axis=-1)


def bodies_in(shape: Body, dim: int) -> list[Body]:
    return list(shape.solids if dim == 3 else shape.faces)


def sides_of(body: Body, dim: int) -> list[Body]:
    return list(body.faces if dim == 3 else body.edges)


def glued(shapes: list[Body]) -> Body:
    """Split where they cross. A piece that several hold keeps the name of the first."""
    return occ.Glue(shapes) if len(shapes) > 1 else shapes[0]


def trimmed_body(shape: Primitive, trim: Trim, placing: Placing) -> Body:
    body = _body_of(shape, placing)
    for window in trim.windows:
        body = body * _body_of(Outline(window), placing)
    for cutout in trim.cutouts:
        body = body - _body_of(Outline(cutout), placing)
    return body


def _body_of(shape: Primitive, placing: Placing) -> Body:
    match shape:
        case Imported():
            return shape.body
        case Outline():
            return occ.Face(_wire(shape.anticlockwise(), placing))
        case Polyline():
            return occ.Compound([_edge(curve, placing) for curve in shape.curves])
        case Prism(base, (low, high)):
            face = occ.Face(_wire(base.anticlockwise(), placing, low))
            return face if low == high else occ.Prism(face, occ.Vec(0, 0, (high - low) * placing.factor))
        case Ball(centre, radius) if placing.dim == 2:
            return occ.Face(occ.Wire(occ.Circle(placing.point(*centre), occ.Z, radius * placing.factor)))
        case Ball(centre, radius):
            return occ.Sphere(placing.point(*centre), radius * placing.factor)
        case Cylinder(start, end, radius):
            axis = np.subtract(end, start) * placing.factor
            length = float(np.linalg.norm(axis))
            return occ.Cylinder(placing.point(*start), occ.Dir(*axis), radius * placing.factor, length)
    assert isinstance(shape, Brick)
    low, high = shape.bounds.T
    if (low < high).all():
        return occ.Box(placing.point(*low), placing.point(*high))
    first, second = np.eye(3, dtype=bool)[low < high]
    corners = [low, np.where(first, high, low), high, np.where(second, high, low), low]
    edges = [occ.Segment(placing.point(*corners[i]), placing.point(*corners[i + 1])) for i in range(4)]
    return occ.Face(occ.Wire(edges))


def _wire(curves: Curves, placing: Placing, *height: float) -> Body:
    return occ.Wire([_edge(curve, placing, *height) for curve in curves])


def _edge(curve: Curve, placing: Placing, *height: float) -> Body:
    points = [placing.point(*point, *height) for point in curve.points]
    if curve.is_arc:
        return occ.ArcOfCircle(*points)
    return occ.Segment(*points) if curve.is_straight else occ.BezierCurve(points)
