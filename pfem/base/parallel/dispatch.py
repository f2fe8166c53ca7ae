"""Handing chains of tasks to slots, and going on when a worker dies."""

import pickle
import time
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from pfem.base.parallel.tasks import Backend, Chain, WorkerDied

_MOST_DEATHS = 3  # of workers at one task: one or two may be chance, and three are its fault
_POLL_SECONDS = 1.0  # between asking which slots there are, which costs a cluster a round trip

# The number of a chain, a place in it, and the outcome of that task.
Finished = tuple[int, int, Any]


class LostTask:
    """The outcome of a task that no worker lived to finish."""

    reason = f"its worker died {_MOST_DEATHS} times, as when memory runs out. Use fewer --jobs, or a smaller mesh."


@dataclass
class PendingChain:
    """A chain, and how far it has come."""

    number: int
    chain: Chain
    place: int = 0
    deaths: int = 0
    is_fresh: bool = True
    future: Any = None

    def advance(self, outcome: Any) -> Finished:
        self.place, self.deaths = self.place + 1, 0
        return self.number, self.place - 1, outcome

    @property
    def is_done(self) -> bool:
        return self.place == len(self.chain.tasks)


class Dispatcher:
    """A slot keeps a chain to its end. If the slot is lost, the rest of the chain starts afresh at another."""

    def __init__(self, backend: Backend, waiting: deque[PendingChain], threads: int) -> None:
        self._backend, self._waiting, self._threads = backend, waiting, threads
        self._busy: dict[Hashable, PendingChain] = {}
        self._answers: SimpleQueue[tuple[Hashable, Any]] = SimpleQueue()
        self._finished: deque[Finished] = deque()
        self._slots: list[Hashable] = []
        self._next_poll = 0.0

    def __iter__(self) -> Iterator[Finished]:
        while self._waiting or self._busy:
            self._fill_slots()
            if self._finished:
                yield self._finished.popleft()
            else:
                self._collect()
        yield from self._finished

    def _fill_slots(self) -> None:
        if time.monotonic() >= self._next_poll:
            self._slots, self._next_poll = list(self._backend.slots()), time.monotonic() + _POLL_SECONDS
            for slot in self._busy.keys() - set(self._slots):
                self._give_up(slot)
        for slot in list(self._slots):
            if self._waiting and slot not in self._busy:
                self._submit(slot, self._waiting.popleft())

    def _submit(self, slot: Hashable, running: PendingChain) -> None:
        self._busy[slot] = running
        message = pickle.dumps((running.chain.tasks[running.place], running.is_fresh, self._threads))
        try:
            running.future = self._backend.submit(slot, running.chain.payload, message)
        except WorkerDied:
            return self._give_up(slot)
        running.future.add_done_callback(lambda future: self._answers.put((slot, future)))

    def _collect(self) -> None:
        try:
            slot, future = self._answers.get(timeout=_POLL_SECONDS)
        except Empty:
            return
        running = self._busy.get(slot)
        if running is None or running.future is not future:
            return
        try:
            self._finished.append(running.advance(self._backend.result(slot, future)))
        except WorkerDied:
            return self._give_up(slot)
        running.future, running.is_fresh = None, False
        del self._busy[slot]
        if not running.is_done:
            self._submit(slot, running)

    def _give_up(self, slot: Hashable) -> None:
        """Leave the slot empty until the next poll, by when a cluster knows whether its worker has gone."""
        running = self._busy.pop(slot)
        self._slots = [other for other in self._slots if other != slot]
        self._next_poll = time.monotonic() + _POLL_SECONDS
        running.future, running.is_fresh, running.deaths = None, True, running.deaths + 1
        if running.deaths == _MOST_DEATHS:
            self._finished.append(running.advance(LostTask()))
        if not running.is_done:
            self._waiting.appendleft(running)


def pending(chains: Sequence[Chain]) -> deque[PendingChain]:
    return deque(PendingChain(number, chain) for number, chain in enumerate(chains) if chain.tasks)
