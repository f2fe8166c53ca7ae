"""What is drawn over a map: flow lines, walls and marks."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.path import Path
from matplotlib.transforms import Affine2D
from numpy import ndarray
from scipy.ndimage import maximum_filter

from pfem.model.model import Model
from pfem.plot.conditions import drawn_walls, setting_text, wall_texts
from pfem.plot.flow_net import FlowNet
from pfem.plot.labels import Labels, halo
from pfem.plot.marks import PLACED, PLACED_COLOUR, Mark
from pfem.plot.style import INK, WALL_COLOURS, literal
from pfem.plot.ticks import number_text
from pfem.plot.triangles import cut_lines, side_lines
from pfem.plot.units import unit_of
from pfem.plot.view import View

_FLOW_COLOUR = "#14503c"
_WATER_TABLE: dict[str, Any] = {"color": "#0b3d91", "linewidth": 1.8, "zorder": 2.5}
_ARROW = Path([(1, 0), (-1, 0.65), (-0.5, 0), (-1, -0.65), (1, 0)], closed=True)
_RIM = 3  # The outline of a wall on a surface is this many pixels wide.
# A wall is a broad stroke under the field, of which only the outer half shows, and a fine one over it. So it never
# buries a thin part.
_WALL_STROKES = {"linewidth": 3.6, "zorder": -1}, {"linewidth": 1.1, "zorder": 3}


def draw_flow_lines(ax: Axes, view: View, net: FlowNet) -> None:
    """Draw the flow lines, each with an arrow near the middle of its part in the picture."""
    low, high = np.reshape(view.extent, (2, 2)).T
    for line in net.lines:
        ax.plot(
            *line.T, color=_FLOW_COLOUR, linewidth=0.8, linestyle=(0, (5, 1.6)), zorder=2, scalex=False, scaley=False
        )
        steps = np.diff(line, axis=0) * view.stretch
        lengths = np.nan_to_num(np.linalg.norm(steps, axis=1)) * ((low <= line) & (line <= high)).all(axis=1)[1:]
        if lengths.any():
            at = np.searchsorted(lengths.cumsum(), 0.4 * lengths.sum())
            arrow = _ARROW.transformed(Affine2D().rotate(np.arctan2(*steps[at, ::-1])))
            ax.plot(
                *line[at + 1],
                marker=arrow,
                markersize=7,
                mew=0,
                color=_FLOW_COLOUR,
                zorder=2,
                scalex=False,
                scaley=False,
            )


def draw_water_table(ax: Axes, view: View, wetness: ndarray) -> None:
    """Draw where the ground turns from wet to dry, given its wetness at the view's sites."""
    image = view.image(wetness)[view.grain // 2 :: view.grain, view.grain // 2 :: view.grain]
    if min(image.shape) > 1 and wetness.min() < 0 < wetness.max():
        (traced := ax.contour(image, [0], origin="lower", extent=view.extent)).remove()
        for line in traced.allsegs[0]:
            view.stroke(ax, line, **_WATER_TABLE)


def draw_walls(ax: Axes, view: View) -> None:
    """Draw the walls as lines in a flat view, and on a surface as the borders of their patches."""
    walls, mesh = list(zip(drawn_walls(view.model).values(), cycle(WALL_COLOURS))), view.model.mesh
    if view.triangles.sides is None:
        for wall, colour in walls:
            line = side_lines(mesh, wall) if mesh.dim == 2 else cut_lines(mesh, view.triangles, wall)
            for style in _WALL_STROKES:
                view.stroke(ax, line @ view.camera[:2].T, color=colour, **style)
        return
    rims = np.zeros((*view.seen.shape, 4), dtype=np.uint8)
    for wall, colour in walls[: len(WALL_COLOURS)]:
        patch = view.labels(np.isin(view.triangles.sides, wall))
        if (patch > 0).any():
            rims[(patch > 0) & maximum_filter(patch == 0, 2 * _RIM + 1)] = 255 * to_rgba_array(colour)[0]
    view.show(ax, rims, zorder=1.4)


def draw_marks(ax: Axes, view: View, marks: Sequence[Mark], labels: Labels) -> None:
    shown = [(mark, place) for mark in marks if (place := view.place_of(mark.point)) is not None]
    if shown:
        labels.keep_clear(np.array([place for _, place in shown]))
    for mark, place in shown:
        style = {"color": mark.colour, "markersize": 4.5, "path_effects": halo(2.4), "zorder": 5, "clip_on": False}
        style |= {"markersize": 8} if mark.marker == PLACED else {}
        ax.plot(*place, mark.marker, scalex=False, scaley=False, in_layout=False, **style)  # type: ignore[arg-type]
        if mark.text:
            labels.beside(place, mark.text, mark.colour)


def wall_entries(model: Model, cells: ndarray | None = None) -> list[Artist]:
    """List the walls for a legend, or those on some cells. Where colours repeat, only their first round is listed."""
    owners = {name: model.mesh.split_sides(sides).cells for name, sides in drawn_walls(model).items()}
    return [
        Line2D([], [], color=colour, linewidth=3, label=f"{literal(name, 24)}: {literal(text, 110)}")
        for (name, text), colour in zip(wall_texts(model).items(), WALL_COLOURS, strict=False)
        if cells is None or np.isin(owners[name], cells).any()
    ]


def key_entries(model: Model, net: FlowNet, marks: Sequence[Mark], cells: ndarray | None = None) -> list[Artist]:
    """List the entries of the legend of a map of the field, which may show only some cells."""
    entries = wall_entries(model, cells) if model.mesh.dim > 1 else []
    for name, source in list(model.case.sources.items())[: len(WALL_COLOURS)]:
        label = f"{literal(name, 24)}: {literal(setting_text(model, 'rate', source.rate), 64)}"
        entries.append(Line2D([], [], color=INK, marker="*", linestyle="none", label=label))
    if model.problem.has_water_table:
        label = "water table" + " of the mean head" * bool(model.case.uncertain) + ", to within a few cells"
        entries.append(Line2D([], [], label=label, **_WATER_TABLE))
    if net.lines:
        step = f"{number_text(float(f'{net.step:.3g}'))} {literal(unit_of(model, 'flow'))}".strip()
        spacing = f", with a {'mean ' * bool(model.case.uncertain)}flow of {step} between neighbours"
        spacing += " at the boundary" * (not net.is_conserved)
        label = "flow lines" + spacing * (net.is_balanced or not model.case.uncertain)
        entries.append(Line2D([], [], color=_FLOW_COLOUR, linewidth=0.9, linestyle=(0, (5, 1.6)), label=label))
    return entries + sensor_entries(marks)


def sensor_entries(marks: Sequence[Mark]) -> list[Artist]:
    entries: list[Artist] = []
    for index, colour in enumerate(dict.fromkeys(mark.colour for mark in reversed(marks) if mark.reading is not None)):
        label = "readings that disagree with the others" if index else "readings"
        entries.append(Line2D([], [], color=colour, marker="s", markersize=4.5, linestyle="none", label=label))
    if any(mark.marker == PLACED for mark in marks):
        label = "where to measure next, in order"
        entries.append(Line2D([], [], color=PLACED_COLOUR, marker=PLACED, linestyle="none", label=label))
    return entries
