"""Recognising the circle, conic, cylinder, cone, sphere or other quadric that holds all nodes of a wall."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.mesh.smooth.walls import Walls, unit

_FITTED_POINTS = 600  # all points are then checked against the fit
_ROUNDINGS = 2  # how far from the surface a node may lie
_ALIGNED = 0.6  # the least cosine between a facet's normal and the surface's
_DEEPEST = 0.3  # of a facet's size: how far its centre may lie from the surface
_CLEAR_OF_THE_TIP = 0.9  # of a cone's facets; those at its tip may lie across it
_EQUAL = 1e-4  # eigenvalues that differ by less than this share of the largest are equal
FEWEST_FOR_A_CIRCLE = 3  # flat pieces that show a circle, since any three points lie on one
_FEWEST_FOR_A_CONIC = 6  # flat pieces that show a conic, since any five points lie on one


@dataclass(frozen=True, eq=False)
class Quadric:
    """The zeros of [x - origin, 1] form [x - origin, 1]ᵀ."""

    origin: ndarray
    form: ndarray

    def level(self, points: ndarray) -> tuple[ndarray, ndarray]:
        """Return the value and the gradient at points (..., dim)."""
        offsets = points - self.origin
        half = offsets @ self.form[:-1, :-1] + self.form[-1, :-1]
        return np.vecdot(half + self.form[-1, :-1], offsets) + self.form[-1, -1], 2 * half

    def distances(self, points: ndarray) -> ndarray:
        values, gradients = self.level(points)
        slopes = np.sqrt(np.vecdot(gradients, gradients))
        return np.abs(values) / np.maximum(slopes, 0.1 * slopes.mean() + 1e-300)  # a cone has no slope at its tip

    def holds(self, walls: Walls, facets: ndarray) -> ndarray:
        """Return whether each facet has its nodes on the surface, and lies along it."""
        centres = walls.centres[facets]
        return (
            (self.distances(walls.samples[facets]).max(axis=1) <= _ROUNDINGS * walls.rounding)
            & (np.abs(np.vecdot(unit(self.level(centres)[1]), walls.normals[facets])) > _ALIGNED)
            & (self.distances(centres) < _DEEPEST * walls.sizes[facets])
        )

    @property
    def name(self) -> str:
        values = np.linalg.eigvalsh(self.form[:-1, :-1])
        values /= values[np.abs(values).argmax()]
        bent = values[np.abs(values) > _EQUAL]
        if len(values) == 2:
            return "circle" if np.ptp(values) < _EQUAL else "ellipse" if values.min() > _EQUAL else "conic"
        if len(bent) < 3:
            slope = np.linalg.eigh(self.form[:-1, :-1])[1][:, np.abs(values).argmin()] @ self.form[-1, :-1]
            return (
                "cylinder"
                if abs(slope) <= _EQUAL * np.abs(self.form[-1, :-1]).max() + 1e-9 * self._slope
                else "quadric"
            )
        if bent.min() > 0:
            return "sphere" if np.ptp(bent) < _EQUAL else "ellipsoid"
        to_centre = np.linalg.solve(self.form[:-1, :-1], self.form[-1, :-1]) @ self.form[-1, :-1]
        return "cone" if abs(self.form[-1, -1] - to_centre) <= _EQUAL * abs(to_centre) else "quadric"

    @property
    def _slope(self) -> float:
        """A typical size of the gradient on the surface."""
        return float(np.sqrt(np.abs(self.form[:-1, :-1]).max() * abs(self.form[-1, -1])))


def fit_quadric(walls: Walls, facets: ndarray, pieces: int, is_wide: bool) -> Quadric | None:
    """Return the simplest quadric that holds these facets, which make up so many flat pieces, if the nodes prove one.

    Any three rings about an axis lie on a quadric. Unless the facets are wider than that, only a plain one is taken.
    """
    points = walls.samples[facets].reshape(-1, walls.dim)
    if len(points) > _FITTED_POINTS:
        points = points[np.random.default_rng(0).integers(len(points), size=_FITTED_POINTS)]
    for quadric in _candidates(points, walls.normals[facets], pieces * walls.order, _ROUNDINGS * walls.rounding):
        is_plain = walls.dim == 2 or quadric.name in ("cylinder", "cone", "sphere")
        if not (is_plain or is_wide) or quadric.distances(walls.samples[facets]).max() > _ROUNDINGS * walls.rounding:
            continue
        if quadric.holds(walls, facets).mean() >= (_CLEAR_OF_THE_TIP if quadric.name == "cone" else 1):
            return quadric
    return None


def _candidates(points: ndarray, normals: ndarray, pieces: int, slack: float) -> Iterator[Quadric]:
    dim = points.shape[1]
    spreads, axes = np.linalg.eigh(normals.T @ normals)
    if pieces >= FEWEST_FOR_A_CIRCLE and (dim == 2 or spreads[0] < _EQUAL**2 * spreads[-1]):
        yield round_fit(points, axes[:, -2:])
    if pieces < _FEWEST_FOR_A_CONIC:
        return
    # In coordinates that make the points equally wide every way, a long thin pipe is fitted as well as a ball.
    origin = points.mean(axis=0)
    _, widths, axes = np.linalg.svd(points - origin, full_matrices=False)
    scaling = np.eye(dim + 1)
    scaling[:dim, :dim] = axes.T / np.maximum(widths, 1e-12 * widths[0]) * len(points) ** 0.5
    scaled = np.column_stack([points - origin, np.ones(len(points))]) @ scaling
    rows, columns = np.triu_indices(dim + 1)
    terms = scaled[:, rows] * scaled[:, columns]
    forms = np.zeros((3, dim + 1, dim + 1))
    forms[:, rows, columns] = np.linalg.svd(np.linalg.qr(terms, mode="r"))[2][:-4:-1]
    forms += forms.swapaxes(1, 2)

    def unscaled(form: ndarray) -> Quadric:
        return Quadric(origin, scaling @ form @ scaling.T)

    first, second, third = (unscaled(form).distances(points).max() <= slack for form in forms)
    if first and not second:
        yield unscaled(forms[0])
    elif first and not third and dim == 3:
        # Two rings lie on many quadrics. The cylinder or cone between them is a singular one.
        a, b = forms[0] + 0.61 * forms[1], forms[1] - 0.61 * forms[0]
        for root in np.linalg.eigvals(np.linalg.pinv(a) @ b):
            yield unscaled(b - root.real * a)


def round_fit(points: ndarray, plane: ndarray) -> Quadric:
    """Return the circle nearest to the points, or the cylinder on a circle in the plane of two axes (dim, 2)."""
    origin = points.mean(axis=0)
    flat = (points - origin) @ plane
    size = np.abs(flat).max()
    flat /= size
    terms = np.column_stack([np.vecdot(flat, flat), flat, np.ones(len(flat))])
    square, *linear, constant = np.linalg.svd(np.linalg.qr(terms, mode="r"))[2][-1]
    form = np.full((len(origin) + 1,) * 2, constant)
    form[:-1, :-1] = square * plane @ plane.T / size**2
    form[-1, :-1] = form[:-1, -1] = plane @ linear / (2 * size)
    return Quadric(origin, form)
