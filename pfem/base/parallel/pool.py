"""Choosing where tasks are done, and by how many."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Protocol, Self

from pfem.base.memory import available_memory
from pfem.base.parallel.dask import DaskCluster
from pfem.base.parallel.dispatch import Dispatcher, Finished, pending
from pfem.base.parallel.local import LocalProcesses, ThisProcess
from pfem.base.parallel.tasks import Chain
from pfem.base.parallel.threads import core_count
from pfem.errors import InputError

_BYTES_AT_REST = 1.5e8  # of a worker that has only loaded the libraries
_MOST_SPENT = 4  # times the patience: after so much work in small lots, more is likely to follow
_MEMORY_MARGIN = 1.5  # a worker also holds its payload, and what it reuses from earlier tasks


class PoolOptions(Protocol):
    @property
    def jobs(self) -> int | None:
        """The number of local processes, or None for one on each core."""

    @property
    def scheduler(self) -> str | None:
        """The address of a Dask cluster to use instead."""


class WorkerPool:
    """A pool that does chains of tasks in this process, in local processes or on a Dask cluster, by one code path."""

    def __init__(self, options: PoolOptions) -> None:
        """Unless `options` says how many jobs to use, there is one for each core."""
        jobs = options.jobs
        if jobs is not None and (isinstance(jobs, bool) or not isinstance(jobs, Integral) or jobs < 1):
            raise InputError(f"jobs must be a whole number, 1 or more, or None for all cores, not {jobs!r}.")
        self._is_automatic, self._cores = jobs is None, min(jobs or core_count(), core_count())
        self._patience = 0.0
        self._spent = 0.0  # in this process
        self._here, self._local = ThisProcess(), LocalProcesses(jobs or core_count())
        self._cluster = None if options.scheduler is None else DaskCluster(options.scheduler)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.release()
        if self._cluster is not None:
            self._cluster.close()

    def release(self) -> None:
        """Give back the memory of the workers on this machine. Further tasks start them anew."""
        self._local.close()
        self._here.close()

    def expect(self, bytes_each: float, patience: float = 0) -> None:
        """Use no more jobs than fit in memory, and start them only for more than `patience` seconds of work.

        Neither holds if their number was given.
        """
        if self._is_automatic:
            self._patience = patience
            fitting = int(available_memory() / (_BYTES_AT_REST + _MEMORY_MARGIN * bytes_each))
            self._local.count = max(min(self._local.count, fitting), 1)

    def start_workers(self, preload: str, count: int | None = None) -> None:
        """Let so many more processes, or all, import `preload` while this one is busy, since there will be tasks."""
        if self._cluster is None and self._local.count > 1 and not self._patience:
            for _ in range(count or self._local.count):
                self._local.start_one(preload)

    def run(self, chains: Sequence[Chain]) -> Iterator[Finished]:
        """Yield a chain's number, a place in it, and that task's outcome or a `LostTask`, as each is finished."""
        waiting = pending(chains)
        if self._cluster is not None:
            yield from Dispatcher(self._cluster, waiting, 1)
        while waiting and (self._patience > 0 or self._local.count == 1):
            started = time.monotonic()
            yield from Dispatcher(self._here, deque([waiting.popleft()]), self._cores)
            seconds = time.monotonic() - started
            self._spent += seconds
            if seconds * len(waiting) > self._patience or self._spent > _MOST_SPENT * self._patience:
                self._patience = 0
        if waiting:
            yield from Dispatcher(self._local, waiting, max(self._cores // min(self._local.count, len(waiting)), 1))
