"""Contours, wherever they say more than the numerical error does."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator
from numpy import ndarray
from scipy.ndimage import distance_transform_edt, maximum_filter, minimum_filter

from pfem.case.output_schema import MAX_CONTOURS
from pfem.mesh.locate import LocatedPoints
from pfem.plot.labels import Labels
from pfem.plot.style import INK
from pfem.plot.ticks import number_text
from pfem.plot.view import View

Noise = Callable[[LocatedPoints], ndarray]

_MOST_ROUND_LEVELS = 18  # Without a spacing, a scale is cut into at most this many steps.
_LABELS_FOR_A_LEVEL = 3  # This many of a level's longest lines are labelled.
_REACH = 0.12  # A contour needs clearly higher and lower values within this share of the picture.
_CLEARLY = 2  # Such values differ from the level by this many standard deviations.
_LEAST_NOISE = 1e-3  # They also differ by this share of the colour scale, in case no error was measured.
_NOISE_GRAIN = 8  # The noise is found at every eighth value each way, since it costs far more than they do.
_CROWDED = 1.5  # Contours that are fewer values apart run together, as they do at a jump.


def contour_levels(contours: float | tuple[float, ...] | None, low: float, high: float) -> ndarray:
    """Return the levels for a spacing or a list. A spacing that gives too many is multiplied by a power of ten."""
    if isinstance(contours, tuple):
        return np.array(contours)
    if contours is None:
        return np.asarray(MaxNLocator(_MOST_ROUND_LEVELS, steps=[1, 2, 5, 10]).tick_values(low, high))
    excess = np.log10(high - low) - np.log10(contours) - np.log10(MAX_CONTOURS)
    step = 10 ** (np.log10(contours) + max(np.ceil(excess), 0))
    return step * np.arange(np.floor(low / step), np.ceil(high / step) + 1)


def draw_contours(
    ax: Axes, view: View, at_sites: ndarray, levels: ndarray, labels: Labels, noise: Noise | None
) -> None:
    """Draw and label the contours of the values at a view's sites, over the image that shows them."""
    coarse = np.s_[view.grain // 2 :: view.grain, view.grain // 2 :: view.grain]
    everywhere, span = view.image(at_sites)[coarse], np.ptp(ax.images[0].get_clim())
    values = np.where(view.near_jumps[coarse], np.nan, everywhere)
    if min(values.shape) < 2 or not np.isfinite(values).any():
        return
    levels = levels[(np.nanmin(values) < levels) & (levels < np.nanmax(values))]
    if not len(levels):
        return
    margin = np.maximum(_CLEARLY * _noise_image(view, coarse, noise) if noise else 0, _LEAST_NOISE * span)
    size = 2 * int(_REACH * max(values.shape)) + 1
    highest = maximum_filter(np.nan_to_num(everywhere - margin, nan=-np.inf), size)
    lowest = minimum_filter(np.nan_to_num(everywhere + margin, nan=np.inf), size)
    (traced := ax.contour(values, levels, origin="lower", extent=view.extent)).remove()
    slopes, gaps = np.hypot(*np.gradient(values)), np.gradient(levels) if len(levels) > 1 else [span / 2]
    low, high = np.reshape(view.extent, (2, 2)).T
    drawn = []
    for level, gap, lines in zip(levels, gaps, traced.allsegs, strict=True):
        pieces = []
        for line in lines:
            at = tuple(((line - low) / (high - low) * values.shape[::-1]).astype(int).T[::-1])
            with np.errstate(divide="ignore", over="ignore"):
                apart = np.nan_to_num(gap / slopes[at], nan=_CROWDED).clip(max=values.shape[1])
            is_shown = (lowest[at] < level) & (level < highest[at]) & (apart >= _CROWDED)
            runs = np.flatnonzero(np.diff(is_shown, prepend=False, append=False)).reshape(-1, 2)
            pieces += [(line[start:end], apart[start:end]) for start, end in runs if end - start > 2]
        text = number_text(round(level, 14 - int(np.log10(np.abs(levels).max() or 1))))
        for line, apart in sorted(pieces, key=lambda piece: -len(piece[0]))[:_LABELS_FOR_A_LEVEL]:
            labels.along(line, text, apart * (high - low)[0] / values.shape[1])
        drawn += [line for line, _ in pieces]
    ax.add_collection(LineCollection(drawn, colors=INK, linewidths=0.55, zorder=1.2), autolim=False)


def _noise_image(view: View, coarse: tuple[slice, slice], noise: Noise) -> ndarray:
    """Return for each coarse pixel the largest noise at the nearby points of a sparse lattice."""
    sites = view.image(np.arange(len(view.sites)))[coarse]
    lattice = sites[::_NOISE_GRAIN, ::_NOISE_GRAIN]
    is_inside, found = np.isfinite(lattice), np.zeros(lattice.shape)
    if is_inside.any():
        found[is_inside] = np.nan_to_num(noise(view.sites[lattice[is_inside].astype(int)]))
        found = found[tuple(distance_transform_edt(~is_inside, return_distances=False, return_indices=True))]
    return maximum_filter(found, 3)[np.ix_(*(np.arange(count) // _NOISE_GRAIN for count in sites.shape))]
