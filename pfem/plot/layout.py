"""Pages of charts, laid out in one pass.

Matplotlib's constrained layout measures every artist twice, which takes longer than drawing them. Here each chart has
a fixed cell, and only its labels are measured.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy import ndarray
from PIL import Image

from pfem.plot.style import DPI, PAGE_WIDTH, literal, set_title

Drawing = Callable[[Axes], object]

# These are in inches. Margins are in the order left, bottom, right, top.
_TITLE_HEIGHT = 0.45  # A page's title takes this much of it.
_GAP = np.array([0.12, 0.07, 0.12, 0.09])  # This lies between a chart's labels and the edge of its cell.
_USUAL_MARGINS = np.array([0.75, 0.58, 0.85, 0.32])  # A chart is drawn with these, before its own are known.
_MOST_MARGINS = 0.8  # Margins take at most this share of a cell, so that a chart with long labels is still seen.


@dataclass(frozen=True)
class Band:
    """Charts across the page, in one row or more."""

    drawings: Sequence[Drawing]
    height: float = 3.0  # inches
    rows: int = 1


def in_pairs(drawings: Sequence[Drawing], height: float = 3.0) -> list[Band]:
    """Put two charts in each row, which is `height` tall. One that is left over has a row to itself."""
    rows = len(drawings) // 2
    bands = Band(drawings[: 2 * rows], rows * height, rows), Band(drawings[2 * rows :], height)
    return [band for band in bands if band.drawings]


def stack(bands: Sequence[Band], title: str = "", width: float = PAGE_WIDTH) -> Figure:
    """Draw bands one under another, on a figure that needs no display and that pyplot does not keep."""
    top = sum(band.height for band in bands)
    no_engine: Any = "none"  # whatever the matplotlibrc says
    figure = Figure((width, top + _TITLE_HEIGHT * bool(title)), DPI, layout=no_engine)
    FigureCanvasAgg(figure)
    if title:
        place = (_GAP[0], top + 0.1)
        figure.text(*place, literal(title, 80), size="x-large", weight="bold", transform=figure.dpi_scale_trans)
    for band in bands:
        _draw_band(figure, band, top)
        top -= band.height
    return figure


def bands_of(page: Image.Image, bands: Sequence[Band], stop: int, start: int = 0) -> Image.Image:
    """Cut some bands out of a page, without its title. That saves drawing them again."""
    top, bottom = (page.height - round(DPI * sum(band.height for band in bands[first:])) for first in (start, stop))
    return page.crop((0, max(top, 0), page.width, bottom))


def _draw_band(figure: Figure, band: Band, top: float) -> None:
    """Draw a band. Charts in a column share their side margins, and those in a row the other two."""
    columns = len(band.drawings) // band.rows
    size = np.array([figure.get_figwidth() / columns, band.height / band.rows])
    corners = [size * [column, -1 - row] + [0, top] for row, column in np.ndindex(band.rows, columns)]

    def box(corner: ndarray, margins: ndarray) -> tuple[float, float, float, float]:
        before, after = margins.reshape(2, 2) * np.minimum(_MOST_MARGINS * size / (margins[:2] + margins[2:]), 1)
        return tuple(np.ravel([corner + before, size - before - after] / figure.get_size_inches()))

    axes = [figure.add_axes(box(corner, _USUAL_MARGINS)) for corner in corners]
    for drawing, ax in zip(band.drawings, axes, strict=True):
        drawing(ax)
    margins = _GAP + np.reshape([_overhang(ax) for ax in axes], (band.rows, columns, 4))
    margins[..., ::2] = margins[..., ::2].max(axis=0, keepdims=True)
    margins[..., 1::2] = margins[..., 1::2].max(axis=1, keepdims=True)
    for ax, corner, margin in zip(axes, corners, margins.reshape(-1, 4), strict=True):
        ax.set_position(box(corner, margin))
        ax.apply_aspect()
        # A long title over a narrow picture starts further left, so that it stays in its cell.
        title, start = set_title(ax, ax.get_title("left")), ax.bbox.x0 - DPI * (corner[0] + _GAP[0])
        excess = title.get_window_extent().x1 - DPI * (corner[0] + size[0] - _GAP[2])
        title.set_x(-np.clip(excess, 0, max(start, 0)) / ax.bbox.width)


def _overhang(ax: Axes) -> ndarray:
    """Measure how far the labels, the legend and the colour bar reach beyond each side of the axes, in inches."""
    extras = [one for one in (ax.get_legend(), *ax.texts, *ax.child_axes) if one and one.get_in_layout()]
    whole = ax.get_tightbbox(bbox_extra_artists=extras, for_layout_only=True) or ax.bbox
    return (np.subtract(whole.extents, ax.bbox.extents) * [-1, -1, 1, 1]).clip(min=0) / DPI
