"""What the summary says of the parameters and the sensors."""

from collections.abc import Mapping
from itertools import chain
from typing import cast

import numpy as np
from numpy import ndarray
from scipy.sparse.csgraph import connected_components
from scipy.special import chdtrc, ndtri

from pfem.case import Case
from pfem.field import WeightPart
from pfem.studies.calibration.errors import Errors
from pfem.studies.calibration.forward import Forward
from pfem.studies.calibration.inference import Inference
from pfem.studies.calibration.likelihood import Likelihood, LowRankGaussian
from pfem.studies.calibration.mode import Mode
from pfem.studies.calibration.particles import central_interval
from pfem.studies.calibration.posterior import PosteriorField
from pfem.studies.calibration.sensors import Sensors
from pfem.studies.records import CalibrationRecord, MeasurementsRecord, ParameterRecord, SensorRecord

_FALSE_ALARMS = 0.01  # the chance that any of a table's sound sensors is named
_FAR_OUT = 3.0  # normal scores
_WIDER = 1.2  # a bar or a scatter that grows less than this is not worth a note
_PRIOR_SHARE = 0.5  # of a posterior variance: with more, the prior bounds the parameter more than the readings do
_TIED = 4  # the ratio of variances by which knowing the other parameters must help: it halves the bar
_LINKED = 0.3  # the correlation at which two loose parameters are named together
_UNDETERMINED = 0.7  # of the prior's spread, at which the readings have not even halved the variance
_ROUGH_SURROGATE = 0.5  # standard deviations of the readings, at which its error widens bars by a tenth
_BY_CHANCE = 1e-4  # a scatter that is less likely than this is pointed out


def findings(field: PosteriorField, forward: Forward) -> tuple[CalibrationRecord, list[str]]:
    """Return entries for the summary, and notes."""
    inference, spec, sensors = field.posterior.inference, forward.model.case.measurements, forward.sensors
    assert spec is not None
    parameters, part = forward.parameters, field.posterior.errors.discrepancy
    entries, notes = _sensor_entries(field, sensors)
    is_in_doubt = field.posterior.errors.outlier_variance is not None
    about = MeasurementsRecord(
        file=spec.file_name, unused_columns=sensors.table.unused, discrepancy=None, in_doubt=is_in_doubt
    )
    if part is not None and spec.discrepancy is not None:
        about["discrepancy"] = {"kernel": spec.discrepancy.kernel, "std": part.kernel.std, "length": part.kernel.length}
        if spec.discrepancy.std is None and part.kernel.std > inference.mode.problem.field_range > 0:
            notes.append(
                "The fitted discrepancy is larger than the model's whole range, so the model explains little of the "
                "readings. Check their units, and the boundary values."
            )
    if inference.fit is not None:
        scores = parameters.scores(inference.coordinates)
        about["runs"], about["surrogate_error"] = forward.count, inference.fit.error_in_readings
        about["indistinguishable"], about["undetermined"] = _identifiability(inference, parameters.names, scores)
        notes += _parameter_notes(inference, parameters.names, scores)
    found = parameter_entries(forward.model.case, parameters.draws(inference.coordinates))
    return {"measurements": about, "parameters": found, "sensors": entries}, [*sensors.table.notes, *notes]


def parameter_entries(case: Case, named: Mapping[str, ndarray]) -> dict[str, ParameterRecord]:
    names, draws, priors = list(named), list(named.values()), [case.uncertain[name].frozen() for name in named]
    correlations = np.atleast_2d(np.corrcoef(draws)) if names else np.empty((0, 0))
    return {
        name: {
            "mean": values.mean(),
            "std": values.std(),
            "interval": np.clip(central_interval(values, values.mean(), values.std()), *prior.support()),
            "prior_mean": prior.mean(),
            "prior_std": prior.std(),
            "prior_interval": prior.ppf([0.025, 0.975]),
            "correlations": {other: value for other, value in zip(names, row, strict=True) if other != name},
        }
        for name, values, prior, row in zip(names, draws, priors, correlations, strict=True)
    }


