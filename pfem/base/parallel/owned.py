"""Objects that must be made and freed by one thread, whichever threads use them."""

import atexit
import os
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from queue import SimpleQueue
from threading import Thread, current_thread, main_thread
from typing import Generic, TypeVar

Value = TypeVar("Value")
Job = Callable[[], None]


class Owned(Generic[Value]):
    """The main thread makes its own value. Other threads may end early, so one that lives on stands in for them.

    >>> Owned(list).value
    []
    """

    def __init__(self, make: Callable[[], Value]) -> None:
        self._held = held = list[Value]()
        if current_thread() is main_thread():
            held.append(make())
            return
        jobs, made = _jobs(os.getpid()), Future[None]()

        def job() -> None:
            try:
                held.append(make())
            except Exception as error:
                made.set_exception(error)
            else:
                made.set_result(None)

        jobs.put(job)
        made.result()
        weakref.finalize(self, jobs.put, held.clear)  # this queue is safe to use while garbage is collected

    @property
    def value(self) -> Value:
        """The value, for use at once and not to be kept."""
        return self._held[0]


@cache
def _jobs(process: int) -> SimpleQueue[Job | None]:
    """Return this process's queue, since a forked process has none of its parent's threads."""
    jobs = SimpleQueue[Job | None]()

    def serve() -> None:
        while job := jobs.get():
            job()
            del job

    thread = Thread(target=serve, daemon=True)
    thread.start()
    # Left to the interpreter, the end of a thread that has made a SciPy factor turns the exit status into 120.
    atexit.register(thread.join)
    atexit.register(jobs.put, None)
    return jobs
