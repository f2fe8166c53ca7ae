"""Finding the mean: linear systems, nonlinear iterations and the way through time."""
