"""Narrowing the field's bar where the errors of the mesh and of its shape have opposite signs."""

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.estimate.mesh_error import MeshError
from pfem.estimate.shape import ShapeError
from pfem.fem.space import Space
from pfem.field.parts import Factor, FactorPart
from pfem.mesh.locate import LocatedPoints


class NarrowedPart(FactorPart):
    def __init__(self, part: FactorPart, shares: ndarray) -> None:
        """`shares` of the variance are kept, at the vertices."""
        self.space, self.part, self.shares = part.space, part, shares

    def factors(self, sites: LocatedPoints) -> list[Factor]:
        scales = np.sqrt(Space(self.space.mesh, 1).evaluation(sites) @ self.shares)
        factors = self.part.factors(sites)
        for factor in factors:
            if isinstance(factor, ndarray):
                factor *= scales[:, None]
            else:
                factor.data *= np.repeat(scales, np.diff(factor.indptr))
        return factors

    def node_variance(self) -> ndarray:
        return self.part.node_variance() * self.space.from_vertices(self.shares)

    def cell_variance(self) -> ndarray:
        cells = self.space.mesh.cells
        return self.part.cell_variance() * sum(self.shares.take(column) for column in cells.T) / cells.shape[1]


def narrowed_parts(mesh_error: MeshError, shape_error: ShapeError) -> dict[str, FactorPart]:
    """Return both parts, scaled so that round each vertex they add up to at most the square of the summed errors."""
    of_mesh, of_shape = mesh_error.field, shape_error.field
    fine, refinement, space = of_mesh.fine, of_mesh.refinement, of_mesh.space
    signed, unsigned = of_shape.cell_squares * space.measures
    smaller, larger = sorted([signed.sum(), of_mesh.cell_squares.sum()])
    if not of_shape.has_sign or mesh_error.widening != 1 or smaller < tuning.CANCELLING_LEAST_RATIO * larger:
        return {}
    change = mesh_error.solution.grading.transfer @ of_shape.responses[:, 0]
    is_near = np.zeros(fine.size, dtype=bool)
    is_near[fine.cell_dofs[of_shape.is_moved[refinement.parents]]] = True
    change[is_near] -= of_shape.slips(refinement.to_coarse(fine.node_sites(np.flatnonzero(is_near))))[:, 0]
    together = refinement.sum_in_parents(fine.mean_squares(of_mesh.difference + change) * fine.measures)
    kept, apart = (
        sum(np.bincount(column, weights, len(space.mesh.points)) for column in space.mesh.cells.T)
        for weights in (together + unsigned, of_mesh.cell_squares + signed + unsigned)
    )
    shares = np.clip(np.divide(kept, np.maximum(apart, 1e-300)), tuning.CANCELLING_LEAST_KEPT, 1)
    return {"mesh": NarrowedPart(of_mesh, shares), "shape": NarrowedPart(of_shape, shares)}
