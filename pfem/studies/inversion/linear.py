"""Real solves at any scores of the inputs, and the model made linear about one of them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.base.parallel.pool import WorkerPool
from pfem.case.schema import SolverSpec
from pfem.errors import InputError
from pfem.estimate.coarse import CoarseSolution
from pfem.fem.derived import Derived
from pfem.fem.quantities import PointValue, QuantityOfInterest
from pfem.fem.space import Space
from pfem.fem.system import System
from pfem.mesh.locate import LocatedPoints
from pfem.model.formulas import inputs_of, with_formulas
from pfem.model.model import Model
from pfem.solvers.linear import solver_for
from pfem.studies.calibration.sensors import Sensors
from pfem.studies.inversion.adjoints import SHIFT, FieldSlopes, adjoint_of
from pfem.studies.inversion.unknowns import Unknowns
from pfem.studies.propagation.runner import Ensemble, Runner, RunOutputs
from pfem.studies.result import Progress
from pfem.studies.run import Run, solve_model

_SCORE_STEP = 1e-3  # for the slopes that come from real solves
_FORMULA_STEP = 1e-6  # of a quantity's size
_WORTH_SHARING = 8  # fewer runs are done here
_ADJOINTS_AT_ONCE = 32
_FINE_MESH = {1: 100_000, 2: 10_000, 3: 10_000}  # vertices, from which slopes of degree 1 are close enough


class Outputs(NamedTuple):
    """What solves give. Each array may have the solves along its first axis."""

    answers: ndarray  # the sensors' readings, and then the quantities
    states: ndarray  # the last field at the nodes, then the earlier ones, then the quantities through time


class Solves:
    """A model with its sensors, if it has any."""

    def __init__(self, model: Model, unknowns: Unknowns, workers: WorkerPool, progress: Progress) -> None:
        self.model, self.unknowns, self.progress, self.count = model, unknowns, progress, 0
        self.sensors = Sensors.of(model) if model.case.measurements else None
        self.sites = self.sensors.sites if self.sensors else model.space.node_sites()[:0]
        self._plain = replace(model, solver=SolverSpec())
        self._runner = Runner(self._plain, unknowns.inputs, self.sites)
        self._ensemble = Ensemble(self._plain, unknowns.inputs, workers, progress, self.sites)

    def model_at(self, scores: ndarray) -> Model:
        return self.unknowns.inputs.model_at(self._plain, self.unknowns.draw(scores))

    def attempts(self, scores: Sequence[ndarray] | ndarray, activity: str) -> list[Outputs | InputError]:
        draws, self.count = list(map(self.unknowns.draw, scores)), self.count + len(scores)
        is_shared = len(draws) >= _WORTH_SHARING
        found = dict(self._ensemble.solved(draws, activity) if is_shared else enumerate(self._runner((draws, False))))
        return [one if isinstance(one := found[row], InputError) else _outputs(one) for row in range(len(draws))]  # type: ignore[arg-type]

    def linearised(self, scores: ndarray) -> "Linearised":
        self.count += 1
        run = solve_model(self.model_at(scores))
        return Linearised(self, scores, run, _outputs(self._runner.outputs_of(run)))


def _outputs(found: RunOutputs) -> Outputs:
    states = np.concatenate([found.values, found.earlier.ravel(), np.nan_to_num(found.curves).ravel()])
    return Outputs(np.concatenate([found.readings, np.nan_to_num(found.quantities)]), states)


class Linearised:
    """The slopes by a field's grid come from adjoints. Those by numbers come from real solves, as in time do those by
    a field's broad features. What both leave out shows in the real solves that check a fit.
    """

    def __init__(self, solves: Solves, scores: ndarray, run: Run, outputs: Outputs) -> None:
        self.solves, self.scores, self.run, self.outputs = solves, scores, run, outputs
        model, unknowns = solves.model, solves.unknowns
        read = [used for name in model.case.readings for used in inputs_of(model.case, name)]
        is_derived = any(isinstance(model.quantities[name], Derived) for name in read)
        self._has_adjoints = (
            bool(unknowns.grids) and not (model.case.time or is_derived) and run.model.space is model.space
        )
        self._features = np.eye(unknowns.count, unknowns.size) if self._has_adjoints else unknowns.broad_features

    @cached_property
    def _by_features(self) -> Outputs:
        # A step towards the prior's middle stays valid.
        steps = np.where(self._features @ self.scores > 0, -_SCORE_STEP, _SCORE_STEP)[:, None]
        found = self.solves.attempts(
            self.scores + steps * self.solves.unknowns.covariance(self._features), "finding slopes"
        )
        for error in (one for one in found if isinstance(one, InputError)):
            raise error
        solved = [one for one in found if isinstance(one, Outputs)]
        rises = (
            np.reshape([one[part] for one in solved], (len(solved), len(here))) - here
            for part, here in enumerate(self.outputs)
        )
        return Outputs(*(rise / steps for rise in rises))

    @cached_property
    def _solution(self) -> CoarseSolution:
        system, values, mesh = self.run.mean.system, self.run.mean.best, self.run.model.mesh
        if system.space.degree > 1 and len(mesh.points) > _FINE_MESH[mesh.dim]:
            system, values = System(system.problem, Space(mesh, 1)), values[: len(mesh.points)]
        solution = CoarseSolution(system, values, None)
        vars(solution)["solver"] = solver_for(system, len(self.outputs.answers) + _ADJOINTS_AT_ONCE)
        return solution

    @cached_property
    def _fields(self) -> list[tuple[slice, FieldSlopes]]:
        unknowns, found = self.solves.unknowns, []
        for name, part in unknowns.grids.items() if self._has_adjoints else ():
            scores = self.scores.copy()
            scores[part] += SHIFT
            found.append(
                (part, FieldSlopes(self._solution, self.solves.model_at(scores).problem, unknowns.inputs.fields[name]))
            )
        return found

    def _by_adjoints(self, quantities: list[QuantityOfInterest]) -> ndarray:
        rows = np.zeros((len(quantities), len(self.scores)))
        for first in range(0, len(quantities) * bool(self._fields), _ADJOINTS_AT_ONCE):
            adjoints = [adjoint_of(self._solution, one) for one in quantities[first : first + _ADJOINTS_AT_ONCE]]
            for part, slopes in self._fields:
                rows[first : first + _ADJOINTS_AT_ONCE, part] = slopes.of_adjoints(adjoints)
        return rows

    def _at_sites(self, sites: LocatedPoints) -> ndarray:
        return self._by_adjoints([PointValue("sensor", (), sites[row : row + 1]) for row in range(len(sites))])

    @cached_property
    def rows(self) -> ndarray:
        """The slopes (answers, unknowns)."""
        model, count = self.run.model, len(self.solves.sites)
        rows = self._by_features.answers.T @ self._features
        rows[:count] += self._at_sites(self.solves.sites)
        means = dict(zip(model.quantities, self.run.mean.means, strict=True))
        named = {name: one for name, one in model.quantities.items() if not isinstance(one, Derived)}
        for name, row in zip(named, self._by_adjoints(list(named.values())), strict=True):
            step = _FORMULA_STEP * (abs(means[name]) + np.linalg.norm(row)) or 1
            moved = with_formulas(model.case, model.scope, means | {name: means[name] + np.array([-step, step])})
            slopes = [np.diff(np.broadcast_to(moved[other], 2))[0] / (2 * step) for other in model.case.quantities]
            rows[count:] += np.outer(np.nan_to_num(slopes), row)
        return rows

    def rows_at(self, sites: LocatedPoints) -> ndarray:
        """Return the slopes (sites, unknowns) of the last field."""
        space = self.solves.model.space
        return space.evaluation(sites) @ self._by_features.states[:, : space.size].T @ self._features + self._at_sites(
            sites
        )

    def response(self, changes: ndarray) -> ndarray:
        """Return what changes (count, unknowns) add to the states."""
        found = changes @ self._features.T @ self._by_features.states
        if self._fields:
            loads, held = np.sum([slopes.loads(changes[:, part]) for part, slopes in self._fields], axis=0)
            responses, space = np.array(list(map(self._solution.response, loads, held))), self.run.model.space
            found += responses if responses.shape[1] == space.size else responses @ space.linear_embedding.T
        return np.asarray(found)
