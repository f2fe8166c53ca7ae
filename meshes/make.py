"""Makes every mesh in this folder: `pip install gmsh`, then `python meshes/make.py`."""

from contextlib import contextmanager
from pathlib import Path

import gmsh

occ = gmsh.model.occ


@contextmanager
def meshed(name, dimension, size, order=1):
    gmsh.model.add(name)
    yield
    gmsh.option.setNumber("Mesh.MeshSizeMax", size)
    gmsh.option.setNumber("Mesh.ElementOrder", order)
    gmsh.model.mesh.generate(dimension)
    gmsh.write(str(Path(__file__).with_name(f"{name}.msh")))


def rectangle(x0, x1, y0, y1):
    return 2, occ.addRectangle(x0, y0, 0, x1 - x0, y1 - y0)


def point(x, y):
    return 0, occ.addPoint(x, y, 0)


def regions(shapes, points=()):
    """Join (name, shape) pairs so that they share nodes, later over earlier. `points` split the curves they lie on."""
    entities = [shape for _, shape in shapes]
    pieces = occ.fragment(entities[:1], entities[1:] + list(points))[1] if points or entities[1:] else [entities]
    occ.synchronize()
    owners = {piece: name for (name, _), own in zip(shapes, pieces, strict=False) for piece in own}
    for name in dict.fromkeys(owners.values()):
        gmsh.model.addPhysicalGroup(
            entities[0][0], [tag for (_, tag), owner in owners.items() if owner == name], name=name
        )


def boundary(name, *boxes):
    """Name the outer curves or faces that lie in any of the boxes (x0, x1, y0, y1[, z0, z1])."""
    dimension = gmsh.model.getDimension()
    outer = set(gmsh.model.getBoundary(gmsh.model.getEntities(dimension), oriented=False))
    found = set()
    for box in boxes:
        low, high = (*box[::2], 0)[:3], (*box[1::2], 0)[:3]
        corners = [x - 1e-6 for x in low] + [x + 1e-6 for x in high]
        found |= outer.intersection(gmsh.model.getEntitiesInBoundingBox(*corners, dimension - 1))
    gmsh.model.addPhysicalGroup(dimension - 1, sorted(tag for _, tag in found), name=name)


gmsh.initialize()
gmsh.option.setNumber("General.Terminal", 0)

with meshed("iso10211_case1", 2, 0.125):
    regions([("column", rectangle(0, 1, 0, 2))])
    boundary("top", (0, 1, 2, 2))
    boundary("cold", (0, 0, 0, 2), (0, 1, 0, 0))

with meshed("iso10211_case2", 2, 0.01):
    regions(
        [
            ("insulation", rectangle(0, 0.5, 0, 0.0415)),
            ("concrete", rectangle(0, 0.5, 0.0415, 0.0475)),
            ("wood", rectangle(0, 0.015, 0.0365, 0.0415)),
            ("aluminium", rectangle(0, 0.5, 0, 0.0015)),
            ("aluminium", rectangle(0, 0.0015, 0, 0.0365)),
            ("aluminium", rectangle(0, 0.015, 0.035, 0.0365)),
        ]
    )
    boundary("interior", (0, 0.5, 0, 0))
    boundary("exterior", (0, 0.5, 0.0475, 0.0475))

with meshed("iso10211_case4", 3, 0.2):
    slab, bar = occ.addBox(0, 0, 0, 1, 0.2, 1), occ.addBox(0.45, 0, 0.475, 0.1, 0.6, 0.05)
    regions([("insulation", (3, slab)), ("iron", (3, bar))])
    boundary("exterior", (0, 1, 0, 0, 0, 1))
    boundary("interior", (0, 1, 0.2, 0.6, 0, 1))

with meshed("nafems_t4", 2, 0.1):
    regions([("plate", rectangle(0, 0.6, 0, 1))])
    boundary("bottom", (0, 0.6, 0, 0))
    boundary("right", (0.6, 0.6, 0, 1))
    boundary("top", (0, 0.6, 1, 1))

with meshed("nafems_axi_hollow", 2, 0.012):
    regions([("solid", rectangle(0.02, 0.1, 0, 0.14))], [point(0.02, 0.04), point(0.02, 0.1)])
    boundary("heated", (0.02, 0.02, 0.04, 0.1))
    boundary("cold", (0.02, 0.1, 0, 0), (0.1, 0.1, 0, 0.14), (0.02, 0.1, 0.14, 0.14))

with meshed("sheet_pile", 2, 0.25):
    regions([("soil", rectangle(0, 10, -1, 0))], [point(0, -0.5)])
    boundary("bed", (0, 10, 0, 0))
    boundary("below_pile", (0, 0, -1, -0.5))

with meshed("torsion_square", 2, 0.125):
    regions([("section", rectangle(0, 1, 0, 1))])
    boundary("wall", (0, 1, 0, 1))

with meshed("motz", 2, 0.2):
    regions([("domain", rectangle(-1, 1, 0, 1))], [point(0, 0)])
    boundary("zero", (-1, 0, 0, 0))
    boundary("right", (1, 1, 0, 1))

with meshed("cookies", 2, 0.05, order=2):
    centres = [(x, y) for y in (0.2, 0.5, 0.8) for x in (0.2, 0.5, 0.8) if (x, y) != (0.5, 0.5)]
    discs = [(f"cookie{i}", (2, occ.addDisk(x, y, 0, 0.13, 0.13))) for i, (x, y) in enumerate(centres, 1)]
    regions([("oven", rectangle(0, 1, 0, 1)), ("source", rectangle(0.4, 0.6, 0.4, 0.6)), *discs])
    boundary("wall", (0, 1, 0, 1))

gmsh.finalize()
