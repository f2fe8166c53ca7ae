"""What the solver and the case file share. It stands apart so that reading a case needs no solver."""

POLICIES = ("pcg", "cg", "random", "coordinate", "eigenvector-asc", "eigenvector-desc")
PRIORS = ("inverse", "identity", "jacobi")
ERROR_MODELS = ("lookahead", "conditioned")
KERNELS = ("matern12", "matern32", "matern52", "gaussian")
RTOL = 1e-10  # the solver's error is then negligible beside that of any mesh, for two or three more steps
