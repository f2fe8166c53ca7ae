"""A parallel projection of a 3D body, and its axes."""

from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy import ndarray

from pfem.plot.style import GREY

_SHORT = 0.12  # a ruler with no more than this share of the picture has no room for ticks
_END_ON = 1e-3  # an axis that is foreshortened to this is a point, and gets no ruler
_TOUCHING = 0.06  # of the picture: where two rulers meet, ticks that are nearer have room for one label
_SIDEWAYS = 0.3  # labels that lie this far to one side of their ruler are aligned by their near edge


def camera(azimuth: float, elevation: float) -> ndarray:
    """Rows: right, up, and towards the eye, which stands at these angles in degrees from x and above the xy plane."""
    a, e = np.radians([azimuth, elevation])
    right, eye = [-np.sin(a), np.cos(a), 0], [np.cos(e) * np.cos(a), np.cos(e) * np.sin(a), np.sin(e)]
    return np.array([right, np.cross(eye, right), eye])


def draw_axes(ax: Axes, bounds: ndarray, rows: ndarray, extent: tuple[float, ...], names: list[str]) -> None:
    """A ruler for each of x, y and z, along the lower or left edges of the bounding box, where nothing covers them."""
    ax.set_axis_off()
    screen = rows[:2].T
    drawn = np.reshape(extent, (2, 2)).T
    size = np.ptp(drawn, axis=0).max()
    labelled = np.empty((0, 2))
    for axis, (low, high) in enumerate(bounds):
        length = np.linalg.norm(screen[axis])
        if length < _END_ON:
            continue
        out = np.array([screen[axis, 1], -screen[axis, 0]]) / length
        out *= -np.sign(out @ [1e-3, 1])
        edges = np.array(list(product(*(ends if other != axis else [0] for other, ends in enumerate(bounds))))) @ screen
        base = edges[(edges @ out).argmax()] + 0.025 * size * out
        ends = base + np.outer([low, high], screen[axis])
        ax.plot(*ends.T, color=GREY, linewidth=0.8, clip_on=False)
        drawn = np.vstack([drawn, ends])
        room = length * (high - low) / size
        ticks = MaxNLocator(max(int(8 * room), 1), steps=[1, 2, 5, 10], min_n_ticks=1).tick_values(low, high)
        ticks = ticks[np.abs(ticks - (low + high) / 2) <= 0.5001 * (high - low)] if room > _SHORT else []
        align: dict[str, Any] = {"ha": "right" if out[0] < -_SIDEWAYS else "left" if out[0] > _SIDEWAYS else "center"}
        align["va"] = "top" if out[1] < -_SIDEWAYS else "center"
        for tick in ticks:
            place = base + tick * screen[axis]
            ax.plot(*np.transpose([place, place + 0.012 * size * out]), color=GREY, linewidth=0.8, clip_on=False)
            if (np.linalg.norm(labelled - place, axis=1) > _TOUCHING * size).all():
                label, tip = f"{tick + 0:.8g}".replace("-", "−"), place + 0.012 * size * out
                ax.annotate(label, tip, 3 * out, textcoords="offset points", color=GREY, size="small", **align)
        labelled = np.vstack([labelled, base + np.outer(ticks, screen[axis])])
        name = names[axis] + f"\n{low:.4g} to {high:.4g}" * bool(room <= _SHORT)
        ax.annotate(name, ends.mean(axis=0), (28 if room > _SHORT else 6) * out, textcoords="offset points", **align)
    margin = 0.02 * size
    (left, bottom), (right, top) = drawn.min(axis=0) - margin, drawn.max(axis=0) + margin
    ax.set(xlim=(left, right), ylim=(bottom, top))
