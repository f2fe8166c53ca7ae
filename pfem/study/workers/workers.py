"""Choosing where tasks are done, and by how many."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Self

from pfem.errors import InputError
from pfem.memory import available_memory
from pfem.parallel import core_count
from pfem.study.result import Execution
from pfem.study.workers.cluster import Cluster
from pfem.study.workers.desk import Chain
from pfem.study.workers.dispatch import Dispatch, Finished, pending
from pfem.study.workers.local import LocalProcesses, ThisProcess

_BYTES_AT_REST = 1.5e8  # of a worker that has only loaded the libraries


class Workers:
    def __init__(self, execution: Execution, patience: float = 0) -> None:
        """Unless `execution` says how many jobs to use, there is one for each core.

        They then start only after `patience` seconds of work in this process, since starting them takes a while too.
        """
        jobs = execution.jobs
        if jobs is not None and (isinstance(jobs, bool) or not isinstance(jobs, Integral) or jobs < 1):
            raise InputError(f"jobs must be a whole number, 1 or more, or None for all cores, not {jobs!r}.")
        self._is_automatic, self._cores = jobs is None, min(jobs or core_count(), core_count())
        self._patience = patience if self._is_automatic else 0
        self._here, self._local = ThisProcess(), LocalProcesses(jobs or core_count())
        self._cluster = None if execution.scheduler is None else Cluster(execution.scheduler)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for pool in (self._local, self._here, self._cluster):
            if pool is not None:
                pool.close()

    def expect(self, bytes_each: float) -> None:
        """Use no more jobs than fit in memory, unless their number was given."""
        if self._is_automatic:
            fitting = int(available_memory() / (_BYTES_AT_REST + 1.5 * bytes_each))
            self._local.count = max(min(self._local.count, fitting), 1)

    def wake_one(self) -> None:
        """There will be another task, so let one more process load while this one does something else."""
        if self._cluster is None and self._local.count > 1:
            self._local.start_one()

    def run(self, chains: Sequence[Chain]) -> Iterator[Finished]:
        """The number of a chain, a place in it, and the outcome of that task or a `Lost`, as each is finished."""
        waiting = pending(chains)
        if self._cluster is not None:
            yield from Dispatch(self._cluster, waiting, 1)
        while waiting and (self._patience > 0 or self._local.count == 1):
            started = time.monotonic()
            yield from Dispatch(self._here, deque([waiting.popleft()]), self._cores)
            self._patience -= time.monotonic() - started
        if waiting:
            yield from Dispatch(self._local, waiting, max(self._cores // min(self._local.count, len(waiting)), 1))
