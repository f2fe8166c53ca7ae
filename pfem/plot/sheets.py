"""Whole figures of several charts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from pfem.plot import bars, convergence, in_time, maps
from pfem.plot.groups import draw_groups, legend_entries
from pfem.plot.style import PAGE_WIDTH, SolutionLike, literal, sheet
from pfem.plot.view import WIDE, View
from pfem.plot.viewpoints import close_up, from_behind, view_of

Drawing = Callable[[Axes], object]

_LONG = 5  # from this aspect ratio, a close-up is added
_HALF_PAGE_ROWS, _HALF_PAGE_CHARACTERS = 16, 40  # the largest budget that fits beside another chart


@dataclass(frozen=True)
class Band:
    """Charts across the page, in one row or more."""

    drawings: Sequence[Drawing]
    height: float = 3.0  # inches
    widths: Sequence[float] | None = None
    rows: int = 1

    def draw(self, figure: FigureBase) -> None:
        axes = figure.subplots(self.rows, len(self.drawings) // self.rows, squeeze=False, width_ratios=self.widths)
        for drawing, ax in zip(self.drawings, axes.flat, strict=True):
            drawing(ax)


def stack(bands: Sequence[Band], title: str = "") -> Figure:
    figure = sheet(sum(band.height for band in bands) + 0.4 * bool(title))
    parts = figure.subfigures(len(bands), squeeze=False, height_ratios=[band.height for band in bands])
    for band, part in zip(bands, parts[:, 0], strict=True):
        band.draw(part)
    if title:
        figure.suptitle(literal(title, 80), x=0.012, ha="left", fontsize="x-large", fontweight="bold")
    return figure


def in_pairs(drawings: Sequence[Drawing], height: float = 3.0) -> list[Band]:
    """One band of two columns, each row `height` tall; or none, for no drawings."""
    rows = ceil(len(drawings) / 2)
    return [Band([*drawings, Axes.set_axis_off][: 2 * rows], rows * height, rows=rows)] * bool(rows)


def pictures(view: View, drawings: Sequence[Drawing]) -> Band:
    """Pictures of one shape, side by side or one above the other, in a band that is as tall as they need."""
    rows = len(drawings) if view.aspect >= WIDE else 1
    height = min((PAGE_WIDTH * rows / len(drawings) - 1.4) / view.aspect, 4.2 / rows**0.5 if view.is_flat else 3.2)
    return Band(drawings, rows * (max(height, 0.7) + 0.95), rows=rows)


class Sheets:
    """The bands that show one solution. The field is evaluated once for all of them."""

    def __init__(self, solution: SolutionLike) -> None:
        self.solution, self.result = solution, solution.result

    @cached_property
    def _views(self) -> list[View]:
        model, field = self.result.model, self.result.field
        return [view_of(model, field, plane) for plane in (None, "auto")[: model.mesh.dim - 1]]

    @cached_property
    def fields(self) -> list[Band]:
        if not self._views:
            return [Band([partial(maps.mean, self.solution), partial(maps.std, self.solution)], 3.5)]
        field, views, bands = self.result.field, list(self._views), []
        stds = [np.sqrt(field.variance_at(view.sites)) for view in views]
        if not 1 / _LONG < views[-1].aspect < _LONG:
            views.append(close_up(views[-1], stds[-1]))
            stds.append(np.sqrt(field.variance_at(views[-1].sites)))
        sensors = self.solution.summary.get("sensors", [])
        means = [field.mean_at(view.sites) for view in views]
        mean_scale, std_scale = maps.mean_scale([field.values, *means]), maps.std_scale(stds)
        for view, mean, std in zip(views, means, stds, strict=True):
            left = partial(maps.draw_mean, view=view, values=mean, scale=mean_scale)
            right = partial(maps.draw_std, view=view, values=std, scale=std_scale, sensors=sensors)
            bands.append(pictures(view, [left, right]))
        return bands

    def budget(self) -> list[Band]:
        rows = min(len(self.result.quantities), bars.MOST_ROWS)
        return [Band([partial(bars.budget, self.solution)], 1.2 + 0.24 * max(rows, 2))] * bool(rows)

    def convergence(self) -> list[Band]:
        charts = [convergence.refinement] * bool(self.result.levels) + [convergence.residuals] * (
            not self.result.history
        )
        return in_pairs([partial(chart, self.solution) for chart in charts], 2.8)

    def histories(self, most: int) -> list[Band]:
        names = list(self.result.quantities)[:most] if self.result.history else []
        return [
            Band([partial(in_time.history, self.solution, name, centred=centred) for centred in (False, True)])
            for name in names
        ]

    def overview(self) -> Figure:
        last = convergence.refinement if len(self.result.levels) > 1 else convergence.residuals
        if self.result.history and self.result.quantities:
            name = next(iter(self.result.quantities))
            last = lambda solution, ax=None: in_time.history(solution, name, ax)  # noqa: E731
        evidence = [
            Band([*budget.drawings, partial(last, self.solution)], max(budget.height - 0.6, 2.3), [1.15, 1])
            for budget in self.budget()
        ]
        answers = self.solution.summary["quantities"].items()
        if len(answers) > _HALF_PAGE_ROWS or any(
            len(bars.answer(*answer)) > _HALF_PAGE_CHARACTERS for answer in answers
        ):
            evidence = [*self.budget(), *self.convergence()]
        return stack([*self.fields, *evidence], self.result.case.title)

    def model(self) -> Figure | None:
        if not self._views:
            return None
        front = self._views[0]
        views = [front] if front.is_flat else [front, from_behind(front)]
        band = pictures(front, [partial(draw_groups, view=view) for view in views])
        figure = stack([replace(band, height=min(band.height, 3.8))])
        entries = legend_entries(front.model)
        figure.legend(handles=entries, loc="outside lower center", ncols=3, frameon=False)
        figure.set_figheight(figure.get_figheight() + 0.25 * ceil(len(entries) / 3))
        return figure


def overview(solution: SolutionLike) -> Figure:
    """The figure of `overview.png`: the mean and the std, the answers with their budget, and the convergence.

    Args:
        solution: What `pfem.solve` returns.

    Example:
        >>> import pfem
        >>> solution = pfem.solve("cases/plate.toml")
        >>> pfem.plot.overview(solution).axes[0].get_title("left")
        'Mean'
    """
    return Sheets(solution).overview()
