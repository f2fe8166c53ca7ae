"""Slots on this machine.

Workers are fresh interpreters on pipes. Unlike those of `multiprocessing`, they never import the user's script, one
can die without the others, and each ends when its pipe closes, however its parent went.
"""

import contextlib
import os
import pickle
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from pfem.base.parallel.tasks import LoadedPayload, Payload, WorkerDied

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class ThisProcess:
    def __init__(self) -> None:
        self._held: tuple[Payload, LoadedPayload] | None = None

    def slots(self) -> range:
        return range(1)

    def submit(self, slot: int, payload: Payload, message: bytes) -> Future:
        """Hold the task until its result is asked for, so that the one before it can be saved first."""
        future: Future = Future()
        future.set_result((payload, message))
        return future

    def result(self, slot: int, future: Future) -> Any:
        payload, message = future.result()
        if self._held is None or self._held[0] is not payload:
            self._held = payload, LoadedPayload(payload())
        return self._held[1](slot, message)

    def close(self) -> None:
        self._held = None


class _Process:
    def __init__(self, *preload: str) -> None:
        self.payload: Payload | None = None
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "pfem.base.parallel.serve", *preload],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | dict.fromkeys(_THREAD_LIMITS, "1") | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            # Ctrl-C is for the parent, which then ends its workers.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    def ask(self, payload: bytes | None, message: bytes) -> Any:
        process = self._process
        assert process.stdin and process.stdout
        try:
            pickle.dump((payload, message), process.stdin)
            process.stdin.flush()
            outcome, error = pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            raise WorkerDied from None
        if error is not None:
            raise error
        return outcome

    def end(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError):
            self._process.__exit__(None, None, None)


class LocalProcesses:
    """A process starts when its slot gets a first task, if not before."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._processes: dict[int, _Process] = {}
        self._waiters = ThreadPoolExecutor(count)

    def slots(self) -> range:
        return range(self.count)

    def start_one(self, preload: str) -> None:
        if len(self._processes) < self.count:
            self._processes[len(self._processes)] = _Process(preload)

    def submit(self, slot: int, payload: Payload, message: bytes) -> Future:
        process = self._processes[slot] = self._processes.get(slot) or _Process()
        contents, process.payload = None if process.payload is payload else payload(), payload
        return self._waiters.submit(process.ask, contents, message)

    def result(self, slot: int, future: Future) -> Any:
        try:
            return future.result()
        except WorkerDied:
            self._processes.pop(slot).end()
            raise

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].end()
        self._waiters.shutdown()
        self._waiters = ThreadPoolExecutor(self.count)
