"""The mean, the std and the flux over the mesh."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.markers import TICKRIGHT
from matplotlib.transforms import Affine2DBase, ScaledTranslation, blended_transform_factory
from numpy import ndarray

from pfem.errors import InputError
from pfem.plot import curves, overlays
from pfem.plot.flow_net import FlowNet, flow_net
from pfem.plot.flux_size import flux_at
from pfem.plot.labels import Labels
from pfem.plot.marks import Mark, marks_of, quantity_marks, sensor_marks
from pfem.plot.style import (
    FLUX_COLOURS,
    GREY,
    MEAN_COLOURS,
    STD_COLOURS,
    SolutionLike,
    end_phrase,
    field_label,
    given_or_new,
    with_unit,
)
from pfem.plot.ticks import decade_ticks, scaled_ticks
from pfem.plot.units import unit_of
from pfem.plot.view import PixelSites, View
from pfem.plot.viewpoints import Angles, Plane, Window, view_of, within

_DECADES = 3  # of a logarithmic scale, which is as many as its colours tell apart
_FLUX_QUANTILE = 0.998  # where its scale ends, since the flux at a sharp corner is as large as the mesh lets it be
_CONSTANT = 1e-9  # a field that varies by less than this share shows only the solver's error
_ROUNDING = 1e-7  # of the largest std: the root of the rounding in a variance
_HOT_SPOT = 12  # times the median, beyond which a linear scale leaves half of the map blank
_SMALL_GRAIN = 4  # pixels of a view, which a small picture shows as about two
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
    """Draw the mean with its contours, flow lines, walls and probes. In 1D it comes with its 95% band and samples.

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
        'Temperature (°C)'
    """
    if solution.result.model.mesh.dim == 1:
        return curves.band(solution, ax)
    maps = Maps(solution)
    return maps.mean(within(maps.view(plane, angles), window), given_or_new(ax), mesh=mesh)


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
        'Standard deviation (°C)'
    """
    if solution.result.model.mesh.dim == 1:
        return curves.parts(solution, ax)
    maps = Maps(solution)
    return maps.std(within(maps.view(plane, angles), window), given_or_new(ax), mesh=mesh)


def flux(
    solution: SolutionLike,
    ax: Axes | None = None,
    *,
    plane: Plane | None = None,
    angles: Angles | None = None,
    window: Window | None = None,
) -> Axes:
    """Draw the size of the flux, with the flow lines in 2D.

    Args:
        solution: What `pfem.solve` returns.
        ax: The axes to draw on, which are returned. By default, those of a new pyplot figure.
        plane: In 3D, a slice to show in place of the surface: `("z", 0.5)`, an axis alone, or `"auto"`.
        angles: In 3D, the azimuth and the elevation that the surface is seen from, in degrees.
        window: `[[left, right], [bottom, top]]`, for a close-up.

    Example:
        >>> import pfem
        >>> solution = pfem.solve("cases/plate.toml")
        >>> pfem.plot.flux(solution).get_title("left")
        'Size of the flux (W/m²)'
    """
    if solution.result.model.mesh.dim == 1:
        return curves.flux(solution, ax)
    maps = Maps(solution)
    return maps.flux(within(maps.view(plane, angles), window), given_or_new(ax))


