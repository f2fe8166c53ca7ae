"""The uncertain parameters, and real solves at values of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from pfem.base.parallel.pool import WorkerPool
from pfem.case import Case
from pfem.case.schema import SolverSpec
from pfem.errors import InputError
from pfem.fem.flows import flows_of
from pfem.fem.inflows import Flow, Inflow
from pfem.model.model import Model
from pfem.studies.calibration.sensors import Sensors
from pfem.studies.propagation.inputs import Draw, Inputs, with_values
from pfem.studies.propagation.runner import Ensemble, Runner, RunOutputs
from pfem.studies.result import Progress
from pfem.studies.run import Run

_SCORE_STEP = 1e-3  # for the slopes of the readings
_WORTH_SHARING = 8  # fewer runs are done here, where each starts from the last


class Parameters:
    """The fitted parameters. Arrays are (..., parameters) of values, independent normal scores, or *coordinates*.

    A coordinate is the value, or its log where it is positive, scaled by the prior. Products and ratios of parameters
    are what readings tend to fix, and in logs their ridges are straight.
    """

    def __init__(self, case: Case) -> None:
        self.names, self._given = list(case.uncertain), list(case.uncertain.values())
        self._joint = case.joint
        self.priors = [given.frozen() for given in self._given]
        self._is_log = np.array(
            [given.kind == "lognormal" or (given.low or 0) > 0 or given.kind == "weibull" for given in self._given],
            dtype=bool,
        )
        low, self._middle, high = self._plain(self._values_of_own(np.outer([-1, 0, 1], np.ones(len(self)))))
        self._scale = (high - low) / 2

    def __len__(self) -> int:
        return len(self.names)

    def _plain(self, values: ndarray) -> ndarray:
        return np.log(values, out=values.copy(), where=self._is_log)

    def draw(self, scores: ndarray) -> Draw:
        laws = self._joint.independent.items()
        return Draw({name: float(law.from_normal(score)) for (name, law), score in zip(laws, scores, strict=True)})

    def values_of_scores(self, scores: ndarray) -> ndarray:
        return self._values_of_own(scores @ self._joint.mixing.T)

    def _values_of_own(self, scores: ndarray) -> ndarray:
        values = np.empty(scores.shape)
        for index, given in enumerate(self._given):
            values[..., index] = given.from_normal(scores[..., index])
        return values

    def coordinates(self, scores: ndarray) -> ndarray:
        return (self._plain(self.values_of_scores(scores)) - self._middle) / self._scale

    def values(self, coordinates: ndarray) -> ndarray:
        plain = self._middle + self._scale * coordinates
        return np.exp(plain.clip(-700, 700), out=plain, where=self._is_log)

    def draws(self, coordinates: ndarray) -> dict[str, ndarray]:
        return dict(zip(self.names, self.values(coordinates).T.copy(), strict=True))

    def scores(self, coordinates: ndarray) -> ndarray:
        return np.asarray(self._own_scores(coordinates) @ np.linalg.inv(self._joint.mixing).T)

    def _own_scores(self, coordinates: ndarray) -> ndarray:
        scores = self.values(coordinates)
        for index, given in enumerate(self._given):
            scores[..., index] = given.to_normal(scores[..., index])
        return scores

    def log_prior(self, coordinates: ndarray) -> ndarray:
        """Return the log density of the coordinates, up to a constant."""
        total = (coordinates * self._scale) @ self._is_log
        for prior, values in zip(self.priors, self.values(coordinates).T, strict=True):
            total += prior.logpdf(values)
        if np.tril(self._joint.mixing, -1).any():
            total += (self._own_scores(coordinates) ** 2 - self.scores(coordinates) ** 2).sum(axis=-1) / 2
        return total


@dataclass(frozen=True, eq=False)
class Solve:
    scores: ndarray
    coordinates: ndarray
    values: ndarray  # at the nodes
    readings: ndarray
    responses: ndarray  # the quantities that depend on the data, and not only on the field
    flows: ndarray  # packed
    curves: ndarray  # of the quantities in time
    earlier: ndarray  # the fields before the last


class Forward:
    """The model, solved to convergence whatever its `[solver]`, since an iterate is not smooth in a parameter."""

    def __init__(self, run: Run, workers: WorkerPool, progress: Progress) -> None:
        self.model, self.space, self.progress, self.count = run.model, run.model.space, progress, 0
        self.parameters, self.sensors = Parameters(run.model.case), Sensors.of(run.model)
        self.responding = {
            name: one for name, one in run.model.quantities.items() if one.uses_equations or len(run.mean.output_times)
        }
        self.inflows = {name: one for name, one in self.responding.items() if isinstance(one, Inflow | Flow)}
        self.nominal_flows = flows_of(run.mean.system, run.mean.values)
        plain, inputs = replace(run.model, solver=SolverSpec()), Inputs.of(run.model)
        self._runner = Runner(plain, inputs, self.sensors.sites)
        self._ensemble = Ensemble(plain, inputs, workers, progress, self.sensors.sites)

    def model_at(self, values: ndarray) -> Model:
        return with_values(self.model, dict(zip(self.parameters.names, map(float, values), strict=True)))

    def model_at_scores(self, scores: ndarray) -> Model:
        return self.model_at(self.parameters.values_of_scores(scores))

    def attempts(self, scores: Sequence[ndarray]) -> list[Solve | InputError]:
        """Solve at each row of scores. The model may have no meaning there, as with a conductivity below zero."""
        draws = list(map(self.parameters.draw, scores))
        activity, self.count = (
            f"fitting the parameters to the readings, after {self.count} runs",
            self.count + len(draws),
        )
        if len(draws) < _WORTH_SHARING:
            self.progress(activity)
            outcomes = dict(enumerate(self._runner((draws, False))))
        else:
            outcomes = dict(self._ensemble.solved(draws, activity))
        return [self._solve_of(row, outcomes[place]) for place, row in enumerate(scores)]

    def _solve_of(self, scores: ndarray, found: object) -> Solve | InputError:
        if isinstance(found, InputError):
            return found
        assert isinstance(found, RunOutputs)
        responses = found.quantities[[list(self.model.case.quantities).index(name) for name in self.responding]]
        coordinates = self.parameters.coordinates(scores)
        return Solve(
            scores, coordinates, found.values, found.readings, responses, found.flows, found.curves, found.earlier
        )

    def solves(self, scores: Sequence[ndarray]) -> list[Solve]:
        found = self.attempts(scores)
        for error in (one for one in found if isinstance(one, InputError)):
            raise error
        return [one for one in found if isinstance(one, Solve)]

    def slopes(self, at: Solve) -> ndarray:
        """Return (sensors, parameters), in the normal scores. It steps towards the prior's middle, which is valid."""
        steps = np.where(at.scores > 0, -_SCORE_STEP, _SCORE_STEP)
        return (
            np.column_stack([one.readings - at.readings for one in self.solves(list(at.scores + np.diag(steps)))])
            / steps
        )
