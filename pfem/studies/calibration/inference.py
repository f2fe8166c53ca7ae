"""Everything that the readings tell of, apart from the local errors: the parameters and the shared errors."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.studies.calibration.discrepancy import WallDepth
from pfem.studies.calibration.evidence import Evidence
from pfem.studies.calibration.explore import DRAWS, SEARCHING_DRAWS, SurrogateFit, Target, explore, first_design_size
from pfem.studies.calibration.forward import Forward, Solve
from pfem.studies.calibration.likelihood import Likelihood, LowRankGaussian
from pfem.studies.calibration.mixture import Mixture
from pfem.studies.calibration.mode import Mode, find_mode, linearise
from pfem.studies.run import Run

_BETTER = 3.0  # in the log posterior: a solve that beats the mode by this much lies in another one
_MOST_MODES = 3  # each costs a whole search
_WITHIN_REACH = 3.0  # standard deviations: draws find a mode this far out in the prior, or beyond their own bulk
_SURVEYED = 2.3  # normal scores, which hold the central 98% of each prior
_MOST_COST = 1e12  # in the log posterior, whose differences rounding then hides


@dataclass(frozen=True, eq=False)
class Inference:
    """The model's field is `mode.run.mean.values + [response, shared errors] @ latent`, and its flows likewise."""

    mode: Mode
    likelihood: Likelihood  # exact, where the mode's may be by groups
    coordinates: ndarray  # (draws, parameters)
    response: ndarray  # (nodes, columns): the surrogate's terms, then the shapes of its error
    quantity_response: ndarray  # (`inflow` quantities, columns)
    flow_response: ndarray  # (packed flows, columns)
    given_parameters: ndarray  # (draws, latent): the latent's mean for each draw of the parameters
    spread: ndarray  # (latent, errors): a root of its covariance about that mean
    owners: list[str]  # the part that each error belongs to
    fit: SurrogateFit | None
    at_sensors: ndarray  # (sensors, latent): how the readings move


def infer(run: Run, forward: Forward, rng: np.random.Generator) -> Inference:
    spec, sensors = run.model.case.measurements, forward.sensors
    assert spec is not None
    forward.progress("weighing the readings")
    evidence = Evidence(sensors, spec.discrepancy, WallDepth.of(run.model) if spec.discrepancy else None)
    fit: SurrogateFit | None = None
    if len(forward.parameters):
        mode, likelihood, fit, coordinates = _infer_parameters(forward, evidence, rng)
        assert mode.solve is not None
        features, weights = fit.surrogate.features(coordinates), fit.weights
        response = np.array([solve.values - mode.solve.values for solve in fit.design]).T @ weights
        of_readings = np.array([solve.readings - mode.solve.readings for solve in fit.design]).T @ weights
        quantity_response = np.array([solve.responses - mode.solve.responses for solve in fit.design]).T @ weights
        flow_response = np.array([solve.flows - mode.solve.flows for solve in fit.design]).T @ weights
    else:
        mode = linearise(run, evidence, np.empty((len(sensors), 0)))
        likelihood, coordinates, features = _exact(mode), np.empty((DRAWS, 0)), np.empty((DRAWS, 0))
        response, of_readings = np.empty((run.model.space.size, 0)), np.empty((len(sensors), 0))
        quantity_response, flow_response = (
            np.empty((len(forward.responding), 0)),
            np.empty((len(forward.nominal_flows.packed()), 0)),
        )
    probe, terms = likelihood.probe, features.shape[1]
    at_sensors = np.hstack([of_readings, probe.shared])
    columns = likelihood.whiten(at_sensors)
    errors = LowRankGaussian(columns[:, terms:])
    means = errors.estimate(likelihood.whiten(mode.problem.residual)) - features @ errors.estimate(columns[:, :terms]).T
    spread = np.pad(errors.spread(), ((terms, 0), (0, 0)))
    owners = ["propagation"] * (response.shape[1] - terms) + probe.owners
    latent = np.hstack([features, means])
    return Inference(
        mode,
        likelihood,
        coordinates,
        response,
        quantity_response,
        flow_response,
        latent,
        spread,
        owners,
        fit,
        at_sensors,
    )


def _exact(mode: Mode) -> Likelihood:
    grouped = mode.likelihood
    return (
        grouped
        if len(grouped.groups) == 1
        else Likelihood(grouped.probe, grouped.noise, grouped.used, [np.arange(len(grouped.used))])
    )


def _infer_parameters(
    forward: Forward, evidence: Evidence, rng: np.random.Generator
) -> tuple[Mode, Likelihood, SurrogateFit, ndarray]:
    parameters, table = forward.parameters, evidence.sensors.table
    dim = len(parameters)
    scores = rng.standard_normal((SEARCHING_DRAWS, dim))
    survey = forward.solves([np.zeros(dim)])
    survey += [one for one in forward.attempts(list(_latin(dim, rng))) if isinstance(one, Solve)]
    # By absolute misfit, which one wild reading cannot sway.
    start = min(survey, key=lambda solve: np.abs((table.readings - solve.readings) / table.noise).sum())
    for _ in range(_MOST_MODES):
        mode = find_mode(forward, evidence, start)
        centre: Solve | None = mode.solve
        assert centre is not None
        likelihood = _exact(mode)
        offset = centre.readings - (table.readings - mode.problem.residual)
        target = Target(likelihood, LowRankGaussian(likelihood.whiten(likelihood.probe.shared)), table.readings, offset)
        cost, is_found = target.costs([centre])[0], False
        if cost > _MOST_COST:
            times = (2 * cost / len(table.noise)) ** 0.5
            raise InputError(
                f"measurements: at its best fit the model is {times:.0e} times the noise away from the readings. "
                "Check the readings, their units and the noise, or allow a fitted discrepancy."
            )
        if np.abs(centre.scores).max() < _WITHIN_REACH:
            fit, coordinates = explore(forward, target, parameters.coordinates(scores), survey, rng)
            is_near = Mixture.gaussian(coordinates).distance(centre.coordinates[None])[0] < dim**0.5 + _WITHIN_REACH
            is_found = is_near or fit.least_cost < cost + _BETTER
        if not is_found:
            # The mode is too far out in the prior, or too narrow, for a search from the prior to find.
            spread = LowRankGaussian(likelihood.whiten(mode.problem.columns)).spread()[:dim]
            near = centre.scores + rng.standard_normal((SEARCHING_DRAWS, spread.shape[1])) @ spread.T
            fit, coordinates = explore(forward, target, parameters.coordinates(near), [centre], rng)
        costs = target.costs(fit.design)
        if costs.min() > cost - _BETTER:
            break
        start = fit.design[costs.argmin()]
    return mode, likelihood, fit, coordinates


def _latin(dim: int, rng: np.random.Generator) -> ndarray:
    """Return normal scores that cover each parameter's range evenly."""
    levels = np.linspace(-_SURVEYED, _SURVEYED, first_design_size(dim))
    return rng.permuted(np.tile(levels, (dim, 1)), axis=1).T
