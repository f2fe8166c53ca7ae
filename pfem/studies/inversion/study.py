"""From the posterior to the field, the quantities and the records of a result."""

from dataclasses import replace
from typing import cast

import numpy as np
from numpy import ndarray
from scipy.special import ndtri

from pfem.base.parallel.pool import WorkerPool
from pfem.errors import InputError
from pfem.fem.flows import cell_flux
from pfem.field import Field, Quantity
from pfem.field.nodal import NodalPart
from pfem.field.quantity import square_root
from pfem.model.formulas import inputs_of, is_condition
from pfem.model.model import Model
from pfem.studies.adapt import refine_to_tolerance
from pfem.studies.calibration.findings import parameter_entries
from pfem.studies.calibration.sensors import Sensors
from pfem.studies.inversion.fit import FALSE_ALARMS, GaussianFit, fitted
from pfem.studies.inversion.fitted_field import SCORES, FittedField
from pfem.studies.inversion.linear import Linearised, Solves
from pfem.studies.inversion.placement import allowed_nodes, placed
from pfem.studies.inversion.unknowns import Unknowns
from pfem.studies.propagation.formulas import FormulaDraws, unseen_chance
from pfem.studies.propagation.inputs import sobol_scores
from pfem.studies.propagation.statistics import LEVELS, widened
from pfem.studies.records import CalibrationRecord, MeasurementsRecord, PlacementRecord, SensorRecord
from pfem.studies.result import Progress, Result
from pfem.studies.run import Run, result_of

MAX_READINGS = 2000  # each costs an adjoint at every step
_FIELD_DRAWS = 128  # of the linear model, which give the field's std to 6%
_QUANTITY_DRAWS = 2**13


def check_inversion(model: Model) -> None:
    if model.case.placement:
        allowed_nodes(model)
    if model.case.measurements and (count := len(Sensors.of(model))) > MAX_READINGS:
        raise InputError(
            f"{model.case.measurements.source_key}: has {count:,} readings, and a random field, a reading of a "
            f"quantity or [placement] can take {MAX_READINGS:,}. Average those that lie close together."
        )


def invert(run: Run, result: Result, workers: WorkerPool, progress: Progress) -> tuple[Run, Result]:
    """Fit the inputs to the readings. `run` and `result` are those at the inputs' means."""
    model, unknowns = run.model, Unknowns(run.model)
    case, rng, levels, unmet = (
        model.case,
        np.random.default_rng(model.case.propagation.seed),
        result.levels,
        result.unmet,
    )
    solves = Solves(model, unknowns, workers, progress)
    before = solves.linearised(np.zeros(unknowns.size))
    posterior, run = fitted(solves, before, rng)
    if case.has_tolerance:
        refined = refine_to_tolerance(run, progress)
        levels, unmet = (*levels, *refined.levels[1:]), refined.shortfalls
        if (finer := refined.last.run.model).space is not run.model.space:
            solves = Solves(replace(finer, problem=replace(finer.problem, state=None)), unknowns, workers, progress)
            posterior, run = fitted(solves, solves.linearised(posterior.linear.scores), rng)
    progress("conditioning the field on the readings")
    quantities, draws = _quantities(posterior, run, before)
    record, notes = _record(posterior, draws)
    nominal = result_of(run)
    return run, replace(
        _with_states(posterior, nominal, rng),
        quantities=quantities,
        levels=levels,
        notes=(*result.notes, *notes),
        unmet=(*nominal.unmet, *unmet),
        calibration=record,
        draws=draws,
        inputs=_fitted_fields(posterior),
        placement=placed(posterior) if case.placement else None,
    )


def placement_of(run: Run, workers: WorkerPool, progress: Progress) -> list[PlacementRecord]:
    """Place the sensors of a case whose results come from another study."""
    solves = Solves(run.model, Unknowns(run.model), workers, progress)
    start, rng = (
        solves.linearised(np.zeros(solves.unknowns.size)),
        np.random.default_rng(run.model.case.propagation.seed),
    )
    return placed(fitted(solves, start, rng)[0])


