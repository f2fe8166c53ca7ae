"""The scores that fit the readings best, by Gauss-Newton steps, and the Gaussian posterior about them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy import ndarray
from scipy.linalg import cho_factor, cho_solve
from scipy.special import chdtri, ndtri, stdtrit

from pfem.errors import InputError
from pfem.studies.calibration.in_time import errors_of_readings
from pfem.studies.inversion.linear import Linearised, Outputs, Solves
from pfem.studies.run import Run, confirm

_MOST_STEPS = 25
_LONGEST_STEP = 2.0  # normal scores, anywhere
_SHORT_STEP = 0.15  # normal scores: the rest of the way is taken on the linear model
_HALVINGS = 4
_LOOSENINGS = 4.0 ** np.arange(30)  # of the readings' variance, by which a step is shortened
FALSE_ALARMS = 0.01  # the chance that any sound reading is named
_BY_CHANCE = 1e-3  # a scatter that is less likely widens the noise
_MOST_FAULTY = 0.2  # of the readings
_FEWEST_TO_JUDGE = 5  # readings, with fewer of which none can be told to be the faulty one
_CHECKS = 24  # real solves at draws of the posterior
_UNSAMPLED = 0.5  # of the variance of each reading's miss, which is added as independent since the checks are few
_FARTHEST = 8.0  # normal scores


@dataclass(frozen=True, eq=False)
class Readings:
    places: ndarray  # among the answers
    values: ndarray
    noise: ndarray
    numerical: ndarray  # the covariance of the errors of the solver and the mesh in them

    @classmethod
    def of(cls, solves: Solves, run: Run) -> "Readings":
        """`run` has its errors measured."""
        case, count, sensors = run.model.case, len(solves.sites), solves.sensors
        places = [*range(count), *(count + list(case.quantities).index(name) for name in case.readings)]
        for name in (name for name in case.readings if run.quantities[name].mean is None):
            raise InputError(
                f"measurements.quantities.{name}: has no finite value, since {run.quantities[name].cause}."
            )
        numerical = np.diag([0.0] * count + [(run.quantities[name].std or 0) ** 2 for name in case.readings])
        values, noise = np.reshape([[one.value, one.std] for one in case.readings.values()], (-1, 2)).T
        if sensors:
            probe = errors_of_readings(run, sensors)
            numerical[:count, :count] = probe.shared @ probe.shared.T + np.diag(
                sum(probe.local_variances().values()) + np.zeros(count)
            )
            values, noise = np.append(sensors.table.readings, values), np.append(sensors.table.noise, noise)
        return cls(np.array(places, dtype=int), values, noise, numerical)


@dataclass(frozen=True, eq=False)
class GaussianFit:
    """The Gaussian posterior under a linear model, which real solves have been seen to miss by `misses`."""

    linear: Linearised
    readings: Readings
    misses: Outputs  # (checks, ...)
    looseness: float = 1.0  # a factor on the variance of the readings

    @cached_property
    def rows(self) -> ndarray:
        return self.linear.rows[self.readings.places]

    @cached_property
    def crosses(self) -> ndarray:
        """The prior's covariance (readings, unknowns) of the readings with the scores."""
        return self.linear.solves.unknowns.covariance(self.rows)

    def loosened(self, looseness: float) -> "GaussianFit":
        other = replace(self, looseness=looseness)
        vars(other).update(rows=self.rows, crosses=self.crosses, explained=self.explained)
        return other

    @cached_property
    def explained(self) -> ndarray:
        return np.asarray(self.rows @ self.crosses.T)

    @cached_property
    def bias(self) -> Outputs:
        return Outputs(*(one.sum(axis=0) / max(len(one), 1) for one in self.misses))

    @cached_property
    def scatter(self) -> Outputs:
        """A root of the covariance of the misses, which includes the doubt in their mean."""
        count = len(self.misses.answers)
        scale = ((1 + 1 / count) / (count - 1)) ** 0.5 if count else 1
        return Outputs(*(scale * (one - mean) for one, mean in zip(self.misses, self.bias, strict=True)))

    @cached_property
    def noise(self) -> ndarray:
        """The covariance of all in the readings that no other output shares."""
        unsampled = _UNSAMPLED * (self.scatter.answers[:, self.readings.places] ** 2).sum(axis=0)
        return self.looseness * (self.readings.numerical + np.diag(self.readings.noise**2 + unsampled))

    @cached_property
    def misfit(self) -> ndarray:
        """The readings, less what the linear model expects before it has seen any."""
        expected = (self.linear.outputs.answers + self.bias.answers)[self.readings.places]
        return np.asarray(self.readings.values - expected + self.rows @ self.linear.scores)

    @cached_property
    def covariance(self) -> ndarray:
        scatter = self.scatter.answers[:, self.readings.places]
        return np.asarray(self.explained + scatter.T @ scatter + self.noise)

    @cached_property
    def precision(self) -> ndarray:
        """The inverse of the covariance, with zeros for the readings that the others show to be faulty."""
        sizes, count = np.sqrt(self.covariance.diagonal()), len(self.misfit)
        scaled = self.covariance / sizes / sizes[:, None] + 1e-13 * np.eye(count)
        precision = cho_solve(cho_factor(scaled), np.eye(count)) / sizes / sizes[:, None] if count else scaled
        return _without_faults(np.asarray(precision), self.misfit)

    @property
    def is_used(self) -> ndarray:
        return np.asarray(self.precision.diagonal() > 0)

    @cached_property
    def weights(self) -> ndarray:
        return np.asarray(self.precision @ self.misfit)

    @cached_property
    def mean(self) -> ndarray:
        return np.asarray(self.weights @ self.crosses)

    def plausible(self) -> "GaussianFit":
        """Return it with the noise widened until the readings scatter no more than chance allows."""
        count = np.count_nonzero(self.is_used)
        if not count or self.misfit @ self.weights <= chdtri(count, _BY_CHANCE):
            return self
        trials = map(self.loosened, self.looseness * 2.0 ** np.arange(1, 100))
        return next(one for one in trials if one.misfit @ one.weights <= chdtri(count, 0.3))

    def sample(self, count: int, rng: np.random.Generator) -> tuple[ndarray, ndarray]:
        """Return draws, about their means, of the scores and of the multiples of the `scatter`."""
        scores, shares = (
            self.linear.solves.unknowns.sample(count, rng),
            rng.standard_normal((count, len(self.misses.answers))),
        )
        scatter = self.scatter.answers[:, self.readings.places]
        noise = rng.standard_normal((count, len(self.noise))) @ np.linalg.cholesky(self.noise).T
        pulls = (scores @ self.rows.T + shares @ scatter + noise) @ self.precision
        return scores - pulls @ self.crosses, shares - pulls @ scatter.T

    def moments(self, rows: ndarray, scatter: ndarray) -> tuple[ndarray, ndarray]:
        """Return the mean change and the covariance of outputs with these slopes and `scatter` (checks, outputs)."""
        crosses = rows @ self.crosses.T + scatter.T @ self.scatter.answers[:, self.readings.places]
        prior = rows @ self.linear.solves.unknowns.covariance(rows).T + scatter.T @ scatter
        return crosses @ self.weights - rows @ self.linear.scores, prior - crosses @ self.precision @ crosses.T


