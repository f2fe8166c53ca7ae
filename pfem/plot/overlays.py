"""What is drawn over a map: contours, flow lines, walls and marks."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D
from numpy import ndarray
from scipy.ndimage import minimum_filter

from pfem.case.output_schema import MAX_CONTOURS, Output
from pfem.model.model import Model
from pfem.plot.conditions import setting_text, wall_texts
from pfem.plot.flow_net import FlowNet
from pfem.plot.labels import Labels, halo
from pfem.plot.marks import Mark
from pfem.plot.style import INK, WALL_COLOURS, literal
from pfem.plot.triangles import cut_lines
from pfem.plot.units import unit_of
from pfem.plot.view import View

_FLOW_COLOUR = "#14503c"
_ARROW = Path([(1, 0), (-1, 0.65), (-0.5, 0), (-1, -0.65), (1, 0)], closed=True)
_LABELS_FOR_A_LEVEL = 3
_RIM = 5  # pixels, of the line around a wall on a surface
_AT_AN_END = 1e-6  # of the scale: a contour at a fixed wall's own value would trace the rounding there


def contour_levels(output: Output, low: float, high: float) -> ndarray:
    """A spacing that would give too many is multiplied by a power of ten."""
    if isinstance(output.contours, tuple):
        levels = np.array(output.contours)
    elif output.contours is None:
        levels = np.asarray(MaxNLocator(18, steps=[1, 2, 5, 10]).tick_values(low, high))
    else:
        excess = np.log10(high - low) - np.log10(output.contours) - np.log10(MAX_CONTOURS)
        step = 10 ** (np.log10(output.contours) + max(np.ceil(excess), 0))
        levels = step * np.arange(np.floor(low / step), np.ceil(high / step) + 1)
    return levels[np.abs(levels - (low + high) / 2) < (0.5 - _AT_AN_END) * (high - low)]


def draw_contours(ax: Axes, view: View, image: ndarray, levels: ndarray, labels: Labels) -> None:
    coarse = np.s_[view.grain // 2 :: view.grain, view.grain // 2 :: view.grain]
    values = np.where(view.near_jumps, np.nan, image)[coarse]
    if min(values.shape) < 2 or not np.isfinite(values).any():
        return
    levels = levels[(np.nanmin(values) < levels) & (levels < np.nanmax(values))]
    if not len(levels):
        return
    drawn = ax.contour(
        values, levels, origin="lower", extent=view.extent, colors=INK, linewidths=0.55, linestyles="solid", zorder=1.2
    )
    low, high = np.reshape(view.extent, (2, 2)).T
    slopes, gaps = np.hypot(*np.gradient(values)), np.gradient(levels) if len(levels) > 1 else [np.inf]
    for level, gap, lines in zip(levels, gaps, drawn.allsegs, strict=True):
        text = f"{round(level, 14 - int(np.log10(np.abs(levels).max() or 1))) + 0:.8g}".replace("-", "−")
        for line in sorted(lines, key=len, reverse=True)[:_LABELS_FOR_A_LEVEL]:
            if len(line) > 2:
                columns, rows = ((line - low) / (high - low) * values.shape[::-1]).astype(int).T
                with np.errstate(divide="ignore"):
                    apart = np.nan_to_num(gap / slopes[rows, columns], nan=1).clip(max=values.shape[1])
                labels.along(line, text, apart * (high - low)[0] / values.shape[1])


def draw_flow_lines(ax: Axes, view: View, net: FlowNet) -> None:
    """Each has an arrow halfway along the part of it that is in the picture."""
    low, high = np.reshape(view.extent, (2, 2)).T
    for line in net.lines:
        ax.plot(
            *line.T, color=_FLOW_COLOUR, linewidth=0.8, linestyle=(0, (5, 1.6)), zorder=2, scalex=False, scaley=False
        )
        steps = np.diff(line, axis=0) * view.stretch
        lengths = np.linalg.norm(steps, axis=1) * ((low <= line) & (line <= high)).all(axis=1)[1:]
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


def draw_walls(ax: Axes, view: View) -> None:
    """As lines in 2D and in a slice, and on a surface as the outlines of their patches."""
    walls, sides = list(zip(view.model.problem.walls, cycle(WALL_COLOURS))), view.triangles.sides
    if view.model.mesh.dim == 2:
        for wall, colour in walls:
            view.trace(ax, wall.sides, color=colour, linewidth=2.6, zorder=3, scalex=False, scaley=False)
    elif sides is None:
        for wall, colour in walls:
            line = cut_lines(view.model.mesh, view.triangles, wall.sides) @ view.camera[:2].T
            ax.plot(
                *line.T,
                color=colour,
                linewidth=2.6,
                zorder=3,
                scalex=False,
                scaley=False,
                clip_on=bool(view.window),
                in_layout=False,
            )
    else:
        rims = np.zeros((*view.seen.shape, 4), dtype=np.uint8)
        for wall, colour in walls[: len(WALL_COLOURS)]:
            patch = view.labels(np.isin(sides, wall.sides)) > 0
            if patch.any():
                rims[patch & ~minimum_filter(patch, 2 * _RIM - 1, mode="constant")] = 255 * to_rgba_array(colour)[0]
        view.show(ax, rims, zorder=1.4)


def draw_marks(ax: Axes, view: View, marks: Sequence[Mark], labels: Labels) -> None:
    shown = [(mark, place) for mark in marks if (place := view.place_of(mark.point)) is not None]
    if shown:
        labels.keep_clear(np.array([place for _, place in shown]))
    for mark, place in shown:
        style = {"color": mark.colour, "markersize": 4.5, "path_effects": halo(2.4), "zorder": 5, "clip_on": False}
        ax.plot(*place, mark.marker, scalex=False, scaley=False, in_layout=False, **style)  # type: ignore[arg-type]
        if mark.text:
            labels.beside(place, mark.text, mark.colour)


def wall_entries(model: Model) -> list[Artist]:
    """For a legend. With more walls than colours, the colours repeat and only their first round is listed."""
    return [
        Line2D([], [], color=colour, linewidth=3, label=f"{literal(name, 24)}: {literal(text, 90)}")
        for (name, text), colour in zip(wall_texts(model).items(), WALL_COLOURS, strict=False)
    ]


def key_entries(model: Model, net: FlowNet, marks: Sequence[Mark]) -> list[Artist]:
    """The legend of a map of the field."""
    entries = wall_entries(model) if model.mesh.dim > 1 else []
    for name, source in list(model.case.sources.items())[: len(WALL_COLOURS)]:
        label = f"{literal(name, 24)}: {literal(setting_text(model, 'rate', source.rate), 64)}"
        entries.append(Line2D([], [], color=INK, marker="*", linestyle="none", label=label))
    if net.lines:
        step = f"{float(f'{net.step:.3g}'):g} {literal(unit_of(model, 'flow'))}".strip()
        spacing = f", with a flow of {step} between neighbours" + " at the boundary" * (not net.is_conserved)
        label = "flow lines" + spacing * (not model.case.uncertain)
        entries.append(Line2D([], [], color=_FLOW_COLOUR, linewidth=0.9, linestyle=(0, (5, 1.6)), label=label))
    for index, colour in enumerate(dict.fromkeys(mark.colour for mark in reversed(marks) if mark.reading is not None)):
        label = "readings that disagree with the others" if index else "readings"
        entries.append(Line2D([], [], color=colour, marker="s", markersize=4.5, linestyle="none", label=label))
    return entries