def _with_states(posterior: GaussianFit, nominal: Result, rng: np.random.Generator) -> Result:
    """Give the fields and the history their means and their spread. The numerical parts are those of the best fit."""
    linear, scatter, space = posterior.linear, posterior.scatter, posterior.linear.solves.model.space
    scores, shares = posterior.sample(_FIELD_DRAWS, rng)
    changes = linear.response(np.vstack([posterior.mean - linear.scores, scores]))
    seen = scatter.answers[:, posterior.readings.places] @ posterior.weights
    means = linear.outputs.states + posterior.bias.states + changes[0] + seen @ scatter.states
    modes = (changes[1:] + shares @ scatter.states).T / _FIELD_DRAWS**0.5
    variances = (modes**2).sum(axis=1)

    def field(number: int, at_fit: Field) -> Field:
        nodes = slice(number * space.size, (number + 1) * space.size)
        parts = {**at_fit.parts, "inputs": NodalPart(space, modes[nodes], variances[nodes])}
        return Field(space if at_fit.space.mesh.cells is not space.mesh.cells else at_fit.space, means[nodes], parts)

    last, history = field(0, nominal.field), nominal.history
    last.flux = cell_flux(nominal.model.problem, nominal.field.space, nominal.field.values)
    if history:
        curves, at = slice(len(history.field_times) * space.size, None), history.field_at
        history = history.over_inputs(means[curves], variances[curves], lambda index: field(1 + index, at(index)))
    return replace(nominal, field=last, history=history)


def _quantities(posterior: GaussianFit, run: Run, before: Linearised) -> tuple[dict[str, Quantity], dict[str, ndarray]]:
    """Return the quantities, and the draws of the fitted numbers that formulas were worked out at."""
    linear, model, unknowns = posterior.linear, run.model, posterior.linear.solves.unknowns
    case, first, count = model.case, len(linear.solves.sites), unknowns.count
    rows = np.vstack([np.eye(count, unknowns.size), linear.rows[first:]])
    shifts, covariance = posterior.moments(rows, np.pad(posterior.scatter.answers[:, first:], ((0, 0), (count, 0))))
    means = np.append(linear.scores[:count], (linear.outputs.answers + posterior.bias.answers)[first:]) + shifts
    normal = sobol_scores(max(len(means), 1), _QUANTITY_DRAWS, (case.propagation.seed, 7))[:, : len(means)]
    drawn, weights = means + normal @ square_root(covariance)[:, ::-1].T, np.full(_QUANTITY_DRAWS, 1 / _QUANTITY_DRAWS)
    solved = {name: row for name, row in zip(case.quantities, drawn.T[count:], strict=True) if name in model.quantities}
    draws, found = FormulaDraws(model, unknowns.numbers(drawn), solved, weights), dict[str, Quantity]()
    # The mean of what the linear model misses is known only from a few solves.
    doubts = posterior.misses.answers[:, first:].std(axis=0) / len(posterior.misses.answers) ** 0.5
    doubts = np.minimum(doubts, np.sqrt(covariance.diagonal()[count:].clip(min=0) / len(posterior.misses.answers)))
    prior_stds = np.sqrt(np.vecdot(before.rows[first:], unknowns.covariance(before.rows[first:])).clip(min=0))
    for index, (name, at_fit) in enumerate(run.quantities.items()):
        values = draws.values[name][np.isfinite(draws.values[name])]
        if at_fit.mean is None or len(values) < 0.975 * _QUANTITY_DRAWS:
            found[name] = Quantity(None, cause=at_fit.cause or "its formula has no finite value for these results")
            continue
        parts = {**at_fit.parts, "inputs": float(values.std()), "propagation": float(doubts[index])}
        low, high = widened(np.percentile(values, LEVELS), float(np.hypot(at_fit.std or 0, doubts[index])))
        prior = Quantity(float(before.outputs.answers[first + index]), {"inputs": float(prior_stds[index])})
        found[name] = Quantity(float(values.mean()), parts, percentiles=(float(low), float(high)), prior=prior)
    for name in (name for name, one in found.items() if one.mean is not None and is_condition(case, name)):
        chance, used = found[name].mean or 0.0, [(one, found[one].parts) for one in inputs_of(case, name)]
        moved = sum(draws.shift(name, one, parts["propagation"], parts["inputs"]) for one, parts in used)
        counted = np.hypot((chance * (1 - chance) / _QUANTITY_DRAWS) ** 0.5, unseen_chance(draws.values[name]))
        errors = (
            dict.fromkeys(found[name].parts, 0.0)
            | draws.shifts(name, found)
            | {"propagation": float(np.hypot(moved, counted))}
        )
        found[name] = replace(found[name], prior=None).as_probability(chance, errors)
    return found, case.joint.real(draws.inputs)


