"""The data of a problem: an expression for each region, and its values on a mesh."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.expressions import Expression, Scope
from pfem.expressions.syntax import Call, Formula
from pfem.mesh.geometry import CellPoints
from pfem.mesh.mesh import Mesh

_ASYMMETRY = 1e-9  # of a tensor's largest entry: what rounding in the user's own formulas may leave


@dataclass(frozen=True)
class Sign:
    """What a coefficient's values must be."""

    allows_zero: bool
    demand: str


POSITIVE, NOT_NEGATIVE = Sign(False, "positive"), Sign(True, "zero or positive")


@dataclass(frozen=True)
class Coefficient:
    """A datum that is `default`, except in the regions that have a formula of their own. None stands for zero.

    >>> k = Coefficient(Expression("1"), (("steel", Expression("50 + x")),), POSITIVE)
    >>> [expression.text for expression in expressions_in(k.formulas)]
    ['1', '50 + x']
    """

    default: Formula | None
    regions: tuple[tuple[str, Formula], ...] = ()
    sign: Sign | None = None

    @property
    def formulas(self) -> tuple[Formula | None, ...]:
        return (self.default, *(formula for _, formula in self.regions))

    def overlaid(self, where: Expression, formula: Formula) -> "Coefficient":
        """With another formula wherever a condition holds, which is tested at each point and not for each cell."""
        regions = tuple((name, _chosen(where, formula, under)) for name, under in self.regions)
        return Coefficient(_chosen(where, formula, self.default), regions, self.sign)


def expressions_in(formula: Any) -> Iterator[Expression]:
    """In a formula, or in any nesting of formulas and None."""
    if isinstance(formula, Expression):
        yield formula
    elif formula is not None:
        for part in formula:
            yield from expressions_in(part)


def _chosen(where: Expression, over: Any, under: Any) -> Any:
    under = Expression("0") if under is None else under
    if isinstance(over, Expression) and isinstance(under, Expression):
        return Expression.of_steps((*where.steps, *over.steps, *under.steps, Call("where", 3)), over.key)
    size = max(len(formula) for formula in (over, under) if isinstance(formula, tuple))

    def item(formula: Any, i: int, j: int) -> Expression:
        if np.ndim(formula) == 2:
            return formula[i][j]
        diagonal = formula[i] if isinstance(formula, tuple) else formula
        return diagonal if i == j else Expression("0", diagonal.key)

    return tuple(tuple(_chosen(where, item(over, i, j), item(under, i, j)) for j in range(size)) for i in range(size))


class CoefficientOnMesh:
    """`choices` gives each cell's place in the coefficient's `formulas`, and `used` the places that some cell has."""

    def __init__(self, coefficient: Coefficient, mesh: Mesh, scope: Scope, curved: frozenset[Expression]) -> None:
        """The mesh is cut along the jumps of the `curved` expressions, but only roughly."""
        self.formulas, self.sign, self.scope, self.curved = coefficient.formulas, coefficient.sign, scope, curved
        self.choices, self.used = np.broadcast_to(np.int32(0), mesh.n_cells), [0]
        if coefficient.regions:
            self.choices = self.choices.copy()
            for number, (name, _) in enumerate(coefficient.regions, 1):
                self.choices[mesh.regions[name]] = number
            self.used = np.flatnonzero(np.bincount(self.choices)).tolist()
        self.expressions = list(expressions_in(self.formulas[number] for number in self.used))
        self.varies = any(map(scope.varies, self.expressions))
        self.is_tensor = any(isinstance(self.formulas[number], tuple) for number in self.used)

    @property
    def is_zero(self) -> bool:
        return not self.varies and not any(self.scope.evaluate(expression) for expression in self.expressions)

    def at(self, points: CellPoints) -> ndarray:
        """Scalars (q, cells), or tensors (dim, dim, q, cells) in the mesh's axes. q = 1 unless they vary in cells."""
        dim, choices = points.mesh.dim, self.choices[points.cells]
        result = np.zeros((*(dim, dim) * self.is_tensor, len(points.local) if self.varies else 1, len(choices)))
        present = self.used if len(self.used) == 1 else np.flatnonzero(np.bincount(choices))
        for number in present:
            formula, places = self.formulas[number], slice(None) if len(present) == 1 else choices == number
            if isinstance(formula, Expression):
                values = self._scalars(formula, points, places)
                self._check(values, points, places, formula.key)
                result[..., places] = np.multiply.outer(np.eye(dim), values) if self.is_tensor else values
            elif formula is not None:
                result[..., places] = self._tensors(formula, points, places)
        return result

    def _scalars(self, expression: Expression, points: CellPoints, places: ndarray | slice) -> ndarray:
        mesh = points.mesh
        if not self.scope.varies(expression):
            return self.scope.evaluate(expression).reshape(1, 1)
        if expression in self.curved:
            # Each cell lies wholly on its centre's side of a curved jump, as it does of a region's edge.
            with_centre = CellPoints(mesh, points.cells[places], np.concatenate([mesh.kind.centre[None], points.local]))
            values = self.scope.evaluate(
                expression, mesh.to_world(with_centre.coordinates.T).T, finite=False, as_first=True
            )
            if np.isfinite(values).all():
                return values[1:]
        return self.scope.evaluate(expression, mesh.to_world(points.coordinates[..., places].T).T)

    def _tensors(self, formula: tuple, points: CellPoints, places: ndarray | slice) -> ndarray:
        mesh, parts, size = points.mesh, list(expressions_in(formula)), len(formula)
        key = parts[0].key.rstrip(".0123456789")
        if size != mesh.dim and not (size == 3 and mesh.frame):
            raise InputError(f"{key}: has {size} rows, but the mesh is {mesh.dim}D. Give it {mesh.dim}, or one number.")
        values = np.array(np.broadcast_arrays(*(self._scalars(part, points, places) for part in parts)))
        if len(parts) == size:
            tensor = np.eye(size)[:, :, None, None] * values
        else:
            tensor = values.reshape(size, size, *values.shape[1:])
        if not np.allclose(tensor, tensor.swapaxes(0, 1), rtol=0, atol=_ASYMMETRY * np.abs(tensor).max()):
            raise InputError(f"{key}: is not symmetric. Give row i, column j the same value as row j, column i.")
        if mesh.frame and size != mesh.dim:
            tensor = np.einsum("ai,ij...,bj->ab...", mesh.frame.axes, tensor, mesh.frame.axes)
        self._check(np.linalg.eigvalsh(tensor.T)[..., 0].T, points, places, f"{key} (its least eigenvalue)")
        return tensor

    def _check(self, values: ndarray, points: CellPoints, places: ndarray | slice, key: str) -> None:
        if self.sign is None or (holds := values >= 0 if self.sign.allows_zero else values > 0).all():
            return
        q, cell = np.argwhere(~holds)[0]
        place = f" at {points.mesh.place(points.coordinates[..., places][:, q, cell])}" if holds.size > 1 else ""
        raise InputError(
            f"{key}: is {values[q, cell]:.4g}{place}, but must be {self.sign.demand}. Check its sign and formula."
        )


def conduct(conductivity: ndarray, vectors: ndarray) -> ndarray:
    """k times vectors (dim, q, cells)."""
    is_scalar = conductivity.ndim < vectors.ndim
    return conductivity * vectors if is_scalar else np.einsum("ij...,j...->i...", conductivity, vectors)
