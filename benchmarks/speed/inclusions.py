"""Unstructured meshes of a unit box with three materials, made by Gmsh: inclusions.py OUT DIMENSION VERTICES"""

import sys

CONDUCTIVITIES = {"body": 1, "metal": 50, "foam": 0.05}


def make(path, dim, vertices):
    import gmsh

    gmsh.initialize()
    gmsh.option.setNumber("General.Terminal", 0)
    occ = gmsh.model.occ
    if dim == 2:
        shapes = (
            occ.addRectangle(0, 0, 0, 1, 1),
            occ.addRectangle(0.1, 0.1, 0, 0.6, 0.2),
            occ.addDisk(0.6, 0.65, 0, 0.2, 0.2),
        )
    else:
        shapes = (
            occ.addBox(0, 0, 0, 1, 1, 1),
            occ.addBox(0.1, 0.1, 0.3, 0.6, 0.2, 0.4),
            occ.addSphere(0.6, 0.65, 0.5, 0.2),
        )
    whole, metal, foam = occ.fragment([(dim, shapes[0])], [(dim, shape) for shape in shapes[1:]])[1]
    occ.synchronize()
    for name, pieces in zip(CONDUCTIVITIES, (set(whole) - {*metal, *foam}, metal, foam), strict=True):
        gmsh.model.addPhysicalGroup(dim, [tag for _, tag in pieces], name=name)
    gmsh.model.addPhysicalGroup(dim - 1, [tag for _, tag in gmsh.model.getBoundary(whole, oriented=False)], name="wall")
    size = ((1.155 if dim == 2 else 0.72) / vertices) ** (1 / dim)
    options = {"MeshSizeMin": size, "MeshSizeMax": size, "Algorithm3D": 10, "Binary": 1, "MshFileVersion": 4.1}
    for option, value in options.items():
        gmsh.option.setNumber(f"Mesh.{option}", value)
    gmsh.model.mesh.generate(dim)
    gmsh.write(str(path))
    gmsh.finalize()


if __name__ == "__main__":
    make(sys.argv[1], *map(int, sys.argv[2:]))
