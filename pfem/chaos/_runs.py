"""Runs of the user's function: their budget, their checked outputs, and the outputs that are watched."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from pfem.chaos._expansion import CoefficientFit, Expansion
from pfem.chaos._variable import Variable
from pfem.errors import InputError

Evaluate = Callable[[list[dict[str, float]]], Sequence[ArrayLike] | np.ndarray]
OutputGroup = int | slice | Sequence[int] | np.ndarray  # indices into the flattened output
_MOMENT_RTOL = 1e-3  # of the spread: the error allowed in the mean and the standard deviation
_FITTED = 0.03  # of the spread: the error allowed in the fit, which percentiles inherit
_NOISE = 1e-10  # of the mean: a smaller error is rounding
_WATCHED_SINGLY = 64  # more outputs are taken for a field


class Runs:
    def __init__(
        self,
        evaluate: Evaluate,
        names: Sequence[str],
        budget: int,
        watch: Sequence[OutputGroup] | None,
        confirm: Callable[[Expansion], bool] | None = None,
    ) -> None:
        self._confirm = confirm
        self._evaluate, self._names, self._budget, self._watch = evaluate, names, budget, watch
        self.outputs: list[np.ndarray] = []
        self.shape: tuple[int, ...] = ()

    @property
    def count(self) -> int:
        return len(self.outputs)

    @property
    def left(self) -> int:
        return self._budget - self.count

    def at(self, points: np.ndarray) -> list[np.ndarray]:
        """Return the flat outputs at points of shape (count, inputs), from one batch."""
        batch = [dict(zip(self._names, point, strict=True)) for point in points.tolist()]
        first = self.count
        for output, inputs in zip(self._evaluate(batch), batch, strict=False):
            self.outputs.append(self._checked(output, inputs))
        outputs = self.outputs[first:]
        if len(outputs) != len(batch):
            raise InputError(f"evaluate returned {len(outputs)} outputs for {len(batch)} inputs. Return one for each.")
        return outputs

    @cached_property
    def groups(self) -> list[np.ndarray]:
        """Indices of outputs that are judged together. A few outputs may differ in units, and many are a field."""
        every = np.arange(np.prod(self.shape, dtype=int))
        if self._watch is None:
            return list(every[:, None]) if every.size <= _WATCHED_SINGLY else [every]
        try:
            groups = [every[group if isinstance(group, slice) else np.atleast_1d(group)] for group in self._watch]
        except IndexError:
            groups = []
        if not groups or not all(group.size for group in groups):
            raise InputError(f"watch must be a list of groups of indices below {every.size}, none of them empty.")
        return groups

    def expansion(self, variables: Sequence[Variable], fit: CoefficientFit) -> Expansion:
        """Return the expansion, settled if each group fits well and has its moments within 0.1% of its spread."""
        found = Expansion.of(variables, fit, self.outputs, self.shape)
        moment_error = np.maximum(found.mean_error, found.std_error).ravel()
        for group in self.groups:
            spread = np.sqrt(found.variance.ravel()[group].sum())
            noise = _NOISE * np.linalg.norm(found.coefficients[0, group])
            if np.linalg.norm(moment_error[group]) > _MOMENT_RTOL * spread + noise:
                return found
            if np.linalg.norm(found.error.ravel()[group]) > _FITTED * spread + noise:
                return found
        return replace(found, settled=self._confirm is None or self._confirm(found))

    def _checked(self, output: ArrayLike, inputs: dict[str, float]) -> np.ndarray:
        values = np.asarray(output)
        if values.dtype.kind not in "fiub" or values.size == 0 or not np.isfinite(values).all():
            raise InputError(f"The function gave no finite real numbers at {inputs}. Narrow the inputs, or mend it.")
        if self.count and values.shape != self.shape:
            raise InputError(f"The function gave shape {values.shape} at {inputs}. It must stay {self.shape}.")
        self.shape = values.shape
        return values.astype(float, copy=False).ravel()
