"""Choosing the cells to refine."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.estimate.singularities import find_singularities
from pfem.mesh.geometry import cell_measures
from pfem.mesh.refine import refine_cells
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.simplices import as_simplices
from pfem.model.model import Model

_SHARE = 0.4
_MOST_PASSES = 20


def dorfler_mark(indicators: ndarray, share: float) -> ndarray:
    """The fewest cells whose indicators make up this share of the total, largest first."""
    order = np.argsort(-indicators, kind="stable")
    totals = np.cumsum(indicators[order])
    return order[: np.searchsorted(totals, share * totals[-1]) + 1]


def refinements(model: Model, indicators: list[ndarray], reductions: list[float]) -> Iterator[RefinementMap]:
    """Ever finer meshes, until each goal's indicators are predicted to have shrunk by its reduction.

    A pass costs far less than a solve, and a singularity needs many.
    """
    refinement = as_simplices(model.mesh)
    counts = np.bincount(refinement.parents)
    predicted = np.array([(own / (own.sum() * counts))[refinement.parents] for own in indicators])
    for _ in range(_MOST_PASSES):
        open_goals = predicted[predicted.sum(axis=1) > reductions]
        if not len(open_goals):
            return
        step = refine_cells(
            refinement.fine, np.unique(np.concatenate([dorfler_mark(own, _SHARE) for own in open_goals]))
        )
        if step.fine is refinement.fine:
            return
        step = model.on(refinement.fine).follow_jumps(step)
        refinement = refinement.then(step)
        yield refinement
        predicted = predicted[:, step.parents] * _inherited_shares(model, step)


def _inherited_shares(model: Model, step: RefinementMap) -> ndarray:
    """The share of its parent's error that each cell keeps: it falls as h^2p, but only as h^2λ at a singularity."""
    mesh, parents = step.fine, step.parents
    measures = cell_measures(mesh)
    fractions = measures / np.bincount(parents, measures)[parents]
    found = find_singularities(replace(model, mesh=mesh))
    exponents = found.exponents_at_vertices(len(mesh.points))[mesh.cells].min(axis=1)
    is_core = exponents < model.degree
    core_fractions = np.bincount(parents, fractions * is_core)[parents]
    rates = 2 * np.minimum(exponents, model.degree) / mesh.dim
    return fractions ** (1 + rates) / np.where(is_core, core_fractions, 1)
