"""A case bound to a mesh: the problem that it poses, the quantities that it asks for, and their checks."""
