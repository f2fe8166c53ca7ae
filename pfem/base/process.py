"""Settings for a process that runs nothing but pfem. A library may not make them for its caller."""

import ctypes
import gc
import os
import sys

_ALLOCATIONS = 300_000  # between searches for garbage: more than the imports make, which one search would slow by 8%
# For glibc's allocator: M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX.
_ALLOCATOR = {-1: 256 * 2**20, -3: 32 * 2**20, -8: 1}


def tune_process() -> None:
    """Set up the command or a worker. The limit on BLAS holds only if NumPy has not been imported yet."""
    # BLAS is kept to one thread anyway. Told so before it loads, it starts no others to spin beside the imports.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(_ALLOCATIONS)
    # Fresh memory is slow to touch, so what any thread frees is kept for all.
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "mallopt"):
        for setting, size in _ALLOCATOR.items():
            library.mallopt(setting, size)
