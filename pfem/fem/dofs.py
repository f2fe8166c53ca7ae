"""The constraints of a problem, applied to the nodes of a space."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression
from pfem.errors import InputError
from pfem.fem.constraints import DofMap, FixedValue, Floating, Tie
from pfem.fem.integrate import over_sides, side_order, volume_weights
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.mesh.geometry import positions
from pfem.mesh.links import lowest_joined

_CONTRADICTION = 1e-5  # of the range of the values and offsets: more than the rounding of a mesh file explains


def dof_map(problem: Problem, space: Space) -> DofMap:
    totals, counts = _fixed_values(problem, space)
    pairs, steps, owners = _ties(problem, space)
    dofs = DofMap(counts > 0, totals / np.maximum(counts, 1))
    if len(pairs):
        dofs = _tied(problem, space, dofs, pairs, steps, owners)
    if problem.average is None:
        return dofs
    weights = volume_weights(problem, space)
    return dofs.with_average(weights / weights.sum(), float(problem.scope.evaluate(problem.average)))


def _fixed_values(problem: Problem, space: Space) -> tuple[ndarray, ndarray]:
    """Return, for each node, the sum of the values that walls give it, and how many do."""
    mesh, on_facets = problem.mesh, problem.mesh.kind.facet_nodes(space.degree)
    totals, counts = np.zeros(space.size), np.zeros(space.size, dtype=np.int16)
    for wall in problem.walls:
        if isinstance(wall.constraint, FixedValue):
            nodes, value, points = space.side_nodes(wall.sides), wall.constraint.value.default, None
            assert isinstance(value, Expression)
            if problem.scope.varies(value):
                nodes, first = np.unique(nodes, return_index=True)
                cells, facets = mesh.split_sides(wall.sides[first // on_facets.shape[1]])
                local = mesh.kind.nodes(space.degree)[on_facets[facets, first % on_facets.shape[1]]]
                points = mesh.to_world(positions(mesh, cells, local)).T
            totals[nodes] += problem.scope.evaluate(value, points)
            counts[nodes] += 1
    return totals, counts


def _ties(problem: Problem, space: Space) -> tuple[ndarray, ndarray, ndarray]:
    """Return pairs of nodes (n, 2), how much higher u is at the second of each, and their constraint's number."""
    rows = [(np.empty((0, 2), dtype=int), np.empty(0), np.empty(0, dtype=int))]
    for number, constraint in enumerate(problem.constraints):
        step = 0.0
        if isinstance(constraint, Floating):
            nodes = np.unique(space.side_nodes(problem.mesh.boundaries[constraint.boundary]))
            pairs = np.column_stack([np.full(len(nodes), nodes[0]), nodes])
        elif isinstance(constraint, Tie):
            pairs = space.twin_nodes(problem.link(constraint.boundary)).reshape(2, -1).T
            if isinstance(constraint.offset.default, Expression):
                step = float(problem.scope.evaluate(constraint.offset.default))
        else:
            continue
        rows.append((pairs, np.full(len(pairs), step), np.full(len(pairs), number)))
    pairs, steps, owners = map(np.concatenate, zip(*rows, strict=True))
    return pairs, steps, owners


def _tied(problem: Problem, space: Space, plain: DofMap, pairs: ndarray, steps: ndarray, owners: ndarray) -> DofMap:
    leaders = lowest_joined(space.size, pairs)
    rises = np.where(leaders == np.arange(space.size), 0.0, np.nan)  # above each node's leader
    while np.isnan(rises[pairs]).any():
        for (known, other), sign in (pairs.T, 1), (pairs.T[::-1], -1):
            is_next = np.isnan(rises[other]) & ~np.isnan(rises[known])
            rises[other[is_next]] = rises[known[is_next]] + sign * steps[is_next]
    fixed = plain.fixed
    counts = np.bincount(leaders[fixed], minlength=space.size)
    levels = np.bincount(leaders[fixed], plain.offsets[fixed] - rises[fixed], space.size) / np.maximum(counts, 1)
    dofs = DofMap(counts[leaders] > 0, levels[leaders] + rises, leaders)

    given = np.where(plain.is_fixed, plain.offsets, dofs.offsets)
    allowed = _CONTRADICTION * np.ptp(given) + 1e-12 * np.abs(given).max()
    is_off = np.abs(given[pairs[:, 1]] - given[pairs[:, 0]] - steps) > allowed
    for number, constraint in enumerate(problem.constraints):
        if isinstance(constraint, Floating) and dofs.is_fixed[nodes := pairs[owners == number, 1]].any():
            place = problem.mesh.place(space.points[nodes[plain.is_fixed[nodes].argmax()]])
            raise InputError(
                f"boundaries.{constraint.boundary}: is floating, but touches a boundary that has a value, as at "
                f"{place}. Leave a gap between them, or give it that value."
            )
        if constraint.name in ("floating", "periodic") and (wrong := pairs[is_off & (owners == number), 1]).size:
            raise InputError(
                f"boundaries.{constraint.boundary}: its condition contradicts that of a boundary which it touches, at "
                f"{problem.mesh.place(space.points[wrong[0]])}. Where periodic walls meet others, the values there "
                "must differ by the offset."
            )
    return dofs


def with_facet_means(dofs: DofMap, problem: Problem, space: Space) -> DofMap:
    """Shift the nodes inside each fixed facet, so that the value has its true mean there.

    Cubic interpolation integrates no better than quadratic, and a reference must not share the mean's error.
    """
    kind, offsets = problem.mesh.kind, dofs.offsets.copy()
    is_inside = np.array([len(support) == len(kind.facets[0]) for support in kind.node_supports(space.degree)])
    for wall in problem.walls if kind.dim > 1 and is_inside.any() else ():
        if isinstance(wall.constraint, FixedValue) and (value := problem.values_of(wall.constraint.value)).varies:
            for chunk in over_sides(problem, wall.sides, side_order(space) + 4):
                inside = is_inside[kind.facet_nodes(space.degree)[chunk.facet]]
                missed = ((value.at(chunk.points) - chunk.values(space, offsets)) * chunk.measures).sum(axis=0)
                shifts = missed / chunk.moments(space, 1)[:, inside].sum(axis=1)
                offsets[chunk.dofs(space)[:, inside]] += shifts[:, None]
    return replace(dofs, offsets=offsets)