def _fitted_fields(posterior: GaussianFit) -> dict[str, FittedField]:
    solves, found = posterior.linear.solves, {}
    whitened = square_root(posterior.precision).T @ posterior.rows
    for name, part in solves.unknowns.grids.items():
        field = solves.unknowns.inputs.fields[name]
        values = field.distribution.from_normal(SCORES)
        found[name] = FittedField(field, values, posterior.mean[part], whitened[:, part], solves.model.mesh.frame)
    return found


def _record(posterior: GaussianFit, draws: dict[str, ndarray]) -> tuple[CalibrationRecord, list[str]]:
    linear, readings, case = posterior.linear, posterior.readings, posterior.linear.solves.model.case
    sensors, is_used, precision = linear.solves.sensors, posterior.is_used, posterior.precision
    shifts, covariance = posterior.moments(posterior.rows, posterior.scatter.answers[:, readings.places])
    predictions = (linear.outputs.answers + posterior.bias.answers)[readings.places] + shifts
    variances = covariance.diagonal().clip(min=0) + readings.numerical.diagonal()
    # What all the other readings expect of each.
    sizes = np.where(is_used, precision.diagonal(), 1)
    gaps = np.where(is_used, posterior.weights / sizes, readings.values - predictions)
    stds = np.sqrt(np.where(is_used, 1 / sizes, variances + readings.noise**2))
    columns = {
        "reading": readings.values,
        "noise": readings.noise,
        "prediction": predictions,
        "prediction_std": np.sqrt(variances),
        "expected": readings.values - gaps,
        "expected_std": stds,
        "z": gaps / stds,
        "disagrees": ~is_used | (np.abs(gaps / stds) > max(-ndtri(FALSE_ALARMS / 2 / len(gaps)), 3)),
        "used": is_used,
    }
    entries, notes = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)], []
    about = MeasurementsRecord(file=None, unused_columns=[], discrepancy=None, in_doubt=False, runs=linear.solves.count)
    about["quantities"] = dict(zip(case.readings, entries[len(linear.solves.sites) :], strict=True))
    if sensors and case.measurements:
        table, notes = sensors.table, list(sensors.table.notes)
        table.refuse_no_data(is_used)
        about["file"], about["unused_columns"] = case.measurements.file_name, table.unused
        points = linear.solves.model.mesh.to_world(sensors.points)
        for row in range(len(sensors)):
            place = {"name": table.names[row], "row": table.rows[row], "point": points[row]}
            entries[row] = place | ({} if table.times is None else {"time": table.times[row]}) | entries[row]
    if posterior.looseness > 1:
        notes.append(
            f"The readings scatter more than their noise and the inputs allow, so their noise was taken as "
            f"{posterior.looseness**0.5:.2g} times as large. Check the noise, the distributions and the model."
        )
    found = cast(list[SensorRecord], entries[: len(linear.solves.sites)])
    return {"measurements": about, "parameters": parameter_entries(case, draws), "sensors": found}, notes
