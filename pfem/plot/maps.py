"""The mean and the std over the mesh."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ticker import MaxNLocator, NullFormatter
from matplotlib.transforms import Affine2DBase, ScaledTranslation, blended_transform_factory
from numpy import ndarray

from pfem.plot import curves
from pfem.plot.style import MEAN_COLOURS, RED, SKY, STD_COLOURS, SolutionLike, given_or_new
from pfem.plot.view import View
from pfem.plot.viewpoints import Angles, Plane, Window, view_of, within

_DECADES = 3  # of a logarithmic scale, which is as many as its colours tell apart
_MOST_SENSORS = 300  # more would hide the map
_CONSTANT = 1e-9  # a field that varies by less than this share shows only the solver's error
_ROUNDING = 1e-7  # of the largest std: the root of the rounding in a variance
_HOT_SPOT = 12  # times the median, beyond which a linear scale leaves half of the map blank
_FLAT = 0.01  # of the scale: a smaller range has no contours worth drawing


def mean(
    solution: SolutionLike,
    ax: Axes | None = None,
    *,
    plane: Plane | None = None,
    angles: Angles | None = None,
    window: Window | None = None,
    mesh: bool = False,
) -> Axes:
    """Draw the mean. In 1D it comes with its 95% band and samples.

    Args:
        solution: What `pfem.solve` returns.
        ax: The axes to draw on, which are returned. By default, those of a new pyplot figure.
        plane: In 3D, a slice to show in place of the surface: `("z", 0.5)`, an axis alone, or `"auto"`.
        angles: In 3D, the azimuth and the elevation that the surface is seen from, in degrees.
        window: `[[left, right], [bottom, top]]`, for a close-up.
        mesh: Draw the cells where they are legible.

    Example:
        >>> import pfem
        >>> solution = pfem.solve("cases/plate.toml")
        >>> pfem.plot.mean(solution, mesh=True).get_title("left")
        'Mean'
    """
    model, field = solution.result.model, solution.result.field
    if model.mesh.dim == 1:
        return curves.band(solution, ax)
    view, ax = within(view_of(model, field, plane, angles), window), given_or_new(ax)
    values = field.mean_at(view.sites)
    draw_mean(ax, view, values, mean_scale([values]), mesh)
    return ax


def std(
    solution: SolutionLike,
    ax: Axes | None = None,
    *,
    plane: Plane | None = None,
    angles: Angles | None = None,
    window: Window | None = None,
    mesh: bool = True,
) -> Axes:
    """Draw the standard deviation. In 1D, that of each part is drawn too.

    Args:
        solution: What `pfem.solve` returns.
        ax: The axes to draw on, which are returned. By default, those of a new pyplot figure.
        plane: In 3D, a slice to show in place of the surface: `("z", 0.5)`, an axis alone, or `"auto"`.
        angles: In 3D, the azimuth and the elevation that the surface is seen from, in degrees.
        window: `[[left, right], [bottom, top]]`, for a close-up.
        mesh: Draw the cells where they are legible.

    Example:
        >>> import pfem
        >>> solution = pfem.solve("cases/plate.toml")
        >>> pfem.plot.std(solution).get_title("left")
        'Standard deviation'
    """
    model, field = solution.result.model, solution.result.field
    if model.mesh.dim == 1:
        return curves.parts(solution, ax)
    view, ax = within(view_of(model, field, plane, angles), window), given_or_new(ax)
    values = np.sqrt(field.variance_at(view.sites))
    draw_std(ax, view, values, std_scale([values]), solution.summary.get("sensors", []), mesh)
    return ax


def mean_scale(samples: Sequence[ndarray]) -> Normalize:
    """A field that is constant but for the solver's error gets one colour."""
    values = np.concatenate(samples)
    low, high, size = values.min(), values.max(), np.abs(values).max()
    margin = 0.05 * size or 1 if high - low <= _CONSTANT * size else 0
    return Normalize(low - margin, high + margin)


def std_scale(samples: Sequence[ndarray]) -> Normalize:
    """Logarithmic where a few hot spots would otherwise leave the rest blank."""
    values = np.concatenate(samples)
    # On a surface with a fixed value, the std is rounding.
    low, middle, high = np.quantile(values[values >= _ROUNDING * values.max()], [0.05, 0.5, 1])
    if high > _HOT_SPOT * middle > 0:
        return LogNorm(np.clip(low, min(high / 10**_DECADES, middle / 3), high / 100), high)
    return Normalize(0, high or 1)


def draw_mean(ax: Axes, view: View, values: ndarray, scale: Normalize, mesh: bool = False) -> None:
    image = view.image(values)
    shown = view.show(ax, image, cmap=MEAN_COLOURS, norm=scale, interpolation_stage="rgba")
    colour_bar(ax, view, shown)
    if view.is_flat and len(values) and np.ptp(values) > _FLAT * np.ptp(shown.get_clim()) and min(image.shape) > 2:
        levels = MaxNLocator(20, steps=[1, 2, 5, 10]).tick_values(*shown.get_clim())
        style: dict[str, Any] = {"colors": "white", "linewidths": 0.5, "alpha": 0.55, "linestyles": "solid"}
        ax.contour(
            image[view.grain // 2 :: view.grain, view.grain // 2 :: view.grain],
            levels,
            origin="lower",
            extent=view.extent,
            zorder=1.2,
            **style,
        )
    view.finish(ax, "Mean", mesh)


def draw_std(
    ax: Axes, view: View, values: ndarray, scale: Normalize, sensors: list[dict[str, Any]], mesh: bool = True
) -> None:
    image = view.image(values.clip(min=scale.vmin or 0))
    shown = view.show(ax, image, cmap=STD_COLOURS, norm=scale, interpolation_stage="rgba")
    colour_bar(ax, view, shown)
    is_marked = view.model.mesh.dim == 2 and 0 < len(sensors) <= _MOST_SENSORS
    if is_marked:
        points, frame = np.array([sensor["point"] for sensor in sensors]), view.model.mesh.frame
        x, y = (points if frame is None else (points - frame.origin) @ frame.axes.T).T
        fills = [SKY if not sensor["disagrees"] else RED for sensor in sensors]
        ax.scatter(x, y, 16, fills, edgecolors="white", linewidths=0.7, zorder=3, clip_on=view.window is not None)
    view.finish(ax, "Standard deviation" + " and sensors" * is_marked, mesh)


def colour_bar(ax: Axes, view: View, colours: ScalarMappable) -> None:
    """Beside the picture and as tall as it, within limits, whatever its shape."""
    height = max(view.aspect / 12, 1) if view.is_flat else 0.7
    inches_beside = ax.figure.dpi_scale_trans + ScaledTranslation(1, 0, cast(Affine2DBase, ax.transAxes))
    bar_ax = ax.inset_axes(
        (0.14, 0.5 - height / 2, 0.13, height), transform=blended_transform_factory(inches_beside, ax.transAxes)
    )
    is_log = isinstance(colours.norm, LogNorm)
    bar = ax.figure.colorbar(colours, cax=bar_ax, extend="min" if is_log else "neither")
    bar_ax.spines["outline"].set_visible(False)
    if is_log:
        bar_ax.yaxis.set_minor_formatter(NullFormatter())
    else:
        bar_ax.ticklabel_format(scilimits=(-3, 5), useMathText=True)
        bar_ax.yaxis.set_offset_position("left")
    bar.ax.tick_params(labelsize="small")