def _identifiability(inference: Inference, names: list[str], scores: ndarray) -> tuple[list[list[str]], list[str]]:
    """Find the parameters that only priors bound, and among them those that knowing the others would fix."""
    count = len(names)
    columns = inference.likelihood.whiten(inference.mode.problem.columns)
    slopes = LowRankGaussian(columns[:, count:]).marginalise(columns[:, :count])
    root = LowRankGaussian(slopes).spread()
    covariance = root @ root.T
    # The posterior covariance Σ is Σ (prior precision) Σ + Σ (the readings') Σ.
    from_prior = covariance @ covariance
    is_loose = from_prior.diagonal() > _PRIOR_SHARE * covariance.diagonal()
    is_tied = is_loose & (covariance.diagonal() * (1 + (slopes**2).sum(axis=0)) > _TIED)
    stds = np.sqrt(from_prior.diagonal())
    links = (np.abs(from_prior) > _LINKED * np.outer(stds, stds)) & np.outer(is_tied, is_loose)
    labels = connected_components(links, directed=False)[1]
    groups = [np.flatnonzero(labels == label) for label in np.unique(labels[is_tied])]
    tied = [[names[index] for index in group] for group in groups if len(group) > 1]
    is_undetermined = is_loose & (scores.std(axis=0) > _UNDETERMINED) & ~np.isin(names, list(chain(*tied)))
    return tied, [names[index] for index in np.flatnonzero(is_undetermined)]


def _parameter_notes(inference: Inference, names: list[str], scores: ndarray) -> list[str]:
    notes, fit = [], inference.fit
    if far := [name for name, score in zip(names, scores.mean(axis=0), strict=True) if abs(score) > _FAR_OUT]:
        notes.append(
            f"The readings push {', '.join(far)} to the edge of what the prior allows, so the answer may be biased. "
            "Widen the distribution, or check the model and the units."
        )
    if fit is not None and fit.error_in_readings > _ROUGH_SURROGATE:
        notes.append(
            "The readings vary too roughly with the parameters for the runs that were made, and the bars are wider "
            "for it. Narrow the priors, or raise propagation.max_runs."
        )
    widths = dict(zip(names, _widening(inference.mode, len(names)), strict=True))
    if wider := [f"{name} {width:.2g} times" for name, width in widths.items() if width > _WIDER]:
        cure = "Refine the mesh" if inference.mode.run.mean.record.status == "converged" else "Let the solver converge"
        notes.append(f"Solver and mesh error widen the bar of {', '.join(wider)}. {cure} to narrow it.")
    return notes


def _widening(mode: Mode, count: int) -> ndarray:
    """Return each parameter's std over what it would be with no solver or mesh error, in the linearised model."""
    likelihood, columns = mode.likelihood, mode.problem.columns
    bare = Errors(
        {"solver": WeightPart(mode.run.model.space, np.empty((mode.run.model.space.size, 0)))},
        likelihood.probe.errors.discrepancy,
    )
    exact = Likelihood(bare.at(likelihood.probe.sites), likelihood.noise, likelihood.used, likelihood.groups)
    wide, narrow = (
        LowRankGaussian(likelihood.whiten(columns)).spread()[:count],
        LowRankGaussian(exact.whiten(columns[:, :count])).spread(),
    )
    return np.linalg.norm(wide, axis=1) / np.linalg.norm(narrow, axis=1)


def _sensor_entries(field: PosteriorField, sensors: Sensors) -> tuple[list[SensorRecord], list[str]]:
    table, likelihood, problem = sensors.table, field.posterior.likelihood, field.posterior.inference.mode.problem
    gaps, stds = likelihood.against_the_rest(problem.misfit, problem.columns)
    z, used = gaps / stds, likelihood.used
    table.refuse_no_data(used)
    predictions, variances = field.posterior.at_readings(sensors)
    columns = {
        "name": table.names,
        "row": table.rows,
        "point": field.space.mesh.to_world(sensors.points)
        if field.space.mesh.frame
        else table.points[:, : field.space.mesh.dim],
        **({} if table.times is None else {"time": table.times}),
        "reading": table.readings,
        "noise": table.noise,
        "prediction": predictions,
        "prediction_std": np.sqrt(variances),
        "expected": table.readings - gaps,
        "expected_std": stds,
        "z": z,
        "disagrees": ~used | (np.abs(z) > max(-ndtri(_FALSE_ALARMS / 2 / len(z)), 3)),
        "used": used,
    }
    white = LowRankGaussian(likelihood.whiten(problem.columns)).marginalise(likelihood.whiten(problem.misfit))
    scatter, notes = float(np.sqrt(white @ white / used.sum())), []
    if scatter > _WIDER and chdtrc(used.sum(), white @ white) < _BY_CHANCE:
        cure = (
            "allow a fitted discrepancy" if likelihood.probe.errors.discrepancy is None else "check the boundary values"
        )
        notes.append(
            f"The readings are {scatter:.2g} times as far from the model as their noise and its errors allow, so the "
            f"bars are too narrow. Check the noise and the model, or {cure}."
        )
    return [
        cast(SensorRecord, dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)
    ], notes
