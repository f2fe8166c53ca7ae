"""Refusing a model that is too large, before any of it is built."""

from pfem.base.memory import available_memory, fits_in_memory
from pfem.case import Case
from pfem.errors import InputError
from pfem.mesh.cells import CellType
from pfem.mesh.grids import cells_per_box
from pfem.mesh.mesh import MAX_CELLS, Mesh
from pfem.mesh.quadrature import cell_rule


def bytes_needed(case: Case, mesh: Mesh, degree: int) -> float:
    return mesh.n_cells * _bytes_per_cell(case, mesh.kind, degree, 1 - float(mesh.affine.mean())) + _shape_bytes(mesh)


def _shape_bytes(mesh: Mesh) -> float:
    """Return the bytes for the nodes of curved cells, and for the copies of them that refinement makes."""
    return 0 if mesh.curved_nodes is None else 3 * mesh.curved_nodes.nbytes


def _bytes_per_cell(case: Case, kind: CellType, degree: int, curved_share: float) -> float:
    """Return the bytes at the peak of a run, rounded up from whole runs of every cell type and degree."""
    nodes, reference_nodes = (order**kind.dim / cells_per_box(kind) for order in (degree, degree + 1))
    # From degree 3 on, multigrid may need a second hierarchy, on the whole matrix.
    per_entry = 20 if degree < 3 else 75 if kind.name == "hex" else 45
    needed = (600 + 8 * case.output.samples) * nodes + per_entry * len(kind.nodes(degree)) ** 2
    if case.accuracy.mesh_error:
        adjoints = sum(len(matrix.names) for matrix in case.matrices.values())  # each keeps about six vectors
        needed += (320 + 48 * adjoints) * reference_nodes + 20 * len(kind.nodes(degree + 1))
        # A curved cell keeps its metric at each quadrature point.
        needed += (
            curved_share * 8 * (kind.dim**2 + 5) * len(cell_rule(kind, 2 * degree + 4 - 2 * kind.is_simplex).weights)
        )
    return needed


def check_size(case: Case, kind: CellType, degree: int, n_cells: int, key: str, like: Mesh | None = None) -> None:
    """Refuse a mesh that is too large. Its cells are straight, or as curved as those of the mesh `like`."""
    if n_cells > MAX_CELLS:
        count = f"{n_cells:,}" if n_cells < 10**15 else "over 1e15"
        raise InputError(f"{key}: gives {count} cells, and the limit is {MAX_CELLS:,}. Ask for fewer.")
    each = _bytes_per_cell(case, kind, degree, 0) if like is None else bytes_needed(case, like, degree) / like.n_cells
    needed = n_cells * each
    if not fits_in_memory(needed):
        raise InputError(
            f"{key}: {n_cells:,} cells of degree {degree} need about {needed / 1e9:.1f} GB of memory, and "
            f"{available_memory() / 1e9:.1f} GB are free. Start from fewer cells and let a tolerance refine them."
        )
