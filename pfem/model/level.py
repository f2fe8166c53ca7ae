"""Whether something fixes the level of u: a value, a film or a reaction, or else an average with balanced loads."""

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.pieces import connect
from pfem.model.loads import net_load
from pfem.model.model import Model


def check_level(model: Model, is_anchored: ndarray) -> None:
    """Check that the level of u is settled. `is_anchored` marks the vertices with a value, a film or a reaction."""
    mesh, (count, labels) = model.mesh, model.space.pieces
    if model.problem.average is not None:
        if is_anchored.any() or count > 1:
            cause = "a value, an `h` or a reaction fixes the level already" if count == 1 else "the mesh is in pieces"
            raise InputError(f"equation.average: {cause}, so one average cannot. Remove it.")
        if model.solver.error_model == "conditioned":
            raise InputError('equation.average: cannot be used with solver.error_model = "conditioned". Remove one.')
        if net := net_load(model.problem):
            raise InputError(
                f"equation.average: the loads do not balance. They add up to {net:.4g}, and with no value, film or "
                "reaction, nothing can take that up. Correct the loads, or give a boundary a `value` or an `h`."
            )
        return
    groups = _joined_by_radiation(model)[labels] if count > 1 else labels
    loose = np.flatnonzero(~np.isin(groups, groups[is_anchored]))
    if loose.size:
        names = [
            name for name, cells in mesh.regions.items() if (labels[mesh.cells[cells, 0]] == labels[loose[0]]).any()
        ]
        region = f" (region {', '.join(map(repr, names[:3]))})" if names else ""
        piece = "the model" if count == 1 else f"the separate piece at {mesh.place(mesh.points[loose[0]])}{region}"
        raise InputError(
            f"boundaries: nothing fixes the level of u in {piece}, so it has no single solution. "
            "Give one of its boundaries a `value`, or an `h` with `ambient`, or give it a `reaction`."
            + " If its loads balance, give `average` in [equation]."
            * (count == 1)
        )


def _joined_by_radiation(model: Model) -> ndarray:
    """Return a label for each piece of the mesh, which those that exchange radiation share."""
    (count, labels), pairs = model.space.pieces, [np.empty((0, 2), dtype=int)]
    for factors in (one.factors for one in model.problem.enclosures()):
        of_sides = labels[model.mesh.side_vertices(factors.sides)[:, 0]]
        pairs.append(np.unique(of_sides[np.column_stack(factors.exchange.nonzero())], axis=0))
    return connect(np.concatenate(pairs), count).labels
