"""Where to look from, and where to cut."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.field import Field
from pfem.mesh.geometry import CellPoints
from pfem.model.model import Model
from pfem.plot import triangles
from pfem.plot.camera import camera
from pfem.plot.view import View

Plane = str | tuple[str, float]
Angles = tuple[float, float]
Window = tuple[tuple[float, float], tuple[float, float]]

_AZIMUTHS, _ELEVATION = (-55, 35, 125, 215), 24
_CELLS_LOOKED_AT = 20_000  # a sample that is ample for choosing a view
_NEARLY_BEST = 0.9  # of the best score: among such views the first is taken, so that noise does not choose


def view_of(model: Model, field: Field, plane: Plane | None = None, angles: Angles | None = None) -> View:
    """A 2D mesh; in 3D the slice at `plane` if that is given, and otherwise the surface."""
    if model.mesh.dim < 3 and (plane is not None or angles is not None):
        raise InputError(f"plane and angles are for a 3D mesh, and this one is {model.mesh.dim}D. Leave them out.")
    if model.mesh.dim == 2:
        return View(model, triangles.of_cells(model.mesh), np.eye(3, 2))
    if plane is not None:
        return _slice(model, field, plane)
    surface = triangles.of_surface(model.mesh)

    def variety(rows: ndarray) -> float:
        return float(field.mean_at(View(model, surface, rows, pixels=200).sites).std())

    if angles is None:
        cameras = [camera(azimuth, _ELEVATION) for azimuth in _AZIMUTHS]
        scores = np.array([variety(rows) for rows in cameras])
        return View(model, surface, cameras[(scores >= _NEARLY_BEST * scores.max()).argmax()], "on the surface")
    return View(model, surface, camera(*angles), "on the surface")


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


def close_up(view: View, stds: ndarray) -> View:
    """Of a long flat shape: the stretch of it where the std, given at the view's sites, is largest."""
    box = np.reshape(view.extent, (2, 2))
    sizes = np.ptp(box, axis=1)
    long, length = sizes.argmax(), sizes.min() * (2 if sizes[0] > sizes[1] else 1)
    along_it = np.nan_to_num(view.image(stds) ** 2).sum(axis=long)
    middle = box[long, 0] + sizes[long] * (along_it.argmax() + 0.5) / len(along_it)
    box[long] = np.clip(middle - length / 2, box[long, 0], box[long, 1] - length) + np.array([0, length])
    return replace(view, window=tuple(box.ravel()), caption=f"{view.caption} (close-up)".strip())


def _slice(model: Model, field: Field, plane: Plane) -> View:
    name, at = (plane, None) if isinstance(plane, str) else plane
    if name not in ("x", "y", "z", "auto"):
        raise InputError(f"plane = {plane!r} is not known. Give 'auto', an axis such as 'z', or ('z', 0.5).")
    mesh, cells = model.mesh, np.arange(model.mesh.n_cells)
    if len(cells) > _CELLS_LOOKED_AT:
        cells = np.random.default_rng(0).choice(cells, _CELLS_LOOKED_AT)
    cell_points = CellPoints(mesh, cells, mesh.kind.centre[None])
    axis = _quietest_axis(field, cell_points) if name == "auto" else "xyz".index(name)
    at = _middle_of_error(field, cell_points, axis) if at is None else at
    low, high = mesh.bounds[axis]
    # A plane that holds facets takes the cells on one side of it, so at the body's own faces it is moved inside.
    cuts = (triangles.of_slice(mesh, axis, at + nudge * (high - low)) for nudge in (1e-9, -1e-9))
    cut = max(cuts, key=lambda triangles: len(triangles.owners))
    if not len(cut.owners):
        raise InputError(f"The plane {'xyz'[axis]} = {at:g} misses the mesh, which spans [{low:g}, {high:g}] there.")
    rows = np.eye(3)[[*np.delete([0, 1, 2], axis), axis]]
    return View(model, cut, rows, f"at {'xyz'[axis]} = {at:.8g}")


def _quietest_axis(field: Field, cell_points: CellPoints) -> int:
    """The one along which the mean changes least, so that a slice across it shows the most. A tie goes to z."""
    space = field.space
    slopes = (
        space.mesh.kind.shape_gradients(space.degree, cell_points.local)
        @ field.values[space.cell_dofs[cell_points.cells].T]
    )
    gradient = np.einsum("ai...,a...->i...", cell_points.inverse, slopes)[:, 0]
    change = np.abs(gradient) @ space.measures[cell_points.cells] * np.ptp(space.mesh.bounds, axis=1)
    return int(np.flatnonzero(change <= change.min() + 0.02 * change.max())[-1])


def _middle_of_error(field: Field, cell_points: CellPoints, axis: int) -> float:
    """A round number in the cell that has half of the variance on each side."""
    heights = cell_points.coordinates[axis, 0]
    weights = (field.cell_variance * field.space.measures)[cell_points.cells] + 1e-300
    middle = np.quantile(heights, 0.5, weights=weights, method="inverted_cdf")
    size = np.ptp(cell_points.mesh.geometry(cell_points.cells[heights == middle][:1])[..., axis])
    return round(float(middle), -int(np.floor(np.log10(size / 2)))) + 0.0
