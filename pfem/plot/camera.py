"""A parallel projection of a 3D body, and its axes."""

from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy import ndarray

from pfem.plot.style import GREY
from pfem.plot.ticks import fitting_ticks, number_text, text_size

_ROUNDING = 1e-9  # An end of an axis this near zero, for its length, is zero.
_END_ON = 1e-3  # An axis that is foreshortened to this is a point, and gets no ruler.
_STAND_OFF = 0.025  # A ruler lies this share of the picture away from the body.
_SIZE = 8.5  # The numbers are this many points tall.
_NAME_SIZE = 9.5  # So are the names of the axes.
_TICK = 3  # A tick is this many points long, and so is the gap after it.
_SHRINKING = 0.8  # The body keeps about this share of its size once the labels have their room.


def camera(azimuth: float, elevation: float) -> ndarray:
    """Return the rows right, up and towards an eye that stands at these degrees from x and above the xy plane."""
    a, e = np.radians([azimuth, elevation])
    right, eye = [-np.sin(a), np.cos(a), 0], [np.cos(e) * np.cos(a), np.cos(e) * np.sin(a), np.sin(e)]
    return np.array([right, np.cross(eye, right), eye])


def angles_of(eye: tuple[float, ...]) -> tuple[float, float]:
    """Return the azimuth and the elevation of a direction. From straight above or below, x runs to the right."""
    x, y, z = eye
    return float(np.degrees(np.arctan2(y, x))) if x or y else -90.0, float(np.degrees(np.arctan2(z, np.hypot(x, y))))


def draw_axes(ax: Axes, bounds: ndarray, rows: ndarray, names: list[str], scale: float) -> None:
    """Draw a ruler for each of x, y and z along a lower or left edge of the `bounds`, with lengths times `scale`."""
    ax.set_axis_off()
    ax.apply_aspect()
    screen, drawn = rows[:2].T, np.transpose([ax.get_xlim(), ax.get_ylim()])
    size = np.ptp(drawn, axis=0).max()
    point = size / (_SHRINKING * max(ax.bbox.size) * 72 / ax.figure.dpi)
    corners = [drawn]

    def write(text: str, place: ndarray, out: ndarray, gap: float, **style: Any) -> float:
        """Write a text `gap` points out from a place, and return how far out its other side lies."""
        half = text_size(text, style["size"]) / 2
        offset = (gap + np.abs(out) @ half) * out
        ax.annotate(text, tuple(place), tuple(offset), textcoords="offset points", ha="center", va="center", **style)
        corners.append(place + point * (offset + np.array([-half, half])))
        return gap + 2 * np.abs(out) @ half

    for axis, (low, high) in enumerate(bounds):
        length = np.linalg.norm(screen[axis])
        if length < _END_ON:
            continue
        out = np.array([screen[axis, 1], -screen[axis, 0]]) / length
        out *= -np.sign(out @ [1e-3, 1])
        edges = np.array(list(product(*(ends if other != axis else [0] for other, ends in enumerate(bounds))))) @ screen
        base = edges[(edges @ out).argmax()] + _STAND_OFF * size * out
        ends = base + np.outer([low, high], screen[axis])
        ticks = fitting_ticks(scale * low, scale * high, (ends[1] - ends[0]) / point, _SIZE)
        name, reach, strokes = names[axis], float(_TICK), [ends]
        if len(ticks) < 2:
            first, last = (scale * end if abs(end) > _ROUNDING * (high - low) else 0 for end in (low, high))
            ticks, name = ticks[:0], f"{name}\n{first:.7g} to {last:.7g}".replace("-", "−")
        for tick in ticks:
            place = base + tick / scale * screen[axis]
            strokes.append(np.array([place, place + _TICK * point * out]))
            reach = max(reach, write(number_text(tick), place, out, 2 * _TICK, color=GREY, size=_SIZE))
        write(name, ends.mean(axis=0), out, reach + _TICK, size=_NAME_SIZE, zorder=3.1)
        ax.add_collection(LineCollection(strokes, colors=GREY, linewidths=0.8, clip_on=False), autolim=False)
        corners.append(ends)
    (left, right), (bottom, top) = np.percentile(np.vstack(corners), [0, 100], axis=0).T
    ax.set(xlim=(left, right), ylim=(bottom, top))
