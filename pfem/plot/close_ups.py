"""Closing in on where a field changes."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.mesh.locate import LocatedPoints
from pfem.plot.raster import normals
from pfem.plot.subject import Subject
from pfem.plot.view import View

_MOST_PIECES = 20_000  # A sample of this many cells or triangles is ample for finding a window.
_LEFT_OUT = 0.05  # This share of the change along an axis may lie beyond each end of the core.
_NEGLIGIBLE = 1e-2  # An axis with a smaller share of all the change does not size the window.
_TIE_BREAK = 1e-5  # This share of all the change places the window along an axis that has only noise.
_LEAST_HELD = 0.6  # A window holds this share of all the change, unless the shape is long.
_SURROUNDINGS = 2.5  # The window is this many times as large as the core.
_LEAST_ASPECT = 1.5  # The window is widened to this aspect ratio, which suits a page.
_MOST_ASPECT = 2.0  # It is made taller if it is wider than this.
_WORTHWHILE = 0.25  # A window that holds more of the whole than this shows nothing new.
_LONG = 5  # From this aspect ratio, the whole is drawn small.
_WORTHWHILE_IF_LONG = 0.6  # A window may then hold this much of it.


def close_up(view: View, subject: Subject) -> View | None:
    """Return a flat view's part where the field changes, or None if that is much of it."""
    if not view.is_flat or not subject.changes:
        return None
    triangles, axes = view.triangles, view.camera[:2]
    chosen = _sample(len(triangles.owners))
    corners = triangles.points[chosen] @ view.camera.T
    sites = LocatedPoints(triangles.owners[chosen], triangles.local[chosen].mean(axis=1))
    slopes = _gradient(subject, sites) @ axes.T
    box = _window(np.reshape(view.extent, (2, 2)), corners[..., :2], np.abs(normals(corners)[:, 2]), slopes, subject)
    if box is None:
        return None
    return replace(view, window=tuple(box.ravel()), caption=f"{view.caption} in close-up".strip())


def stretch_of_change(subject: Subject) -> ndarray | None:
    """Return the ends of a 1D mesh's part where the field changes, or None if that is much of it."""
    mesh = subject.field.space.mesh
    cells = _sample(mesh.n_cells)
    corners, sites = mesh.points[mesh.cells[cells]], LocatedPoints(cells, np.full((len(cells), 1), 0.5))
    box = _window(mesh.bounds, corners, np.ptp(corners, axis=1)[:, 0], _gradient(subject, sites), subject)
    return None if box is None else box[0]


def _sample(count: int) -> ndarray:
    return np.arange(count) if count <= _MOST_PIECES else np.random.default_rng(0).choice(count, _MOST_PIECES)


def _gradient(subject: Subject, sites: LocatedPoints) -> ndarray:
    field = subject.field
    slopes = np.column_stack([rows @ field.values for rows in field.space.derivatives(sites)])
    return slopes * (subject.wetness(sites) > 0)[:, None]  # In dry ground, the head only follows the elevation.


def _window(whole: ndarray, corners: ndarray, sizes: ndarray, slopes: ndarray, subject: Subject) -> ndarray | None:
    """Find the box (axes, 2) around the core that holds most of ∫ (du/dx)² along each axis x."""
    radii = corners[..., 0].mean(axis=1) if subject.model.axisymmetric else 1
    changes = slopes.T**2 * sizes * radii
    if not changes.any():
        return None
    core, total = np.empty(whole.shape), changes.sum(axis=0)
    for axis, change in enumerate(changes):
        weights, places = change + _TIE_BREAK * total, corners[..., axis]
        ends = [(places.min(axis=1), _LEFT_OUT), (places.max(axis=1), 1 - _LEFT_OUT)]
        core[axis] = [np.quantile(end, share, weights=weights, method="inverted_cdf") for end, share in ends]
    counts = changes.sum(axis=1) > _NEGLIGIBLE * total.sum()
    size = _SURROUNDINGS * np.ptp(core, axis=1) * counts
    if len(size) == 2:
        size = np.maximum(size, size[::-1] * [_LEAST_ASPECT, 1 / _MOST_ASPECT])
    sides = np.ptp(whole, axis=1)
    size = np.minimum(size, sides)
    start = np.clip(core.mean(axis=1) - size / 2, whole[:, 0], whole[:, 1] - size)
    is_held = (np.abs(corners.mean(axis=1) - start - size / 2) <= size / 2)[:, counts].all(axis=1)
    if sides.max() >= _LONG * sides.min():
        is_worthwhile = np.prod(size / sides) <= _WORTHWHILE_IF_LONG
    else:
        is_worthwhile = np.prod(size / sides) <= _WORTHWHILE and total @ is_held >= _LEAST_HELD * total.sum()
    return np.column_stack([start, start + size]) if is_worthwhile else None
