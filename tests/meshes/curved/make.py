"""Writes the meshes of this folder. It needs Gmsh's Python module, which the tests do not."""

import gmsh

shapes = gmsh.model.occ


def rounded_plate():
    shapes.addRectangle(0, 0, 0, 3, 2, roundedRadius=0.3)


def disc():
    shapes.addDisk(0, 0, 0, 1, 1)


def disc_of_quads():
    disc()
    shapes.synchronize()
    gmsh.model.mesh.setRecombine(2, 1)


def cylinder():
    shapes.addCylinder(0, 0, 0, 0, 0, 1, 1)


def cylinder_of_hexes():
    disc_of_quads()
    shapes.extrude([(2, 1)], 0, 0, 1, [1], recombine=True)


def cone():
    shapes.addCone(0, 0, 0, 0, 0, 1, 1, 0.5)


def capsule():
    shapes.fuse([(3, shapes.addCylinder(0, 0, 0, 0, 0, 1, 1))], [(3, shapes.addSphere(0, 0, 0, 1))])


def torus():
    shapes.addTorus(0, 0, 0, 1, 0.5)


def drilled_block():
    shapes.cut([(3, shapes.addBox(0, 0, 0, 2, 2, 1))], [(3, shapes.addCylinder(1, 1, -1, 0, 0, 3, 0.15))])


if __name__ == "__main__":
    gmsh.initialize()
    for draw, order, size, version in [
        (rounded_plate, 1, 0.6, 4.1),
        (rounded_plate, 1, 0.6, 2.2),
        (disc, 3, 0.7, 2.2),
        (disc_of_quads, 5, 0.8, 4.1),
        (cylinder, 4, 0.9, 4.1),
        (cylinder_of_hexes, 3, 0.42, 4.1),
        (cone, 1, 0.5, 2.2),
        (capsule, 1, 0.6, 4.1),
        (torus, 1, 0.35, 2.2),
        (drilled_block, 1, 0.7, 4.1),
    ]:
        gmsh.clear()
        draw()
        shapes.synchronize()
        dim = gmsh.model.getDimension()
        gmsh.model.addPhysicalGroup(dim, [tag for _, tag in gmsh.model.getEntities(dim)], name="body")
        gmsh.option.setNumber("Mesh.MeshSizeMin", size * (draw is not drilled_block))
        gmsh.option.setNumber("Mesh.MeshSizeMax", size)
        gmsh.option.setNumber("Mesh.MshFileVersion", version)
        gmsh.model.mesh.generate(dim)
        gmsh.model.mesh.setOrder(order)
        gmsh.write(f"{draw.__name__}_order{order}_format{int(version)}.msh")
