"""Where to look from, and where to cut."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.field import Field
from pfem.mesh.geometry import CellPoints
from pfem.mesh.mesh import Mesh
from pfem.model.groups import find_either
from pfem.model.model import Model
from pfem.model.views import visible_cells
from pfem.plot import triangles
from pfem.plot.camera import camera
from pfem.plot.style import literal
from pfem.plot.ticks import number_text
from pfem.plot.view import View

Plane = str | tuple[str, float]
Angles = tuple[float, float]
Window = tuple[tuple[float, float], tuple[float, float]]

_AZIMUTHS = -55, 35, 125, 215  # These are tried, in degrees.
_ELEVATION = 24  # So is this, from above and from below.
_CELLS_LOOKED_AT = 20_000  # A sample of this many is ample for choosing a view.
_FROM_BELOW = 0.8  # Such a view is harder to read, so its score counts for only this much.
_ROUND = 1e-3  # A slice may be moved by this share of the model's size, to lie at a round number.
_NEARLY_BEST = 0.9  # The first view with this share of the best score is taken, so that noise does not choose.


def view_of(
    model: Model,
    field: Field,
    plane: Plane | None = None,
    angles: Angles | None = None,
    spots: Sequence[ndarray] = (),
    hidden: tuple[str, ...] = (),
) -> View:
    """View a 2D mesh, or in 3D the slice at `plane` or else the surface, with the `spots` in sight if they can be."""
    if model.mesh.dim < 3 and (plane is not None or angles is not None):
        raise InputError(f"plane and angles are for a 3D mesh, and this one is {model.mesh.dim}D. Leave them out.")
    if model.mesh.dim == 2:
        return View(model, triangles.of_cells(model.mesh), np.eye(3, 2))
    is_visible = visible_cells(model.mesh, hidden) if hidden else None
    without = f", without {literal(', '.join(hidden), 30)}" * bool(hidden)
    if plane is not None:
        view = _slice(model, field, plane, spots, is_visible)
        return replace(view, caption=view.caption + without)
    surface = triangles.of_surface(model.mesh, is_visible)
    rows = _best_camera(model, field, surface, spots) if angles is None else camera(*angles)
    return View(model, surface, rows, "on the surface" + without)


def _best_camera(model: Model, field: Field, surface: triangles.Triangles, spots: Sequence[ndarray]) -> ndarray:
    """Choose the camera that sees most of what the quantities are about, and of the field's variety."""
    subjects = []
    for word in dict.fromkeys(word for spec in model.case.quantities.values() for word in spec.groups if word != "all"):
        group = find_either(model.mesh, word, word)
        owners = surface.owners if group.role == "region" else np.asarray(surface.sides)
        subjects.append(np.isin(owners, group.members(model.mesh)))

    def merits(rows: ndarray) -> list[float]:
        view = View(model, surface, rows, pixels=200)
        areas = [subject[view.seen[view.seen >= 0]].sum() / (view.seen >= 0).sum() for subject in subjects]
        return [field.mean_at(view.sites).std(), sum(view.place_of(spot) is not None for spot in spots), *areas]

    elevations = [_ELEVATION, -_ELEVATION][: 1 + bool(subjects or spots)]
    cameras = np.array([camera(azimuth, elevation) for elevation in elevations for azimuth in _AZIMUTHS])
    table = np.array([merits(rows) for rows in cameras])
    table /= table.max(axis=0).clip(min=1e-300)
    scores = (table[:, 0] / 2 + table[:, 1] + table[:, 2:].sum(axis=1) / max(len(subjects), 1)) * np.where(
        cameras[:, 2, 2] < 0, _FROM_BELOW, 1
    )
    return cameras[(scores >= _NEARLY_BEST * scores.max()).argmax()]


def from_behind(view: View) -> View:
    return View(view.model, view.triangles, view.camera * [[-1], [1], [-1]], "from the opposite side")


def within(view: View, window: Window | None) -> View:
    if window is None:
        return view
    if np.shape(window) != (2, 2) or not (np.diff(window) > 0).all() or not view.is_flat:
        raise InputError("window is [[left, right], [bottom, top]], for a 2D mesh or a slice.")
    zoomed = replace(view, window=(*window[0], *window[1]))
    if not len(zoomed.sites):
        raise InputError(f"The window {window} holds none of the mesh. Check its units.")
    return zoomed


