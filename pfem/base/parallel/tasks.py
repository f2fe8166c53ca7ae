"""What is sent to a worker, and what it keeps between tasks."""

import pickle
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

from pfem.base.parallel.threads import limited_threads


class WorkerState(Protocol):
    """A worker's state, which does tasks one after another and may reuse the work of earlier ones."""

    def forget(self) -> None:
        """Drop all that would make the next outcome depend on the tasks before it."""

    def __call__(self, task: Any) -> Any: ...


# Gives a pickled function that makes a `WorkerState`. It holds what is large, and travels once to each worker.
Payload = Callable[[], bytes]


@dataclass(frozen=True)
class Chain:
    """Tasks for one worker state, in order. Their outcomes depend on the chain alone, and not on who does it."""

    payload: Payload
    tasks: Sequence[Any]


class LoadedPayload:
    """A payload in a worker process, with a state for each thread that works on it."""

    def __init__(self, payload: bytes) -> None:
        self._payload = payload
        self._states: dict[Hashable, WorkerState] = {}

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return LoadedPayload, (self._payload,)

    def __call__(self, thread: Hashable, message: bytes) -> Any:
        task, is_first, threads = pickle.loads(message)
        with limited_threads(threads):
            if thread not in self._states:
                self._states[thread] = pickle.loads(self._payload)()
            if is_first:
                self._states[thread].forget()
            return self._states[thread](task)


class WorkerDied(Exception):
    """The worker ended before it answered."""


class Backend(Protocol):
    """Slots, each of which takes one task at a time."""

    def slots(self) -> Sequence[Hashable]:
        """Return the slots that are there now."""

    def submit(self, slot: Any, payload: Payload, message: bytes) -> Future: ...

    def result(self, slot: Any, future: Future) -> Any:
        """Return the outcome of a future that is done, or raise what the task raised, or `WorkerDied`."""

    def close(self) -> None: ...
