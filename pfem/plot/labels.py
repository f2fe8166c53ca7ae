"""Words on a picture, each placed clear of the others."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.patheffects import withStroke
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox
from numpy import ndarray

from pfem.plot.style import INK
from pfem.plot.ticks import text_size

_SIZE = 8  # The letters are this many points tall.
_OVERHANG = np.array([4, 14])  # A label may reach this many points beyond the picture, across and up.
_TRIES = 24  # A label is tried at this many places along a contour.
_GAPS = 5, 18, 34, 52  # A label is tried at these distances from its mark, in points.
_APART = 1.5  # Texts that are nearer than this many points would read as one.
_MARK_RADIUS = 3  # Labels keep this many points from the middle of a mark.
_DIRECTIONS = np.array([[1, 1], [-1, 1], [1, -1], [-1, -1], [0, 1], [0, -1], [1, 0], [-1, 0]])


def halo(width: float) -> list[Any]:
    return [withStroke(linewidth=width, foreground="white")]


def _box(text: Text, renderer: RendererBase) -> Bbox:
    """Measure the letters of a text in pixels, without the line to its point."""
    if isinstance(text, Annotation):
        text.update_positions(renderer)
    return Text.get_window_extent(text, renderer)


class OverlapGuard(Artist):
    """It hides each text of its axes that touches a tick label, the title or a text of higher `zorder`.

    Labels are placed before the axes have their final size, so only this check at the time of drawing is sure.
    """

    zorder = 2.9  # The ticks are drawn before it, and the texts after it.

    def draw(self, renderer: RendererBase) -> None:
        ax = cast(Axes, self.axes)
        fixed = [*ax.get_xticklabels(), *ax.get_yticklabels()] if ax.axison else []
        taken = [_box(text, renderer) for text in (*fixed, *_titles(ax))]
        for text in sorted(ax.texts, key=lambda text: -text.zorder):
            text.set_visible(True)
            if (box := _box(text, renderer)).count_overlaps(taken):
                text.set_visible(False)
            else:
                taken.append(box.padded(_APART * ax.figure.dpi / 72))


def _titles(ax: Axes) -> list[Text]:
    return [one for one in ax.get_children() if isinstance(one, Text) and one.get_text() and one not in ax.texts]


class Labels:
    """Places are in points. The axes have their limits, but not yet their final size, which is seldom smaller."""

    def __init__(self, ax: Axes, is_blank: Callable[[ndarray], bool] = lambda corners: True) -> None:
        """Start with the texts that are there. `is_blank` says if a box between two corners would hide nothing."""
        ax.apply_aspect()
        self._is_blank = is_blank
        self._ax, self._scale = ax, 72 / ax.figure.dpi
        self._frame = ax.bbox.get_points() * self._scale
        self._taken = np.empty((0, 2, 2))  # Each box is a centre and a half size.
        for text in (*ax.texts, *_titles(ax)):
            text.get_window_extent()  # This finds it a renderer, and brings its place up to date.
            low, high = Text.get_window_extent(text).get_points() * self._scale
            self._taken = np.append(self._taken, [[(low + high) / 2, (high - low) / 2 + 2]], axis=0)

    def _places(self, points: ndarray) -> ndarray:
        return self._ax.transData.transform(points) * self._scale

    def _claim(self, centre: ndarray, half: ndarray, overhang: ndarray | float = 0) -> bool:
        is_inside = (centre - half + overhang >= self._frame[0]) & (centre + half - overhang <= self._frame[1])
        if not is_inside.all() or (np.abs(self._taken[:, 0] - centre) < self._taken[:, 1] + half).all(axis=1).any():
            return False
        self._taken = np.append(self._taken, [[centre, half]], axis=0)
        return True

    def keep_clear(self, points: ndarray) -> None:
        self._taken = np.append(self._taken, [[place, [_MARK_RADIUS] * 2] for place in self._places(points)], axis=0)

    def beside(self, point: ndarray, text: str, colour: str = INK) -> None:
        """Write a text as near to a point as there is room, with a line to it. With no room, it is left out."""
        place, half = self._places(point), text_size(text, _SIZE) / 2 + 3
        offsets = [direction * (half + gap) for gap in _GAPS for direction in _DIRECTIONS]
        to_data, near = self._ax.transData.inverted().transform, offsets[: 2 * len(_DIRECTIONS)]
        offsets[:0] = [one for one in near if self._is_blank(to_data((place + one + [-half, half]) / self._scale))]
        free = (
            one
            for overhang in (0 * _OVERHANG, _OVERHANG)
            for one in offsets
            if self._claim(place + one, half, overhang)
        )
        offset = next(free, None)
        if offset is not None:
            self._ax.annotate(
                text,
                (point[0], point[1]),
                tuple(offset),
                textcoords="offset points",
                ha="center",
                va="center",
                color=colour,
                fontsize=_SIZE,
                zorder=6,
                annotation_clip=False,
                in_layout=False,
                bbox={"boxstyle": "round,pad=0.22", "facecolor": "white", "edgecolor": colour, "linewidth": 0.5},
                arrowprops={"arrowstyle": "-", "color": colour, "linewidth": 0.7, "shrinkA": 0, "shrinkB": 2},
            )

    def along(self, line: ndarray, text: str, room: ndarray) -> None:
        """Write a text on a line (n, 2), near its middle and where it has `room` (n,), in units of x, beside it."""
        places, width = self._places(line), text_size(text, _SIZE)[0] + 4
        lengths = np.append(0, np.linalg.norm(np.diff(places, axis=0), axis=1).cumsum())
        if lengths[-1] < 1.3 * width:
            return
        tries = np.linspace(width / 2, lengths[-1] - width / 2, _TRIES)
        points_per_unit = np.linalg.norm(np.diff(self._places(np.array([[0, 0], [1, 0]])), axis=0))
        crowding = (_SIZE / (points_per_unit * np.interp(tries, lengths, room))).clip(min=1)
        for distance in tries[np.argsort(np.log(crowding) + np.abs(tries / lengths[-1] - 0.55))]:
            before, at, after = np.searchsorted(lengths, distance + np.array([-0.4, 0, 0.4]) * width)
            angle = np.arctan2(*(places[after] - places[before])[::-1])
            cos, sin = np.abs([np.cos(angle), np.sin(angle)])
            if self._claim(places[at], np.array([width * cos + _SIZE * sin, width * sin + _SIZE * cos]) / 2 + 1.5):
                style: dict[str, Any] = {"ha": "center", "va": "center", "color": INK, "fontsize": _SIZE - 0.5}
                # All that are nearly upright read upwards, so that a 6 is not taken for a 9.
                style |= {"rotation": (np.degrees(angle) + 80) % 180 - 80, "zorder": 4}
                # The box parts the number from its line, whose end would pass for a minus sign.
                style["bbox"] = {"boxstyle": "round,pad=0.16", "facecolor": "white", "linewidth": 0, "alpha": 0.9}
                self._ax.text(line[at, 0], line[at, 1], text, in_layout=False, **style)
                return
