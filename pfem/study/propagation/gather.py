"""From the record of the runs to the field, the quantities and the flows."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.chaos import SobolIndices
from pfem.field import Quantity
from pfem.study.propagation.expanding import Expanded, unforeseen
from pfem.study.propagation.freezing import Frozen
from pfem.study.propagation.kinks import Composition, kinked_formulas, unseen_chance
from pfem.study.propagation.parts import NodalPart, UncertainField, leading_directions
from pfem.study.propagation.record import Record
from pfem.study.propagation.statistics import Estimator, Statistics, interval
from pfem.study.result import Flows

_QUANTITY_DRAWS, _FIELD_DRAWS = 2**15, 2**11
_MODE_NUMBERS = 20_000_000


def quantities_of(frozen: Frozen, record: Record, estimator: Estimator) -> dict[str, Quantity]:
    model, values = frozen.run.model, np.array(record.digests)[:, record.quantities]
    found = {name: frozen.error.quantity(name) for name in model.case.quantities}
    if not found:
        return found
    numerical, statistics = dict(found), estimator.statistics(values, _QUANTITY_DRAWS)
    lost, errors = frozen.truncation.lost[: len(found)] ** 0.5, frozen.truncation.error[: len(found)]
    expansion = estimator.expansion.refit(values) if isinstance(estimator, Expanded) else None
    kinked = kinked_formulas(model)
    if expansion is not None:
        lost = errors = unforeseen(expansion, frozen.error)
    else:
        errors = np.hypot(errors, np.isin(list(found), kinked) * unseen_chance(values))
    for index, (name, own) in enumerate(numerical.items()):
        if own.mean is not None and name in record.not_finite:
            found[name] = Quantity(None, cause=f"with {record.not_finite[name]}, its formula has no finite value")
        elif own.mean is not None:
            found[name] = _quantity(
                statistics, index, {**own.parts, "inputs": lost[index], "propagation": errors[index]}
            )
    if kinked and expansion is not None:
        composition = Composition(model, expansion)
        for name in kinked:
            if found[name].mean is not None and (composed := composition.statistics(name, found)):
                parts = {**numerical[name].parts, "inputs": 0.0, "propagation": 0.0}
                parts = {part: max(std, composed[1].get(part, 0)) for part, std in parts.items()}
                found[name] = _quantity(composed[0], 0, parts)
    return found


def _quantity(statistics: Statistics, index: int, parts: dict[str, float]) -> Quantity:
    """`parts` already holds what these statistics leave out of the inputs' part and of the propagation's."""
    parts["inputs"] = float(np.sqrt(parts["inputs"] ** 2 + statistics.variance[index]))
    parts["propagation"] = float(np.hypot(parts["propagation"], statistics.error[index]))
    others = float(np.linalg.norm([std for part, std in parts.items() if part != "inputs"]))
    low, high = interval(statistics.percentiles[:, index], others)
    sobol = {
        name: {"first": float(own.first[index]), "total": float(own.total[index])}
        for name, own in statistics.sobol.items()
    }
    details = {"sobol": sobol, "sobol_unexplained": float(statistics.unexplained[index])}
    return Quantity(float(statistics.mean[index]), parts, percentiles=(float(low), float(high)), details=details)


def flows_of_mean(record: Record, estimator: Estimator, nominal: Flows) -> Flows:
    means = estimator.mean_weights @ np.array(record.digests)[:, record.flows]
    return replace(record.flow_layout.unpack(means, nominal), infinite={**record.infinite_flows, **nominal.infinite})


def field_of(frozen: Frozen, record: Record, estimator: Estimator) -> tuple[UncertainField, dict[str, Any]]:
    """Also the Sobol indices of the whole field, which are shares of its variance summed over the mesh."""
    space, sketch = frozen.run.space, estimator.statistics(np.array(record.digests)[:, record.sketch], 2)
    directions = leading_directions(sketch.deviations, max(_MODE_NUMBERS // space.size, 16))
    mean, variance, error, unexplained = np.empty((4, space.size))
    modes, percentiles = np.empty((space.size, directions.shape[1])), np.empty((3, space.size))
    sobol = {name: SobolIndices(*np.empty((2, space.size))) for name in sketch.sobol}
    for part, values in record.fields.blocks():
        frozen.batches.progress(f"gathering the statistics of the field: {100 * part.start // space.size}%")
        own = estimator.statistics(values, _FIELD_DRAWS)
        mean[part], variance[part], error[part], unexplained[part] = own.mean, own.variance, own.error, own.unexplained
        modes[part], percentiles[:, part] = own.deviations.T @ directions, own.percentiles
        for name, indices in sobol.items():
            indices.first[part], indices.total[part] = own.sobol[name]
    parts = frozen.error.field.parts | {
        "inputs": NodalPart(space, modes, variance + frozen.truncation.lost[-space.size :]),
        "propagation": _as_one_mode(frozen, np.hypot(error, frozen.truncation.error[-space.size :])),
    }
    field = UncertainField(space, mean, parts, percentiles, sobol)
    if record.fluxes.columns:
        flux = np.concatenate([estimator.mean_weights @ block for _, block in record.fluxes.blocks()])
        field.flux = flux.reshape(space.mesh.n_cells, -1)
    shares = record.volumes * variance / (record.volumes @ variance or 1)
    overall = {name: {"first": shares @ own.first, "total": shares @ own.total} for name, own in sobol.items()}
    return field, {"sobol": overall, "sobol_unexplained": shares @ unexplained}


def _as_one_mode(frozen: Frozen, std: ndarray) -> NodalPart:
    """All nodes have their statistics from the same runs, so their errors do not average out."""
    return NodalPart(frozen.run.space, std[:, None], std**2)
