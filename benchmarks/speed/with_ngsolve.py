"""NGSolve on all cores, with no error bar: with_ngsolve.py MESH DIMENSION DEGREE OUT PRECONDITIONER

MESH is a Gmsh file, or the number of cells along each side of a box. It imports nothing of pfem, which takes time.
"""

import sys
from itertools import permutations

import meshio
import netgen.meshing
import ngsolve as ng
import numpy as np
from inclusions import CONDUCTIVITIES
from ngsolve.krylovspace import CGSolver


def split(grid):
    """The simplices of a grid of vertex numbers: one in each brick for each order of the axes."""
    found = []
    for order in permutations(range(grid.ndim)):
        corners = [
            [slice(1, None) if axis in order[:count] else slice(-1) for axis in range(grid.ndim)]
            for count in range(grid.ndim + 1)
        ]
        found.append(np.stack([grid[tuple(corner)].ravel() for corner in corners], axis=1))
    return np.stack(found, axis=1).reshape(-1, grid.ndim + 1)


source, dim, degree, out, method = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), *sys.argv[4:]
cell_type, side_type = ("triangle", "line") if dim == 2 else ("tetra", "triangle")
# Arrays are far quicker than NGSolve's own makers of boxes and its Gmsh reader, which loop in Python.
if source.isdigit():
    grid = np.arange((int(source) + 1) ** dim, dtype=np.int32).reshape([int(source) + 1] * dim)
    points = np.ascontiguousarray(np.indices(grid.shape).reshape(dim, -1).T / int(source))
    regions = {"body": split(grid)}
    walls = np.concatenate([split(grid.take(end, axis)) for axis in range(dim) for end in (0, -1)])
else:
    file = meshio.gmsh.read(source)
    points, walls, cells = file.points[:, :dim], file.cells_dict[side_type], file.cells_dict[cell_type]
    regions = {name: cells[file.cell_sets_dict[name][cell_type]] for name in CONDUCTIVITIES}
made = netgen.meshing.Mesh(dim)
made.AddPoints(np.ascontiguousarray(points))
for name, rows, rows_dim in [*((name, rows, dim) for name, rows in regions.items()), ("wall", walls, dim - 1)]:
    made.AddElements(rows_dim, made.AddRegion(name, rows_dim), np.ascontiguousarray(rows, np.int32), base=0)

with ng.TaskManager():
    mesh = ng.Mesh(made)
    space = ng.H1(mesh, order=degree, dirichlet="wall")
    u, v = space.TnT()
    form = ng.BilinearForm(mesh.MaterialCF(CONDUCTIVITIES) * ng.grad(u) * ng.grad(v) * ng.dx)
    options = {"coarsetype": "h1amg"} if method == "bddc" else {}
    preconditioner = None if method == "sparsecholesky" else ng.Preconditioner(form, method, **options)
    form.Assemble()
    if preconditioner is None:
        preconditioner = form.mat.Inverse(space.FreeDofs(), method)
    load, solution = ng.LinearForm(v * ng.dx).Assemble(), ng.GridFunction(space)
    solution.vec.data = CGSolver(form.mat, preconditioner, tol=1e-8, maxiter=10_000) * load.vec
at_vertices = {"u": solution.vec.FV().NumPy()[: len(points)]}
meshio.write_points_cells(
    out, np.pad(points, ((0, 0), (0, 3 - dim))), [(cell_type, np.vstack([*regions.values()]))], at_vertices
)
print(ng.InnerProduct(load.vec, solution.vec))
