"""Small mesh files for the tests of reading."""

from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from pfem.mesh.cells import CELL_TYPES
from pfem.mesh.grids import box_mesh

MESHES = Path(__file__).parents[1] / "meshes"
GMSH_TYPES = {
    "line": (1, 1),
    "triangle": (2, 2),
    "quad": (3, 2),
    "tet": (4, 3),
    "hex": (5, 3),
    "wedge": (6, 3),
    "line3": (8, 1),
    "triangle6": (9, 2),
    "quad9": (10, 2),
    "tet10": (11, 3),
}


def write_gmsh(folder, points, *groups):
    """Format 2.2. Each group is a name, a cell type and rows of nodes."""
    points = np.pad(np.asarray(points, dtype=float), ((0, 0), (0, 3 - len(points[0]))))
    names, elements = [], []
    for tag, (name, kind, cells) in enumerate(groups, start=1):
        code, dim = GMSH_TYPES[kind]
        names.append(f'{dim} {tag} "{name}"')
        elements += [f"{code} 2 {tag} {tag} {' '.join(str(node + 1) for node in cell)}" for cell in cells]
    sections = {
        "PhysicalNames": names,
        "Nodes": [f"{i} {x!r} {y!r} {z!r}" for i, (x, y, z) in enumerate(points.tolist(), start=1)],
        "Elements": [f"{i} {line}" for i, line in enumerate(elements, start=1)],
    }
    lines = ["$MeshFormat", "2.2 0 8", "$EndMeshFormat"]
    for name, body in sections.items():
        lines += [f"${name}", str(len(body)), *body, f"$End{name}"]
    path = folder / "part.msh"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def grid(kind, box, counts):
    mesh = box_mesh(box, counts, CELL_TYPES[kind])
    return mesh.points.copy(), mesh.cells.copy()


def same_rows(a, b, gap=0):
    """Whether two arrays hold the same rows, in any order."""
    return len(a) == len(b) and KDTree(a).query(b)[0].max() <= gap and KDTree(b).query(a)[0].max() <= gap


def write_parts(folder, kind, *parts, merge=None):
    """Grids as regions a, b, ..., which share the coinciding nodes at which `merge(points)` holds."""
    points = np.concatenate([vertices for vertices, _ in parts])
    _, first, same = np.unique(points.round(9), axis=0, return_index=True, return_inverse=True)
    number = np.arange(len(points))
    if merge:
        number = np.where(merge(points), first[same], number)
    starts = np.cumsum([0] + [len(vertices) for vertices, _ in parts])
    groups = [
        (name, kind, number[start + cells]) for name, start, (_, cells) in zip("abcd", starts, parts, strict=False)
    ]
    return write_gmsh(folder, points, *groups)


def everywhere(points):
    return np.ones(len(points), dtype=bool)
