"""Settling on the one mesh that all runs share. It must meet the tolerances over the inputs, not just at the means."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from numpy import ndarray

from pfem.base.choices import RTOL
from pfem.base.parallel.pool import WorkerPool
from pfem.case import Case
from pfem.field import Field, Quantity
from pfem.studies.adapt import Refined, level_of, refine_until_met
from pfem.studies.goals import Goal, goals_of
from pfem.studies.propagation.inputs import Inputs
from pfem.studies.propagation.numerical import NumericalError, measure
from pfem.studies.propagation.runner import Ensemble
from pfem.studies.propagation.strata import Strata
from pfem.studies.propagation.truncation import Truncation, resolve_fields
from pfem.studies.result import Level, Progress
from pfem.studies.reuse import can_share
from pfem.studies.run import Run
from pfem.studies.steady import SteadySolution

_ROOM = 0.9  # the share of a tolerance that is aimed at, since the means that it may be a share of are still rough
_MEAN_ERROR = 0.3  # how far such a mean may be off, as a share of the spread


@dataclass(frozen=True, eq=False)
class SharedMesh:
    """The bars on one mesh, over the inputs."""

    run: Run  # at the nominal inputs
    ensemble: Ensemble
    error: NumericalError
    truncation: Truncation
    check_runs: int  # on this mesh and those before it

    @cached_property
    def _quantities(self) -> dict[str, Quantity]:
        return {name: self.error.quantity(name) for name in self.run.model.case.quantities}

    @cached_property
    def goals(self) -> list[Goal]:
        goals = goals_over_inputs(
            self.run.model.case, self.error.field, self._quantities, self.error.field_spread, _MEAN_ERROR
        )
        return [replace(goal, allowed=_ROOM * goal.allowed) for goal in goals]

    @property
    def unmet(self) -> list[Goal]:
        return [goal for goal in self.goals if not goal.is_met]

    @property
    def level(self) -> Level:
        bars = {name: _numerical_only(quantity) for name, quantity in self._quantities.items()}
        return level_of(self.run, self.error.field, bars)

    def indicators(self, goal: Goal) -> ndarray:
        return self.error.indicators_of(goal)

    def confirmed(self) -> "SharedMesh":
        return self


def goals_over_inputs(
    case: Case, field: Field, quantities: Mapping[str, Quantity], field_spread: float, mean_error: float = 0
) -> list[Goal]:
    """Return the goals. A percentage is of the mean, or of the spread if that is larger, less `mean_error` spreads."""
    sized = dict(quantities)
    for name, quantity in quantities.items():
        if quantity.mean is not None:
            spread = quantity.parts["inputs"]
            sized[name] = replace(quantity, mean=max(abs(quantity.mean), spread) - mean_error * spread)
    return goals_of(case, field, sized, (1 - mean_error) * field_spread)


def choose_mesh(run: Run, strata: Strata | None, workers: WorkerPool, progress: Progress) -> Refined[SharedMesh]:
    """Refine the shared mesh. Each is judged at fresh draws, and not at those that it was refined for."""
    inputs, rounds, check_runs = replace(Inputs.of(run.model), strata=strata), 0, 0

    def assess(nominal: Run) -> SharedMesh:
        nonlocal inputs, rounds, check_runs
        rounds += 1
        solver = nominal.model.solver
        centre = nominal.mean.values if solver.runs_to_the_end and solver.rtol == RTOL else None
        ensemble, truncation = resolve_fields(Ensemble(nominal.model, inputs, workers, progress, centre=centre))
        error, inputs = measure(ensemble, rounds), ensemble.inputs
        if can_share(nominal.model) and error.is_noisy:
            ensemble = replace(ensemble, centre=None)
        check_runs += truncation.runs + len(error.draws)
        return SharedMesh(nominal, ensemble, error, truncation, check_runs)

    # The nominal run may have needed a tighter solver than the runs over the inputs do.
    if isinstance(run.mean, SteadySolution) and run.model.solver != run.model.case.solver:
        run = replace(run, mean=replace(run.mean, model=replace(run.model, solver=run.model.case.solver)))
    return refine_until_met(run, assess, progress)


def _numerical_only(quantity: Quantity) -> Quantity:
    return replace(quantity, parts={part: std for part, std in quantity.parts.items() if part != "inputs"})