def _without_faults(precision: ndarray, misfit: ndarray) -> ndarray:
    """Leave out the worst readings, down to the last that stands out from those that remain.

    One fault spoils what its neighbours are expected to read, so each is judged only once it has been taken out.
    """
    count, kept = len(misfit), precision
    for number in range(max(int(_MOST_FAULTY * count), 1) * (count >= _FEWEST_TO_JUDGE)):
        scores = np.abs(precision @ misfit) / np.sqrt(precision.diagonal().clip(min=1e-300))
        worst, left, limit = scores.argmax(), count - number - 1, max(-ndtri(FALSE_ALARMS / 2 / count), 3)
        if scores[worst] < limit:
            break
        precision = precision - np.outer(precision[worst], precision[worst]) / precision[worst, worst]
        precision[worst] = precision[:, worst] = 0
        if (scatter := misfit @ precision @ misfit) > chdtri(left, FALSE_ALARMS):
            limit = -stdtrit(left, FALSE_ALARMS / 2 / count) * (scatter / left) ** 0.5
        if scores[worst] > limit:
            kept = precision
    return kept


def fitted(solves: Solves, start: Linearised, rng: np.random.Generator) -> tuple[GaussianFit, Run]:
    """Return the checked posterior, and the run at the best fit with its errors."""
    linear, misses = start, Outputs(*(np.empty((0, len(one))) for one in start.outputs))
    run = confirm(start.run)
    posterior = _descended(GaussianFit(linear, Readings.of(solves, run), misses))
    if posterior.linear is not start:
        run = confirm(posterior.linear.run)
    posterior = _checked(replace(posterior, readings=Readings.of(solves, run), looseness=1).plausible(), rng)
    if np.abs(posterior.mean - posterior.linear.scores).max(initial=0) > _LONGEST_STEP / 2:
        # The first fit followed what the linear model cannot, and the misses now count as noise.
        posterior = _descended(
            replace(posterior, misses=Outputs(*(one - one.mean(axis=0) for one in posterior.misses)))
        )
        posterior, run = _checked(posterior, rng), confirm(posterior.linear.run)
    if np.abs(posterior.mean).max(initial=0) > _FARTHEST:
        raise InputError(
            f"measurements: the readings call for inputs that lie over {_FARTHEST:g} standard deviations from their "
            "means. Check the units of the readings and the model, or widen the distributions."
        )
    return posterior, run


