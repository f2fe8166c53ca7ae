"""Finer cells for a steady nonlinear model, since coarse ones may lack a solution that it has."""

from collections.abc import Iterator

import numpy as np

from pfem.base.expressions.syntax import SOLUTION
from pfem.estimate.layers import Layers, find_layers, grade_layers
from pfem.fem.conforming import follow_jumps
from pfem.mesh.refine import refine_uniformly
from pfem.model.model import Model
from pfem.solvers.equilibrium import steep_guess

_MOST_HALVINGS = 8
_RETRIED_LAYER = 1e-4  # of the model's extent: the thinnest layer at a wall that a last try resolves
_MOST_RETRIED_NODES = 6000  # which bounds the time that a true runaway takes to be reported


def with_steep_layers(model: Model) -> Model | None:
    """Grade the walls at which a steep conductivity makes a layer, or return None if there are none.

    A curved polynomial would swing past the walls' values there, where the conductivity may have no meaning.
    """
    problem, space = model.problem, model.space
    if model.degree == 1 or not problem.conducts_by([SOLUTION]) or (guess := steep_guess(problem, space)) is None:
        return None
    layers, others = find_layers(problem.about(space, guess)), find_layers(problem)
    if layers is None or (others is not None and (layers.depths <= others.depths).all()):
        return None
    return _graded(model, layers)


def finer_models(model: Model) -> Iterator[tuple[Model, str]]:
    """Yield small models with halved cells and then with thin cells at the walls, each with what was done to it."""
    problem, space, halved = model.problem, model.space, model
    most = min(_MOST_RETRIED_NODES, model.case.accuracy.max_unknowns)
    for _ in range(_MOST_HALVINGS):
        if halved.space.size * 2**model.mesh.dim > most:
            break
        halved = halved.on(follow_jumps(problem, refine_uniformly(halved.mesh)).fine)
        yield halved, "halved"
    typical = problem.about(space, np.broadcast_to(space.at_nodes(problem.typical_values), space.size))
    layers = find_layers(typical, _RETRIED_LAYER * model.mesh.extent) if space.size <= most else None
    if layers and (graded := _graded(model, layers)).space.size <= most:
        yield graded, "made thinner at the walls"


def _graded(model: Model, layers: Layers) -> Model:
    return model.on(follow_jumps(model.problem, grade_layers(model.mesh, layers)).fine)
