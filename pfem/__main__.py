"""The `pfem` program."""

import gc
import os

_ALLOCATIONS = 100_000  # between searches for garbage; at Python's 700, those take a tenth of a small run


def run() -> None:
    """Set the process up for a short life of its own, which a library may not do, and run the command."""
    # BLAS is kept to one thread anyway. Told so before it loads, it starts no others to spin beside the imports.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(_ALLOCATIONS)

    from pfem.cli import main

    try:
        main(prog_name="pfem")
    finally:
        gc.freeze()  # or the interpreter searches all modules for garbage as it exits


if __name__ == "__main__":
    run()
