"""Slots on a Dask cluster: one for each thread of each worker. No file system is shared."""

import logging
import operator
import pkgutil
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from pfem.base.parallel.tasks import LoadedPayload, Payload, WorkerDied
from pfem.errors import InputError
from pfem.version import __version__

_CONNECT_SECONDS = 5  # a scheduler that is up answers at once
_FETCH_SECONDS = (15, 150, 1500)  # successive waits for a result, each after a check that it still exists
_NO_WORKER_SECONDS = 30  # for the first worker to join, or for the last one to come back
_CLIENT_LOG = logging.getLogger("distributed.client")

Slot = tuple[str, int]


class DaskCluster:
    def __init__(self, address: str) -> None:
        if not address:  # Dask would start a cluster of its own
            raise InputError(
                "--scheduler: the address is empty. Give one, or leave the option out to use this machine."
            )
        try:
            import distributed
        except ImportError:
            raise InputError("--scheduler needs Dask. Install it with: pip install distributed") from None
        self._address, self._distributed = address, distributed
        try:
            self._client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"--scheduler: no Dask scheduler answers at '{address}' ({error}). Give the address that "
                "`dask scheduler` prints, such as tcp://10.0.0.5:8786, or leave the option out to use this machine."
            ) from None
        _CLIENT_LOG.addFilter(_has_no_traceback)
        # The cluster frees a payload, with its worker states, when its future goes or this client does.
        self._payloads: dict[str, tuple[Payload, Any]] = {}
        self._checked: set[str] = set()
        self._last_had_workers = time.monotonic()

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            if self._client.status != "running":
                raise ConnectionError
            yield
        except (OSError, CancelledError):
            raise InputError(
                f"--scheduler: the connection to '{self._address}' was lost. Start the cluster, and run this again."
            ) from None

    def slots(self) -> list[Slot]:
        with self._connected():
            threads = self._client.nthreads()
            self._check_versions([worker for worker in threads if worker not in self._checked])
        self._checked &= threads.keys()
        self._payloads = {worker: sent for worker, sent in self._payloads.items() if worker in threads}
        if self._checked:
            self._last_had_workers = time.monotonic()
        elif time.monotonic() - self._last_had_workers > _NO_WORKER_SECONDS:
            raise InputError(
                f"--scheduler: '{self._address}' has had no workers that answer for {_NO_WORKER_SECONDS} s. "
                f"Start some with `dask worker {self._address}`, and run this again."
            )
        slots = [(worker, thread) for worker in self._checked for thread in range(threads[worker])]
        return sorted(slots, key=lambda slot: slot[::-1])

    def _check_versions(self, workers: list[str]) -> None:
        if not workers:
            return
        found = self._client.run(pkgutil.resolve_name, "pfem:__version__", workers=workers, on_error="return")
        for worker, version in found.items():
            if version == __version__:
                self._checked.add(worker)
            elif not isinstance(version, OSError):  # else the worker has just gone
                raise InputError(
                    f"--scheduler: the worker {worker} has {_pfem_found(version)}. Install pfem {__version__} there."
                )

    def submit(self, slot: Slot, payload: Payload, message: bytes) -> Any:
        worker, thread = slot
        if worker not in self._payloads or self._payloads[worker][0] is not payload:
            try:
                sent = self._client.scatter(
                    LoadedPayload(payload()), workers=[worker], hash=False, timeout=_CONNECT_SECONDS
                )
            except (OSError, KeyError, RuntimeError, CancelledError):
                raise WorkerDied from None
            self._payloads[worker] = payload, sent
        with self._connected():
            loaded = self._payloads[worker][1]
            return self._client.submit(operator.call, loaded, thread, message, workers=[worker], pure=False)

    def result(self, slot: Slot, future: Any) -> Any:
        # A large result takes long to fetch, and one that went with its worker would be waited for without end.
        for seconds in _FETCH_SECONDS:
            if future.status in ("finished", "error"):
                with self._connected(), suppress(CancelledError, TimeoutError, self._distributed.KilledWorker):
                    return future.result(timeout=seconds)
        self._payloads.pop(slot[0], None)
        raise WorkerDied

    def close(self) -> None:
        self._client.close()
        _CLIENT_LOG.removeFilter(_has_no_traceback)


def _pfem_found(version: object) -> str:
    """Describe a worker's pfem, from what it gave or raised when it was asked for its version."""
    if isinstance(version, str):
        return f"pfem {version}"
    if isinstance(version, AttributeError):
        return "a folder or a file called pfem on its path, but not the package"
    return f"no pfem that loads ({type(version).__name__}: {version})"


def _has_no_traceback(record: logging.LogRecord) -> bool:
    """Drop the client's log of each failed attempt to reconnect. One message about the scheduler is enough."""
    return not record.exc_info
