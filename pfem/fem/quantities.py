"""Quantities as linear functionals of a finite element function."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.case.schema import QuantitySpec
from pfem.errors import InputError
from pfem.fem.boundary import side_quadrature
from pfem.fem.coefficients import Coefficient
from pfem.fem.extremes import highest_site
from pfem.fem.groups import find, find_either, not_empty
from pfem.fem.space import Space
from pfem.fem.system import Equations
from pfem.mesh.geometry import CellPoints, chunks, determinant_order, side_centres, side_shares
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.quadrature import cell_rule
from pfem.model.model import Model
from pfem.parallel import thread_map


@dataclass(frozen=True, eq=False)
class Functional:
    weights: ndarray
    constant: float = 0.0
    site: LocatedPoints | None = None  # where it is a value at a point
    lift: ndarray | None = None  # for a flow: minus the adjoint's values at the fixed nodes
    is_integral: bool = False  # or an average

    def __call__(self, values: ndarray) -> float:
        return float(self.weights @ values + self.constant)


def value_at(space: Space, site: LocatedPoints) -> Functional:
    return Functional(space.evaluation(site).toarray()[0], site=site)


def cell_integral(model: Model, space: Space, cells: ndarray, factor: Coefficient | None = None) -> ndarray:
    """The weights of ∫ factor · u."""
    mesh, weights = model.mesh, np.zeros(space.size)

    def terms(part: ndarray) -> tuple[ndarray, ndarray]:
        affine = mesh.affine[part[0]]
        order = space.degree + model.axisymmetric + (0 if affine else determinant_order(mesh))
        local, rule = cell_rule(mesh.kind, model.matrix_order(space.degree, affine) if factor else order)
        cell_points = CellPoints(mesh, part, local)
        density = (
            np.abs(cell_points.determinant) * model.revolution(cell_points) * (factor.at(cell_points) if factor else 1)
        )
        return part, (rule[:, None] * density).T @ mesh.kind.shape(space.degree, local)

    for part, values in thread_map(terms, chunks(mesh, space.dofs_per_cell, cells)):
        np.add.at(weights, space.cell_dofs[part].ravel(), values.ravel())
    return weights


def side_integral(model: Model, space: Space, sides: ndarray) -> ndarray:
    weights, shares = np.zeros(space.size), side_shares(model.mesh, sides)
    for places, _, _, nodes, shapes, area in side_quadrature(model, space, sides):
        np.add.at(weights, nodes, (area * shares[places]).T @ shapes)
    return weights


def inflow(equations: Equations, sides: ndarray) -> Functional:
    lift, weights, constant = equations.surface.flow_terms(sides)
    if not lift.any():
        return Functional(weights, constant)
    return Functional(weights + equations.apply(lift), constant - float(lift @ equations.load), lift=lift)


def has_flow(model: Model, sides: ndarray) -> ndarray:
    """For each side, whether a flow into the body passes there: it is outer, or holds a value."""
    return np.isin(sides, model.mesh.outer) | np.isin(sides, model.sides_with("value"))


def flow_sides(model: Model, word: str, key: str) -> ndarray:
    mesh = model.mesh
    sides = mesh.outer if word == "all" else not_empty(mesh.boundaries[find(mesh, word, "boundary", key)], key)
    inner = sides[~has_flow(model, sides)]
    if inner.size:
        raise InputError(
            f"{key}: '{word}' has facets inside the mesh, as at {mesh.place(side_centres(mesh, inner[:1])[0])}, where "
            "nothing enters the body. Name an outer boundary, or an inner one that has a `value`."
        )
    return sides


def point_site(space: Space, spec: QuantitySpec, key: str) -> LocatedPoints:
    try:
        return space.locator.locate(np.array([spec.point]))
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def functional_for(equations: Equations, name: str, values: ndarray, site: LocatedPoints | None = None) -> Functional:
    """The named quantity. An extreme is the value where `values` has it. `site` saves locating a point again."""
    model, space, spec = equations.model, equations.space, equations.model.case.quantities[name]
    key = f"quantities.{name}.{spec.kind}"
    if spec.kind == "point":
        return value_at(space, site or point_site(space, spec, key))
    if spec.kind == "inflow":
        return inflow(equations, flow_sides(model, str(spec.group), key))
    role, members = find_either(model.mesh, str(spec.group), key)
    if spec.kind in ("min", "max"):
        return value_at(space, highest_site(space, values if spec.kind == "max" else -values, role, members))
    weights = (cell_integral if role == "region" else side_integral)(model, space, members)
    return Functional(weights / weights.sum() if spec.kind == "average" else weights, is_integral=True)
