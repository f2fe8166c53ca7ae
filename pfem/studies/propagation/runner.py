"""Runs at many draws of the inputs, on one shared mesh."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.base.expressions.distributions import REACH
from pfem.base.parallel.dispatch import LostTask
from pfem.base.parallel.pool import WorkerPool
from pfem.base.parallel.tasks import Chain, Payload
from pfem.errors import InputError, NoSolution
from pfem.fem.flows import cell_flux, flows_of
from pfem.fem.space import Space
from pfem.field import FactorPart, Part, Quantity
from pfem.mesh.locate import LocatedPoints
from pfem.model.formulas import with_formulas
from pfem.model.model import Model
from pfem.studies.adapt import refine_to_tolerance
from pfem.studies.propagation.fixed_points import FixedPoints
from pfem.studies.propagation.inputs import Draw, Inputs, as_given
from pfem.studies.result import Progress, silent
from pfem.studies.reuse import WarmStartCache
from pfem.studies.run import Run, confirm, solve_and_measure, solve_model

_SITES_AT_ONCE = 50_000


@dataclass(frozen=True, eq=False)
class RunOutputs:
    quantities: ndarray  # in the case's order
    flows: ndarray  # packed
    values: ndarray
    flux: ndarray  # empty where the conductivity is certain, so that the mean's flux is the mean flux
    has_stagnated: bool
    infinite_flows: Mapping[str, str]
    curves: ndarray  # of the quantities in time, if there is any
    earlier: ndarray  # (fields before the last, nodes), where they are wanted
    readings: ndarray  # of the sensors


@dataclass(frozen=True, eq=False)
class PartAtNodes:
    error: ndarray  # the estimate of the error itself, which is the smooth term of the part
    variance: ndarray
    cell_variance: ndarray


@dataclass(frozen=True, eq=False)
class RunErrors:
    quantities: dict[str, Quantity]
    values: ndarray
    parts: dict[str, PartAtNodes]
    indicators: dict[str | None, ndarray]  # for each tolerance, what the cells add to the square of its bar


def space_for(part: str, space: Space) -> Space:
    """Return the space for a part. The errors of the mesh and its shape lie between nodes, and need a degree more."""
    return Space(space.mesh, space.degree + 1) if part in ("mesh", "shape") else space


class Runner:
    """The state of a worker. A task is a batch of draws, and whether to measure their numerical error."""

    def __init__(
        self, model: Model, inputs: Inputs, sensors: LocatedPoints | None = None, centre: ndarray | None = None
    ) -> None:
        """A fit gives its `sensors`. It may try any draw, and gets the error of one that fails as its outcome."""
        self.model, self.inputs, self._sensors = model, inputs, sensors
        self.space, self.cache = model.space, WarmStartCache(model.space, model.problem, centre)
        self._sites: dict[str, LocatedPoints] = {}

    def forget(self) -> None:
        self.cache.forget()

    def __call__(self, task: tuple[Sequence[Draw], bool]) -> list[RunOutputs | RunErrors | InputError]:
        draws, is_check = task
        return [self._outcome(draw, is_check) for draw in draws]

    def _outcome(self, draw: Draw, is_check: bool) -> RunOutputs | RunErrors | InputError:
        try:
            model = self.inputs.model_at(self.model, draw)
            if model.space is not self.space:
                return self._on_own_mesh(model, is_check)
            run = self.cache.solve(model)
            return self._checked(self.cache.confirm(run)) if is_check else self.outputs_of(run)
        except InputError as error:
            if self._sensors is not None:
                return error
            nearer = self._within_reach(draw)
            if nearer is None:
                raise invalid_at(as_given(self.model.case, draw), error) from None
        return self._outcome(nearer, is_check)

    def _on_own_mesh(self, model: Model, is_check: bool) -> RunOutputs | RunErrors:
        """A mesh that was made anew has not been refined with the shared one, so it meets the tolerances by itself."""
        if model.mesh.cells is not self.space.mesh.cells and model.case.has_tolerance:
            run = refine_to_tolerance(solve_and_measure(model), silent).last.run
        else:
            run = confirm(solve_model(model)) if is_check else solve_model(model)
        return self._checked(run) if is_check else self.outputs_of(run)

    def _within_reach(self, draw: Draw) -> Draw | None:
        """Pull in a Gauss node that lies further out than a valid case has to hold, or else return None."""
        laws = {name: self.inputs.scalars[name] for name in draw.values}
        normal = {name: law for name, law in laws.items() if law.kind == "normal"}
        scores = np.array([law.to_normal(draw.values[name]) for name, law in normal.items()]).clip(-9, 9)
        if np.linalg.norm(scores) <= REACH + 0.01:
            return None
        scores *= REACH / np.linalg.norm(scores)
        moved = {name: float(law.from_normal(score)) for (name, law), score in zip(normal.items(), scores, strict=True)}
        return replace(draw, values={**draw.values, **moved})

    @cached_property
    def _has_uncertain_conductivity(self) -> bool:
        model = self.model
        used = {
            name
            for coefficient in model.problem.coefficients_in("diffusion")
            for entry in coefficient.expressions
            for name in model.scope.depends_on(entry)
        }
        return model.problem.is_nonlinear or bool(model.problem.dimensions) or not used.isdisjoint(model.case.uncertain)

    def outputs_of(self, run: Run) -> RunOutputs:
        model = run.model
        known = with_formulas(model.case, model.scope, dict(zip(model.quantities, run.mean.means, strict=True)))
        flows = flows_of(run.mean.system, run.mean.values)
        is_flux_needed = self._has_uncertain_conductivity and self._sensors is None
        # Before a fit, only the last field is reported.
        times = () if model.case.measurements and self._sensors is None else run.mean.field_times
        fixed = FixedPoints(self.space, model.space)
        flux = np.empty(0)
        if is_flux_needed:
            flux = fixed.in_cells(cell_flux(run.mean.problem_at(), model.space, run.mean.values))
        return RunOutputs(
            np.array([known[name] for name in model.case.quantities], dtype=float),
            flows.packed(),
            fixed.at_nodes(run.mean.values),
            np.array(flux, dtype=np.float32).ravel(),
            run.mean.record.status == "stagnated",
            flows.infinite,
            run.mean.curves(),
            np.array([fixed.at_nodes(run.mean.state(time)) for time in times]).reshape(len(times), self.space.size),
            np.empty(0) if self._sensors is None else run.mean.readings(fixed(self._sensors)),
        )

    def _checked(self, run: Run) -> RunErrors:
        fixed, indicators = FixedPoints(self.space, run.model.space), {}
        is_shared = run.model.mesh.cells is self.space.mesh.cells
        for goal in run.goals:
            of_cells = run.indicators(goal) if is_shared else np.zeros(self.space.mesh.n_cells)
            indicators[goal.name] = goal.mesh**2 * of_cells / (of_cells.sum() or 1)
        parts = {name: self._at_nodes(name, part, fixed) for name, part in run.field.parts.items()}
        return RunErrors(run.quantities, fixed.at_nodes(run.mean.values), parts, indicators)

    def _at_nodes(self, name: str, part: Part, fixed: FixedPoints) -> PartAtNodes:
        if name not in self._sites:
            self._sites[name] = space_for(name, self.space).node_sites()
        sites, of_cells = fixed(self._sites[name]), fixed.in_cells(part.cell_variance())
        if not isinstance(part, FactorPart):
            return PartAtNodes(np.zeros(len(sites)), part.variance(sites), of_cells)
        error, variance = np.zeros((2, len(sites)))
        for start in range(0, len(sites), _SITES_AT_ONCE):
            batch = slice(start, start + _SITES_AT_ONCE)
            factors = part.factors(sites[batch])
            error[batch], variance[batch] = (
                factors[0][:, part.CORRECTION],
                sum((factor * factor).sum(axis=1) for factor in factors),
            )
        return PartAtNodes(error, variance, of_cells)


def invalid_at(draw: Draw, error: InputError) -> InputError:
    return (NoSolution if isinstance(error, NoSolution) else InputError)(
        f"{error} That happens with {draw}. If the input cannot really be so, bound it with low and high, "
        "or use a lognormal distribution."
    )


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A model that is run at many values of its inputs, in batches whose make-up does not depend on the workers."""

    model: Model
    inputs: Inputs
    workers: WorkerPool
    progress: Progress
    sensors: LocatedPoints | None = None
    centre: ndarray | None = None  # the nominal solution, if runs need only resolve how they differ from it

    @property
    def space(self) -> Space:
        return self.model.space

    @cached_property
    def _payload(self) -> Payload:
        model, inputs = self.model.on(self.model.mesh), replace(self.inputs, strata=None)
        return partial(pickle.dumps, partial(Runner, model, inputs, self.sensors, self.centre))

    def solved(self, draws: Sequence[Draw], activity: str) -> Iterator[tuple[int, RunOutputs]]:
        """Yield each draw's place and outcome, in no fixed order."""
        return self._run(draws, False, max(min(len(draws) // 8, 16, 4_000_000 // self.space.size), 1), activity)

    def checked(self, draws: Sequence[Draw]) -> Iterator[tuple[int, RunErrors]]:
        return self._run(draws, True, 2, "measuring the numerical error over the inputs")

    def _run(self, draws: Sequence[Draw], is_check: bool, size: int, activity: str) -> Iterator[tuple[int, Any]]:
        chains = [Chain(self._payload, [(draws[at : at + size], is_check)]) for at in range(0, len(draws), size)]
        done = 0
        self.progress(f"{activity}: 0 of {len(draws)} runs")
        for number, _, outcomes in self.workers.run(chains):
            if isinstance(outcomes, LostTask):
                raise InputError(f"propagation: a run could not be finished: {outcomes.reason}")
            done += len(outcomes)
            self.progress(f"{activity}: {done} of {len(draws)} runs")
            yield from enumerate(outcomes, number * size)
