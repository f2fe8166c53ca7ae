"""The uncertain parameters, and real solves at values of them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray
from scipy.special import ndtri

from pfem.calibration.in_time import model_readings
from pfem.calibration.sensors import Sensors
from pfem.case import Case
from pfem.case.schema import SolverSpec
from pfem.errors import InputError
from pfem.fem.flows import flows_of
from pfem.fem.quantities import Flow, Inflow
from pfem.model.model import Model
from pfem.study.result import Progress
from pfem.study.reuse import WarmStartCache
from pfem.study.run import Run


class Parameters:
    """Arrays are (..., parameters), in one of three forms: values, the prior's normal scores, or *coordinates*.

    A coordinate is the value, or its log where it is positive, scaled by the prior. Products and ratios of parameters
    are what readings tend to fix, and in logs their ridges are straight.
    """

    def __init__(self, case: Case) -> None:
        self.names, self._given = list(case.uncertain), list(case.uncertain.values())
        self.priors = [given.frozen() for given in self._given]
        self._is_log = np.array(
            [given.kind == "lognormal" or (given.low or 0) > 0 for given in self._given], dtype=bool
        )
        low, self._middle, high = self._plain(self.values_of_scores(np.outer([-1, 0, 1], np.ones(len(self)))))
        self._scale = (high - low) / 2

    def __len__(self) -> int:
        return len(self.names)

    def _plain(self, values: ndarray) -> ndarray:
        return np.log(values, out=values.copy(), where=self._is_log)

    def values_of_scores(self, scores: ndarray) -> ndarray:
        values = np.empty(scores.shape)
        for index, given in enumerate(self._given):
            values[..., index] = given.from_normal(scores[..., index])
        return values

    def coordinates(self, scores: ndarray) -> ndarray:
        return (self._plain(self.values_of_scores(scores)) - self._middle) / self._scale

    def values(self, coordinates: ndarray) -> ndarray:
        plain = self._middle + self._scale * coordinates
        return np.exp(plain.clip(-700, 700), out=plain, where=self._is_log)

    def scores(self, coordinates: ndarray) -> ndarray:
        scores = self.values(coordinates)
        for index, prior in enumerate(self.priors):
            below, above = prior.cdf(scores[..., index]), prior.sf(scores[..., index])
            scores[..., index] = np.sign(above - below) * ndtri(np.minimum(below, above).clip(min=1e-300))
        return scores

    def log_prior(self, coordinates: ndarray) -> ndarray:
        """The density of the coordinates, up to a factor."""
        total = (coordinates * self._scale) @ self._is_log
        for prior, values in zip(self.priors, self.values(coordinates).T, strict=True):
            total += prior.logpdf(values)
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


class Forward:
    """Solves to convergence whatever the case's `[solver]`, since an iterate is no smooth function of a parameter."""

    def __init__(self, run: Run, progress: Progress) -> None:
        self.model, self.space, self.progress, self.count = run.model, run.model.space, progress, 0
        self.parameters, self.sensors = Parameters(run.model.case), Sensors.of(run.model)
        self.responding = {
            name: one for name, one in run.model.quantities.items() if one.uses_equations or run.model.case.time
        }
        self.inflows = {name: one for name, one in self.responding.items() if isinstance(one, Inflow | Flow)}
        self.nominal_flows = flows_of(run.mean.system, run.mean.values)
        self._cache = WarmStartCache(run.model.space)

    def model_at(self, values: ndarray) -> Model:
        return self.model.with_inputs(dict(zip(self.parameters.names, map(float, values), strict=True)))

    def model_at_scores(self, scores: ndarray) -> Model:
        return self.model_at(self.parameters.values_of_scores(scores))

    def solve(self, scores: ndarray) -> Solve:
        self.count += 1
        self.progress(f"fitting the parameters to the readings: run {self.count}")
        run = self._cache.solve(replace(self.model_at_scores(scores), solver=SolverSpec()))
        mean, readings = run.mean, model_readings(run, self.sensors, run.mean.best)
        responses = np.array([mean.functional_of(one, mean.best)(mean.best) for one in self.responding.values()])
        flows = flows_of(mean.system, mean.best).packed()
        return Solve(scores, self.parameters.coordinates(scores), mean.best, readings, responses, flows, mean.curves())

    def attempt(self, scores: ndarray) -> Solve | None:
        """None where the model has no meaning, as with a conductivity below zero far out in a normal's tail."""
        try:
            return self.solve(scores)
        except InputError:
            return None

    def slopes(self, at: Solve) -> ndarray:
        """(sensors, parameters), in the normal scores. It steps towards the prior's middle, where the model holds."""
        columns = np.empty((len(at.readings), len(at.scores)))
        for index, step in enumerate(np.where(at.scores > 0, -1e-3, 1e-3)):
            moved = self.solve(at.scores + step * np.eye(len(at.scores))[index])
            columns[:, index] = (moved.readings - at.readings) / step
        return columns