def _descended(posterior: GaussianFit) -> GaussianFit:
    solves, readings = posterior.linear.solves, posterior.readings
    # The scores are the prior's covariance times these, which gives their cost without its inverse.
    duals = posterior.weights @ posterior.rows * posterior.linear.scores.any()
    is_known = not duals.any()
    for number in range(_MOST_STEPS if len(readings.places) else 0):
        solves.progress(f"fitting the inputs to the readings: step {number + 1}")
        scores, posterior = posterior.linear.scores, posterior.loosened(1).plausible()
        trials = map(posterior.loosened, posterior.looseness * _LOOSENINGS)
        if np.abs(posterior.mean - scores).max() < _SHORT_STEP:
            break
        aim = next((one for one in trials if np.abs(one.mean - scores).max() <= _LONGEST_STEP), posterior)

        def cost(answers: ndarray, at: ndarray, dual: ndarray, aim: GaussianFit = aim) -> float:
            left, scatter = readings.values - answers[readings.places], aim.scatter.answers[:, readings.places]
            noise = (aim.noise + scatter.T @ scatter)[np.ix_(aim.is_used, aim.is_used)]
            return float(left[aim.is_used] @ np.linalg.solve(noise, left[aim.is_used]) + at @ dual)

        now = cost(posterior.linear.outputs.answers, scores, duals) if is_known else np.inf
        longest = min(_LONGEST_STEP / np.abs(aim.mean - scores).max(), 1)
        for share in longest * 0.5 ** np.arange(_HALVINGS):
            at, dual = scores + share * (aim.mean - scores), duals + share * (aim.weights @ aim.rows - duals)
            try:
                trial = solves.linearised(at)
            except InputError:  # as with a conductivity below zero
                continue
            if cost(trial.outputs.answers, at, dual) < now:
                break
        else:
            break
        posterior, duals, is_known = replace(posterior, linear=trial), dual, is_known or share == 1
    return posterior.loosened(1).plausible()


def _checked(posterior: GaussianFit, rng: np.random.Generator) -> GaussianFit:
    """Solve at draws of the posterior, and count what the linear model misses there as a further error."""
    linear = posterior.linear
    changes = posterior.mean - linear.scores + posterior.sample(_CHECKS, rng)[0]
    found = linear.solves.attempts(linear.scores + changes, "checking the fit by real solves")
    is_solved = np.array([not isinstance(one, InputError) for one in found])
    if is_solved.sum() < 0.75 * _CHECKS:
        raise InputError(f"{found[is_solved.argmin()]} That happens within what the readings allow. Bound the input.")
    answers, states = (np.array([one[part] for one in found if isinstance(one, Outputs)]) for part in range(2))
    changes = changes[is_solved]
    answers -= linear.outputs.answers + changes @ linear.rows.T
    states -= linear.outputs.states + linear.response(changes)
    checked = replace(posterior, misses=Outputs(answers, states), looseness=1)
    vars(checked).update(rows=posterior.rows, crosses=posterior.crosses, explained=posterior.explained)
    return checked.plausible()
