"""Whole figures of several charts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import ceil
from operator import call
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from pfem.base.expressions import Expression
from pfem.base.parallel import thread_map
from pfem.case.output_schema import ViewSpec
from pfem.errors import InputError
from pfem.plot import answers, bars, convergence, in_time, maps
from pfem.plot.close_ups import close_up
from pfem.plot.fitted import cells_using
from pfem.plot.flow_net import FlowNet
from pfem.plot.given import solved
from pfem.plot.groups import draw_groups, legend_entries
from pfem.plot.labels import halo
from pfem.plot.layout import Band, Drawing, in_pairs, stack
from pfem.plot.overlays import key_entries, sensor_entries, wall_entries
from pfem.plot.search import search_charts, search_key
from pfem.plot.style import INK, PAGE_WIDTH, SolutionLike, literal
from pfem.plot.view import WIDE, View
from pfem.plot.viewpoints import from_behind

_UNIFORM = 1e-6  # A surface with a smaller share of the field's range shows nothing.
_TELLING = 0.5  # A surface with a smaller share of a slice's range gives way to it in the frames of a run.
_FRAME: dict[str, Any] = {"fill": False, "color": INK, "linestyle": ":", "path_effects": halo(2.5), "zorder": 3.5}
_KEY_LETTERS = 145  # This many fit across the page.


def pictures(view: View, drawings: Sequence[Drawing]) -> Band:
    """Put pictures of one shape side by side or one above the other, in a band as tall as they need."""
    rows = len(drawings) if view.aspect >= WIDE else 1
    height = min((PAGE_WIDTH * rows / len(drawings) - 1.4) / view.aspect, 4.2 / rows**0.5 if view.is_flat else 3.2)
    return Band(drawings, rows * (max(height, 0.7) + 0.95), rows=rows)


def alone(view: View, drawing: Drawing, tallest: float) -> Band:
    """Put one picture across the page."""
    return Band([drawing], float(np.clip((PAGE_WIDTH - 1.5) / view.aspect, 0.6, tallest)) + 0.95)


def key(entries: Sequence[Artist]) -> list[Band]:
    """Make a legend a band of its own, in as many columns as fit."""
    if not entries:
        return []
    columns = int(np.clip(_KEY_LETTERS // (max(len(str(entry.get_label())) for entry in entries) + 8), 1, 4))

    def draw(ax: Axes) -> None:
        ax.set_axis_off()
        ax.legend(handles=entries, loc="center", ncols=columns, frameon=False, fontsize=9).set_in_layout(False)

    return [Band([draw], 0.2 + 0.21 * ceil(len(entries) / columns))]


class Sheets:
    """The bands that show one field of a solution, and those that show its answers. `result` is of that field."""

    def __init__(self, solution: SolutionLike, field: str | None = None) -> None:
        self.solution, self._maps = solution, maps.Maps(solution, field)
        self.result, self.summary = self._maps.solution.result, self._maps.solution.summary

    @cached_property
    def views(self) -> list[View]:
        """Choose no view in 1D, the mesh in 2D, and in 3D the surface and a slice, or inside a shield two slices."""
        field, views = (
            self.result.field,
            [self._maps.view(one) for one in (None, "auto")[: self.result.model.mesh.dim - 1]],
        )
        if len(views) < 2 or np.ptp(field.mean_at(views[0].sites)) >= _UNIFORM * np.ptp(field.values):
            return views
        across = [self._maps.view("xyz"[row.argmax()]) for row in views[1].camera[:2]]
        return [views[1], max(across, key=lambda view: field.mean_at(view.sites).std())]

    @cached_property
    def _close_up(self) -> View | None:
        view = close_up(self.views[-1], self._maps.subject) if self.views else None
        return view if view and len(view.sites) else None

    @property
    def detail(self) -> View | None:
        """Choose one view for where there is room for no more: the close-up in 2D, and the surface in 3D."""
        return (self._close_up if len(self.views) == 1 else None) or (self.views[0] if self.views else None)

    @cached_property
    def telling_view(self) -> View:
        """Choose the whole view that shows a run in time: the first, unless most of the change is inside."""
        first, last = (np.ptp(self.result.field.mean_at(view.sites)) for view in (self.views[0], self.views[-1]))
        return self.views[0 if first >= _TELLING * last else -1]

    def prepare(self) -> None:
        """Find the flow lines and the values of the maps side by side, ahead of drawing them."""
        if self.views:
            tasks: list[Callable[[], object]] = [partial(self._maps.stds, view, is_small=True) for view in self.views]
            thread_map(call, [lambda: self._maps.net, *tasks])

    def physics(self) -> list[Band]:
        """Lay out the field with all that is drawn on it, and the key to that."""
        if not self.views:
            walls = [Line2D([], [], linestyle="none", label=one.get_label()) for one in wall_entries(self.result.model)]
            return [Band([partial(self._maps.draw, ViewSpec())], 3.8), *key(walls)]
        marks, near = self._maps.marks, self._close_up
        draw = partial(self._maps.mean, scale=maps.mean_scale([self._maps.subject.wet_values]), marks=marks)
        views = [self.views[0], near] if near else self.views
        if near and len(self.views) == 1:

            def draw_whole(ax: Axes) -> None:
                elsewhere = [mark for mark in marks if near.place_of(mark.point) is None]
                draw(views[0], ax, marks=elsewhere)
                left, right, bottom, top = near.extent
                ax.add_patch(Rectangle((left, bottom), right - left, top - bottom, **_FRAME))

            bands = [alone(views[0], draw_whole, 2.2), alone(near, partial(draw, near), 4.2)]
        else:
            heights = [5.2] if len(views) == 1 else [4.2, 2.8]
            bands = [alone(view, partial(draw, view), height) for view, height in zip(views, heights, strict=True)]
        return [*bands, *self._key()]

    def _key(self) -> list[Band]:
        return key(key_entries(self.result.model, self._maps.net, self._maps.marks))

    def errors(self) -> list[Band]:
        if not self.views:
            return [Band([partial(self._maps.draw, ViewSpec(show="std"))])]
        views = filter(None, (*self.views, self._close_up))
        return [alone(view, partial(self._maps.std, view, is_small=True), 3.2) for view in views]

    def view(self, spec: ViewSpec) -> Figure:
        """Draw one of the `[views]`. One that shows nothing says so, since the solve is too dear to lose for it."""
        try:
            if not self.views:
                return stack([Band([partial(self._maps.draw, spec)], 3.8)])
            view = self._maps.view_for(spec)
            marks = self._maps.sensors * bool(spec.of and spec.of.text.strip() in self.result.inputs)
            net, marks = (FlowNet([], 0), marks) if spec.of else (self._maps.net, self._maps.marks)
            legend = key(key_entries(self.result.model, net, marks, view.triangles.owners if spec.hide else None))
            legend += key([Line2D([], [], linestyle="none", label=text) for text in self._maps.bar_texts(spec, view)])
            return stack([alone(view, partial(self._maps.draw, spec, view=view), 5.2), *legend * (spec.show != "std")])
        except InputError as error:
            return stack(key([Line2D([], [], linestyle="none", label=literal(str(error), _KEY_LETTERS))]))

    def fitted(self, name: str) -> list[Band]:
        """Lay out a fitted random field with its band. In 3D it is on the slice, unless that misses it."""
        if not self.views:
            return [Band([partial(self._maps.draw, ViewSpec(of=Expression(name)))])]
        is_used = cells_using(self.result.model, name)
        view = max(reversed(self.views), key=lambda view: is_used[view.sites.cells].any())
        try:
            mean, *ends = self._maps.fitted(name, view)
        except InputError:
            return key(
                [Line2D([], [], linestyle="none", label=f"{literal(name)} is out of sight. Add a [views] slice.")]
            )
        return [alone(view, mean, 4.2), pictures(view, ends), *key(sensor_entries(self._maps.sensors))]

    def search(self) -> list[Band]:
        design = self.solution.summary.get("design")
        return [*in_pairs(search_charts(design)), *key(search_key(design))] if design else []

    def budget(self) -> list[Band]:
        rows = min(len(self.solution.result.quantities), bars.MOST_ROWS)
        return [Band([partial(bars.budget, self.solution)], 1.2 + 0.24 * max(rows, 2))] * bool(rows)

    def convergence(self) -> list[Band]:
        """Chart the refinement and the solver, where they have more than one point."""
        charts = [convergence.refinement] * (len(self.result.levels) > 1)
        charts += [convergence.residuals] * (not self.result.history and len(self.result.solver.residuals) > 1)
        return in_pairs([partial(chart, self.solution) for chart in charts], 2.8)

    def histories(self, most: int) -> list[Band]:
        return [Band([chart]) for chart in self._readings()] + [
            Band([partial(in_time.history, self.solution, name, centred=centred) for centred in (False, True)])
            for name in self._with_histories[:most]
        ]

    @property
    def _with_histories(self) -> list[str]:
        history = self.solution.result.history
        return [name for name in self.solution.result.quantities if history and name in history.means]

    def outcome(self) -> list[Band]:
        """Lay out what the overview shows under the field."""
        rows = min(len(answers.answer_rows(self.solution)), answers.MOST_ROWS)
        table, height = partial(answers.draw_answers, self.solution), 0.6 + answers.ROW_HEIGHT * rows
        view = self.detail
        error = partial(self._maps.std, view, is_small=True) if view else partial(self._maps.draw, ViewSpec(show="std"))
        picture_height = float(np.clip(3.7 / view.aspect + 1, 1.9, 3.2)) if view else 2.6
        below = Band([table, error], max(height, picture_height)) if rows else self.errors()[0]
        charts: list[Drawing] = [partial(in_time.history, self.solution, name) for name in self._with_histories]
        charts = [*self._readings(), *charts][:2]
        return [*[Band(charts, 2.6)] * bool(charts), below]

    def _readings(self) -> list[Drawing]:
        return [partial(in_time.readings, self.solution)] * bool(
            self.result.history and self.solution.summary.get("sensors")
        )

    def model(self) -> Figure | None:
        if not self.views:
            return None
        front = self.views[0]
        views = [front] if front.is_flat else [front, from_behind(front)]
        band = pictures(front, [partial(draw_groups, view=view) for view in views])
        return stack([replace(band, height=min(band.height, 3.8)), *key(legend_entries(front.model))])


def sheets_by_field(solution: SolutionLike) -> dict[str, Sheets]:
    return {name: Sheets(solution, name) for name in solution.result.model.mesh.fields}


def overview(solution: SolutionLike) -> Figure:
    """Draw the figure of `overview.png`: each field with its conditions, then the answers and the error.

    Args:
        solution: What `pfem.solve` returns.

    Example:
        >>> import pfem
        >>> solution = pfem.solve("cases/plate.toml")
        >>> pfem.plot.overview(solution).axes[0].get_title("left")
        'Temperature (°C)'
    """
    sheets = list(sheets_by_field(solved(solution)).values())
    return stack(
        [*(band for one in sheets for band in one.physics()), *sheets[0].outcome()], solution.result.case.title
    )
