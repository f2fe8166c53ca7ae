"""The mean, the std and the flux over the mesh."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.markers import TICKRIGHT
from matplotlib.transforms import Affine2DBase, ScaledTranslation, blended_transform_factory
from numpy import ndarray

from pfem.base.expressions import Expression
from pfem.case.output_schema import ViewSpec
from pfem.errors import InputError, suggest
from pfem.field import Z95, Field
from pfem.io.output.digits import bar
from pfem.plot import curves, overlays
from pfem.plot.camera import angles_of
from pfem.plot.contours import contour_levels, draw_contours
from pfem.plot.flow_net import FlowNet, flow_net
from pfem.plot.given import of_field, solved, solved_or_field
from pfem.plot.labels import Labels
from pfem.plot.layout import Drawing
from pfem.plot.marks import Mark, marks_of, placed_marks, quantity_marks, sensor_marks
from pfem.plot.style import (
    FLUX_COLOURS,
    GREY,
    MEAN_COLOURS,
    STD_COLOURS,
    SolutionLike,
    end_phrase,
    given_or_new,
    literal,
)
from pfem.plot.subject import Subject, is_constant
from pfem.plot.ticks import decade_ticks, full_ticks, number_text
from pfem.plot.view import PixelSites, View
from pfem.plot.viewpoints import Angles, Plane, Window, view_of, within
from pfem.studies.derived_field import is_averaged

_DECADES = 3  # The colours tell this many decades of a logarithmic scale apart.
_CORNERS = 0.002  # A scale leaves out this share of a gradient, which at a corner is as large as the mesh allows.
_ROUNDING = 1e-7  # This share of the largest std is the root of the rounding in a variance.
_HOT_SPOT = 12  # If the largest value is this many times the median, a linear scale leaves half of the map blank.
_CONTRAST = 10  # A fitted field whose values differ by more than this factor has a logarithmic scale.
_FEW_DECADES = 99  # A logarithmic scale whose ends differ by less than this factor also numbers its twos and fives.
_LEAST_BAR = 0.65  # A colour bar this many inches tall has room for two numbers.
_BAR_SITES = 1500  # The bar that a view states is read at about so many of its pixels.
_SMALL_GRAIN = 4  # A small picture shows this many pixels of a view as about two.


def mean(
    solution: SolutionLike | Field,
    ax: Axes | None = None,
    *,
    field: str | None = None,
    plane: Plane | None = None,
    angles: Angles | None = None,
    window: Window | None = None,
    mesh: bool = False,
) -> Axes:
    """Draw the mean with its contours, flow lines, walls and probes. In 1D it comes with its 95% band and samples.

    Args:
        solution: What `pfem.solve` returns, or a field such as that of `pfem.pushforward`.
        ax: The axes to draw on, which are returned. By default, those of a new pyplot figure.
        field: The name of a further field to draw in place of the main one.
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
    return Maps(solved_or_field(solution), field).draw(ViewSpec(window, plane), ax, angles, mesh)


