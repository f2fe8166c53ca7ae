"""How much of the mesh error the readings show to be left, once its shape is corrected for.

The local term of the mesh error is sized for a field that nothing corrects. Readings that are sharper than that error
fix the size of its shape, and what is then left is the reference's own error, which is often far smaller.
"""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from pfem.estimate.errors import MeshEstimate
from pfem.estimate.mesh_error import MeshError
from pfem.estimate.mesh_part import MeshPart, Narrowing
from pfem.studies.calibration.errors import Errors, Probe
from pfem.studies.calibration.evidence import Evidence, LinearisedReadings
from pfem.studies.calibration.likelihood import Likelihood, LowRankGaussian

_SHARES = np.geomspace(1, 0.01, 12)  # of the local term's size, which is equally likely to be any below 1
_VOUCHED = 2.0  # times the largest local variance at a sensor: the readings say nothing of a larger one
_WORST_SCORE = 3.0  # the term is never made so small that a sensor is off by more standard deviations
_MARGIN = 1.5  # on the likely share, since what is left is less even than a Gaussian process
_RESIDUAL_MARGIN = 4.0  # on the reference's own error over its difference; the local term is half of that difference
_LEAST_BY_RESIDUALS = 0.15  # of the local term, which only readings can narrow further
_LOST = 20  # a fall in the log evidence after which no smaller share can matter


def with_mesh_error_tested(
    estimate: MeshEstimate | None,
    evidence: Evidence,
    problem: LinearisedReadings,
    linearised: Callable[[Probe], LinearisedReadings],
) -> LinearisedReadings:
    """Return the readings with the local mesh error that they show. `linearised` gives them with other errors."""
    errors, noise = problem.probe.errors, evidence.sensors.table.noise
    mesh, variances = errors.numerical.get("mesh"), problem.probe.local_variances().get("mesh")
    if not isinstance(mesh, MeshPart) or variances is None or np.median(variances / noise**2) < 1:
        return problem
    most = _share_by_residuals(estimate)

    def narrowed(share: float) -> LinearisedReadings:
        part = mesh.narrowed(Narrowing(most * share, _VOUCHED * float(variances.max()), most))
        return linearised(Errors({**errors.numerical, "mesh": part}).at(problem.probe.sites))

    logs, scores, used = list[float](), list[float](), np.ones(len(noise), dtype=bool)
    for share in _SHARES:
        trial = narrowed(share)
        likelihood = Likelihood(trial.probe, noise, used, evidence.groups)
        logs.append(_log_evidence(likelihood, trial))
        scores.append(np.abs(np.divide(*likelihood.against_the_rest(trial.misfit, trial.columns))).max())
        if logs[-1] < max(logs) - _LOST:
            break
    shares = _SHARES[: len(logs)]
    likely = np.average(shares**2, weights=shares * np.exp(np.array(logs) - max(logs))) ** 0.5
    bearable = shares[: np.argmax([*np.greater(scores, _WORST_SCORE), True])].min(initial=1)
    return narrowed(float(np.clip(_MARGIN * likely, bearable, 1)))


def _share_by_residuals(estimate: MeshEstimate | None) -> float:
    """Return the most of the local term that the reference leaves. Its residuals miss fronts and fine detail."""
    if not isinstance(estimate, MeshError) or estimate.solution.system.problem.has_fine_detail:
        return 1.0
    problem, left = estimate.solution.system.problem, float(np.sqrt(estimate.solution.saturation.sum()))
    if problem.switches or problem.curved or problem.is_unsymmetric or not left:
        return 1.0
    return float(np.clip(_RESIDUAL_MARGIN * left, _LEAST_BY_RESIDUALS, 1))


def _log_evidence(likelihood: Likelihood, problem: LinearisedReadings) -> float:
    shared = LowRankGaussian(likelihood.whiten(problem.columns))
    white: ndarray = shared.marginalise(likelihood.whiten(problem.misfit))
    of_local = sum(np.log(root.diagonal()).sum() for root in likelihood.roots)
    return float(of_local + np.log(shared.kept).sum() - white @ white / 2)
