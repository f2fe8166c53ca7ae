"""The shapes that are laid over one another, in the units of the case."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.cad.curves import Curves, crossing, flattened, signed_area

Coordinates = tuple[float, ...]


@dataclass(frozen=True)
class Outline:
    """What a closed chain of curves encloses."""

    curves: Curves

    @property
    def bounds(self) -> ndarray:
        return _box_round(flattened(self.curves))

    def anticlockwise(self) -> Curves:
        if signed_area(self.curves) > 0:
            return self.curves
        return tuple(curve.reversed() for curve in reversed(self.curves))


@dataclass(frozen=True)
class Polyline:
    curves: Curves

    @property
    def bounds(self) -> ndarray:
        return _box_round(flattened(self.curves))


@dataclass(frozen=True)
class Prism:
    base: Outline
    heights: tuple[float, float]  # equal for a flat polygon in space

    @property
    def bounds(self) -> ndarray:
        return np.vstack([self.base.bounds, self.heights])


@dataclass(frozen=True)
class Brick:
    """A box along the axes, which may be flat."""

    sides: tuple[tuple[float, float], ...]

    @property
    def bounds(self) -> ndarray:
        return np.array(self.sides)


@dataclass(frozen=True)
class Ball:
    """A disc in 2D."""

    centre: Coordinates
    radius: float

    @property
    def bounds(self) -> ndarray:
        return np.add.outer(self.centre, [-self.radius, self.radius])


@dataclass(frozen=True)
class Cylinder:
    start: Coordinates
    end: Coordinates
    radius: float

    @property
    def bounds(self) -> ndarray:
        axis = np.subtract(self.end, self.start)
        reach = self.radius * np.sqrt((1 - axis**2 / (axis @ axis)).clip(min=0))
        return _box_round(np.array([self.start, self.end])) + np.outer(reach, [-1, 1])


@dataclass(frozen=True, eq=False)
class Imported:
    """A solid of a STEP or BREP file. Its body is already placed in the kernel."""

    body: Any
    bounds: ndarray


Primitive = Outline | Polyline | Prism | Brick | Ball | Cylinder | Imported


class Trim(NamedTuple):
    """What is kept of a shape in a drawing lies inside all of its windows, and outside all of its cutouts."""

    windows: tuple[Curves, ...] = ()
    cutouts: tuple[Curves, ...] = ()


@dataclass(frozen=True)
class LaidShape:
    """A solid of a `region`, or else empty space, which names the outer faces in it if it has a `boundary`."""

    shape: Primitive
    label: str = field(compare=False)  # for messages
    region: str | None = None
    boundary: str | None = None
    is_mark: bool = False  # a line that names what lies along it, inside or out, and opens no slit
    trim: Trim = field(default_factory=Trim)
    is_from_file: bool = False

    @property
    def bounds(self) -> ndarray:
        boxes = np.array([self.shape.bounds, *(Outline(window).bounds for window in self.trim.windows)])
        return np.column_stack([boxes[..., 0].max(axis=0), boxes[..., 1].min(axis=0)])


class PlacedError(InputError):
    """A fault in a shape, with the points that a picture should mark."""

    def __init__(self, message: str, *points: ndarray) -> None:
        super().__init__(message)
        self.points = points


def check_outline(laid: LaidShape) -> None:
    outline = laid.shape.base if isinstance(laid.shape, Prism) else laid.shape
    if isinstance(outline, Outline) and (point := crossing(outline.curves)) is not None:
        join = " If its lines only overshoot a corner, set mesh.join." * laid.is_from_file
        raise PlacedError(
            f"the outline of {laid.label} crosses or touches itself at {place(point)}. "
            f"Give its corners in order round it, or make it two outlines.{join}",
            point,
        )


def too_thin(label: str, point: ndarray) -> PlacedError:
    return PlacedError(
        f"{label} at {place(point)} has no width, or too little to mesh beside the size of the model. "
        "Check its corners and its units, set a smaller mesh.join, or leave it out.",
        point,
    )


def solid_bounds(shapes: list[LaidShape]) -> ndarray:
    """Return the box (dim, 2) round the solids."""
    return _box_round(np.concatenate([laid.bounds.T for laid in shapes if laid.region is not None]))


def place(point: ndarray) -> str:
    return "(" + ", ".join(f"{x:.9g}" for x in np.where(np.abs(point) < 1e-12 * np.abs(point).max(), 0, point)) + ")"


def _box_round(points: ndarray) -> ndarray:
    return np.column_stack([points.min(axis=0), points.max(axis=0)])
