"""From the record of the runs to the field, the quantities and the flows."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.chaos import SobolIndices
from pfem.fem.flows import Flows
from pfem.fem.space import Space
from pfem.field import Part, Quantity
from pfem.field.nodal import NodalPart
from pfem.field.quantity import SobolShares
from pfem.model.formulas import is_condition
from pfem.model.model import Model
from pfem.studies.history import History
from pfem.studies.propagation.confirming import Confirmation
from pfem.studies.propagation.expanding import Expanded, validation_error
from pfem.studies.propagation.formulas import (
    Composition,
    FormulaDraws,
    kinked_formulas,
    nonpolynomial_formulas,
    unseen_chance,
)
from pfem.studies.propagation.parts import InputDraws, UncertainField, leading_directions
from pfem.studies.propagation.record import Record
from pfem.studies.propagation.sampling import Sampled, moments
from pfem.studies.propagation.shared_mesh import SharedMesh
from pfem.studies.propagation.statistics import Estimator, Statistics, interval
from pfem.studies.records import FieldSobol

_QUANTITY_DRAWS = 2**15  # of an expansion, for the percentiles of the quantities
_FIELD_DRAWS = 2**11  # the same for the field, where they are paid at every node
_DISAGREEMENT = 3  # standard errors, beyond which a formula's own polynomial has missed something
_MODE_NUMBERS = 20_000_000  # of the field's covariance, or 160 MB
_EARLIER_MODE_NUMBERS = 10_000_000  # of all the earlier fields together
_SAMPLED_INPUTS = 2048  # draws of the inputs, among which a field's samples are taken
_EXACT_FIT = 1e-8  # of the variance


def confirmation_of(shared: SharedMesh, record: Record, estimator: Estimator) -> Confirmation | None:
    """Return None where the statistics come from the runs themselves."""
    rough = [shared.error.quantity(name) for name in shared.run.model.case.quantities]
    if not (isinstance(estimator, Expanded) and rough):
        return None
    expansion = estimator.expansion.refit(np.array(record.outputs)[:, record.quantities])
    # A polynomial is not asked to follow a formula with a kink, nor a quantity that has no value.
    is_free = np.isin(list(shared.run.model.case.quantities), kinked_formulas(shared.run.model.case))
    noise = np.array([one.parts.get("solver", np.inf) for one in rough])
    return Confirmation(record, expansion, np.where(is_free, np.inf, noise))


def quantities_of(
    shared: SharedMesh, record: Record, estimator: Estimator, confirmation: Confirmation | None
) -> dict[str, Quantity]:
    case, values = shared.run.model.case, np.array(record.outputs)[:, record.quantities]
    found = {name: shared.error.quantity(name) for name in case.quantities}
    if not found:
        return found
    statistics = estimator.statistics(values, _QUANTITY_DRAWS)
    lost, errors = shared.truncation.lost[: len(found)] ** 0.5, shared.truncation.error[: len(found)]
    composition = None
    if confirmation is not None:
        composition = Composition(shared.run.model, confirmation.expansion, confirmation)
        lost = validation_error(confirmation.expansion, shared.error)
        if confirmation.is_missed.any():
            confirmation.unseen = composition.unseen_spreads()
        errors = lost = np.hypot(lost, confirmation.unseen)
    else:
        errors = np.hypot(errors, np.isin(list(found), kinked_formulas(case)) * unseen_chance(values))
    for index, (name, rough) in enumerate(found.items()):
        if rough.mean is not None and name in record.not_finite:
            found[name] = Quantity(None, cause=f"with {record.not_finite[name]}, its formula has no finite value")
        elif rough.mean is not None:
            parts = {**rough.parts, "inputs": lost[index], "propagation": errors[index]}
            found[name] = _quantity(statistics, index, parts)
    if composition is not None:
        return found | _composed(shared.run.model, composition, found)
    assert isinstance(estimator, Sampled)
    inputs = {name: np.array([draw.values[name] for draw in record.draws]) for name in record.draws[0].values}
    solved = {
        name: row for (name, spec), row in zip(case.quantities.items(), values.T, strict=True) if not spec.formula
    }
    draws = FormulaDraws(shared.run.model, inputs, solved, estimator.mean_weights)
    of_means = moments(values, estimator.replicates, estimator.weights, of_mean_alone=True).error
    for index, (name, quantity) in enumerate(found.items()):
        if quantity.mean is not None and is_condition(case, name):
            error = np.linalg.norm([of_means[index], errors[index]])
            found[name] = _probability(quantity, draws.shifts(name, found) | {"propagation": float(error)})
    return found


def _composed(model: Model, composition: Composition, fitted: dict[str, Quantity]) -> dict[str, Quantity]:
    """Return the formulas that their own polynomials cannot be trusted with, from those of what they are made of."""
    case, found = model.case, dict[str, Quantity]()
    kinked, names = kinked_formulas(case), nonpolynomial_formulas(case)
    expansion = composition.expansion
    for name in names:
        direct = fitted[name]
        if direct.mean is None or not (composed := composition.statistics(name, fitted)):
            continue
        statistics, shifts = composed
        parts = {part: max(std, shifts.get(part, 0)) for part, std in direct.parts.items()}
        quantity = _quantity(statistics, 0, parts | {"inputs": 0.0, "propagation": shifts["propagation"]})
        if is_condition(case, name):
            found[name] = _probability(quantity, shifts | {"propagation": quantity.parts["propagation"]})
            if shifts["propagation"] > statistics.error[0] and (expansion.settled or case.propagation.order):
                cure = f"set propagation.order above {expansion.order}"
                found[name] = replace(found[name], cure=cure)
            continue
        apart = max(abs(statistics.mean[0] - direct.mean), abs(quantity.parts["inputs"] - direct.parts["inputs"]))
        errors = quantity.parts["propagation"], direct.parts["propagation"]
        if name in kinked or apart > _DISAGREEMENT * np.hypot(*errors) or _DISAGREEMENT * errors[0] < errors[1]:
            found[name] = quantity
    return found


def _probability(quantity: Quantity, errors: dict[str, float]) -> Quantity:
    """Return a probability, whose error leaves out the inputs' spread, since that is what it sums up."""
    assert quantity.mean is not None
    parts = {part: errors.get(part, 0.0) for part in quantity.parts}
    return quantity.as_probability(quantity.mean, parts)


