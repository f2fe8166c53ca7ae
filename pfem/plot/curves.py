"""A field along a line: a 1D solution, or a profile through any other."""

import numpy as np
from matplotlib.axes import Axes
from numpy import ndarray

from pfem.case.output_schema import ViewSpec
from pfem.errors import InputError, suggest
from pfem.fem.space import Space
from pfem.mesh.locate import LocatedPoints
from pfem.model.model import Model
from pfem.plot.given import of_field, solved
from pfem.plot.labels import Labels, OverlapGuard
from pfem.plot.marks import Mark, marks_of, sensor_marks
from pfem.plot.style import (
    BLUE,
    INK,
    ORANGE,
    SolutionLike,
    axis_names,
    chart,
    end_phrase,
    literal,
    part_look,
    with_unit,
)
from pfem.plot.subject import Subject
from pfem.plot.ticks import decade_ticks, full_ticks, number_text, scaled_ticks
from pfem.studies.profiles import profile

SAMPLES = 5  # This many draws of the field go with its band.
_THIN_CORE = 100  # From this ratio of the radii, a linear axis hides what happens near the inner one.
_MARKED_NODES = 40  # More markers would touch.


def along_mesh(space: Space, count: int = 1200) -> tuple[ndarray, ndarray, LocatedPoints]:
    """Return places along a 1D mesh that follow its grading, which of them are inside it, and their sites."""
    vertices = np.sort(space.mesh.points[:, 0])
    step = max(count // len(vertices) // 2, 1)
    ranks = np.linspace(0, len(vertices) - 1, min(step * (len(vertices) - 1) + 1, count // 2))
    graded = np.interp(ranks, np.arange(len(vertices)), vertices)
    x = graded if step > 4 else np.union1d(graded, np.linspace(vertices[0], vertices[-1], count // 2))
    sites = space.locator.find(space.mesh.to_world(x[:, None]))
    return x, sites.cells >= 0, sites[sites.cells >= 0]


def with_gaps(values: ndarray, inside: ndarray) -> ndarray:
    filled = np.full((*values.shape[:-1], len(inside)), np.nan)
    filled[..., inside] = values
    return filled


def mark_lengths(ax: Axes, model: Model) -> None:
    """Set the ticks along a 1D mesh. Around a well or a wire, the field follows the logarithm of the radius."""
    (inner, outer), scale = model.mesh.bounds[0], model.case.output.length_scale
    if model.axisymmetric and 0 < _THIN_CORE * inner < outer:
        ax.set_xscale("log")
        decade_ticks(ax.xaxis, scale)
    else:
        full_ticks(ax.xaxis, scale)


def draw_mean(ax: Axes | None, subject: Subject, title: str) -> Axes:
    """Draw the mean along a 1D mesh, with its band."""
    x, inside, sites = along_mesh(subject.field.space)
    ax = chart(ax, title.strip(), axis_names(subject.model)[0], subject.label())
    draw_band(ax, x, *with_gaps(np.array([subject.values.mean_at(sites), *subject.values.interval_at(sites)]), inside))
    mark_lengths(ax, subject.model)
    return ax


def band(solution: SolutionLike, subject: Subject, ax: Axes | None) -> Axes:
    ax = draw_mean(ax, subject, f"{subject.name} {end_phrase(subject.model)}")
    if not subject.of:
        _draw_samples_and_marks(ax, solution, subject)
    elif subject.fitted and (places := [mark.point[0] for mark in sensor_marks(solution)]):
        ax.plot(places, [0.02] * len(places), "s", color=INK, ms=4, label="sensors", transform=ax.get_xaxis_transform())
    ax.legend(frameon=False, fontsize="small")
    return ax


def _draw_samples_and_marks(ax: Axes, solution: SolutionLike, subject: Subject) -> None:
    field, model = solution.result.field, solution.result.model
    x, inside, sites = along_mesh(field.space)
    draws = with_gaps(field.sample_at(sites, SAMPLES, np.random.default_rng(model.case.solver.seed)), inside)
    ax.plot(x, draws.T, color=ORANGE, linewidth=0.7, zorder=1.5)[0].set_label("samples")
    if field.space.size <= _MARKED_NODES:
        ax.plot(field.space.points[:, 0], field.values, "o", color=BLUE, markersize=3.5, label="nodes")
    _draw_marks(ax, solution, marks_of(solution, subject), np.column_stack([x[inside], field.mean_at(sites)]))


def _draw_marks(ax: Axes, solution: SolutionLike, marks: list[Mark], curve: ndarray) -> None:
    """Draw each reading at its own height, and any other mark on the curve."""
    field = solution.result.field
    readings = [mark for mark in marks if mark.reading is not None and not solution.result.case.time]
    if readings:
        x, y, colours = zip(*((mark.point[0], mark.reading, mark.colour) for mark in readings), strict=True)
        ax.scatter(x, y, 16, colours, marker="s", label="readings", zorder=4)
    ax.autoscale_view()
    ax.add_artist(OverlapGuard()).set_in_layout(False)
    labels = Labels(ax, lambda box: not ((box[0] <= curve) & (curve <= box[1])).all(axis=1).any())
    for mark in marks:
        if mark.reading is None:
            place = np.append(mark.point, field.mean(field.space.mesh.to_world(mark.point[None]), "nan"))
            ax.plot(*place, mark.marker, color=mark.colour, markersize=4.5, zorder=5)
            labels.beside(place, mark.text, mark.colour)


def flux(_: SolutionLike, subject: Subject, ax: Axes | None) -> Axes:
    x, inside, sites = along_mesh(subject.field.space)
    ax = chart(ax, subject.name, axis_names(subject.model)[0], with_unit("flux", subject.unit))
    sizes = subject.flux_size(sites)
    ax.plot(x, with_gaps(sizes, inside), color=BLUE, linewidth=1.6)
    mark_lengths(ax, subject.model)
    scaled_ticks(ax.yaxis)
    ax.set_ylim(0, 1.1 * sizes.max() or 1)
    return ax


def parts(solution: SolutionLike, subject: Subject, ax: Axes | None) -> Axes:
    field, title = subject.field, "Standard deviation" + f" of {subject.name}" * subject.needs_naming
    x, inside, sites = along_mesh(field.space)
    ax = chart(ax, title, axis_names(subject.model)[0], subject.label("std"))
    total = with_gaps(np.sqrt(subject.values.variance_at(sites)), inside)
    ax.plot(x, total, color=INK, linewidth=1.8, label="total")
    # With measurements, the parts are those from before the readings.
    if len(field.parts) > 1 and not solution.result.case.measurements and not subject.of:
        for name, part in field.parts.items():
            std = with_gaps(np.sqrt(part.variance(sites)), inside)
            ax.plot(x, std, "--", color=part_look(name)[0], linewidth=1.1, label=name)
        ax.legend(frameon=False, fontsize="small", ncols=4, loc="upper center", columnspacing=1)
    mark_lengths(ax, subject.model)
    scaled_ticks(ax.yaxis)
    ax.set_ylim(0, 1.35 * np.nan_to_num(total).max() or 1)
    return ax


def line(solution: SolutionLike, name: str, ax: Axes | None = None, *, centred: bool = False) -> Axes:
    """Draw a profile with its 95% band.

    Args:
        solution: What `pfem.solve` returns.
        name: The `NAME` of a `[lines.NAME]` in the case.
        ax: The axes to draw on, which are returned. By default, those of a new pyplot figure.
        centred: Take the mean away, to show a narrow band.

    Example:
        >>> import pfem
        >>> solution = pfem.solve("cases/plate.toml")
        >>> pfem.plot.line(solution, "through_heater", centred=True).get_ylabel()
        'Temperature - mean (°C)'
    """
    lines = solved(solution).result.case.lines
    if name not in lines:
        raise InputError(f"The case has no [lines.{name}]. {suggest(name, lines)}")
    spec, result = lines[name], solution.result
    own = of_field(solution, spec.field).result
    subject = Subject(own.model, own.field, ViewSpec(of=spec.of, name=spec.name, unit=spec.unit), result.model)
    columns, scale = profile(result, spec), result.case.output.length_scale
    start, end = (", ".join(number_text(float(f"{scale * x:.7g}")) for x in point) for point in (spec.start, spec.end))
    title = "Its band, about the mean" if centred else f"{literal(name)} {end_phrase(result.model)}".strip()
    distance = with_unit("distance", result.case.output.length_unit)
    ax = chart(ax, title, f"{distance} from ({start}) to ({end})", subject.label("{} - mean" if centred else "{}"))
    draw_band(ax, columns["distance"], *(columns[key] - columns["mean"] * centred for key in ("mean", "low", "high")))
    full_ticks(ax.xaxis, scale)
    if not centred:
        ax.legend(frameon=False, fontsize="small")
    return ax


def draw_band(ax: Axes, x: ndarray, mean: ndarray, low: ndarray, high: ndarray) -> None:
    ax.plot(x, mean, color=BLUE, linewidth=1.6, label="mean")
    ax.fill_between(x, low, high, color=BLUE, alpha=0.2, linewidth=0, label="95% band")
    scaled_ticks(ax.yaxis)
    ax.margins(x=0.01)
