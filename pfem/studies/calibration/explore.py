"""The parameters' posterior: draws on a surrogate that real solves correct, wherever the draws go.

The surrogate's own error is part of the likelihood. A rough one over the whole prior gives a wide posterior, the next
solves are made there, and so the two close in together.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.studies.calibration.forward import Forward, Solve
from pfem.studies.calibration.likelihood import Likelihood, LowRankGaussian, triangle
from pfem.studies.calibration.mixture import Mixture
from pfem.studies.calibration.particles import draw
from pfem.studies.calibration.ridge import RidgeReparametrisation
from pfem.studies.calibration.surrogate import Surrogate

DRAWS = 8192  # of the final posterior, which gives a mean to about 1% of its spread
SEARCHING_DRAWS = 2000  # of each round, which only has to place the next solves
_IN_READINGS = 0.1  # the surrogate's allowed error, in standard deviations of all the readings together
_IN_SPREAD = 0.03  # the same, as a share of the posterior spread of the field and of each flow
_NEAR = 2.5  # standard deviations beyond the bulk of the draws: a solve further out would bend the surrogate
_TRUSTED = 6.0  # likewise: how far the surrogate is extrapolated, and so how far one round can move the draws
_MOST_ROUNDS = 60  # a last resort: the runs or the progress usually end first
_MOST_ERROR_MODES = 40  # of the surrogate's error, each of which is inferred like a parameter
_LEAST_ERROR_MODE = 0.1  # of the allowed error: a smaller mode adds under 1% to its variance
_WATCHED_NODES = 300  # a random few stand for the whole field
_STORED_NUMBERS = 100_000_000  # node values of all solves together, or 800 MB
_SOLVER_NOISE = 1e-7  # of an output's size: a smaller spread is the solver's, and no surrogate can fit it
_FEWEST_SOLVES = 10  # in the first design
_SOLVES_PER_PARAMETER = 4  # enough for the linear terms and some curvature, with solves to spare
_MOVED = 0.4  # the posterior has moved at this Kullback-Leibler divergence from the last round's, about one std
_MOVED_PER_PARAMETER = 0.03  # added to that, for the noise of the draws
_PATIENCE = 3  # the rounds in which the surrogate's error must shrink, or the response is too rough
_PROGRESS = 0.7  # the share to which it must shrink
_GROWTH = 1.6  # of the solves in each round, which keeps both the rounds and the surplus solves few
_FEWEST_CANDIDATES = 300  # draws among which the next solves are chosen
_CANDIDATES_PER_SOLVE = 4  # with more, the furthest are outliers


def first_design_size(parameters: int) -> int:
    return max(_FEWEST_SOLVES, _SOLVES_PER_PARAMETER * parameters)


@dataclass(frozen=True, eq=False)
class Target:
    """The likelihood of a solve. `offset` is what the case's solver leaves undone at the sensors."""

    likelihood: Likelihood
    shared: LowRankGaussian
    readings: ndarray
    offset: ndarray

    def residuals(self, solves: list[Solve]) -> ndarray:
        """Return the residuals (sensors, solves), whitened but for the shared errors."""
        return self.likelihood.whiten(np.array([self.readings + self.offset - solve.readings for solve in solves]).T)

    def costs(self, solves: list[Solve]) -> ndarray:
        """Return minus the log posterior of the normal scores."""
        return _costs(self.shared.marginalise(self.residuals(solves)), solves)


def _costs(white: ndarray, solves: list[Solve]) -> ndarray:
    return ((white**2).sum(axis=0) + [solve.scores @ solve.scores for solve in solves]) / 2


