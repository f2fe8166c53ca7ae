"""Words on a picture, each placed clear of the others."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from numpy import ndarray

from pfem.plot.style import INK

_SIZE = 8  # points
_LETTER = 0.62  # the width of a letter, as a share of its size
_OVERHANG = np.array([4, 14])  # points that a label may reach beyond the picture
_TRIES = 24  # places along a contour
_GAPS = 5, 18, 34, 52  # points between a mark and its label
_DIRECTIONS = np.array([[1, 1], [-1, 1], [1, -1], [-1, -1], [0, 1], [0, -1], [1, 0], [-1, 0]])


def halo(width: float) -> list[Any]:
    return [withStroke(linewidth=width, foreground="white")]


class Labels:
    """Places are in points. The axes have their limits, but not yet their final size, which is seldom smaller."""

    def __init__(self, ax: Axes, is_blank: Callable[[ndarray], bool] = lambda corners: True) -> None:
        """`is_blank` says whether a box, given by two corners in the picture's units, would hide nothing."""
        ax.apply_aspect()
        self._is_blank = is_blank
        self._ax, self._scale = ax, 72 / ax.figure.dpi
        self._frame = ax.bbox.get_points() * self._scale
        self._taken = np.empty((0, 2, 2))  # centres and half sizes

    def _places(self, points: ndarray) -> ndarray:
        return self._ax.transData.transform(points) * self._scale

    def _claim(self, centre: ndarray, half: ndarray, overhang: ndarray | float = 0) -> bool:
        is_inside = (centre - half + overhang >= self._frame[0]) & (centre + half - overhang <= self._frame[1])
        if not is_inside.all() or (np.abs(self._taken[:, 0] - centre) < self._taken[:, 1] + half).all(axis=1).any():
            return False
        self._taken = np.append(self._taken, [[centre, half]], axis=0)
        return True

    def keep_clear(self, points: ndarray) -> None:
        self._taken = np.append(self._taken, [[place, (3, 3)] for place in self._places(points)], axis=0)

    def beside(self, point: ndarray, text: str, colour: str = INK) -> None:
        """As near to the point as there is room, with a line to it. With no room, it is left out."""
        place, half = self._places(point), np.array([_LETTER * _SIZE * len(text) / 2 + 3, _SIZE / 2 + 3])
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
        """On a line (n, 2) with `room` (n,) to its neighbours, in units of x: clear of them, near its middle."""
        places, width = self._places(line), _LETTER * _SIZE * len(text) + 4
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
