"""What the readings show the model's flows to miss.

The discrepancy of the field obeys no equation, so it implies no flow. The flows therefore explain the same misfit by
causes that do: an unknown source, which is a Gaussian process, and relative errors in the model's data. The sizes of
both, and the source's length, are averaged over by their evidence. Where the readings cannot tell two causes apart,
the bar spans the flows of both.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.linalg import cho_solve, solve_triangular

from pfem import gp
from pfem.fem.inflows import Flow, Inflow
from pfem.fem.selections import Group
from pfem.studies.calibration.evidence import size_prior
from pfem.studies.calibration.forward import Forward
from pfem.studies.calibration.functionals import joined
from pfem.studies.calibration.likelihood import LowRankGaussian, covariance_of_readings, inverse_root
from pfem.studies.calibration.posterior import PosteriorProcess
from pfem.studies.calibration.sensitivities import WHOLE_SURFACE, Sensitivities, sensitivities
from pfem.studies.calibration.sensors import neighbourhoods

_MOST_READINGS = 200  # each costs a solve, so more sensors are averaged in small groups
_CONTROL_POINTS = 12  # places all over the body, at which the size of an unknown source's field is defined
_LENGTHS = (0.03, 0.1, 0.3, 1.0)  # of the source, in extents of the mesh: from a hot spot to a trend
_SIZE_RATIO = 1.8  # between the sizes that are tried; the evidence is never sharp enough for it to matter
_VISIBLE = 0.1  # of the field's range: a datum that moves the readings less, per relative change, is doubted less
_UNRESOLVED = 1e-3  # of a response's size: the sensitivities are not exact, and must not be fitted as if they were
_SHIFT_ERROR = 0.02  # of a flow's correction, for the mesh error of the sensitivities
_ABSENT = 0.25  # the prior chance that a cause is too small to see; more would hide one cause behind the other
_MISTAKEN = 0.5  # of a correction, for the chance that the readings have been put down to the wrong cause
_MIMICKED = 0.1  # of the greatest variance that the data cause: a source must leave patterns this strong to them
_NEGLIGIBLE_WEIGHT = 1e-6  # a hypothesis this much less likely than the best one moves no bar


@dataclass(frozen=True, eq=False)
class MissedFlows:
    """Each flow gains `means + slopes @ (latent - its mean)`, and an independent error with this covariance."""

    groups: list[Group | Flow]
    means: ndarray
    slopes: ndarray
    covariance: ndarray


def crossed(flow: Inflow | Flow) -> Group | Flow:
    """Return what a flow passes through, which is equal for two that are the same."""
    return flow.group if isinstance(flow, Inflow) else flow


def infer_missed_flows(posterior: PosteriorProcess, forward: Forward, names: Iterable[str]) -> MissedFlows:
    """Infer what the model misses of the flows of these boundaries, the `inflow` quantities and the whole surface."""
    groups = [crossed(flow) for flow in forward.inflows.values()]
    boundaries = list(dict.fromkeys([*groups, *(Group("boundary", (name,)) for name in names), WHOLE_SURFACE]))
    mode, likelihood, sensors = posterior.inference.mode, posterior.likelihood, forward.sensors
    problem, space = mode.problem, forward.space
    averages = _group_averages(sensors.points, likelihood.noise, likelihood.used)
    count = averages.shape[0]
    controls = space.node_sites(np.random.default_rng(0).permutation(space.size)[:_CONTROL_POINTS])
    outputs = sp.block_diag([averages, sp.eye_array(len(controls))], format="csr")
    found = sensitivities(
        mode.run.mean.linear_problem(), joined([sensors.sites, controls], space.mesh.dim), outputs, boundaries
    )
    # Whitened, the readings' noise and local numerical errors are standard normal.
    whiten = inverse_root(averages @ (averages @ covariance_of_readings(problem.probe, likelihood.noise)).T)
    parameters = averages @ problem.columns[:, : len(forward.parameters)]
    sources, data = _unit_covariances(found, count, len(controls), parameters, problem.field_range, space.mesh.extent)

    spec = forward.model.case.measurements
    assert spec is not None and spec.discrepancy is not None
    least, scale = size_prior(problem, likelihood.noise, likelihood.used)
    sizes = np.geomspace(least, 10 * scale, int(np.log(10 * scale / least) / np.log(_SIZE_RATIO)) + 2)
    chances = (1 - _ABSENT) * np.exp(-sizes / scale) / np.exp(-sizes / scale).sum()
    chances[0] += _ABSENT
    if spec.discrepancy.std:
        sizes, chances = np.array([spec.discrepancy.std]), np.ones(1)
    hypotheses = list(product(sources, sizes, sizes))

    def covariance(source: ndarray, source_size: float, data_size: float) -> ndarray:
        return source_size**2 * source + data_size**2 * data

    # The evidence has the parameters and the shared errors integrated out.
    marginal = LowRankGaussian(whiten @ (averages @ problem.columns)).marginalise(whiten)
    misfit, logs = marginal @ (averages @ problem.misfit), []
    for hypothesis in hypotheses:
        root = _root(marginal, covariance(*hypothesis)[:count, :count])
        white = solve_triangular(root, misfit, lower=True)
        logs.append(-np.log(root.diagonal()).sum() - white @ white / 2)
    weights = np.exp(np.array(logs) - max(logs)) * np.tile(np.outer(chances, chances).ravel(), len(sources))

    columns = averages @ posterior.columns(posterior.sensors)
    residual = averages @ problem.residual - columns @ posterior.latent_mean
    chosen = np.flatnonzero(weights > _NEGLIGIBLE_WEIGHT * weights.max())

    def averaged(misfit: ndarray, slopes: ndarray) -> tuple[ndarray, ndarray]:
        """Return the flows' gain on the misfit and their covariance, with further normal causes of these slopes."""
        gain, squares = np.zeros((len(boundaries), count)), np.zeros((len(boundaries), len(boundaries)))
        for index, weight in zip(chosen, weights[chosen] / weights[chosen].sum(), strict=True):
            prior = covariance(*hypotheses[index])
            root = _root(whiten, prior[:count, :count], slopes[:count])
            prior += slopes @ slopes.T
            cross = whiten @ prior[:count, count:]
            regression = cho_solve((root, True), cross).T
            shift = regression @ (whiten @ misfit)
            gain += weight * regression @ whiten
            squares += weight * (prior[count:, count:] - regression @ cross + np.outer(shift, shift))
        return gain, squares - np.outer(gain @ misfit, gain @ misfit)

    gain, flow_covariance = averaged(residual, np.empty((count + len(boundaries), 0)))
    means = gain @ residual
    if len(forward.parameters) and forward.inflows:
        # The parameters were fitted beside the field's discrepancy. Beside these causes they may come out otherwise,
        # so the bars are widened to hold that answer too.
        scores, slopes = _parameter_slopes(posterior, forward, columns, boundaries)
        misfit = residual + slopes[:count] @ scores.mean(axis=0)
        refitted_gain, refitted = averaged(misfit, slopes)
        gap = refitted_gain @ misfit - slopes[count:] @ scores.mean(axis=0) - means
        moves = (scores - scores.mean(axis=0)) @ (slopes[count:] - gain @ slopes[:count]).T
        lacking = refitted + np.outer(gap, gap) - flow_covariance - moves.T @ moves / len(moves)
        asked = slice(len(set(groups)))
        values, vectors = np.linalg.eigh(lacking[asked, asked])
        flow_covariance[asked, asked] += vectors * values.clip(min=0) @ vectors.T
    # Two faults may mimic a third, which is then corrected for in vain. That counts up to the size of the bar itself.
    bar = max(flow_covariance.diagonal().max(), 1e-300) ** 0.5
    blamed = _MISTAKEN * means * (bar / max(_MISTAKEN * np.abs(means).max(), bar))
    flow_covariance += np.outer(blamed, blamed) + _SHIFT_ERROR**2 * np.outer(means, means)
    return MissedFlows(boundaries, means, -gain @ columns, flow_covariance)


