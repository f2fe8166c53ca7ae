"""A belief about the weights of a scikit-fem basis, as a field."""

from typing import Any, NamedTuple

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


class Component(NamedTuple):
    """A scalar field, or one component of a vector field."""

    space: Space
    values: ndarray  # the mean at the nodes
    solver_part: Part


def belief_on_basis(belief: Any, basis: Any, x: ArrayLike | None, free: ArrayLike | None) -> list[Component]:
    """Return each component of the field that a belief about the weights of a basis gives."""
    if not isinstance(belief, LookaheadBelief | ConditionedBelief):
        raise InputError(f"belief must be what pfem.pls.solve returns, not a {type(belief).__name__}.")
    space, nodes = _space_of(basis)
    size = nodes.size
    unknowns = np.arange(size) if free is None else np.asarray(free).ravel()
    try:
        weights = np.zeros(size) if x is None else np.array(x, dtype=float)
    except (TypeError, ValueError):
        raise InputError("x must be an array of the basis's weights. Give what `condense` returns.") from None
    if weights.shape != (size,):
        raise InputError(
            f"x has the shape {weights.shape}, but the basis has {size} weights. Give what `condense` returns."
        )
    is_index = unknowns.dtype.kind in "iu" and np.isin(unknowns, np.arange(size)).all()
    if not is_index or not len(unknowns) == len(np.unique(unknowns)) == len(belief.mean):
        raise InputError(
            f"The belief has {len(belief.mean)} unknowns, so I must number that many different weights of the basis, "
            f"which has {size}. Give the x and the I that `skfem.condense` returns."
        )
    weights[unknowns] = belief.mean
    if isinstance(belief, ConditionedBelief):
        copies = sp.eye_array(size, format="csr")[:, unknowns]
        return [Component(space, weights[own], ConditionedPart(space, copies[own], belief)) for own in nodes]
    factor, floor = np.zeros((size, belief.factor.shape[1])), np.zeros(size)
    factor[unknowns], floor[unknowns] = belief.factor, belief.floor
    return [Component(space, weights[own], WeightPart(space, factor[own], floor[own])) for own in nodes]


def _space_of(basis: Any) -> tuple[Space, ndarray]:
    """Return the space, and the number of the basis's weight for each component at each node."""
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
    is_vector = any(base.__name__ == "ElementVector" for base in type(basis.elem).__mro__)
    element, count = (basis.elem.elem, basis.elem.dim) if is_vector else (basis.elem, 1)
    for degree in _DEGREES:
        places, point = skfem_node_order(element, name, degree), 0.7 * kind.centre
        if places is not None and _is_lagrange(element, places, kind.shape(degree, point[None])[0], point):
            space = Space(mesh, degree)
            # In each cell, the components of a node follow each other.
            weights = np.array([basis.dofs.element_dofs[count * places + component].T for component in range(count)])
            nodes = np.full((count, space.size), -1)
            nodes[:, space.cell_dofs] = weights
            is_each_once = np.array_equal(np.sort(nodes, axis=None), np.arange(basis.N))
            if is_each_once and np.array_equal(nodes[:, space.cell_dofs], weights):
                return space, nodes
    raise InputError(
        f"basis: {type(element).__name__} is no continuous Lagrange element on this mesh. Use one such as "
        "ElementTriP2 or ElementHex1, alone or in an ElementVector, and remove the nodes that no cell uses."
    )


def _is_lagrange(element: Any, places: ndarray, shapes: ndarray, point: ndarray) -> bool:
    """Say whether an element has the values `shapes` at a point that is no node."""
    values = [element.lbasis(point[:, None], place)[0] for place in places]
    return np.shape(values) == (len(shapes), 1) and np.allclose(np.ravel(values), shapes)
