"""What a random field loses between the points of its grid, measured in the results themselves."""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from pfem.studies.propagation.numerical import check_count, spread_draws
from pfem.studies.propagation.runner import Ensemble

_HARMLESS = 0.02  # of the spread


@dataclass(frozen=True, eq=False)
class Truncation:
    """What the random fields' grids lose, for the quantities and after them the nodes."""

    lost: ndarray  # the variance that the results lack
    error: ndarray  # how far their mean or their standard deviation may be off besides
    runs: int


def resolve_fields(ensemble: Ensemble) -> tuple[Ensemble, Truncation]:
    """Refine the grids until the loss is harmless or they are at their limit. Give the ensemble on those grids."""
    case, space, runs = ensemble.model.case, ensemble.space, 0
    size = len(case.quantities) + space.size
    if not ensemble.inputs.fields:
        return ensemble, Truncation(np.zeros(size), np.zeros(size), 0)
    while True:
        fields = ensemble.inputs.fields
        draws, weights = spread_draws(
            ensemble.inputs, check_count(ensemble.inputs, case.propagation.max_runs), (case.propagation.seed, 3)
        )
        pairs, outputs = (
            [replace(draw, step=step) for draw in draws for step in (1, 2)],
            np.empty((2 * len(draws), size)),
        )
        for place, solved in ensemble.solved(pairs, "measuring what the grid of the random field loses"):
            outputs[place] = np.nan_to_num(np.concatenate([solved.quantities, solved.values]), posinf=0, neginf=0)
        # Halving the spacing wins back a known share of the lost variance, and the effect goes with that variance.
        losses = [(field.lost_variance(), field.lost_variance(2)) for field in fields.values()]
        ratio = max(fine / max(coarse - fine, 1e-16) for fine, coarse in losses)
        values, effects = outputs[::2], np.clip(ratio, 1 / 3, 3) * (outputs[::2] - outputs[1::2])
        mean, shift = weights @ values, weights @ effects
        variance, lost = weights @ (values - mean) ** 2, weights @ (effects - shift) ** 2
        widening = (weights @ ((values - mean) * effects)) ** 2 / np.where(variance > 0, variance, 1)
        squares, runs = np.maximum(shift**2, widening) + lost * (weights @ weights), runs + len(pairs)
        excess = squares - _HARMLESS**2 * variance - (1e-8 * mean) ** 2
        finer = {name: refined for name, field in fields.items() if (refined := field.refined())}
        if not finer or (excess[-space.size :].sum() <= 0 and (excess[: -space.size] <= 0).all()):
            return ensemble, Truncation(lost, np.sqrt(squares), runs)
        ensemble = replace(ensemble, inputs=replace(ensemble.inputs, fields={**fields, **finer}))