def _quantity(statistics: Statistics, index: int, parts: dict[str, float]) -> Quantity:
    """Return one quantity. `parts` holds what the statistics leave out of the inputs' and the propagation's parts."""
    parts["inputs"] = float(np.sqrt(parts["inputs"] ** 2 + statistics.variance[index]))
    parts["propagation"] = float(np.hypot(parts["propagation"], statistics.error[index]))
    variances = {part: std**2 for part, std in parts.items()}
    low, high = interval(statistics.percentiles[:, index], statistics.mean[index], variances)
    sobol = {
        name: SobolShares(first=float(indices.first[index]), total=float(indices.total[index]))
        for name, indices in statistics.sobol.items()
    }
    mean, ends, unexplained = (
        float(statistics.mean[index]),
        (float(low), float(high)),
        float(statistics.unexplained[index]),
    )
    return Quantity(mean, parts, percentiles=ends, sobol=sobol, sobol_unexplained=unexplained)


def flows_of_mean(record: Record, estimator: Estimator, nominal: Flows) -> Flows:
    means = estimator.mean_weights @ np.array(record.outputs)[:, record.flows]
    return replace(nominal.unpacked(means), infinite={**record.infinite_flows, **nominal.infinite})


def history_of(record: Record, estimator: Estimator, nominal: History) -> History:
    """Return the history. The numerical error of each output and earlier field is that of the nominal run."""
    means, variances = np.empty((2, record.curves.columns))
    for part, values in record.curves.blocks():
        found = estimator.statistics(np.nan_to_num(values), 2)
        means[part] = np.where(np.isfinite(values).all(axis=0), found.mean, np.nan)
        variances[part] = found.variance + found.error**2
    space = record.ensemble.space
    count = record.earlier.columns // space.size
    modes = _Modes.of(record, estimator, max(_EARLIER_MODE_NUMBERS // (space.size * max(count, 1)), 8))._replace(
        inputs=[]
    )
    spreads = [
        _Spread.of(record.earlier.blocks(index * space.size, space.size), record, estimator, modes)
        for index in range(count)
    ]
    return nominal.over_inputs(
        means, variances, lambda index: spreads[index].field(space, nominal.field_at(index).parts)
    )


class _Modes(NamedTuple):
    directions: ndarray  # the combinations of the runs, or of the terms, that make the field's strongest modes
    draws: ndarray  # (draws, modes): the multiples of those at random inputs
    inputs: list[str]  # that have indices

    @classmethod
    def of(cls, record: Record, estimator: Estimator, most: int) -> "_Modes":
        values = np.array(record.outputs)[:, record.sketch]
        sketch = estimator.statistics(values, 2)
        directions = leading_directions(sketch.deviations, most)
        draws = (estimator.draws(values, _SAMPLED_INPUTS) - sketch.mean) @ np.linalg.pinv(
            directions.T @ sketch.deviations
        )
        return cls(directions, draws, list(sketch.sobol))


class _Spread(NamedTuple):
    """The statistics of one field over the inputs, at its nodes."""

    mean: ndarray
    variance: ndarray
    error: ndarray
    unexplained: ndarray
    modes: ndarray
    percentiles: ndarray
    sobol: dict[str, SobolIndices]
    draws: InputDraws

    @classmethod
    def of(
        cls,
        blocks: Iterable[tuple[slice, ndarray]],
        record: Record,
        estimator: Estimator,
        leading: _Modes,
    ) -> "_Spread":
        size = record.ensemble.space.size
        sobol = {name: SobolIndices(*np.empty((2, size))) for name in leading.inputs}
        mean, variance, error, unexplained = moments = np.empty((4, size))
        modes, percentiles = np.empty((size, leading.directions.shape[1])), np.empty((3, size))
        limits = np.empty((2, size))
        for part, values in blocks:
            record.ensemble.progress(f"gathering the statistics of the field: {100 * part.start // size}%")
            found = estimator.statistics(values, _FIELD_DRAWS)
            moments[:, part] = found.mean, found.variance, found.error, found.unexplained
            modes[part], percentiles[:, part] = found.deviations.T @ leading.directions, found.percentiles
            # A polynomial that is not exact may overshoot in its tails, where the runs cannot.
            is_exact = found.unexplained <= _EXACT_FIT
            limits[:, part] = np.where(is_exact, np.nan, [values.min(axis=0), values.max(axis=0)])
            for name, indices in sobol.items():
                indices.first[part], indices.total[part] = found.sobol[name]
        return cls(mean, variance, error, unexplained, modes, percentiles, sobol, InputDraws(leading.draws, limits))

    def field(self, space: Space, numerical: Mapping[str, Part]) -> UncertainField:
        # All nodes have their statistics from the same runs, so their errors do not average out.
        of_runs = NodalPart(space, self.error[:, None], self.error**2)
        parts = {**numerical, "inputs": NodalPart(space, self.modes, self.variance), "propagation": of_runs}
        return UncertainField(space, self.mean, parts, self.percentiles, self.sobol, self.draws)


def field_of(shared: SharedMesh, record: Record, estimator: Estimator) -> tuple[UncertainField, FieldSobol]:
    """Return the field and its Sobol indices, which are shares of its variance summed over the mesh."""
    space, truncation = shared.run.model.space, shared.truncation
    spread = _Spread.of(
        record.fields.blocks(), record, estimator, _Modes.of(record, estimator, max(_MODE_NUMBERS // space.size, 16))
    )
    variance, sobol, unexplained = spread.variance, spread.sobol, spread.unexplained
    lost, error = truncation.lost[-space.size :], np.hypot(spread.error, truncation.error[-space.size :])
    field = spread._replace(variance=variance + lost, error=error).field(space, shared.error.field.parts)
    if record.fluxes.columns:
        flux = np.concatenate([estimator.mean_weights @ block for _, block in record.fluxes.blocks()])
        field.flux = flux.reshape(space.mesh.n_cells, -1)
    shares = record.volumes * variance / (record.volumes @ variance or 1)
    overall = {
        name: SobolShares(first=shares @ indices.first, total=shares @ indices.total) for name, indices in sobol.items()
    }
    return field, {"sobol": overall, "sobol_unexplained": float(shares @ unexplained)}
