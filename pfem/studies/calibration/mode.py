"""The parameters that fit best. The numerical error and the discrepancy are measured there."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.studies.calibration.errors import Probe
from pfem.studies.calibration.evidence import Evidence, LinearisedReadings
from pfem.studies.calibration.forward import Forward, Solve
from pfem.studies.calibration.likelihood import Likelihood, LowRankGaussian
from pfem.studies.calibration.mesh_evidence import with_mesh_error_tested
from pfem.studies.calibration.outliers import trusted_likelihood
from pfem.studies.calibration.sensors import Sensors
from pfem.studies.reuse import WarmStartCache
from pfem.studies.run import Run, confirm, solve_model

_MOST_ROUNDS = 6  # of fitting the covariance and then the parameters
_MOST_STEPS = 20  # of Gauss-Newton in each; the draws that follow mend a mode that is not quite reached
_FARTHEST = 30.0  # normal scores beyond it have no probability in floating point
_SMALL_FALL = 0.05  # in the log posterior: a step of a third of a standard deviation, which ends the descent
_LONGEST_STEP = 3.0  # normal scores, over which the linear model is trusted at most
_SETTLED_FALL = 0.5  # the covariance is not fitted again after a smaller fall, which is one standard deviation
_MODEST_FALL = 20  # nor after a fall under this one in a short move
_SHORT_MOVE = 0.02  # in the normal score of any parameter


@dataclass(frozen=True, eq=False)
class Mode:
    run: Run  # by the case's own solver
    problem: LinearisedReadings
    likelihood: Likelihood
    solve: Solve | None = None  # where there are parameters


def linearise(run: Run, evidence: Evidence, slopes: ndarray, solve: Solve | None = None) -> Mode:
    sensors = Sensors.of(run.model) if run.model.problem.dimensions else evidence.sensors
    residual = sensors.table.readings - run.mean.readings(sensors.sites)
    misfit = residual + (0 if solve is None else slopes @ solve.scores)
    field_range = float(np.ptp(run.mean.best) * (np.ptp(run.mean.best) > 1e-8 * np.abs(run.mean.best).max()))

    def linearised(probe: Probe) -> LinearisedReadings:
        return LinearisedReadings(misfit, np.hstack([slopes, probe.shared]), residual, probe, field_range)

    problem = with_mesh_error_tested(run, sensors, evidence, linearised)
    return Mode(run, problem, trusted_likelihood(evidence, problem, slopes.shape[1]), solve)


def find_mode(forward: Forward, evidence: Evidence, start: Solve) -> Mode:
    """Fit the errors' covariance and the parameters in turn."""
    cache, slopes, readings = WarmStartCache(forward.space), forward.slopes(start), evidence.sensors.table.readings
    for _ in range(_MOST_ROUNDS):
        model = forward.model_at_scores(start.scores)
        run = cache.confirm(cache.solve(model)) if model.space is cache.space else confirm(solve_model(model))
        mode = linearise(run, evidence, slopes, start)
        shared = LowRankGaussian(mode.likelihood.whiten(mode.problem.probe.shared))

        def whiten(
            array: ndarray, shared: LowRankGaussian = shared, likelihood: Likelihood = mode.likelihood
        ) -> ndarray:
            return shared.marginalise(likelihood.whiten(array))

        found, slopes, gain = _descend(forward, whiten, readings, start, slopes)
        # After so short a move, the linear model that the covariance was fitted with still holds.
        if gain < _SETTLED_FALL or (gain < _MODEST_FALL and np.abs(found.scores - start.scores).max() < _SHORT_MOVE):
            break
        start = found
    if np.abs(found.scores).max() > _FARTHEST - 2:
        name = forward.parameters.names[np.abs(found.scores).argmax()]
        raise InputError(
            f"parameters.{name}: the readings call for a value that its distribution rules out, over {_FARTHEST - 2:g} "
            "standard deviations away. Widen the distribution, or check the units of the readings."
        )
    return mode


def _descend(
    forward: Forward, whiten: Callable[[ndarray], ndarray], readings: ndarray, at: Solve, slopes: ndarray
) -> tuple[Solve, ndarray, float]:
    """Run Levenberg-Marquardt on minus the log posterior of the scores. Return the end, its slopes and the fall."""

    def residual(solve: Solve) -> ndarray:
        return np.concatenate([whiten(readings - solve.readings), -solve.scores])

    now, radius = residual(at), _LONGEST_STEP
    first = now @ now / 2
    for _ in range(_MOST_STEPS):
        basis, sizes, turn = np.linalg.svd(np.vstack([whiten(slopes), np.eye(len(at.scores))]), full_matrices=False)
        along = basis.T @ now
        if along @ along < _SMALL_FALL:
            break
        while radius > 1e-9:
            dampings = np.append(0, np.geomspace(0.1, max(np.linalg.norm(sizes * along) / radius, 1), 100))
            steps = sizes * along / (sizes**2 + dampings[:, None]) @ turn
            step = steps[np.argmax(np.linalg.norm(steps, axis=1) <= 1.001 * radius)]
            (trial,) = forward.attempts([(at.scores + step).clip(-_FARTHEST, _FARTHEST)])
            if isinstance(trial, Solve) and (fall := (now @ now - (then := residual(trial)) @ then) / 2) > 0:
                break
            radius = float(np.linalg.norm(step)) / 4
            if np.linalg.norm(sizes * (turn @ step)) < _SMALL_FALL:
                radius = 0
        else:
            break
        at, now, slopes, radius = trial, then, forward.slopes(trial), min(2 * radius, _LONGEST_STEP)
        if fall < _SMALL_FALL:
            break
    return at, slopes, float(first - now @ now / 2)
