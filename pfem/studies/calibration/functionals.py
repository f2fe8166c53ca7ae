"""The quantities as linear functionals of the posterior field: an extreme as the values wherever it may lie."""

import numpy as np
from numpy import ndarray

from pfem.fem.data import Role
from pfem.fem.integrate import over_cells, over_sides
from pfem.fem.quantities import Extreme, Integral, PointValue, QuantityOfInterest
from pfem.mesh.geometry import side_shares
from pfem.mesh.locate import LocatedPoints
from pfem.model.model import Model
from pfem.studies.calibration.posterior import PosteriorField
from pfem.studies.calibration.sensors import neighbourhoods
from pfem.studies.solution import MeanSolution

_FINE_POINTS = 4000  # the discrepancy may vary inside a cell, so few cells get many points
_PARAMETER_DRAWS = 12  # at which the place of an extreme is sought


def joined(sites: list[LocatedPoints], dim: int) -> LocatedPoints:
    cells, local = [np.empty(0, dtype=int)], [np.empty((0, dim))]
    return LocatedPoints(
        np.concatenate(cells + [part.cells for part in sites]), np.vstack(local + [part.local for part in sites])
    )


def sites_of(
    field: PosteriorField, model: Model, quantity: QuantityOfInterest, most: int, rng: np.random.Generator
) -> LocatedPoints:
    """Return a point's site, or about `most` places where an extreme may lie, of which the likeliest comes first."""
    space, inference = field.space, field.posterior.inference
    if isinstance(quantity, PointValue):
        return quantity.site(space)
    assert isinstance(quantity, Extreme)
    role, members, sign, terms = (
        quantity.group.role,
        quantity.group.members(model.mesh),
        quantity.sign,
        inference.response.shape[1],
    )
    # The extreme moves with the parameters, also between the nodes.
    moves = (inference.given_parameters[: _PARAMETER_DRAWS * bool(terms)] - field.posterior.latent_mean)[:, :terms]
    shifts = (inference.response @ move for move in np.vstack([np.zeros(terms), moves]))
    extremes = [quantity.site(space, model.problem, field.values + shift) for shift in shifts]
    nodes = np.unique(space.cell_dofs[members] if role == "region" else space.side_nodes(members))
    sites, means, variances = space.node_sites(nodes), field.values[nodes], field.node_variance[nodes]
    if len(nodes) < _FINE_POINTS:
        between = quadrature(model, role, members)[0]
        between = between[rng.permutation(len(between))[:_FINE_POINTS]]
        sites = joined([sites, between], model.mesh.dim)
        means, variances = np.append(means, field.mean_at(between)), np.append(variances, field.variance_at(between))
    means, stds = sign * means, np.sqrt(variances)
    z_scores = (means - (means - stds).max()) / (stds + 1e-300 + 1e-15 * np.abs(means))
    # Drawn by their chance of reaching the top, since the best few would all lie side by side.
    chances = rng.gumbel(size=len(z_scores)) - z_scores.clip(-1e3, 0) ** 2 / 2
    chosen = np.union1d(np.argsort(-chances)[:most], np.argsort(-means)[: most // 10 + 1])
    return joined([*extremes, sites[chosen]], model.mesh.dim)


def quadrature(model: Model, role: Role, members: ndarray) -> tuple[LocatedPoints, ndarray]:
    """Return points and weights over cells or sides, with thousands of points even where there are few of those."""
    mesh = model.mesh
    along = (_FINE_POINTS / len(members)) ** (1 / max(mesh.dim - (role != "region"), 1))
    order, problem = 2 * int(min(along, 60)) + 1, model.problem
    chunks = (
        over_cells(problem, lambda _: order, 1, members) if role == "region" else over_sides(problem, members, order)
    )
    shares, sites, weights = side_shares(mesh, members) if role == "boundary" else None, [], []
    for chunk in chunks:
        cells, local = chunk.points.cells, chunk.points.local
        sites.append(LocatedPoints(np.tile(cells, len(local)), np.repeat(local, len(cells), axis=0)))
        weights.append((chunk.measures * (1 if shares is None else shares[chunk.places])).ravel())
    return joined(sites, mesh.dim), np.concatenate(weights)


def rule_for(mean: MeanSolution, name: str) -> tuple[LocatedPoints, ndarray]:
    """Return sites and weights that give the change in a quantity when a function is added to the field."""
    model, quantity, factor = mean.model, mean.model.quantities[name], mean.persistence(name)
    if isinstance(quantity, Integral) and quantity.of is None:
        sites, weights = quadrature(model, quantity.group.role, quantity.group.members(model.mesh))
        return sites, factor * weights / (weights.sum() if quantity.is_average else 1)
    weights = factor * mean.functional_of(name).weights
    nodes = np.union1d(np.flatnonzero(weights), 0)
    return model.space.node_sites(nodes), weights[nodes]


def thinned(points: ndarray, weights: ndarray, most: int) -> tuple[ndarray, ndarray]:
    """Return a rule of at most so many points, each for a compact group of the given ones."""
    if len(points) <= most:
        return points, weights
    groups = neighbourhoods(points, -(-2 * len(points) // most))
    shares = np.abs(weights) + 1e-300
    centres = [np.average(points[group], axis=0, weights=shares[group]) for group in groups]
    return np.array(centres), np.array([weights[group].sum() for group in groups])