def _slice(model: Model, field: Field, plane: Plane, spots: Sequence[ndarray], is_visible: ndarray | None) -> View:
    name, at = (plane, None) if isinstance(plane, str) else plane
    if name not in ("x", "y", "z", "auto"):
        raise InputError(f"plane = {plane!r} is not known. Give 'auto', an axis such as 'z', or ('z', 0.5).")
    mesh, cells = model.mesh, np.arange(model.mesh.n_cells)
    if len(cells) > _CELLS_LOOKED_AT:
        cells = np.random.default_rng(0).choice(cells, _CELLS_LOOKED_AT)
    cell_points = CellPoints(mesh, cells, mesh.kind.centre[None])
    axis = _quietest_axis(field, cell_points) if name == "auto" else "xyz".index(name)
    if at is None and spots:
        axis = _axis_through(field, spots[0], axis) if name == "auto" else axis
        steps = 10 ** (np.floor(np.log10(_ROUND * mesh.extent)) + np.arange(3, -1, -1))
        rounded = (np.round(spots[0][axis] / steps) * steps).clip(*mesh.bounds[axis])
        at = float(rounded[(np.abs(rounded - spots[0][axis]) <= _ROUND * mesh.extent).argmax()])
        at = at if len(_cut(mesh, axis, at).owners) else None
    at = _middle_of_error(field, cell_points, axis) if at is None else at
    low, high = mesh.bounds[axis]
    cut = _cut(mesh, axis, at, is_visible)
    if not len(cut.owners):
        cause = f"the mesh, which spans [{low:g}, {high:g}] there" if is_visible is None else "all that is not hidden"
        raise InputError(f"The plane {'xyz'[axis]} = {at:g} misses {cause}.")
    return slice_view(model, cut, axis, at)


def slice_view(model: Model, cut: triangles.Triangles, axis: int, at: float) -> View:
    output, rows = model.case.output, np.eye(3)[[*np.delete([0, 1, 2], axis), axis]]
    caption = f"at {'xyz'[axis]} = {number_text(output.length_scale * at)} {literal(output.length_unit)}"
    return View(model, cut, rows, caption.strip())


def _cut(mesh: Mesh, axis: int, at: float, is_visible: ndarray | None = None) -> triangles.Triangles:
    """Cut just beside a plane. One that holds facets takes the cells on one side, which must be inside the body."""
    nudge = 1e-9 * np.ptp(mesh.bounds[axis])
    cuts = (triangles.of_slice(mesh, axis, place, is_visible) for place in (at + nudge, at - nudge))
    return max(cuts, key=lambda triangles: len(triangles.owners))


def _axis_through(field: Field, spot: ndarray, preferred: int) -> int:
    """Choose the axis across which a slice through the spot holds most of the field's range."""
    cells = [_cut(field.space.mesh, axis, spot[axis]).owners for axis in range(3)]
    ranges = np.array([np.ptp(field.values[field.space.cell_dofs[cut]]) if len(cut) else 0 for cut in cells])
    return preferred if ranges[preferred] >= _NEARLY_BEST * ranges.max() else int(ranges.argmax())


def _quietest_axis(field: Field, cell_points: CellPoints) -> int:
    """Choose the axis along which the mean changes least, so that a slice shows most. A tie goes to z."""
    space = field.space
    slopes = (
        space.mesh.kind.shape_gradients(space.degree, cell_points.local)
        @ field.values[space.cell_dofs[cell_points.cells].T]
    )
    gradient = np.einsum("ai...,a...->i...", cell_points.inverse, slopes)[:, 0]
    change = np.abs(gradient) @ space.measures[cell_points.cells] * np.ptp(space.mesh.bounds, axis=1)
    return int(np.flatnonzero(change <= change.min() + 0.02 * change.max())[-1])


def _middle_of_error(field: Field, cell_points: CellPoints, axis: int) -> float:
    """Find a round number in the cell that has half of the variance on each side."""
    heights = cell_points.coordinates[axis, 0]
    weights = (field.cell_variance * field.space.measures)[cell_points.cells] + 1e-300
    middle = np.quantile(heights, 0.5, weights=weights, method="inverted_cdf")
    size = np.ptp(cell_points.mesh.geometry(cell_points.cells[heights == middle][:1])[..., axis])
    return round(float(middle), -int(np.floor(np.log10(size / 2)))) + 0.0