def std(
    solution: SolutionLike | Field,
    ax: Axes | None = None,
    *,
    field: str | None = None,
    plane: Plane | None = None,
    angles: Angles | None = None,
    window: Window | None = None,
    mesh: bool = True,
) -> Axes:
    """Draw the standard deviation. In 1D, that of each part is drawn too.

    Args:
        solution: What `pfem.solve` returns, or a field such as that of `pfem.pushforward`.
        ax: The axes to draw on, which are returned. By default, those of a new pyplot figure.
        field: The name of a further field to draw in place of the main one.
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
    return Maps(solved_or_field(solution), field).draw(ViewSpec(window, plane, "std"), ax, angles, mesh)


def flux(
    solution: SolutionLike,
    ax: Axes | None = None,
    *,
    field: str | None = None,
    plane: Plane | None = None,
    angles: Angles | None = None,
    window: Window | None = None,
) -> Axes:
    """Draw the size of the flux, with the flow lines in 2D.

    Args:
        solution: What `pfem.solve` returns.
        ax: The axes to draw on, which are returned. By default, those of a new pyplot figure.
        field: The name of a further field to draw in place of the main one.
        plane: In 3D, a slice to show in place of the surface: `("z", 0.5)`, an axis alone, or `"auto"`.
        angles: In 3D, the azimuth and the elevation that the surface is seen from, in degrees.
        window: `[[left, right], [bottom, top]]`, for a close-up.

    Example:
        >>> import pfem
        >>> solution = pfem.solve("cases/plate.toml")
        >>> pfem.plot.flux(solution).get_title("left")
        'Size of the flux (W/m²)'
    """
    return Maps(solved(solution), field).draw(ViewSpec(window, plane, "flux"), ax, angles)


def named_view(solution: SolutionLike, name: str, ax: Axes | None = None) -> Axes:
    """Draw one of the case's `[views]`.

    Args:
        solution: What `pfem.solve` returns.
        name: The `NAME` of a `[views.NAME]` in the case.
        ax: The axes to draw on, which are returned. By default, those of a new pyplot figure.

    Example:
        >>> import pfem
        >>> case = pfem.load_case("cases/plate.toml", {"views.up": {"of": "qy", "name": "Upward flux"}})
        >>> pfem.plot.named_view(pfem.solve(case), "up").get_title("left")
        'Upward flux (W/m²)'
    """
    views = solved(solution).result.case.views
    if name not in views:
        raise InputError(f"The case has no [views.{name}]. {suggest(name, views)}")
    return Maps(solution, views[name].field).draw(views[name], ax)


class Maps:
    """The maps of one field, which share its flow lines and its marks."""

    def __init__(self, solution: SolutionLike, field: str | None = None) -> None:
        self.solution = of_field(solution, field)
        self.model, self.field = self.solution.result.model, self.solution.result.field
        self.subject = Subject(self.model, self.field, whole=solution.result.model, inputs=solution.result.inputs)
        self._stds: dict[tuple[View, int, Subject], tuple[PixelSites, ndarray]] = {}  # A report shows one view twice.

    @cached_property
    def net(self) -> FlowNet:
        """Find the flow net. There is none where storage or advection takes up the conducted flow everywhere."""
        case = self.model.case
        count = case.output.flow_lines * (self.model.mesh.dim == 2 and not case.time and not case.has_advection)
        try:
            net = flow_net(self.model.problem, self.field, self.solution.result.flows, count)
        except InputError:  # a stored solution may lack its materials, and its field can be drawn without them
            return FlowNet([], 0)
        return replace(net, lines=list(map(self._wet_part, net.lines))) if self.model.problem.has_water_table else net

    def _wet_part(self, line: ndarray) -> ndarray:
        sites, wetness = self.field.space.locator.find(self.model.mesh.to_world(line)), np.zeros(len(line))
        wetness[sites.cells >= 0] = self.subject.wetness(sites[sites.cells >= 0])
        return np.where(wetness[:, None] > 0, line, np.nan)

    @property
    def sensors(self) -> list[Mark]:
        """The sensors without their readings, after those that are yet to be read."""
        return [*placed_marks(self.solution), *(replace(mark, text="") for mark in sensor_marks(self.solution))]

    @cached_property
    def marks(self) -> list[Mark]:
        wells = self.model.mesh.points[self.model.problem.source_vertices]
        return [*marks_of(self.solution, self.subject), *(Mark(point, "", "*") for point in wells)]

    def view(self, plane: Plane | None = None, angles: Angles | None = None, hidden: tuple[str, ...] = ()) -> View:
        spots = [mark.point for mark in quantity_marks(self.solution)]
        return view_of(self.model, self.field, plane, angles, spots, hidden)

    def view_for(self, spec: ViewSpec, angles: Angles | None = None) -> View:
        view = self.view(spec.plane, angles_of(spec.eye) if spec.eye else angles, spec.hide)
        takes_draws = bool(spec.of and (spec.show == "std" or is_averaged(self.model.case)))
        return within(replace(view, is_coarse=takes_draws), cast(Window, spec.window))

    def draw(
        self,
        spec: ViewSpec,
        ax: Axes | None,
        angles: Angles | None = None,
        mesh: bool | None = None,
        view: View | None = None,
    ) -> Axes:
        """Draw what a view asks for. By default, only a map of the std shows the cells."""
        subject = replace(self.subject, spec=spec)
        if self.model.mesh.dim == 1:
            ax = {"mean": curves.band, "std": curves.parts, "flux": curves.flux}[spec.show](self.solution, subject, ax)
            ax.set_xlim(*np.ravel(spec.window or ())[:2])
            return ax
        view, ax = view or self.view_for(spec, angles), given_or_new(ax)
        if spec.show == "flux":
            return self.flux(view, ax, subject)
        if spec.show == "std":
            return self.std(view, ax, mesh is not False, subject=subject)
        marks = [mark for mark in self.marks if mark.of == spec.of or not spec.of] + self.sensors * bool(subject.fitted)
        draw_mean(ax, view, subject, end_phrase(self.model), marks=marks, mesh=bool(mesh))
        if not spec.of:
            overlays.draw_flow_lines(ax, view, self.net)
        return ax

    def mean(self, view: View, ax: Axes, scale: Normalize, marks: Sequence[Mark]) -> None:
        draw_mean(ax, view, self.subject, end_phrase(self.model), scale, marks)
        overlays.draw_flow_lines(ax, view, self.net)

    def fitted(self, name: str, view: View) -> list[Drawing]:
        """Return maps of a fitted field's mean and of the two ends of its band, which share one scale."""
        subject = replace(self.subject, spec=ViewSpec(of=Expression(name)))
        maps = subject.values.mean_at(view.sites), *subject.values.interval_at(view.sites)
        scale = _input_scale(_finite(np.concatenate(maps), subject))

        def draw(title: str, values: ndarray, ax: Axes) -> None:
            colour_bar(ax, view, view.show(ax, view.image(values), cmap=MEAN_COLOURS, norm=scale))
            view.finish(ax, subject.label(title))
            overlays.draw_marks(ax, view, self.sensors, Labels(ax))

        titles = "Fitted mean of {}", "Lower end of its 95% band", "Upper end of its 95% band"
        return [partial(draw, *pair) for pair in zip(titles, maps, strict=True)]

    def stds(self, view: View, is_small: bool, subject: Subject | None = None) -> tuple[PixelSites, ndarray]:
        """Find the stds of a view. They cost far more than means, so a small picture gets only what it can show."""
        grain, subject = _SMALL_GRAIN if is_small else view.grain, subject or self.subject
        if (view, grain, subject) not in self._stds:
            samples = view.samples(grain)
            self._stds[view, grain, subject] = samples, np.sqrt(subject.values.variance_at(samples.sites))
        return self._stds[view, grain, subject]

    def bar_texts(self, spec: ViewSpec, view: View) -> list[str]:
        """Say how far the colours of a mean may be off, since their scale may span far less than that."""
        if spec.show != "mean":
            return []
        subject = replace(self.subject, spec=spec)
        sites = view.sites[np.arange(0, len(view.sites), len(view.sites) // _BAR_SITES + 1)]
        stds = subject.where_wet(np.sqrt(subject.values.variance_at(sites)), subject.wetness(sites))
        if not (stds := stds[np.isfinite(stds)]).any():
            return []
        typical, most = (f"{bar(Z95 * one)} {literal(subject.unit)}".strip() for one in (np.median(stds), stds.max()))
        return [f"The 95% bar of these values is {typical} in the median, and up to about {most}."]

    def std(
        self, view: View, ax: Axes, mesh: bool = True, is_small: bool = False, subject: Subject | None = None
    ) -> Axes:
        subject = subject or self.subject
        samples, values = self.stds(view, is_small, subject)
        values = subject.where_wet(values, subject.wetness(samples.sites))
        scale = std_scale([_finite(values, subject)])
        image = samples.image(values.clip(min=scale.vmin or 0))
        colour_bar(ax, view, view.show(ax, image, cmap=STD_COLOURS, norm=scale))
        view.finish(ax, subject.label("Standard deviation" + " of {}" * subject.needs_naming), mesh)
        overlays.draw_marks(ax, view, self.sensors, labels := Labels(ax))
        _draw_own_contours(ax, view, values, subject, labels)
        return ax

    def flux(self, view: View, ax: Axes, subject: Subject) -> Axes:
        values = subject.where_wet(subject.flux_size(view.sites), wetness := subject.wetness(view.sites))
        scale = std_scale([_finite(values, subject).clip(max=np.nanquantile(values, 1 - _CORNERS))])
        shown = view.show(ax, view.image(values.clip(min=scale.vmin or 0)), cmap=FLUX_COLOURS, norm=scale)
        colour_bar(ax, view, shown, is_capped=True)
        view.finish(ax, f"{subject.label()} {end_phrase(self.model)}".strip())
        overlays.draw_walls(ax, view)
        overlays.draw_water_table(ax, view, wetness)
        overlays.draw_flow_lines(ax, view, self.net)
        _draw_own_contours(ax, view, values, subject, Labels(ax))
        return ax


def _draw_own_contours(ax: Axes, view: View, values: ndarray, subject: Subject, labels: Labels) -> None:
    """Draw the contours of a std or a flux, which has them only if its view asks."""
    if subject.spec.contours is not None:
        draw_contours(ax, view, values, contour_levels(subject.contours, *ax.images[0].get_clim()), labels, None)


def _finite(values: ndarray, subject: Subject) -> ndarray:
    if not np.isfinite(values).any():
        raise InputError(f"{subject.name} has no finite value in this view. Look for a root or a log of a negative.")
    return values[np.isfinite(values)]


def mean_scale(samples: Sequence[ndarray]) -> Normalize:
    """Span the values. A field that is constant but for the solver's error gets one colour."""
    values = np.concatenate(samples)
    values = values[np.isfinite(values)]
    margin = 0.05 * np.abs(values).max() or 1 if is_constant(values) else 0
    return Normalize(values.min() - margin, values.max() + margin)


def _input_scale(values: ndarray) -> Normalize:
    """Span the values of a fitted field, which for a conductivity often cover decades."""
    return LogNorm(values.min(), values.max()) if values.max() > _CONTRAST * values.min() > 0 else mean_scale([values])


def std_scale(samples: Sequence[ndarray]) -> Normalize:
    """Return a scale from zero, or a logarithmic one where a few hot spots would leave the rest blank."""
    values = np.concatenate(samples)
    # On a surface with a fixed value, the std is rounding.
    low, middle, high = np.quantile(values[values >= _ROUNDING * values.max()], [0.05, 0.5, 1])
    if high > _HOT_SPOT * middle > 0:
        return LogNorm(np.clip(low, min(high / 10**_DECADES, middle / 3), high / 100), high)
    return Normalize(0, high or 1)


def draw_mean(
    ax: Axes,
    view: View,
    subject: Subject,
    when: str,
    scale: Normalize | None = None,
    marks: Sequence[Mark] = (),
    mesh: bool = False,
) -> None:
    values = subject.where_wet(subject.values.mean_at(view.sites), wetness := subject.wetness(view.sites))
    if scale is None and subject.fitted:
        scale = _input_scale(_finite(values, subject))
    elif scale is None:
        left_out = _CORNERS * subject.uses_gradient
        scale = mean_scale([np.quantile(_finite(values, subject), [left_out, 1 - left_out])])
    shown = view.show(ax, view.image(values), cmap=MEAN_COLOURS, norm=scale)
    colour_bar(ax, view, shown, is_capped=subject.uses_gradient, is_floored=subject.uses_gradient)
    view.finish(ax, f"{subject.label()} {when}".strip(), mesh)
    ax.set_autoscale_on(False)
    labels = Labels(ax, view.is_blank)
    overlays.draw_walls(ax, view)
    overlays.draw_water_table(ax, view, wetness)
    overlays.draw_marks(ax, view, marks, labels)
    draw_contours(ax, view, values, contour_levels(subject.contours, *shown.get_clim()), labels, subject.noise_at)


def colour_bar(
    ax: Axes, view: View, colours: ScalarMappable, is_capped: bool = False, is_floored: bool = False
) -> Axes:
    """Add a colour bar beside a picture, and about as tall. An end that values may pass is pointed."""
    ax.apply_aspect()
    height = max(_LEAST_BAR * ax.figure.dpi / ax.bbox.height, 1) if view.is_flat else 0.7
    inches_beside = ax.figure.dpi_scale_trans + ScaledTranslation(1, 0, cast(Affine2DBase, ax.transAxes))
    bar_ax = ax.inset_axes(
        (0.16, 0, 0.13, height) if view.is_flat else (0.2, 0.5 - height / 2, 0.13, height),
        transform=blended_transform_factory(inches_beside, ax.transAxes),
    )
    is_log = isinstance(colours.norm, LogNorm)
    bar_ax.tick_params(labelsize="small")
    extend = ["neither", "min", "max", "both"][(is_log or is_floored) + 2 * is_capped]
    ax.figure.colorbar(colours, cax=bar_ax, extend=extend)
    bar_ax.spines["outline"].set_visible(False)
    if is_log:
        decade_ticks(bar_ax.yaxis)
        # The marks between the decades are one artist, and not five for each.
        low, high = colours.get_clim()
        marks = np.outer(10 ** np.arange(np.floor(np.log10(low)), np.log10(high)), range(2, 10)).ravel()
        marks = marks[(low < marks) & (marks < high)]
        style: dict[str, Any] = {"color": GREY, "markersize": 2, "mew": 0.6, "clip_on": False, "in_layout": False}
        bar_ax.plot(np.ones_like(marks), marks, ls="", marker=TICKRIGHT, scalex=False, scaley=False, **style)
        if high < _FEW_DECADES * low:
            ticks = np.outer(10 ** np.arange(np.floor(np.log10(low)), np.log10(high)), [1, 2, 5]).ravel()
            ticks = ticks[(low <= ticks) & (ticks <= high)]
            bar_ax.set_yticks(ticks, [number_text(float(f"{tick:.1g}")) for tick in ticks])
    else:
        full_ticks(bar_ax.yaxis)
    return bar_ax
