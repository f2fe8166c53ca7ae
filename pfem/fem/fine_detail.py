"""Data with more detail than the mesh can be cut along: fine rasters, and Python functions, which have no bounds.

Each cell is sampled densely. Where a quadratic follows the samples, quadrature can be trusted, and the datum is used as
it is. Elsewhere the cell takes what the samples come to. For a conductivity that is their arithmetic mean in the
solution and their harmonic mean in the reference. The true answer lies between the two, however the detail is laid out.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.syntax import COORDINATES
from pfem.base.expressions.tables import LookupTable
from pfem.base.parallel import thread_map
from pfem.mesh.cells import CellType
from pfem.mesh.geometry import CHUNK_NUMBERS, CellPoints

UNRESOLVED = "<unresolved>"  # the cell array of a reference: 1 where a feature is still thinner than the cells
_MOST_IN_A_CELL = 2**15
_SAMPLES_IN_A_SIDE = 128
_NEAR_VERTEX = 1e-4  # of the way to the centre. A straight jump that only clips a cell still parts one of these off
_ROUNDING = 1e-6  # of the values, which may be single precision
_GENERATORS = {1: 1.618033988749895, 2: 1.324717957244746, 3: 1.220744084605759}  # the roots of g^(dim + 1) = g + 1


def needs_sampling(scope: Scope, expression: Expression) -> bool:
    return scope.has_fine_detail(expression) and _is_pointwise(scope, expression)


def can_sample(scope: Scope, expression: Expression) -> bool:
    return scope.varies(expression) and _is_pointwise(scope, expression)


def _is_pointwise(scope: Scope, expression: Expression) -> bool:
    """Return whether it uses no value that is held for some points alone, as the solution is."""
    names = scope.depends_on(expression)
    return bool(names) and not any(np.ndim(scope.values.get(name, 0)) for name in names if name not in COORDINATES)  # type: ignore[arg-type]


class Pattern(NamedTuple):
    local: ndarray  # (q, dim), spread evenly over the reference cell
    shapes: ndarray  # (q, nodes) of degree 2
    fit: ndarray  # (nodes, q), by least squares


def spread_points(kind: CellType, count: int, start: float = 0.5) -> ndarray:
    """Return points (count, dim) that fill the reference cell evenly."""
    steps = _GENERATORS[kind.dim] ** -np.arange(1.0, kind.dim + 1)
    local = (start + np.arange(1, count + 1)[:, None] * steps) % 1
    return np.diff(np.sort(local, axis=1), axis=1, prepend=0) if kind.is_simplex else local


@cache
def _pattern(kind: CellType, count: int, start: float, with_vertices: bool) -> Pattern:
    local = spread_points(kind, count, start)
    if with_vertices:
        local = np.concatenate([local, kind.vertices + _NEAR_VERTEX * (kind.centre - kind.vertices)])
    shapes = kind.shape(2, local)
    return Pattern(local, shapes, np.linalg.solve(shapes.T @ shapes, shapes.T))


def sample_count(scope: Scope, expression: Expression) -> int:
    """Return how many samples the whole of a datum is worth."""
    entries = max((one.values.size for one in scope.functions(expression) if isinstance(one, LookupTable)), default=0)
    return int(np.clip(tuning.SAMPLES_PER_ENTRY * entries, tuning.FEWEST_SAMPLES, tuning.MOST_SAMPLES))


def batches(
    kind: CellType, wanted: ndarray, is_reference: bool, with_vertices: bool
) -> Iterator[tuple[ndarray, Pattern]]:
    """Yield places in `wanted`, which is the number of samples for each cell, and the points for them.

    The reference has points of its own, so that the luck of the sampling shows in its distance from the solution.
    """
    fewest = tuning.FEWEST_CELL_SAMPLES[kind.dim] * (1 if kind.is_simplex else 2)
    counts = 2 ** np.rint(np.log2(wanted.clip(fewest, _MOST_IN_A_CELL))).astype(int)
    for count in np.unique(counts).tolist():
        places, size = np.flatnonzero(counts == count), max(CHUNK_NUMBERS // 2 // count, 1)
        pattern = _pattern(kind, count, 0.137 if is_reference else 0.5, with_vertices)
        yield from ((places[first : first + size], pattern) for first in range(0, len(places), size))


def misfit(values: ndarray, pattern: Pattern) -> tuple[ndarray, ndarray, ndarray]:
    """Fit a quadratic to samples (q, cells). Return its node values, what it leaves, and which cells are smooth."""
    middle = values.mean(axis=0)
    gaps = values - middle
    nodal = pattern.fit @ gaps
    left = gaps - pattern.shapes @ nodal
    missed, spread = np.einsum("qn,qn->n", left, left), np.einsum("qn,qn->n", gaps, gaps)
    return nodal + middle, left, missed <= tuning.SMOOTH_MISFIT**2 * spread + len(values) * (_ROUNDING * middle) ** 2


@dataclass(frozen=True, eq=False)
class Averages:
    """What stands for a datum in the cells where it is not smooth."""

    kind: CellType
    rows: ndarray  # for each cell, its column in the others, or -1
    nodal: ndarray  # (nodes, rough cells): a quadratic
    signs: ndarray  # ±1 where the quadratic is the logarithm of the datum's size, and 0 where it is the datum
    left_out: ndarray  # (2, rough cells): the variance of what that quadratic misses, in its longest waves and in all
    reaches: ndarray  # (2, rough cells): the furthest that a sample's logarithm lies below the average's, and above

    @classmethod
    def of(
        cls,
        kind: CellType,
        wanted: ndarray,
        sample: Callable[[ndarray, ndarray], ndarray],
        is_divisor: bool,
        is_load: bool,
        is_reference: bool,
    ) -> "Averages":
        """Average `sample(cells, local)`, which gives (q, cells), over each cell that has any `wanted` samples.

        A datum that is no load keeps its sign.
        """
        members = np.flatnonzero(wanted)

        def average(batch: tuple[ndarray, Pattern]) -> tuple[ndarray, ...]:
            cells, pattern = members[batch[0]], batch[1]
            values = np.broadcast_to(sample(cells, pattern.local), (len(pattern.local), len(cells)))
            signs = np.zeros(len(cells)) if is_load else (values.min(axis=0) > 0) - 1.0 * (values.max(axis=0) < 0)
            scaled = np.log(np.abs(values), out=values.copy(), where=signs != 0)
            nodal, left, is_smooth = misfit(scaled, pattern)
            left_out, reaches = np.zeros((2, 2, len(cells)))
            if not is_load:
                missed, whole = np.einsum("qn,qn->n", left, left) / len(left), scaled.var(axis=0)
                is_flat = (missed > tuning.ROUGH_LOG_MISFIT**2) | (signs == 0)
                level, fitted = scaled.mean(axis=0), whole - missed
                left_out[:] = np.where(
                    is_flat, [fitted, whole], [tuning.SHORT_WAVE_WEIGHT * np.minimum(fitted, missed), missed]
                )
                nodal, left = np.where(is_flat, level, nodal), np.where(is_flat, scaled - level, left)
                # The spread of a few distinct materials is far less than that of a lognormal of the same variance.
                logs = left * np.abs(signs)
                left_out[1] = np.where(signs, np.maximum(_log_variance(logs), _log_variance(-logs)), left_out[1])
                power = -1 if is_divisor and is_reference else 1
                shift = power * np.log(np.exp(power * logs).mean(axis=0))
                nodal, reaches = nodal + shift, np.array([shift - logs.min(axis=0), logs.max(axis=0) - shift])
            return tuple(array[..., ~is_smooth] for array in (cells, nodal, signs, left_out, reaches))

        found = thread_map(average, batches(kind, wanted[members], is_reference, is_reference or is_divisor))
        found = found or [(members, np.empty((len(kind.nodes(2)), 0)), np.empty(0), *np.empty((2, 2, 0)))]
        cells, nodal, signs, left_out, reaches = (np.concatenate(one, axis=-1) for one in zip(*found, strict=True))
        rows = np.full(len(wanted), -1, dtype=np.int32)
        rows[cells] = np.arange(len(cells))
        return cls(kind, rows, nodal, signs, left_out.clip(min=0), reaches)

    def at(self, points: CellPoints) -> ndarray:
        """Return the values (q, cells) in cells that are not smooth."""
        rows = self.rows[points.cells]
        values, signs = points.interpolate(2, self.nodal[:, rows]), self.signs[rows]
        return np.where(signs == 0, values, signs * np.exp(values * np.abs(signs)))


def side_averages(points: CellPoints, sample: Callable[[CellPoints], ndarray], is_reference: bool) -> ndarray:
    """Return a sheet's conductance (q, sides) at these points, or one of its two means in a side where it is rough."""
    kind, given = points.mesh.kind, sample(points)
    assert kind.facet_type is not None and points.facet is not None
    pattern = _pattern(kind.facet_type, _SAMPLES_IN_A_SIDE, 0.5, False)
    local = kind.facet_type.shape(1, pattern.local) @ kind.vertices[list(kind.facets[points.facet])]
    values = sample(CellPoints(points.mesh, points.cells, local, points.facet))
    with np.errstate(divide="ignore"):
        means = 1 / (1 / values).mean(axis=0) if is_reference else values.mean(axis=0)
    return np.where(misfit(values, pattern)[2] | (values < 0).any(axis=0), given, means)


def _log_variance(logs: ndarray) -> ndarray:
    """Return that of the lognormal whose spread is the same share of its mean as that of these samples (q, cells)."""
    values = np.exp(logs - logs.max(axis=0))
    return np.log1p(values.var(axis=0) / values.mean(axis=0) ** 2)


def sampling_error(by_cell: ndarray, dim: int) -> float:
    """Return the size of a sum of sampling errors. They are independent, but cells along a layer may share one."""
    size = float(np.linalg.norm(by_cell))
    count = 1 / np.sum((by_cell / size) ** 4) if size else 1
    return size * count ** ((dim - 1) / (2 * dim))
