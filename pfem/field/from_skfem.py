"""A belief about the weights of a scikit-fem basis, as a field."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from numpy.typing import ArrayLike

from pfem.errors import InputError
from pfem.fem.space import Space
from pfem.field.parts import ConditionedPart, Part, WeightPart
from pfem.mesh.cells import CELL_TYPES
from pfem.mesh.mesh import Mesh
from pfem.mesh.objects import skfem_cells, skfem_node_order
from pfem.pls import ConditionedBelief, LookaheadBelief

_DEGREES = range(1, 5)


def belief_on_basis(
    belief: Any, basis: Any, x: ArrayLike | None, free: ArrayLike | None
) -> tuple[Space, ndarray, Part]:
    """Return the space of the basis, the mean at its nodes, and the solver's part."""
    if not isinstance(belief, LookaheadBelief | ConditionedBelief):
        raise InputError(f"belief must be what pfem.pls.solve returns, not a {type(belief).__name__}.")
    space, nodes = _space_of(basis)
    unknowns = np.arange(space.size) if free is None else np.asarray(free).ravel()
    weights = np.zeros(space.size) if x is None else np.array(x, dtype=float)
    if weights.shape != (space.size,):
        raise InputError(
            f"x has the shape {weights.shape}, but the basis has {space.size} weights. Give what `condense` returns."
        )
    is_index = unknowns.dtype.kind in "iu" and np.isin(unknowns, np.arange(space.size)).all()
    if not is_index or not len(unknowns) == len(np.unique(unknowns)) == len(belief.mean):
        raise InputError(
            f"The belief has {len(belief.mean)} unknowns, so I must number that many different weights of the basis, "
            f"which has {space.size}. Give the x and the I that `skfem.condense` returns."
        )
    weights[unknowns] = belief.mean
    values, places = np.empty(space.size), nodes[unknowns]
    values[nodes] = weights
    if isinstance(belief, ConditionedBelief):
        return space, values, ConditionedPart(space, sp.eye_array(space.size, format="csr")[:, places], belief)
    factor, floor = np.zeros((space.size, belief.factor.shape[1])), np.zeros(space.size)
    factor[places], floor[places] = belief.factor, belief.floor
    return space, values, WeightPart(space, factor, floor)


def _space_of(basis: Any) -> tuple[Space, ndarray]:
    """Return the space, and its node for each weight of the basis."""
    if not all(hasattr(basis, name) for name in ("mesh", "elem", "dofs")):
        raise InputError(f"basis must be a skfem.Basis, not a {type(basis).__name__}.")
    name, order, cells = skfem_cells(basis.mesh)
    kind, points = CELL_TYPES[name], np.array(basis.mesh.doflocs.T, dtype=float)
    vertices, numbers = np.unique(cells[:, : len(kind.corners)], return_inverse=True)
    curved = points[cells] if order > 1 else None
    mesh = Mesh(
        kind,
        points[vertices],
        numbers.reshape(len(cells), -1).astype(np.int32),
        curved_nodes=curved,
        geometry_degree=order,
    )
    for degree in _DEGREES:
        places = skfem_node_order(basis.elem, name, degree)
        if places is not None and _is_lagrange(
            basis.elem, places, kind.shape(degree, 0.7 * kind.centre[None])[0], 0.7 * kind.centre
        ):
            space, weights = Space(mesh, degree), basis.dofs.element_dofs[places].T
            nodes = np.full(basis.N, -1)
            nodes[weights] = space.cell_dofs
            if space.size == basis.N and np.array_equal(nodes[weights], space.cell_dofs):
                return space, nodes
    raise InputError(
        f"basis: {type(basis.elem).__name__} is no continuous, scalar Lagrange element on this mesh. Use one such as "
        "ElementTriP2 or ElementHex1, and remove the nodes that no cell uses."
    )


def _is_lagrange(element: Any, places: ndarray, shapes: ndarray, point: ndarray) -> bool:
    """Return whether it has the values `shapes` at a point that is no node."""
    values = [element.lbasis(point[:, None], place)[0] for place in places]
    return np.shape(values) == (len(shapes), 1) and np.allclose(np.ravel(values), shapes)
