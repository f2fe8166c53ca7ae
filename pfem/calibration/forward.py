"""The uncertain parameters, and real solves at values of them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray
from scipy.special import ndtri

from pfem.calibration.sensors import Sensors
from pfem.case import Case
from pfem.case.schema import SolverSpec
from pfem.errors import InputError
from pfem.fem.quantities import functional_for
from pfem.model.model import Model
from pfem.study.flow_layout import FlowLayout
from pfem.study.result import Progress
from pfem.study.reuse import Family
from pfem.study.run import Run, flows_of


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
    inflows: ndarray  # the `inflow` quantities
    flows: ndarray  # by `FlowLayout`


class Forward:
    """Solves to convergence whatever the case's `[solver]`, since an iterate is no smooth function of a parameter."""

    def __init__(self, run: Run, progress: Progress) -> None:
        self.model, self.space, self.progress, self.count = run.model, run.space, progress, 0
        self.parameters, self.sensors = Parameters(run.model.case), Sensors.of(run.model, run.space)
        self.inflows = [name for name in run.names if run.model.case.quantities[name].kind == "inflow"]
        self.flow_layout = FlowLayout.of(run.model.mesh)
        self._rows, self._family = run.space.evaluation(self.sensors.sites), Family(run.space)

    def model_at(self, values: ndarray) -> Model:
        return self.model.with_inputs(dict(zip(self.parameters.names, map(float, values), strict=True)))

    def model_at_scores(self, scores: ndarray) -> Model:
        return self.model_at(self.parameters.values_of_scores(scores))

    def solve(self, scores: ndarray) -> Solve:
        self.count += 1
        self.progress(f"fitting the parameters to the readings: run {self.count}")
        model = self.model_at_scores(scores)
        run = self._family.run(replace(model, case=replace(model.case, solver=SolverSpec())))
        inflows = np.array([functional_for(run.system, name, run.best)(run.best) for name in self.inflows])
        flows = self.flow_layout.pack(flows_of(run.system, run.best))
        return Solve(scores, self.parameters.coordinates(scores), run.best, self._rows @ run.best, inflows, flows)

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
