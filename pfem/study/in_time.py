"""A run of a case with `[time]`. It stands wherever a steady run does, with the field and the flows of the end."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy import ndarray

from pfem.case.schema import Measurements
from pfem.case.sensor_table import SensorTable, read_sensor_table
from pfem.errors import NoSolution
from pfem.fem.flows import cell_flux, flows_of
from pfem.fem.quantities import Extreme, Functional, QuantityOfInterest
from pfem.fem.system import System
from pfem.field import Field, Part, WeightPart
from pfem.mesh.smooth.bend import bent
from pfem.model.formulas import inputs_of, with_formulas
from pfem.model.model import Model
from pfem.study.goals import goals_of_run
from pfem.study.history import History
from pfem.study.nonlinear import balanced_state
from pfem.study.result import Progress, Result, SolverRecord, silent
from pfem.study.run import SMOOTH_ENOUGH, MeanSolution, Run
from pfem.transient.answers import Gap
from pfem.transient.course import Course, TimedSensors
from pfem.transient.instants import at_time
from pfem.transient.kept import sites_of
from pfem.transient.mesh_error import TransientMeshError
from pfem.transient.readiness import infinite_answers
from pfem.transient.shape_error import TransientShapeError

_TIME_SHARE = 0.3  # of a tolerance, which leaves the mesh 95% of it


class MeanInTime(MeanSolution):
    """The state at the end, and the quantities at their own times."""

    def __init__(self, model: Model, course: Course) -> None:
        belief = SolverRecord(course.method.mean.work, "converged", np.empty(0), time_method=course.method.name)
        vars(self).update(model=model, course=course, system=course.system, cycle=None, belief=belief, known=None)

    course: Course

    @cached_property
    def values(self) -> ndarray:
        return self.course.method.mean.state(self.course.last)

    @cached_property
    def means(self) -> ndarray:
        return self.course.answers.values

    @cached_property
    def field(self) -> WeightPart:
        return self.course.solver_part(self.course.last)

    @cached_property
    def covariance(self) -> ndarray:
        return self.course.solver_gap.covariance

    @cached_property
    def diverging(self) -> dict[str, str]:
        return infinite_answers(self.course)

    def functional_of(self, quantity: QuantityOfInterest, values: ndarray) -> Functional:
        """A constant, since no quantity is a function of the last state alone."""
        index = [one is quantity for one in self.model.quantities.values()].index(True)
        return Functional(np.zeros(len(values)), float(self.means[index]))

    def curves(self, shifts: ndarray | float = 0.0) -> ndarray:
        """(quantities, outputs), formulas included, with the others shifted by so much (outputs, quantities)."""
        timeline, model = self.course.timeline, self.model
        marks = timeline.mark(np.array(timeline.spec.outputs))
        readings = self.course.method.mean.readings[marks, : len(model.quantities)] + shifts
        known = with_formulas(model.case, model.scope, dict(zip(model.quantities, readings.T, strict=True)))
        return np.array([np.broadcast_to(known[name], len(marks)) for name in model.case.quantities]).reshape(
            -1, len(marks)
        )


@dataclass(frozen=True, eq=False)
class TimeError:
    course: Course

    def part(self, mark: int) -> Part:
        return self.course.time_part(mark)

    @cached_property
    def field(self) -> Part:
        return self.part(self.course.last)

    @property
    def gap(self) -> Gap:
        return self.course.time_gap

    @property
    def covariance(self) -> ndarray:
        return self.course.time_gap.covariance

    @property
    def diverging(self) -> Mapping[str, str]:
        return {}


@dataclass(frozen=True, eq=False)
class RunInTime(Run):
    mean: MeanInTime

    @property
    def mesh_error(self) -> TransientMeshError | None:  # type: ignore[override]
        error = self.measured.get("mesh")
        return error if isinstance(error, TransientMeshError) else None

    @property
    def shape_error(self) -> TransientShapeError | None:  # type: ignore[override]
        error = self.measured.get("shape")
        return error if isinstance(error, TransientShapeError) else None

    @cached_property
    def field(self) -> Field:
        return self.field_at(self.mean.course.timeline.end)

    @property
    def gaps(self) -> dict[str, Gap]:
        """For each part of the error that has been measured."""
        return {"solver": self.mean.course.solver_gap} | {name: one.gap for name, one in self._parts.items()}

    @property
    def signed_gaps(self) -> list[Gap]:
        """One for each shared term of the field's parts, in their order."""
        moves = [move.gap for move in self.shape_error.moves] if self.shape_error else []
        return [one for name, gap in self.gaps.items() for one in (moves if name == "shape" else [gap])]

    @property
    def _parts(self) -> "Mapping[str, TimeError | TransientMeshError | TransientShapeError]":
        return self.measured  # type: ignore[return-value]

    def field_at(self, time: float) -> Field:
        course, model = self.mean.course, self.model
        mark = int(course.timeline.mark(time))
        parts = {"solver": course.solver_part(mark)} | {name: one.part(mark) for name, one in self._parts.items()}
        field = Field(model.space, course.method.mean.state(mark), parts)
        problem = at_time(model.problem, max(time - course.timeline.gap, 0)).about(model.space, field.values)
        field.flux = cell_flux(problem, model.space, field.values)
        return field

    @cached_property
    def judged_field(self) -> tuple[Field, float]:
        """The worst of those that are kept, against the range of them all."""
        times, worst, ends = (
            self.mean.course.timeline.spec.fields[:-1],
            self.field,
            [self.mean.course.method.mean.swing],
        )
        for field in map(self.field_at, filter(None, times) if self.model.case.accuracy.tolerance else ()):
            worst, ends = max(worst, field, key=lambda one: one.rms_stds()["std"]), [*ends, np.ptp(field.values)]
        return worst, max(ends)

    @cached_property
    def history(self) -> History:
        model, mean, timeline = self.model, self.mean, self.mean.course.timeline
        times, count = np.array(timeline.spec.outputs), len(model.quantities)
        marks, centre = timeline.mark(times), mean.curves()
        variances = np.zeros(centre.shape)
        has_formulas = len(model.case.quantities) > count
        for gap in self.gaps.values():
            beside = gap.beside_readings[marks, :count]
            for shifts in (
                gap.of_readings[marks, :count],
                *((beside * row for row in np.eye(count)) if has_formulas else [beside]),
            ):
                variances += np.fmax(*((mean.curves(sign * shifts) - centre) ** 2 for sign in (1, -1)))
        # A peak that is infinite still has a finite course.
        lost = {name for name in mean.diverging if not mean.diverging[name].startswith("the value on")}
        for row, name in enumerate(model.case.quantities):
            if not lost.isdisjoint(inputs_of(model.case, name)):
                centre[row] = variances[row] = np.nan
        stds, names = np.hypot(np.sqrt(variances), np.finfo(float).eps * centre), model.case.quantities
        return History(
            times,
            dict(zip(names, centre, strict=True)),
            dict(zip(names, stds, strict=True)),
            timeline.spec.fields,
            lambda index: self.field_at(timeline.spec.fields[index]),
        )

    def measure(self, progress: Progress) -> "RunInTime":
        """The mesh error steers refinement. The time error waits for a mesh that may be the last."""
        if "mesh" in self.measured or not self.model.case.accuracy.mesh_error:
            return self
        progress("measuring the mesh error")
        mesh, shape = TransientMeshError.of(self.mean.course), TransientShapeError.of(self.mean.course)
        return replace(self, measured={**self.measured, "mesh": mesh, **({"shape": shape} if shape else {})})

    def confirm(self, progress: Progress) -> "RunInTime":
        run = self.measure(progress)
        if "time" not in run.measured:
            run = replace(run, measured={"time": TimeError(run.mean.course), **run.measured})
        if run.mesh_error and not run.mesh_error.is_settled:
            run = replace(run, measured={**run.measured, "mesh": run.mesh_error.settled()})._with_errors_at_kinks()
            return run if self.model.case.uncertain else run.accurate_in_time()
        return run

    def _with_errors_at_kinks(self) -> "RunInTime":
        """A gradient beside flat facets that stand for a curve gets its bar from a second run, on the smooth shape."""
        model, shape = self.model, self.shape_error
        if shape is None or not (wanted := self.mean.at_kinks):
            return self
        smooth = solve_in_time(model.on(bent(model.mesh, SMOOTH_ENOUGH)), silent).confirm(silent).quantity_belief
        variances = (smooth.means - self.mean.means) ** 2 + np.sum(list(smooth.covariances.values()), axis=0).diagonal()
        shape = replace(shape, variances=variances * np.isin(list(model.quantities), list(wanted)))
        return replace(self, measured={**self.measured, "shape": shape})

    def accurate_in_time(self) -> "RunInTime":
        """With so little error in time that any tolerance is left to the mesh."""
        run, before = self, np.inf
        while self.model.case.has_tolerance:
            goals = [goal for goal in goals_of_run(run) if not goal.may_be_zero]
            excess = max((np.hypot(goal.parts["time"], goal.solver) / goal.allowed for goal in goals), default=0)
            if not _TIME_SHARE < excess < before or (course := run.mean.course.tightened()) is None:
                break
            run, before = RunInTime(MeanInTime(self.model, course), {**run.measured, "time": TimeError(course)}), excess
        if run is self or self.mesh_error is None:
            return run
        return replace(run, measured={**run.measured, "mesh": self.mesh_error.under(run.mean.course)})

    def _location(self, name: str) -> tuple[float, ...] | None:
        """Of an extreme at a stated time."""
        model, timeline, extreme = self.model, self.mean.course.timeline, self.model.quantities.get(name)
        if not isinstance(extreme, Extreme) or name in timeline.over_time or name in self.mean.diverging:
            return None
        time = timeline.time_of(name)
        values = self.mean.course.method.mean.state(int(timeline.mark(time)))
        problem = at_time(model.problem, max(time - timeline.gap, 0)).about(model.space, values)
        return extreme.place(System(problem, model.space), values)

    def result(self) -> Result:
        mean, error = self.mean, self.mesh_error
        model = replace(self.model, problem=at_time(self.model.problem, mean.course.timeline.end))
        return Result(
            model,
            self.field,
            {name: replace(one, location=self._location(name)) for name, one in self.quantities.items()},
            mean.system.dofs.count,
            mean.belief,  # type: ignore[arg-type]
            flows_of(mean.system, mean.values),
            unmet=(error.unresolved,) if error and error.unresolved else (),
            history=self.history,
        )


