"""The field at several times, on one scale, for a page to step through."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pfem.plot import maps
from pfem.plot.curves import along_mesh, draw_band, spread_radii, with_gaps
from pfem.plot.layout import Band, stack
from pfem.plot.sheets import Sheets, alone
from pfem.plot.style import PAGE_WIDTH, axis_names, chart, field_label, time_phrase

MOST_STEPS = 12  # each adds a picture to the page
_PIXELS = 600
_NARROW = 1.2  # up to this aspect ratio, two pictures fit across a printed page


def are_narrow(sheets: Sheets) -> bool:
    return sheets.detail is not None and sheets.detail.aspect <= _NARROW


def step_figures(sheets: Sheets) -> Iterator[tuple[float, Figure]]:
    """Each time with its picture. There are none unless more than the last field was kept."""
    result, history = sheets.result, sheets.result.history
    if history is None or len(history.field_times) < 2:
        return
    last = len(history.field_times) - 1
    indices = np.linspace(0, last, min(last + 1, MOST_STEPS)).round().astype(int).tolist()
    fields = [result.field if index == last else history.field_at(index) for index in indices]
    scale = maps.mean_scale([field.values for field in fields])
    view = replace(sheets.detail, pixels=_PIXELS) if sheets.detail else None

    def draw_curve(place: int, title: str, ax: Axes) -> None:
        field, (low, high) = fields[place], scale.inverse(np.array([-0.05, 1.05]))
        x, inside, sites = along_mesh(field.space)
        chart(ax, title, axis_names(result.model)[0], field_label(result.model)).set_ylim(low, high)
        draw_band(ax, x, *with_gaps(np.array([field.mean_at(sites), *field.interval_at(sites)]), inside))
        spread_radii(ax, result.model)

    for place, index in enumerate(indices):
        time = history.field_times[index]
        title = f"{field_label(result.model)} {time_phrase(result.model, time)}"
        if view is None:
            band = Band([partial(draw_curve, place, title)])
        else:
            values = fields[place].mean_at(view.sites)
            band = alone(view, partial(maps.draw_mean, view=view, values=values, scale=scale, title=title), 3.4)
        yield time, stack([band], width=PAGE_WIDTH / (2 if are_narrow(sheets) else 1))
