"""Threads for the arrays of one solve (`threads`), and processes or a Dask cluster for many solves (`pool`)."""

from pfem.parallel.threads import own_threads, spread

__all__ = ["own_threads", "spread"]