def solve_in_time(model: Model, progress: Progress) -> RunInTime:
    """Runs over uncertain inputs are not all measured, so each of those sees to its time error at once."""
    course = Course.of(model, sensors_in_time(model), progress, _first_guess(model, progress))
    run = RunInTime(MeanInTime(model, course), {})
    if model.case.uncertain and model.case.has_tolerance:
        return replace(run, measured={"time": TimeError(course)}).accurate_in_time()
    return run


def _first_guess(model: Model, progress: Progress) -> ndarray | None:
    """For a nonlinear run with no initial state: the steady one, or for a period just a typical level."""
    problem, spec = at_time(model.problem, 0), model.case.time
    if not problem.is_nonlinear or spec is None or spec.initial:
        return None
    try:
        return balanced_state(problem, model.space, model.solver.start, progress, model.solver.rtol).values
    except NoSolution:
        if not spec.period:
            raise
        return np.full(model.space.size, problem.typical_u)


def sensors_in_time(model: Model) -> TimedSensors | None:
    """The places and times of the readings. `check_measurements` has found any fault in their table."""
    if (spec := model.case.measurements) is None:
        return None
    assert model.case.time is not None
    table = _table(spec, spec.file.stat().st_mtime_ns, model.mesh.dim, model.case.time.end)
    points = (
        table.points
        if table.points.shape[1] == model.mesh.dim
        else np.pad(table.points, ((0, 0), (0, 3 - table.points.shape[1])))
    )
    assert table.times is not None
    return TimedSensors(sites_of(model.space, points), table.times)


@lru_cache(maxsize=1)
def _table(spec: Measurements, _changed: int, dimension: int, end: float) -> SensorTable:
    """A fit reads it for each of hundreds of runs."""
    return read_sensor_table(spec, dimension, end)