class Maps:
    """The maps of one solution in 2D or 3D, which share its flow lines and its marks."""

    def __init__(self, solution: SolutionLike) -> None:
        self.solution, self.model, self.field = solution, solution.result.model, solution.result.field
        self._stds: dict[tuple[View, int], tuple[PixelSites, ndarray]] = {}  # a report shows one view twice

    @cached_property
    def net(self) -> FlowNet:
        """In time, storage takes up flow everywhere, so there is no net."""
        count = self.model.case.output.flow_lines * (self.model.mesh.dim == 2 and not self.model.case.time)
        try:
            return flow_net(self.model.problem, self.field, self.solution.result.flows, count)
        except InputError:  # a stored solution may lack its materials, and its field can be drawn without them
            return FlowNet([], 0)

    @cached_property
    def marks(self) -> list[Mark]:
        wells = self.model.mesh.points[self.model.problem.source_vertices]
        return [*marks_of(self.solution), *(Mark(point, "", "*") for point in wells)]

    def view(self, plane: Plane | None = None, angles: Angles | None = None) -> View:
        return view_of(self.model, self.field, plane, angles, [mark.point for mark in quantity_marks(self.solution)])

    def mean(
        self,
        view: View,
        ax: Axes,
        scale: Normalize | None = None,
        marks: Sequence[Mark] | None = None,
        mesh: bool = False,
    ) -> Axes:
        values, title = self.field.mean_at(view.sites), f"{field_label(self.model)} {end_phrase(self.model)}".strip()
        marks = self.marks if marks is None else marks
        draw_mean(ax, view, values, scale or mean_scale([values]), title, marks, mesh)
        overlays.draw_flow_lines(ax, view, self.net)
        return ax

    def stds(self, view: View, is_small: bool) -> tuple[PixelSites, ndarray]:
        """They cost far more than means, so a small picture has no more of them than it can show."""
        grain = _SMALL_GRAIN if is_small else view.grain
        if (view, grain) not in self._stds:
            samples = view.samples(grain)
            self._stds[view, grain] = samples, np.sqrt(self.field.variance_at(samples.sites))
        return self._stds[view, grain]

    def std(self, view: View, ax: Axes, mesh: bool = True, is_small: bool = False) -> Axes:
        samples, values = self.stds(view, is_small)
        scale, sensors = std_scale([values]), [replace(mark, text="") for mark in sensor_marks(self.solution)]
        image = samples.image(values.clip(min=scale.vmin or 0))
        colour_bar(ax, view, view.show(ax, image, cmap=STD_COLOURS, norm=scale))
        view.finish(ax, field_label(self.model, "Standard deviation"), mesh)
        overlays.draw_marks(ax, view, sensors, Labels(ax))
        return ax

    def flux(self, view: View, ax: Axes) -> Axes:
        values = flux_at(self.model.problem, self.field, view.sites)
        scale = std_scale([values.clip(max=np.quantile(values, _FLUX_QUANTILE))])
        image = view.image(values.clip(min=scale.vmin or 0))
        shown = view.show(ax, image, cmap=FLUX_COLOURS, norm=scale)
        colour_bar(ax, view, shown, is_capped=True)
        view.finish(ax, with_unit("Size of the flux", unit_of(self.model, "flux")))
        overlays.draw_walls(ax, view)
        overlays.draw_flow_lines(ax, view, self.net)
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


def draw_mean(
    ax: Axes, view: View, values: ndarray, scale: Normalize, title: str, marks: Sequence[Mark] = (), mesh: bool = False
) -> None:
    image = view.image(values)
    shown = view.show(ax, image, cmap=MEAN_COLOURS, norm=scale)
    colour_bar(ax, view, shown)
    view.finish(ax, title, mesh)
    ax.set_autoscale_on(False)
    labels = Labels(ax, view.is_blank)
    overlays.draw_walls(ax, view)
    overlays.draw_marks(ax, view, marks, labels)
    if len(values) and np.ptp(values) > _FLAT * np.ptp(shown.get_clim()):
        overlays.draw_contours(
            ax, view, image, overlays.contour_levels(view.model.case.output, *shown.get_clim()), labels
        )


def colour_bar(ax: Axes, view: View, colours: ScalarMappable, is_capped: bool = False) -> Axes:
    """Beside the picture and as tall as it, within limits, whatever its shape."""
    height = max(view.aspect / 12, 1) if view.is_flat else 0.7
    inches_beside = ax.figure.dpi_scale_trans + ScaledTranslation(1, 0, cast(Affine2DBase, ax.transAxes))
    bar_ax = ax.inset_axes(
        (0.16, 0, 0.13, height) if view.is_flat else (0.4, 0.5 - height / 2, 0.13, height),
        transform=blended_transform_factory(inches_beside, ax.transAxes),
    )
    is_log = isinstance(colours.norm, LogNorm)
    bar_ax.tick_params(labelsize="small")
    ax.figure.colorbar(colours, cax=bar_ax, extend=["neither", "min", "max", "both"][is_log + 2 * is_capped])
    bar_ax.spines["outline"].set_visible(False)
    if is_log:
        decade_ticks(bar_ax.yaxis)
        # The marks between the decades are one artist, and not five for each.
        low, high = colours.get_clim()
        marks = np.outer(10 ** np.arange(np.floor(np.log10(low)), np.log10(high)), range(2, 10)).ravel()
        marks = marks[(low < marks) & (marks < high)]
        style: dict[str, Any] = {"color": GREY, "markersize": 2, "mew": 0.6, "clip_on": False, "in_layout": False}
        bar_ax.plot(np.ones_like(marks), marks, ls="", marker=TICKRIGHT, scalex=False, scaley=False, **style)
    else:
        scaled_ticks(bar_ax.yaxis)
        bar_ax.yaxis.set_offset_position("left")
    return bar_ax
