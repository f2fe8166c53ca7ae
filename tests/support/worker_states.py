"""A worker state for the tests of workers, which must be able to import it."""

import os

import numpy  # noqa: F401  (loads the BLAS whose threads are counted)
from threadpoolctl import threadpool_info


class Adder:
    """Gives the sum of the tasks of the chain so far. "die" ends the process."""

    def forget(self):
        self.total = 0

    def __call__(self, task):
        if task == "die":
            os._exit(1)
        print("noise on stdout")
        self.total += task
        return self.total, os.getpid(), max(pool["num_threads"] for pool in threadpool_info())
