"""Projection on tensor grids of Gauss points. The error is the difference between two grids."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from pfem.chaos._expansion import Expansion
from pfem.chaos._runs import Runs
from pfem.chaos._variable import MAX_DEGREE, REACH, Variable
from pfem.errors import InputError

_NODE_COUNTS = (3, 4, 5, 6, 7, 9, 12, 16, 21, 28, MAX_DEGREE + 1)  # each grid is a third finer


class _Grid(NamedTuple):
    runs: slice
    terms: np.ndarray
    transforms: list[np.ndarray]  # for each input, from values at its nodes to coefficients

    def interpolant(self, values: np.ndarray) -> np.ndarray:
        block, nodes = values[self.runs], len(self.transforms[0])
        for axis, transform in enumerate(self.transforms):
            block = transform @ block.reshape(nodes**axis, nodes, -1)
        return block.reshape(len(self.terms), -1)


@dataclass(frozen=True, eq=False)
class _Projection:
    """The finer interpolant, cut to a total degree if one is given."""

    coarse: _Grid
    fine: _Grid
    order: int | None
    is_slow: bool = False
    method = "quadrature"

    @cached_property
    def _kept(self) -> np.ndarray:
        return self.fine.terms.sum(axis=1) <= (np.inf if self.order is None else self.order)

    @cached_property
    def terms(self) -> np.ndarray:
        return self.fine.terms[self._kept]

    @property
    def weights(self) -> np.ndarray:
        weights = reduce(np.kron, [transform[0] for transform in self.fine.transforms])
        return np.pad(weights, (self.fine.runs.start, 0))

    mean_weights = weights

    def apply(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        coarse, fine = self.coarse.interpolant(values), self.fine.interpolant(values)
        shared = (self.fine.terms <= self.coarse.terms.max()).all(axis=1)
        error = np.sqrt(_squares(fine[shared] - coarse) + _squares(fine[~(shared & self._kept)]))
        if self.is_slow:
            error = np.maximum(error, _slow_tail(self.fine.terms, fine))
        coefficients = fine[self._kept]
        std = np.sqrt(_squares(coefficients[1:]))
        # Two grids can agree by chance. A Gauss rule has twice the degree of its interpolant, hence a square.
        implied = error**2 / np.maximum(2 * np.hypot(std, error), np.finfo(float).tiny)
        changes = np.abs([fine[0] - coarse[0], std - np.sqrt(_squares(coarse[1:]))])
        return coefficients, np.array([error, *np.maximum(changes, implied)])


def grid_runs(inputs: int, nodes: int) -> int:
    """Return the cost of a grid and of the next smaller one, which checks it."""
    return nodes**inputs + (nodes - 1) ** inputs


def on_given_grid(variables: Sequence[Variable], runs: Runs, nodes: int, order: int | None) -> Expansion:
    needed = grid_runs(len(variables), nodes)
    if needed > runs.left:
        raise InputError(
            f"Quadrature of {len(variables)} inputs on {nodes} nodes each takes {needed} runs with its check, and "
            f"max_runs leaves {runs.left}. Raise max_runs, lower the order, or use the method 'regression'."
        )
    coarse, fine = _run_grids(variables, runs, [nodes - 1, nodes])
    return _compared(variables, runs, coarse, fine, order)


def until_settled(variables: Sequence[Variable], runs: Runs) -> Expansion:
    inputs = len(variables)
    if grid_runs(inputs, 4) > runs.left:
        return on_given_grid(variables, runs, 3 if grid_runs(inputs, 3) <= runs.left else 2, None)
    coarse, fine = _run_grids(variables, runs, _NODE_COUNTS[:2])
    normals = [variable for variable in variables if variable.is_normal]
    expansion = _compared(variables, runs, coarse, fine, None)
    for nodes in _NODE_COUNTS[2:]:
        too_far = any(variable.gauss(nodes)[0][0] < variable.at_score(np.array(-REACH)) for variable in normals)
        if expansion.settled or nodes**inputs > runs.left or too_far:
            break
        coarse, (fine,) = fine, _run_grids(variables, runs, [nodes])
        expansion = _compared(variables, runs, coarse, fine, None)
    return expansion


def _run_grids(variables: Sequence[Variable], runs: Runs, node_counts: Sequence[int]) -> list[_Grid]:
    """Run these grids as one batch."""
    inputs, first = len(variables), runs.count
    grids, points = [], []
    for nodes in node_counts:
        places, transforms = zip(*(variable.gauss(nodes) for variable in variables), strict=True)
        terms = np.indices((nodes,) * inputs).reshape(inputs, -1).T
        points.append(np.column_stack([values[column] for values, column in zip(places, terms.T, strict=True)]))
        grids.append(_Grid(slice(first, first + len(terms)), terms, list(transforms)))
        first += len(terms)
    runs.at(np.vstack(points))
    return grids


def _compared(variables: Sequence[Variable], runs: Runs, coarse: _Grid, fine: _Grid, order: int | None) -> Expansion:
    expansion = runs.expansion(variables, _Projection(coarse, fine, order))
    if expansion.settled or fine.terms.max() < 5:
        return expansion
    return runs.expansion(variables, _Projection(coarse, fine, order, is_slow=True))


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("tj,tj->j", rows, rows)


def _slow_tail(terms: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return the size of the terms past the grid, if each doubling of the degree shrinks them as the last did.

    Where a function has a jump or a kink, two grids agree far better with each other than with the function.
    """
    degrees = terms.max(axis=1)
    nodes = degrees.max() + 1
    bands = (degrees >= nodes // 4) & (degrees < nodes // 2), degrees >= nodes // 2
    lower, upper = (_squares(coefficients[band]) for band in bands)
    rate = np.minimum(upper / np.where(lower > 0, lower, 1), 0.75)
    return np.sqrt(upper * rate / (1 - rate))
