"""Shapes in a case and CAD files, made into meshes whose curved cells are the shape."""
