"""The error that the mesh leaves, measured against a richer reference, and where to refine to lessen it."""
