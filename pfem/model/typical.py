"""A typical value of u, which stands for it in a nonlinear problem until there is a solution."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pfem.base.expressions.syntax import SOLUTION
from pfem.base.expressions.variables import variables_in
from pfem.case import Case
from pfem.errors import InputError
from pfem.fem.integrate import over_cells, over_sides
from pfem.fem.problem import Problem
from pfem.fem.terms import DENSITIES

_SAMPLED_CELLS = 2000
_OFFSETS = 10.0 ** np.array([0, 1, -1, 2, -2, 3, -4, 4, 6])


def at_u(problem: Problem, value: float) -> Problem:
    return replace(problem, scope=problem.scope.with_values({SOLUTION: value}))


def with_typical_u(case: Case, problem: Problem) -> Problem:
    """Set the typical u to the first of the data's levels at which every coefficient is valid.

    If only films and radiation hold the level, it is where they balance the loads.
    """
    levels, fault = list(levels_of_data(case, problem)), None
    middle = middle_level(case, problem)
    first = levels[:1] if case.solver.start or (case.time and case.time.initial) else []
    for value in (*first, middle, *levels, *(middle + sign * offset for offset in _OFFSETS for sign in (1, -1))):
        try:
            _net_gain(at_u(problem, value))
        except InputError as error:
            fault = fault or InputError(f"{error} That is for u = {value:g}, and no other u that was tried mends it.")
            continue
        is_held = (case.time and case.time.initial) or len(problem.fixed_sides) or problem.average is not None
        return at_u(problem, value if is_held else _balancing(problem, value))
    assert fault is not None
    raise fault


def middle_level(case: Case, problem: Problem) -> float:
    return float(np.mean(list(levels_of_data(case, problem)) or [0.0]))


def levels_of_data(case: Case, problem: Problem) -> Iterator[float]:
    """Yield the mean of each datum that is a value of u: the start, the initial state, and those of the walls."""
    mesh = problem.mesh
    points = mesh.to_world(mesh.points[:: len(mesh.points) // _SAMPLED_CELLS + 1]).T
    of_walls = (
        datum for wall in case.boundaries.values() for datum in (wall.value, wall.ambient, wall.at_most, wall.at_least)
    )
    for datum in filter(None, (case.solver.start, case.time.initial if case.time else None, *of_walls)):
        if variables_in(datum.names, case.parameters):
            continue
        values = problem.scope.evaluate(datum, points, finite=False)
        if np.isfinite(values).any():
            yield float(values[np.isfinite(values)].mean())


def _net_gain(problem: Problem) -> float:
    """Return all that would enter if u had its typical value everywhere, and refuse coefficients invalid there."""
    count, total = problem.mesh.n_cells, float(problem.source_rates.sum())
    cells = np.arange(0, count, count // _SAMPLED_CELLS + 1)
    groups = [(problem.cell_terms, over_cells(problem, lambda _: 2, 8, cells), count / len(cells))]
    groups += [(wall.terms, over_sides(problem, wall.sides, 2), 1) for wall in problem.walls if not wall.has_jump]
    for terms, chunks, factor in groups:
        for chunk in chunks:
            integrand = problem.integrand(chunk.points, terms)
            _, mass, load = (getattr(integrand, density) for density in DENSITIES)
            integrand.refuse_faults()
            total += factor * float(((load - mass * problem.typical_values[0]) * chunk.measures).sum())
    return total


def _balancing(problem: Problem, start: float) -> float:
    """Return the nearest level, in the direction that the gain drives u, at which that gain turns round."""

    def direction(value: float) -> float:
        try:
            return np.sign(_net_gain(at_u(problem, value)))
        except InputError:
            return np.nan

    sign, near = direction(start), start
    for reach in 1e-3 * (abs(start) or 1) * 4.0 ** np.arange(18):
        if (there := direction(far := start + sign * reach)) != sign:
            break
        near = far
    if not sign or there == sign or np.isnan(there):
        return start
    for _ in range(6):
        near, far = (middle, far) if direction(middle := (near + far) / 2) == sign else (near, middle)
    return float(far)
