"""The numerical error over the inputs: the root mean square of the bars of runs spread among them."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.case import Case
from pfem.fem.space import Space
from pfem.field import Field, Part, Quantity
from pfem.field.nodal import RicherPart
from pfem.studies.goals import Goal
from pfem.studies.propagation.inputs import Draw, Inputs, as_given
from pfem.studies.propagation.runner import Ensemble, PartAtNodes, RunErrors, space_for

_FIRST_CHECKS = 16  # draws at which the numerical error is measured first; each costs several runs
_MOST_CHECKS = 64  # enough, since a bar need only be good to a fifth
_FEW_INPUTS = 2  # in time, where a check costs most, so few start with half of the first checks
_CHECKS_OF_PRIOR = 4  # where sensors will be read
_STEADY = 0.4  # the standard error of a mean square, beside its size; that of the bar is half as much
_NEGLIGIBLE = 1e-3  # of the spread: a bar that no run has over this need not be steady, unless it has a tolerance
_HARMLESS_NOISE = 3e-4  # of the spread, which is a third of the error that the statistics settle to
_NOISE_FLOOR = 1e-7  # of a result, such as a flow that the balance fixes and that has no spread
_MODES = 12  # of the numerical error, whose correlation is kept; the rest keeps only its variance


@dataclass(frozen=True, eq=False)
class NumericalError:
    draws: list[Draw]
    weights: ndarray
    runs: list[dict[str, Quantity]]
    field: Field  # with a rough mean
    field_spread: float  # rough too
    indicators: dict[str | None, ndarray]
    case: Case

    def indicators_of(self, goal: Goal) -> ndarray:
        return self.indicators[goal.name] * (goal.mesh / (self.indicators[goal.name].sum() or 1))

    @property
    def is_noisy(self) -> bool:
        """Whether the solver leaves enough in the runs to disturb the statistics of the field or of a quantity."""
        bars = [(self.field.rms_stds()["std_solver"], self.field_spread, np.abs(self.field.values).max())]
        found = (one for one in map(self.quantity, self.case.quantities) if one.mean is not None)
        bars += [(one.parts["solver"], one.parts["inputs"], one.mean) for one in found]
        return any(noise > _HARMLESS_NOISE * spread + _NOISE_FLOOR * abs(size) for noise, spread, size in bars)

    def values(self, name: str) -> ndarray:
        return np.array([run[name].mean for run in self.runs], dtype=float)

    def quantity(self, name: str) -> Quantity:
        """Return a quantity with its numerical parts, a rough mean, and a rough part for the inputs."""
        for draw, run in zip(self.draws, self.runs, strict=True):
            if run[name].mean is None:
                return Quantity(None, cause=f"with {as_given(self.case, draw)}, {run[name].cause}")
        values = self.values(name)
        mean = values[0] + self.weights @ (values - values[0])
        squares = {part: [run[name].parts[part] ** 2 for run in self.runs] for part in self.field.parts}
        squares["inputs"] = list((values - mean) ** 2)
        return Quantity(
            float(mean), {part: float(np.sqrt(self.weights @ of_runs)) for part, of_runs in squares.items()}
        )


def check_count(inputs: Inputs, max_runs: int) -> int:
    return max(int(np.clip(1 << max_runs.bit_length() - 2, 2, _FIRST_CHECKS)), inputs.fewest_draws)


def spread_draws(inputs: Inputs, count: int, seed: tuple[int, ...]) -> tuple[list[Draw], ndarray]:
    """Return draws and their weights, which add up to one."""
    scores, weights = inputs.scores(count, seed, inflation=2)
    return inputs.draws(scores, seed), weights / weights.sum()


def measure(ensemble: Ensemble, round_number: int) -> NumericalError:
    """Measure the numerical error over the inputs. The runs are doubled while a few make up most of a bar."""
    plan, space = ensemble.model.case.propagation, ensemble.space
    # Before readings, the bars are only those of the prior, and the fit measures its own.
    most = _CHECKS_OF_PRIOR if ensemble.model.case.measurements else _MOST_CHECKS
    is_dear = ensemble.model.case.time is not None and len(ensemble.inputs.owners) <= _FEW_INPUTS
    count = check_count(ensemble.inputs, min(plan.max_runs, 2 * most, _FIRST_CHECKS if is_dear else plan.max_runs))
    checks: list[RunErrors] = []
    while True:
        draws, weights = spread_draws(ensemble.inputs, count, (plan.seed, 0, round_number))
        checks += [check for _, check in sorted(ensemble.checked(draws[len(checks) :]), key=lambda pair: pair[0])]
        if 2 * count > min(most, plan.max_runs // 2) or _is_steady(space, checks, weights):
            break
        count *= 2
    parts = {name: _averaged(space, name, [check.parts[name] for check in checks], weights) for name in checks[0].parts}
    values = np.array([check.values for check in checks])
    field, spread = Field(space, weights @ values, parts), np.sqrt(weights @ (values - weights @ values) ** 2)
    goals = [name for name in checks[0].indicators if all(name in check.indicators for check in checks)]
    indicators = {name: weights @ [check.indicators[name] for check in checks] for name in goals}
    rms_spread = float(np.sqrt(np.average(space.mean_squares(spread), weights=space.measures)))
    return NumericalError(
        draws, weights, [check.quantities for check in checks], field, rms_spread, indicators, ensemble.model.case
    )


def _is_steady(space: Space, checks: list[RunErrors], weights: ndarray) -> bool:
    shares, bars = space.measures / space.measures.sum(), []
    for check in checks:
        of_field = sum(shares @ part.cell_variance for part in check.parts.values()) ** 0.5, np.abs(check.values).max()
        bars.append([of_field, *((quantity.std, quantity.mean) for quantity in check.quantities.values())])
    stds, sizes = np.array(bars, dtype=float).T
    values = np.array([check.values for check in checks])
    spreads = np.array([np.sqrt(shares @ space.mean_squares(values.std(axis=0))), *sizes[1:].std(axis=1)])
    is_judged = np.array([name in checks[0].indicators for name in (None, *checks[0].quantities)])
    # Rounding error is erratic, and matters to nobody. Nor does a bar that is lost beside the spread.
    least = np.maximum(1e-8 * np.abs(sizes).max(axis=1), _NEGLIGIBLE * spreads * ~is_judged)
    squares = stds[stds.max(axis=1) > least] ** 2
    means = squares @ weights
    return bool((np.linalg.norm((squares - means[:, None]) * weights, axis=1) <= _STEADY * means).all())


def _averaged(space: Space, name: str, parts: list[PartAtNodes], weights: ndarray) -> Part:
    errors = np.array([weight**0.5 * part.error for weight, part in zip(weights, parts, strict=True)])
    directions = np.linalg.eigh(errors @ errors.T)[1][:, -_MODES:]
    variance = weights @ [part.variance for part in parts]
    cells = weights @ [part.cell_variance for part in parts]
    return RicherPart(space, space_for(name, space), errors.T @ directions, variance, cells)
