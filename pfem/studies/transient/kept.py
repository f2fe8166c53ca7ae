"""What hundreds of runs on one space would each work out alike. It is kept for as long as the space lives."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import scipy.sparse as sp
from numpy import ndarray

from pfem.base.in_memory import digest_of
from pfem.fem.affine import AffineMatrix
from pfem.fem.problem import Problem
from pfem.fem.quantities import PointValue
from pfem.fem.space import Space
from pfem.mesh.locate import LocatedPoints

_MOST_MATRICES = 8  # K and M, for the mean and three references


@dataclass(eq=False)
class _Kept:
    sites: dict[object, LocatedPoints] = field(default_factory=dict)
    matrices: dict[object, AffineMatrix] = field(default_factory=dict)  # the last to be used comes last


_KEPT: WeakKeyDictionary[Space, _Kept] = WeakKeyDictionary()


def sites_of(space: Space, points: ndarray, field: int) -> LocatedPoints:
    sites, key = _KEPT.setdefault(space, _Kept()).sites, (field, points.tobytes())
    if key not in sites:
        sites[key] = space.locator_of(field).locate(points)
    return sites[key]


def site_of(space: Space, probe: PointValue) -> LocatedPoints:
    sites = _KEPT.setdefault(space, _Kept()).sites
    if probe.known_site is None and (probe.field, probe.point) not in sites:
        sites[probe.field, probe.point] = probe.site(space)
    return probe.known_site or sites[probe.field, probe.point]


def cell_matrix(home: Space, problem: Problem, space: Space) -> sp.csr_array | None:
    """Return the matrix as a sum of kept ones, or None if the coefficients do not allow that.

    The space is `home`, or a reference for it. Each run makes its reference anew, but most come out the same.
    """
    if not AffineMatrix.suits(problem):
        return None
    mesh, matrices = space.mesh, _KEPT.setdefault(home, _Kept()).matrices
    cells = None if space is home else digest_of(str(space.degree), [mesh.points, space.cell_dofs])
    matrix = matrices.pop(key := (cells, problem.has("diffusion")), None)
    matrices[key] = matrix if matrix and matrix.serves(problem) else AffineMatrix(problem, space)
    for oldest in list(matrices)[:-_MOST_MATRICES]:
        del matrices[oldest]
    return matrices[key].at(problem)
