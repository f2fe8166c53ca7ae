"""Threads for the arrays of one solve (`threads`), and processes or a Dask cluster for many solves (`pool`)."""

from pfem.base.parallel.threads import limited_threads, meanwhile, thread_map, thread_sum

__all__ = ["limited_threads", "meanwhile", "thread_map", "thread_sum"]
