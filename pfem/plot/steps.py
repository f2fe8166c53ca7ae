"""The field at several times, for a page to step through."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from pfem.plot import curves, maps
from pfem.plot.close_ups import close_up, stretch_of_change
from pfem.plot.layout import Band, stack
from pfem.plot.sheets import Sheets, alone
from pfem.plot.style import PAGE_WIDTH, time_phrase
from pfem.plot.subject import Subject
from pfem.plot.view import View

MOST_STEPS = 12  # Each adds a picture to the page.
_PIXELS = 600  # A frame has this many along its longer side.
_NARROW = 1.2  # Up to this aspect ratio, two pictures fit across a printed page.
_FAINT = 0.2  # A frame that uses a smaller share of the run's colours gets a scale of its own.
_CLOSER = 0.5  # A frame keeps the window of the one before unless its edges would move by this share of its size.


def are_narrow(sheets: Sheets) -> bool:
    return bool(sheets.views) and sheets.telling_view.aspect <= _NARROW


def step_figures(sheets: Sheets) -> Iterator[tuple[float, Figure]]:
    """Yield each time with its picture. There are none unless more than the last field was kept."""
    result, history = sheets.result, sheets.result.history
    if history is None or len(history.field_times) < 2:
        return
    last = len(history.field_times) - 1
    indices = np.linspace(0, last, min(last + 1, MOST_STEPS)).round().astype(int).tolist()
    for name, spec in result.case.quantities.items():
        if spec.over_time in ("min", "max") and name in history.means:  # The frame nearest a peak moves to it.
            peak = history.times[np.argmax(history.means[name] * (1 if spec.over_time == "max" else -1))]
            kept = int(np.abs(np.subtract(history.field_times, peak)).argmin())
            indices[np.abs(np.subtract(indices[:-1], kept)).argmin()] = kept
    indices = sorted(set(indices))
    fields = [result.field if index == last else history.field_at(index) for index in indices]
    subjects = [Subject(result.model, field, whole=sheets.solution.result.model) for field in fields]
    shared = maps.mean_scale([subject.wet_values for subject in subjects])
    whole = view = replace(sheets.telling_view, pixels=_PIXELS) if sheets.views else None
    for index, subject in zip(indices, subjects, strict=True):
        time, values = history.field_times[index], subject.field.values
        is_faint = np.ptp(np.asarray(shared(values))) < _FAINT and subject.changes
        scale, when = maps.mean_scale([values]) if is_faint else shared, time_phrase(result.model, time)
        if whole is None or view is None:
            band = Band([partial(_draw_curve, subject, scale, when)])
        else:
            view = _steadied(close_up(whole, subject) or whole, view)
            band = alone(view, partial(maps.draw_mean, view=view, subject=subject, when=when, scale=scale), 3.4)
        yield time, stack([band], width=PAGE_WIDTH / (2 if are_narrow(sheets) else 1))


def _steadied(wanted: View, before: View) -> View:
    """Return the view of the frame before if it will do, so that the window does not move at every step."""
    new, old = (np.reshape(view.extent, (2, 2)) for view in (wanted, before))
    is_alike = np.abs(new - old).sum(axis=1) <= _CLOSER * np.minimum(np.ptp(new, axis=1), np.ptp(old, axis=1))
    return before if is_alike.all() and wanted.window else wanted


def _draw_curve(subject: Subject, scale: Normalize, when: str, ax: Axes) -> None:
    curves.draw_mean(ax, subject, f"{subject.label()} {when}")
    ax.update_datalim(np.array([[0, scale.vmin], [0, scale.vmax]]), updatex=False)
    ax.autoscale(axis="y")
    if subject.changes and ax.get_xscale() == "linear" and (stretch := stretch_of_change(subject)) is not None:
        ax.set_xlim(*stretch)
