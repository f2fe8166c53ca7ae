"""Index arithmetic that numpy lacks."""

import numpy as np
from numpy import ndarray


def places_in_runs(counts: ndarray) -> ndarray:
    """Number the entries of consecutive runs of these lengths, each from 0: [2, 0, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
