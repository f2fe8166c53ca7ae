"""The smooth shape that the cells of a mesh file stand for."""
