"""A fitted expansion, and the statistics that its coefficients give."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from pfem.base.parallel import thread_map
from pfem.chaos._terms import design_matrix
from pfem.chaos._variable import Variable
from pfem.errors import InputError

_POINTS_AT_ONCE = 4096
_NUMBERS_AT_ONCE = 2**21


class SobolIndices(NamedTuple):
    """Each output's share of variance that is due to an input alone, and with all its interactions."""

    first: np.ndarray
    total: np.ndarray


class CoefficientFit(Protocol):
    """How the outputs of the runs become coefficients."""

    @property
    def method(self) -> str: ...

    @property
    def terms(self) -> np.ndarray: ...

    @property
    def weights(self) -> np.ndarray:
        """The weight of each run, as a sample of the inputs."""

    @property
    def mean_weights(self) -> np.ndarray:
        """The weight of each run in the fitted mean."""

    def apply(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit values (runs, outputs). Return the coefficients, and the rows `error`, `mean_error` and `std_error`."""


@dataclass(frozen=True, eq=False)
class Expansion:
    """f ≈ Σₜ coefficients[t] Πᵢ pᵢ(terms[t, i]), with orthonormal pᵢ and the constant term first.

    Statistics have the shape of what f returns. `error` is the root mean square of f less the expansion. `mean_error`
    and `std_error` are the standard errors of `mean` and `std`, and `settled` says that they are 0.1% of the spread.

    >>> from scipy import stats
    >>> from pfem.chaos import expand
    >>> found = expand(lambda a, b: 3 * a + 4 * b, {"a": stats.norm(), "b": stats.norm()})
    >>> float(found.sobol["a"].first.round(6)), found(a=[0, 1], b=1).round(6).tolist()
    (0.36, [4.0, 7.0])
    >>> found.percentiles([2.5, 97.5]).round(1).tolist(), found.sample(100, rng=0).shape
    ([-9.8, 9.8], (100,))
    """

    variables: Sequence[Variable] = field(repr=False)
    fit: CoefficientFit = field(repr=False)
    coefficients: np.ndarray = field(repr=False)
    error: np.ndarray = field(repr=False)
    mean_error: np.ndarray = field(repr=False)
    std_error: np.ndarray = field(repr=False)
    runs: int
    settled: bool = False

    @classmethod
    def of(
        cls,
        variables: Sequence[Variable],
        fit: CoefficientFit,
        outputs: Sequence[np.ndarray] | np.ndarray,
        shape: tuple[int, ...],
    ) -> "Expansion":
        """Fit the expansion to the flat outputs of all runs."""
        coefficients, errors = np.empty((len(fit.terms), outputs[0].size)), np.empty((3, outputs[0].size))
        for part, block in _in_blocks(outputs):
            coefficients[:, part], errors[:, part] = fit.apply(block)
        coefficients[0] += outputs[0]
        error, mean_error, std_error = (row.reshape(shape) for row in errors)
        return cls(variables, fit, coefficients, error, mean_error, std_error, len(outputs))

    def refit(self, outputs: ArrayLike) -> "Expansion":
        """Return the expansion, in the same terms, of other `outputs` (runs, ...) of the same runs."""
        values = np.asarray(outputs, dtype=float)
        if values.shape[:1] != (self.runs,):
            raise InputError(f"outputs has shape {values.shape}. Give one row for each of the {self.runs} runs.")
        return self.of(self.variables, self.fit, values.reshape(self.runs, -1), values.shape[1:])

    @property
    def method(self) -> str:
        return self.fit.method

    @property
    def terms(self) -> np.ndarray:
        return self.fit.terms

    @property
    def order(self) -> int:
        """The highest degree in any one input."""
        return int(self.terms.max())

    @property
    def mean(self) -> np.ndarray:
        return self.coefficients[0].reshape(self.error.shape)

    @cached_property
    def variance(self) -> np.ndarray:
        return self._squares(self.terms.sum(axis=1) > 0)

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.variance)

    @cached_property
    def sobol(self) -> dict[str, SobolIndices]:
        """The Sobol indices by input. Those of an output that does not vary are zero."""
        present = self.terms > 0
        alone = present.sum(axis=1) == 1
        whole = np.where(self.variance > (1e-14 * self.mean) ** 2, self.variance, np.inf)
        return {
            variable.name: SobolIndices(self._squares(has & alone) / whole, self._squares(has) / whole)
            for variable, has in zip(self.variables, present.T, strict=True)
        }

    def __call__(self, /, **inputs: ArrayLike) -> np.ndarray:
        """Evaluate the expansion at these inputs. Arrays broadcast, and their shape comes before that of the output."""
        points = self._points(inputs)
        return self._at(points.reshape(-1, len(self.variables))).reshape(points.shape[:-1] + self.error.shape)

    def error_growth(self, /, **inputs: ArrayLike) -> np.ndarray:
        """Return how many times `error` it may be off by at these inputs: the root mean square of its terms."""
        points = self._points(inputs)
        batches = np.array_split(points.reshape(-1, len(self.variables)), points[..., 0].size // _POINTS_AT_ONCE + 1)
        squares = [(design_matrix(self.variables, self.terms, batch) ** 2).mean(axis=1) for batch in batches]
        return np.sqrt(np.concatenate(squares)).reshape(points.shape[:-1])

    def _points(self, inputs: Mapping[str, ArrayLike]) -> np.ndarray:
        names = [variable.name for variable in self.variables]
        if set(inputs) != set(names):
            raise InputError(f"Give exactly the inputs {', '.join(names)}, not {', '.join(inputs) or 'none'}.")
        return np.stack(np.broadcast_arrays(*(np.asarray(inputs[name], dtype=float) for name in names)), axis=-1)

    def sample(self, size: int, rng: np.random.Generator | int | None = None) -> np.ndarray:
        """Evaluate it at `size` random draws of the inputs, as (size, ...). `rng` is a generator or a seed."""
        scores = np.random.default_rng(rng).standard_normal((len(self.variables), size))
        columns = [variable.at_score(row) for variable, row in zip(self.variables, scores, strict=True)]
        return self._at(np.column_stack(columns)).reshape(size, *self.error.shape)

    def percentiles(self, levels: Sequence[float], draws: int = 2**14) -> np.ndarray:
        """Return each output's percentiles (levels, ...) at `levels` (0 to 100), from evenly spread `draws`."""
        from scipy.stats import qmc

        if not all(0 <= level <= 100 for level in levels):
            raise InputError(f"levels must lie between 0 and 100, not {list(levels)}.")
        uniform = qmc.Sobol(len(self.variables), rng=0).random_base2((draws - 1).bit_length())
        scores = ndtri(uniform + 2.0**-31).T
        points = np.column_stack([variable.at_score(row) for variable, row in zip(self.variables, scores, strict=True)])
        design, width = design_matrix(self.variables, self.terms, points), _NUMBERS_AT_ONCE // len(points) + 1
        ranks = (np.asarray(levels) / 100 * len(points) - 0.5).clip(0, len(points) - 1)
        below, above = np.floor(ranks).astype(int), np.ceil(ranks).astype(int)

        def of_outputs(first: int) -> np.ndarray:
            # A whole sort is several times quicker than the partitions of `np.percentile`.
            values = np.sort(self.coefficients[:, first : first + width].T @ design.T)
            return values[:, below] + (ranks - below) * (values[:, above] - values[:, below])

        found = np.concatenate(thread_map(of_outputs, range(0, self.error.size, width)))
        return found.T.reshape(len(levels), *self.error.shape)

    def _at(self, points: np.ndarray) -> np.ndarray:
        values = np.empty((len(points), self.error.size))
        for first in range(0, len(points), _POINTS_AT_ONCE):
            part = slice(first, first + _POINTS_AT_ONCE)
            np.matmul(design_matrix(self.variables, self.terms, points[part]), self.coefficients, out=values[part])
        return values

    def _squares(self, chosen: np.ndarray) -> np.ndarray:
        total = np.zeros(self.error.size)
        for term in np.flatnonzero(chosen):
            total += self.coefficients[term] ** 2
        return total.reshape(self.error.shape)


def _in_blocks(outputs: Sequence[np.ndarray] | np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the outputs less the first run's, a few columns at a time. One that does not vary is exactly zero."""
    width = _NUMBERS_AT_ONCE // len(outputs) + 1
    for first in range(0, outputs[0].size, width):
        part = slice(first, first + width)
        block = np.array([output[part] for output in outputs])
        yield part, block - block[0]
