"""The `pfem` program."""

import ctypes
import gc
import os
import sys

_ALLOCATIONS = 100_000  # between searches for garbage; at Python's 700, those take a tenth of a small run
# For glibc's allocator: M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX.
_ALLOCATOR = {-1: 256 * 2**20, -3: 32 * 2**20, -8: 1}


def run() -> None:
    """Set the process up for a short life of its own, which a library may not do, and run the command."""
    # BLAS is kept to one thread anyway. Told so before it loads, it starts no others to spin beside the imports.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(_ALLOCATIONS)
    # Fresh memory is slow to touch, so what any thread frees is kept for all.
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "mallopt"):
        for setting, size in _ALLOCATOR.items():
            library.mallopt(setting, size)

    from pfem.cli import main

    try:
        main(prog_name="pfem")
    finally:
        gc.freeze()  # or the interpreter searches all modules for garbage as it exits


if __name__ == "__main__":
    run()
