"""Coefficients that must be positive. Those that use x, y or z can be checked only on the mesh."""

from collections.abc import Sequence

import numpy as np

from pfem.base.expressions.distributions import Distribution
from pfem.base.expressions.scope import Scope
from pfem.base.expressions.syntax import Expression, Formula
from pfem.case.entry import Entry

_ONE_IN_A_MILLION = 4.753424  # standard deviations of a normal
_RADII = np.linspace(0, _ONE_IN_A_MILLION, 17)[1:]

Matrix = Sequence[Sequence[Expression]]


def read_conductivity(entry: Entry) -> Formula:
    conductivity = _read_tensor(entry) if isinstance(entry.value, list) else entry.coefficient()
    _check_conductivity(conductivity, entry)
    return conductivity


def _read_tensor(entry: Entry) -> Formula:
    dimension = entry.context.dimension
    form = f"a number, a list with one entry for each axis{f' ({dimension})' if dimension else ''}, or a square matrix"
    rows = entry.items(form, dimension or 1, dimension or 3)
    if not any(isinstance(row.value, list) for row in rows):
        return tuple(row.coefficient() for row in rows)
    size = len(rows)
    return tuple(tuple(item.coefficient() for item in row.items(f"a row of {size}", size, size)) for row in rows)


def _check_conductivity(conductivity: Formula, entry: Entry) -> None:
    rows = conductivity if isinstance(conductivity, tuple) else (conductivity,)
    diagonal = [row for row in rows if isinstance(row, Expression)]
    matrices: list[Matrix] = [[[item]] for item in diagonal] or [[row for row in rows if isinstance(row, tuple)]]
    for matrix in matrices:
        if not all(entry.is_one_number(item) for row in matrix for item in row):
            continue
        values = np.array([[entry.scope.evaluate(item) for item in row] for row in matrix])
        if np.abs(values - values.T).max() > 1e-9 * np.abs(values).max():
            entry.expected("a symmetric matrix")
        if (least := np.linalg.eigvalsh(values)[0]) <= 0:
            if len(matrix) > 1:
                entry.fail(f"must be positive definite, but has the eigenvalue {least:g}. Check its entries.")
            entry.fail(f"must be greater than 0, but is {least:g}. For no conduction, leave the part out of the mesh.")
        _check_tails(matrix, entry)


def check_exchange(coefficient: Expression, entry: Entry, may_be_zero: bool) -> None:
    """Check the sign of `h` or `resistance`."""
    if not entry.is_one_number(coefficient):
        return
    value = float(entry.scope.evaluate(coefficient))
    if value < 0:
        entry.fail(f"is {value:g}, but cannot be negative. Give its size: ambient sets the direction of the flow.")
    if value == 0 and not may_be_zero:
        entry.fail("must be greater than 0. For a surface held at the ambient value, use `value` instead.")
    _check_tails([[coefficient]], entry)


def _check_tails(matrix: Matrix, entry: Entry) -> None:
    """Search the inputs' standard normal space along each axis, then along the steepest descent.

    That is exact for a monotone function of one input, and the first-order reliability estimate for several.
    """
    scope = entry.scope
    used = {name for row in matrix for item in row for name in scope.depends_on(item)}
    inputs = {name: given for name in sorted(used) if isinstance(given := scope.parameters[name], Distribution)}
    if not inputs:
        return

    def least_along(directions: np.ndarray) -> np.ndarray:
        scores = directions.T[:, :, None] * _RADII
        values = {name: inputs[name].from_normal(z) for name, z in zip(inputs, scores, strict=True)}
        least = _least_eigenvalues(matrix, scope.with_values(values))
        if not (least >= 0).all():
            entry.fail(
                f"is negative or undefined with a probability over 1e-6, through {', '.join(inputs)}. "
                "Use a lognormal distribution, or bound the input with low and high."
            )
        return least

    axes = np.eye(len(inputs))
    descent = least_along(-axes)[:, 0] - least_along(axes)[:, 0]
    if descent.any():
        least_along(descent[None] / np.linalg.norm(descent))


def _least_eigenvalues(matrix: Matrix, scope: Scope) -> np.ndarray:
    entries = np.broadcast_arrays(*(scope.evaluate(item, finite=False) for row in matrix for item in row))
    stack = np.stack(entries, axis=-1).reshape(*entries[0].shape, len(matrix), len(matrix))
    defined = np.isfinite(stack).all(axis=(-2, -1))
    return np.where(defined, np.linalg.eigvalsh(np.where(np.isfinite(stack), stack, 0))[..., 0], np.nan)
