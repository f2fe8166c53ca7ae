"""A model with the name of each region and boundary written on it."""

from itertools import cycle, islice

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from numpy import ndarray
from scipy.ndimage import distance_transform_edt, find_objects

from pfem.io.output.summary import cell_regions
from pfem.mesh.geometry import side_centres
from pfem.model.model import Model
from pfem.plot import triangles
from pfem.plot.camera import camera
from pfem.plot.groups import NO_REGION, REGION_COLOURS
from pfem.plot.layout import Band, stack
from pfem.plot.style import INK, PAGE_WIDTH, WALL_COLOURS, literal
from pfem.plot.view import View
from pfem.plot.viewpoints import from_behind, slice_view

_ANGLES = -55, 24  # A solid is seen from this azimuth and elevation, in degrees.
_MOST_NAMES = 60  # One picture names this many of the largest groups.
_OFF_CENTRE = 0.5137  # Slices lie at this share of an axis, since one through the very middle often lies along faces.
_LINE_HEIGHT = 15  # Names are this many points apart.


def named_figures(model: Model) -> list[Figure]:
    """Draw the groups with their names. A solid is shown from two sides, and in a slice along each axis."""
    mesh = model.mesh
    if mesh.dim == 1:
        return []
    if mesh.dim == 2:
        return [_figure(View(model, triangles.of_cells(mesh), np.eye(3, 2)), "Regions and boundaries")]
    front = View(model, triangles.of_surface(mesh), camera(*_ANGLES))
    kinds = ["Regions", "Boundaries"][: 1 + bool(mesh.boundaries)]
    figures = [_figure(view, kind) for kind in kinds for view in (front, from_behind(front))]
    for axis, (low, high) in enumerate(mesh.bounds):
        at = round(low + _OFF_CENTRE * (high - low), 3 - int(np.floor(np.log10(high - low))))
        if len((cut := triangles.of_slice(mesh, axis, at)).owners):
            figures.append(_figure(slice_view(model, cut, axis, at), "Regions"))
    return figures


def _figure(view: View, title: str) -> Figure:
    labels: list[tuple[str, ndarray, str]] = []
    height = float(np.clip(PAGE_WIDTH / view.aspect + 1, 2.5, 6))
    figure = stack([Band([lambda ax: labels.extend(_draw(ax, view, title))], height)])
    _write(figure, figure.axes[0], labels[: 2 * _MOST_NAMES])
    return figure


def _draw(ax: Axes, view: View, title: str) -> list[tuple[str, ndarray, str]]:
    """Draw the groups, and return each name with its place and its colour."""
    mesh = view.model.mesh
    names, numbers = list(mesh.regions), cell_regions(view.model)[view.triangles.owners]
    if title == "Boundaries":
        names, numbers = list(mesh.boundaries), np.zeros(mesh.facets.ids.size, dtype=int)
        for number, sides in enumerate(mesh.boundaries.values(), 1):
            numbers[sides] = number
        numbers = numbers[view.triangles.sides]
    fills, image = [NO_REGION, *islice(cycle(REGION_COLOURS), len(names))], view.labels(numbers)
    view.show(ax, (255 * to_rgba_array([*fills, ("white", 0)])).astype(np.uint8)[image])
    labels = [(names[number - 1], point, INK) for number, point in _middles(view, image.clip(min=0)).items()]
    if mesh.dim == 2:
        walls = [(name, sides) for name, sides in mesh.boundaries.items() if len(sides)]
        for (name, sides), colour in zip(walls, cycle(WALL_COLOURS)):
            view.trace(ax, sides, color=colour, linewidth=3, zorder=3)
            centres = side_centres(mesh, sides)
            labels.append((name, centres[np.linalg.norm(centres - centres.mean(axis=0), axis=1).argmin()], colour))
    view.finish(ax, title)
    return labels


def _middles(view: View, image: ndarray) -> dict[int, ndarray]:
    """Find for each positive number in the image the point that lies deepest inside its pixels."""
    counts, boxes, middles = np.bincount(image.ravel())[1:], find_objects(image), {}
    low, high = np.reshape(view.extent, (2, 2)).T
    for index in np.argsort(-counts)[: min(_MOST_NAMES, np.count_nonzero(counts))]:
        depths = distance_transform_edt(np.pad(image[boxes[index]] == index + 1, 1))
        pixel = np.add(np.unravel_index(depths.argmax(), depths.shape), [span.start - 0.5 for span in boxes[index]])
        middles[int(index) + 1] = low + (high - low) * (pixel / image.shape)[::-1]
    return middles


def _write(figure: Figure, ax: Axes, labels: list[tuple[str, ndarray, str]]) -> None:
    """Write each name beside its point, moved up or down until it is clear of the others."""
    ax.apply_aspect()
    under_title = ax.bbox.y1 * 72 / figure.dpi
    taken: list[tuple[float, float, float]] = []
    for name, point, colour in labels:
        (x, y), half = ax.transData.transform(point) * 72 / figure.dpi, 3 * min(len(name), 28) + 4
        shifts = [sign * step * _LINE_HEIGHT for step in range(1, 12) for sign in (1, -1)]
        shifts = [one for one in shifts if y + one + _LINE_HEIGHT / 2 <= under_title]
        clear = (s for s in shifts if all(abs(x - a) > half + w or abs(y + s - b) >= _LINE_HEIGHT for a, b, w in taken))
        shift = next(clear, _LINE_HEIGHT)
        taken.append((x, y + shift, half))
        ax.plot(*point, ".", color=colour, markersize=4, zorder=5, clip_on=False, scalex=False, scaley=False)
        ax.annotate(
            literal(name, 28),
            (point[0], point[1]),
            (0, shift),
            textcoords="offset points",
            ha="center",
            va="center",
            color=colour,
            fontsize="small",
            zorder=6,
            annotation_clip=False,
            bbox={"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": "none", "alpha": 0.85},
            arrowprops={"arrowstyle": "-", "color": colour, "linewidth": 0.6, "shrinkA": 0, "shrinkB": 0},
        )
