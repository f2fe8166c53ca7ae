"""Threads for the array work of one solve. Results never depend on how many there are."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from threading import Event
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_MOST_THREADS = 4  # beyond this, memory bandwidth and the interpreter lock leave no gain
_LANES = 2  # fixed, so that sums are taken in one order on every machine
_threads: ContextVar[int | None] = ContextVar("threads", default=None)
_unwanted: ContextVar[Event | None] = ContextVar("unwanted", default=None)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    """Return how many threads the caller may use."""
    return min(_threads.get() or core_count(), _MOST_THREADS)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Return the pool, kept since a new thread is slow to reach an idle core. A forked process needs its own."""
    return ThreadPoolExecutor(_MOST_THREADS - 1)


def thread_map(work: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """Do `work` on each item, and return the outcomes in order. Of several errors, raise the earliest item's."""
    pending = deque(enumerate(items))
    count = min(thread_count(), len(pending))
    if count <= 1:
        return [work(item) for _, item in pending]
    outcomes, errors = dict[int, Outcome](), dict[int, BaseException]()

    def take_turns() -> None:
        _threads.set(1)
        with suppress(IndexError):  # no item is left
            while not errors:
                place, item = pending.popleft()
                try:
                    outcomes[place] = work(item)
                except BaseException as error:
                    errors[place] = error

    others = [_pool(os.getpid()).submit(copy_context().run, take_turns) for _ in range(count - 1)]
    try:
        copy_context().run(take_turns)
    finally:
        pending.clear()
        wait([other for other in others if not other.cancel()])
    if errors:
        raise errors[min(errors)]
    return [outcomes[place] for place in range(len(outcomes))]


def thread_sum(size: int, terms: Callable[[Item], tuple[np.ndarray, np.ndarray]], items: Iterable[Item]) -> np.ndarray:
    """Return a vector (size,), to which each item adds its `terms`: places, and values of the same shape.

    >>> thread_sum(3, lambda first: (np.array([first, 2]), np.ones(2)), [0, 1]).tolist()
    [1.0, 1.0, 2.0]
    """

    def lane(share: list[Item]) -> np.ndarray:
        total = np.zeros(size)
        for places, values in map(terms, share):
            np.add.at(total, places.ravel(), values.ravel())
        return total

    pending = list(items)
    each = max(-(-len(pending) // _LANES), 1)
    result, *others = thread_map(lane, (pending[at : at + each] for at in range(0, max(len(pending), 1), each)))
    for other in others:
        result += other
    return result


@contextmanager
def meanwhile(work: Callable[[], Outcome]) -> Iterator[Callable[[], Outcome]]:
    """Do work on a spare core while the block runs. The function that it gives returns the outcome, or raises.

    With no core to spare, the work is done only when that function is called.

    >>> with meanwhile(lambda: 6 * 7) as outcome:
    ...     other = 1
    >>> outcome() + other
    43
    """
    if thread_count() <= 1:
        yield work
        return
    context, has_failed = copy_context(), Event()
    context.run(_unwanted.set, has_failed)
    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(context.run, work).result
        except BaseException:
            has_failed.set()
            raise


def stop_if_unwanted() -> None:
    """Stop long work under `meanwhile`, so that an error or Ctrl-C in the block need not wait for it."""
    if (has_failed := _unwanted.get()) and has_failed.is_set():
        raise CancelledError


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
