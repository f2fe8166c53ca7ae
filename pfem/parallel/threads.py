"""Threads for the array work of one solve. Results never depend on how many there are."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_MOST_THREADS = 4  # beyond this, memory bandwidth and the interpreter lock leave no gain
_threads: ContextVar[int | None] = ContextVar("threads", default=None)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_map(work: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """`work` on each item, in order."""
    pending = list(items)
    count = min(_threads.get() or core_count(), _MOST_THREADS, len(pending))
    if count <= 1:
        return [work(item) for item in pending]
    with ThreadPoolExecutor(count, initializer=_threads.set, initargs=(1,)) as pool:
        return list(pool.map(work, pending))


@contextmanager
def meanwhile(work: Callable[[], object]) -> Iterator[None]:
    """Do work ahead of need while the block runs, if there is a core to spare. It is only ever a way to fill caches."""
    if (_threads.get() or core_count()) <= 1:
        yield
        return
    with ThreadPoolExecutor(1, initializer=_threads.set, initargs=(1,)) as pool:
        pool.submit(work)
        yield


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def limited_threads(count: int | None = None) -> Iterator[None]:
    """Keep BLAS to one thread, since its idle threads spin against ours, and `thread_map` to `count`."""
    token = _threads.set(count or _threads.get())
    try:
        with _libraries().limit(limits=1):
            yield
    finally:
        _threads.reset(token)
