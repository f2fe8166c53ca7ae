"""The solution of a case with `[time]` on one mesh."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.expressions.syntax import SOLUTION
from pfem.case.schema import Measurements
from pfem.case.sensor_table import SensorTable, read_sensor_table
from pfem.errors import NoSolution
from pfem.estimate.errors import MeshEstimate
from pfem.estimate.shape import Response, kept_in_place
from pfem.fem.problem import Problem
from pfem.fem.quantities import Functional, PointValue
from pfem.fem.system import System
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.smooth.motion import Motion
from pfem.model.model import Model
from pfem.solvers.equilibrium import find_equilibrium
from pfem.studies.result import Progress, SolverRecord
from pfem.studies.solution import MeanSolution
from pfem.studies.transient.instants import one_step
from pfem.studies.transient.integration import SolverErrorInTime, TimedSensors, TimeError, TimeIntegration
from pfem.studies.transient.kept import sites_of
from pfem.studies.transient.mesh_error import TransientMeshError
from pfem.studies.transient.readiness import infinite_answers


@dataclass(frozen=True, eq=False)
class TransientSolution(MeanSolution):
    model: Model
    run: TimeIntegration

    @classmethod
    def of(cls, model: Model, progress: Progress) -> "TransientSolution":
        return cls(model, TimeIntegration.of(model, sensors_in_time(model), progress, _first_guess(model, progress)))

    @property
    def field_times(self) -> tuple[float, ...]:  # type: ignore[override]
        return self.run.timeline.spec.fields[:-1]

    @property
    def output_times(self) -> ndarray:  # type: ignore[override]
        return np.array(self.run.timeline.spec.outputs)

    @property
    def system(self) -> System:
        return self.run.system

    @cached_property
    def values(self) -> ndarray:
        return self.run.method.mean.state(self.run.last)

    @property
    def means(self) -> ndarray:
        return self.run.answers.values

    @property
    def least_range(self) -> float:
        mean, is_main = self.run.method.mean, self.model.space.node_fields == 0
        return float(np.ptp([mean.state(mark)[is_main] for mark in (0, self.run.last)]))

    @property
    def record(self) -> SolverRecord:
        method = self.run.method
        work, status = (
            (method.policy.iterations, method.policy.status) if method.policy else (method.mean.work, "converged")
        )
        return SolverRecord(work, status, np.empty(0), time_method=method.name, has_policy=method.policy is not None)

    @cached_property
    def solver_error(self) -> SolverErrorInTime:
        return SolverErrorInTime(self.run, infinite_answers(self.run))

    def state(self, time: float | None = None) -> ndarray:
        return self.values if time is None else self.run.method.mean.state(self.run.mark(time))

    def problem_at(self, time: float | None = None) -> Problem:
        return self.run.problem_at(self.run.mark(time))

    def linear_problem(self) -> Problem:
        return one_step(self.problem_at(), self.run.timeline.end)

    def time_of(self, name: str) -> float:
        return self.run.timeline.time_of(name)

    def functional_of(self, name: str) -> Functional:
        timeline, index = self.run.timeline, list(self.model.quantities).index(name)
        mark = self.run.mark(timeline.time_of(name))
        system = System(self.run.problem_at(mark), self.model.space)
        weights = timeline.quantities[index].linearise(system, self.run.method.mean.state(mark)).weights
        return Functional((index not in timeline.derivatives) * weights)

    def persistence(self, name: str) -> float:
        kind = self.run.timeline.over_time.get(name, "")
        return {"integral": self.run.timeline.end, "amplitude": 0.0, "lag": 0.0}.get(kind, 1.0)

    def readings(self, sites: LocatedPoints) -> ndarray:
        return self.at_sensors(self.run.method.mean.readings)

    def at_sensors(self, readings: ndarray) -> ndarray:
        timeline = self.run.timeline
        return readings[timeline.mark(np.array(timeline.sensor_times)), self.run.probes.of_sensors]

    def at_outputs(self, readings: ndarray | None = None) -> ndarray:
        readings = self.run.method.mean.readings if readings is None else readings
        return readings[self.run.timeline.mark(self.output_times), : len(self.model.quantities)]

    def time_error(self) -> TimeError:
        return TimeError(self.run)

    def tightened(self) -> "TransientSolution | None":
        method = self.run.method.tightened()
        return TransientSolution(self.model, replace(self.run, method=method)) if method else None

    def mesh_error(self, goals: Collection[str], progress: Progress, near: MeshEstimate | None) -> TransientMeshError:
        is_same_model = isinstance(near, TransientMeshError) and near.run.timeline is self.run.timeline
        return near.under(self.run) if is_same_model else TransientMeshError.of(self.run)  # type: ignore[union-attr]

    def response_to(self, motion: Motion, is_onto: bool) -> Response:
        run, model = self.run, self.model
        most = tuning.TRANSIENT_SHAPE_MOST_SHARE if is_onto else np.inf
        step = min(tuning.TRANSIENT_SHAPE_STEP / motion.strain, most)
        probes = [
            kept_in_place(one, Functional(np.empty(0), site=one.known_site), motion, step, is_onto and bool(one.point))
            if isinstance(one, PointValue)
            else one
            for one in run.probes.all
        ]
        mesh = motion.moved(step)
        before, after = run.method.moved(model.problem.on(mesh), model.space.on(mesh), probes)

        def state(time: float | None) -> ndarray:
            return (after.state(run.mark(time)) - before.state(run.mark(time))) / step

        return Response(state, run.difference(before, after).times(1 / step))


def _first_guess(model: Model, progress: Progress) -> ndarray | None:
    """Guess the start of a nonlinear run that has none: the steady state, or for a period just a typical level."""
    problem, spec = model.problem.at_time(0), model.case.time
    if not problem.is_nonlinear or spec is None or spec.initial:
        return None
    try:
        return find_equilibrium(problem, model.space, model.solver.start, progress, model.solver.rtol).values
    except NoSolution:
        if not spec.period:
            raise
        return problem.typical_values[model.space.node_fields]


def sensors_in_time(model: Model) -> TimedSensors | None:
    """Return the places and times of the readings. `check_measurements` has found any fault in their table."""
    if (spec := model.case.measurements) is None:
        return None
    assert model.case.time is not None
    table = _table(spec, spec.file.stat().st_mtime_ns if spec.file else 0, model.mesh.dim, model.case.time.end)
    points = (
        table.points
        if table.points.shape[1] == model.mesh.dim
        else np.pad(table.points, ((0, 0), (0, 3 - table.points.shape[1])))
    )
    assert table.times is not None
    return TimedSensors(sites_of(model.space, points, model.mesh.fields.index(spec.field or SOLUTION)), table.times)


@lru_cache(maxsize=1)
def _table(spec: Measurements, _changed: int, dimension: int, end: float) -> SensorTable:
    """Read the table of sensors once, since a fit needs it for each of hundreds of runs."""
    return read_sensor_table(spec, dimension, end)
