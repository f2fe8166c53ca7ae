"""Linear systems for the solver's tests and benchmark."""

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as sla
import skfem
from skfem.helpers import dot, grad


def diffusion(side, contrast=1.0):
    """Five-point differences with uneven conductances, and a smooth load."""
    step = sp.diags_array([1.0, -1.0], offsets=[0, -1], shape=(side + 1, side))
    gradient = sp.vstack([sp.kron(step, sp.eye_array(side)), sp.kron(sp.eye_array(side), step)])
    conductance = np.random.default_rng(0).uniform(1, 2, gradient.shape[0])
    conductance[: conductance.size // 5] *= contrast
    return sp.csr_array(gradient.T @ sp.diags_array(conductance) @ gradient), np.linspace(1, 2, side * side)


def finite_elements(dim, cells, degree=1, contrast=1.0, grading=1.0, regular=False, wall=0.0):
    """A, b and the embedding of degree 1, on a unit box of simplices with floating inclusions, held at x = 0.

    The load is a unit source, or else a value on the wall. Unless the mesh is regular, its nodes are shaken.
    """
    axis = np.linspace(0, 1, cells + 1)
    kind = skfem.MeshTri if dim == 2 else skfem.MeshTet
    mesh = kind.init_tensor(*[axis] * dim)
    k = np.where((np.floor(7 * mesh.p[:, mesh.t].mean(axis=1)) % 2 == 1).all(axis=0), contrast, 1.0)[:, None] / 3
    shake = np.random.default_rng(0).uniform(-0.2, 0.2, mesh.p.shape) / cells * (mesh.p % 1 > 0) * (not regular)
    mesh = kind((mesh.p + shake) ** grading, mesh.t)
    quadratic = skfem.ElementTriP2 if dim == 2 else skfem.ElementTetP2
    basis = skfem.Basis(mesh, mesh.elem() if degree == 1 else quadratic(), intorder=degree)
    A = sp.csr_array(skfem.BilinearForm(lambda u, v, _: k * dot(grad(u), grad(v))).assemble(basis))
    free = basis.doflocs[0] > 0
    b = -(A @ (wall * ~free)) if wall else skfem.LinearForm(lambda v, _: v).assemble(basis)
    if degree == 1:
        return A[free][:, free], b[free], None
    edges = (mesh.facets if dim == 2 else mesh.edges).T
    midpoints = sp.csr_array((np.full(edges.size, 0.5), edges.ravel(), 2 * np.arange(len(edges) + 1)))
    embedding = sp.vstack([sp.eye_array(mesh.nvertices), midpoints], format="csr")
    return A[free][:, free], b[free], embedding[free][:, free[: mesh.nvertices]]


def exact_solution(A, b):
    """A direct solve, refined with residuals in extended precision."""
    factor = sla.splu(A.tocsc())
    x = factor.solve(b)
    return x + factor.solve((b - A.astype(np.longdouble) @ x).astype(float))