def _parameter_slopes(
    posterior: PosteriorProcess, forward: Forward, columns: ndarray, boundaries: list[Group | Flow]
) -> tuple[ndarray, ndarray]:
    """Return draws of the parameters' normal scores, and the slopes in them of the readings and the inflows."""
    inference = posterior.inference
    assert inference.fit is not None
    scores, features = (
        forward.parameters.scores(inference.coordinates),
        inference.fit.surrogate.features(inference.coordinates),
    )
    per_score = np.linalg.lstsq(scores - scores.mean(axis=0), features - features.mean(axis=0))[0].T
    flows = np.zeros((len(boundaries), len(per_score)))
    for name, response in zip(forward.responding, inference.quantity_response, strict=True):
        if name in forward.inflows:
            flows[boundaries.index(crossed(forward.inflows[name]))] = response[: len(per_score)]
    return scores, np.vstack([columns[:, : len(per_score)], flows]) @ per_score


def _group_averages(points: ndarray, noise: ndarray, used: ndarray) -> sp.csr_array:
    """Return (groups, sensors): the used sensors one by one if they are few, else averages weighted by precision."""
    numbers = np.flatnonzero(used)
    most = 1 if len(numbers) <= _MOST_READINGS else -(-2 * len(numbers) // _MOST_READINGS)
    groups = [numbers[group] for group in neighbourhoods(points[numbers], most)]
    weights = np.concatenate([noise[group] ** -2.0 / (noise[group] ** -2.0).sum() for group in groups])
    starts = np.cumsum([0, *map(len, groups)])
    return sp.csr_array((weights, np.concatenate(groups), starts), (len(groups), len(points)))


def _unit_covariances(
    found: Sensitivities, readings: int, controls: int, parameters: ndarray, field_range: float, extent: float
) -> tuple[list[ndarray], ndarray]:
    """Return the covariances of readings and flows for each length, and for the data, at a field error of about 1.

    `parameters` are the readings' slopes. An error in a datum counts only as far as no parameter can stand in for it.
    """
    values, sources = readings + controls, []
    kept = np.r_[:readings, values : len(found.to_source)]
    for length in _LENGTHS:
        kernel = gp.Matern(0.5, length * extent)
        covariance = found.to_source @ kernel(found.centres, found.centres) @ found.to_source.T
        sources.append(covariance[np.ix_(kept, kept)] / covariance.diagonal()[:values].mean())
    if not field_range:
        return sources, np.zeros_like(sources[0])
    seen = found.to_data[:readings]
    seen = seen - parameters @ np.linalg.lstsq(parameters, seen, rcond=1e-6)[0]
    visibility = (np.sqrt((seen**2).mean(axis=0)) / (_VISIBLE * field_range)).clip(max=1)
    factor = found.to_data[kept] * visibility / field_range
    # A hot spot that is small enough is a cause of its own, whatever it looks like to the sensors.
    return sources[:1] + [_unlike(source, factor[:readings]) for source in sources], factor @ factor.T


def _unlike(source: ndarray, of_data: ndarray) -> ndarray:
    """Return a source's covariance, given that it changes the readings in no way that a wrong datum would.

    Otherwise a source that is needed anyway would explain a wrong conductivity too, and the bar would not span both.
    """
    patterns, sizes, _ = np.linalg.svd(of_data, full_matrices=False)
    patterns = patterns[:, sizes**2 > _MIMICKED * sizes.max(initial=0) ** 2]
    cross = source[:, : len(of_data)] @ patterns
    return source - cross @ np.linalg.pinv(patterns.T @ cross[: len(of_data)], hermitian=True) @ cross.T


def _root(whiten: ndarray, missed: ndarray, slopes: ndarray | None = None) -> ndarray:
    """Return the Cholesky factor of the whitened readings' covariance, given that of what the model misses in them."""
    covariance = missed + np.diag(_UNRESOLVED**2 * missed.diagonal()) + (0 if slopes is None else slopes @ slopes.T)
    white = whiten @ covariance @ whiten.T
    return np.linalg.cholesky(white + np.eye(len(white)) * (1 + 1e-14 * white.trace()))