class SurrogateFit:
    """A surrogate through the solves of `design`, and the posterior that it gives."""

    def __init__(self, forward: Forward, target: Target, design: list[Solve]) -> None:
        self.design, self._parameters = design, forward.parameters
        residuals = triangle(target.shared.marginalise(target.residuals(design))).T
        closest = residuals[np.linalg.norm(residuals, axis=1).argmin()]
        # A small error counts for more along a large misfit.
        seen = np.column_stack([residuals, residuals @ closest]) / _IN_READINGS
        nodes = np.random.default_rng(0).permutation(forward.space.size)[:_WATCHED_NODES]
        field = np.array([solve.values[nodes] for solve in design])
        responses = np.array([solve.responses for solve in design])
        is_flow, flows = np.isin(list(forward.responding), list(forward.inflows)), [solve.flows for solve in design]
        least = _SOLVER_NOISE * np.maximum(np.abs(responses).max(axis=0), is_flow * np.abs(flows).max())
        watched = [_in_spreads(field, _SOLVER_NOISE * np.abs(field).max())]
        watched += [_in_spreads(responses[:, [index]], least[index]) for index in range(len(forward.responding))]
        outputs = np.hstack([seen, *watched])
        outputs -= outputs.mean(axis=0)
        self.surrogate = Surrogate(np.array([solve.coordinates for solve in design]), outputs)
        misses = self.surrogate.misses / len(design) ** 0.5
        turn, sizes, _ = np.linalg.svd(misses @ outputs, full_matrices=False)
        self.error = float(np.linalg.norm(sizes))  # 1 is what is allowed
        self.error_in_readings = float(np.linalg.norm(misses @ residuals))
        shapes = misses.T @ turn[:, sizes >= min(_LEAST_ERROR_MODE, sizes[0])][:, :_MOST_ERROR_MODES]
        # Combinations of the solves that give, for any output, the surrogate's terms and then the shapes of its error.
        self.weights = np.hstack([self.surrogate.basis, shapes])
        white = LowRankGaussian(residuals.T @ shapes).marginalise(residuals.T)
        self._to_residual = self.surrogate.to_features @ triangle(white @ self.surrogate.basis).T
        self.least_cost = float(_costs(white, design).min())  # with the surrogate's error forgiven

    def _log_density(self, points: ndarray) -> ndarray:
        misfits = self.surrogate.monomials(points) @ self._to_residual
        return self._parameters.log_prior(points) - np.einsum("ij,ij->i", misfits, misfits) / 2

    def draw(self, earlier: ndarray, region: Mixture, size: int, rng: np.random.Generator) -> ndarray:
        """Draw from the posterior, as far from the earlier draws, which `region` fits, as the surrogate is trusted."""
        ridge = RidgeReparametrisation(self.surrogate, self._to_residual, earlier)
        is_bent = len(region.weights) > 1 and ridge.holds(earlier)
        start = Mixture.fit(ridge.straighten(earlier), rng) if is_bent else region

        def log_density(given: ndarray) -> ndarray:
            logs = np.full(len(given), -np.inf)
            near = start.distance(given) < given.shape[1] ** 0.5 + _TRUSTED
            points, volumes = ridge.bend(given[near]) if is_bent else (given[near], 0)
            logs[near] = self._log_density(points) + volumes
            return logs

        draws = draw(log_density, start, size, rng)
        return ridge.bend(draws)[0] if is_bent else draws


def _in_spreads(outputs: ndarray, least: float) -> ndarray:
    return outputs / (_IN_SPREAD * max(float(np.linalg.norm(outputs.std(axis=0))), least, 1e-300))


def explore(
    forward: Forward, target: Target, points: ndarray, solves: list[Solve], rng: np.random.Generator
) -> tuple[SurrogateFit, ndarray]:
    """Return the last fit and draws of the coordinates. `points` cover where to look, and `solves` are at hand."""
    dim = points.shape[1]
    least = first_design_size(dim)
    last_run = forward.count + forward.model.case.propagation.max_runs
    most = max(_STORED_NUMBERS // forward.space.size, least)
    region, wanted = Mixture.fit(points, rng), least
    errors: list[float] = []
    for number in range(_MOST_ROUNDS):
        if solves:
            is_near = region.distance(np.array([solve.coordinates for solve in solves])) < dim**0.5 + _NEAR
            solves = [solve for solve, near in zip(solves, is_near, strict=True) if near][-most:]
        count = max(min(wanted - len(solves), last_run - forward.count), least - len(solves), least // 2 * bool(number))
        solves = solves + _solves_among(forward, points, count, solves)
        fit = SurrogateFit(forward, target, solves)
        earlier, points = Mixture.gaussian(points), fit.draw(points, region, SEARCHING_DRAWS, rng)
        region = Mixture.fit(points, rng)
        change = np.mean(Mixture.gaussian(points).log_density(points) - earlier.log_density(points))
        # The last solves must come from the posterior itself.
        if not number or change > _MOVED + _MOVED_PER_PARAMETER * dim:
            errors = []
            if forward.count < last_run:
                continue
        errors.append(fit.error)
        is_stuck = len(errors) > _PATIENCE and errors[-1] > _PROGRESS * min(errors[:-_PATIENCE])
        if fit.error <= 1 or is_stuck or forward.count >= last_run or len(solves) >= most:
            break
        wanted = min(int(_GROWTH * len(solves)), most)
    return fit, fit.draw(points, region, DRAWS, rng)


def _solves_among(forward: Forward, points: ndarray, count: int, earlier: list[Solve]) -> list[Solve]:
    """Solve at some of the points: a half as they come, and a half as far as can be from the other solves."""
    axes, pool = Mixture.gaussian(points), points[: max(_FEWEST_CANDIDATES, _CANDIDATES_PER_SOLVE * count)]
    white, gaps = axes.whiten(pool), np.full(len(pool), np.inf)
    for solve in earlier:
        gaps = np.minimum(gaps, np.linalg.norm(white - axes.whiten(solve.coordinates), axis=1))
    chosen = []
    for number in range(count):
        index = int(np.argmax(gaps if number % 2 else gaps > 0))
        gaps = np.minimum(gaps, np.linalg.norm(white - white[index], axis=1))
        chosen.append(forward.parameters.scores(pool[index]))
    found = forward.attempts(chosen)
    if len(failed := [place for place, one in enumerate(found) if not isinstance(one, Solve)]) > count // 2:
        values = zip(forward.parameters.names, forward.parameters.values_of_scores(chosen[failed[-1]]), strict=True)
        where = ", ".join(f"{name} = {value:.4g}" for name, value in values)
        raise InputError(
            f"measurements: the readings lead to {where}, where the model fails. Check their units, or bound "
            f"the parameters with low and high. The failure was: {found[failed[-1]]}"
        )
    return [one for one in found if isinstance(one, Solve)]
