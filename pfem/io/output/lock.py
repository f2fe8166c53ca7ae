"""One command at a time in a folder of results. The system frees the lock of a process that is killed."""

import contextlib
import errno
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from pfem.errors import InputError

LOCK_FILE = ".pfem-lock"
_QUIET_SECONDS = 1  # a wait this short is not worth a message
_WAIT_SECONDS = 60  # outlasts an ordinary solve, and does not leave a script hanging behind a long sweep


@contextlib.contextmanager
def locked(folder: Path, say: Callable[[str], object]) -> Iterator[None]:
    """Keep other threads and processes out of the folder. Calls may be nested, and leave no empty folder behind."""
    with contextlib.ExitStack() as cleanup:
        with write_errors_explained(folder):
            for path in (*reversed(folder.parents), folder):
                if not path.exists():
                    cleanup.callback(remove_if_empty, path)
            folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(folder.resolve() / LOCK_FILE, is_singleton=True)
            _acquire(lock, folder, say)
        cleanup.callback(lock.release)
        try:
            yield
        finally:
            if lock.lock_counter == 1:
                # Safe while it is held: a waiter that locks a removed file tries again. Windows removes it on release.
                with contextlib.suppress(OSError):
                    Path(lock.lock_file).unlink()


def _acquire(lock: FileLock, folder: Path, say: Callable[[str], object]) -> None:
    with contextlib.suppress(Timeout):
        lock.acquire(_QUIET_SECONDS)
        return
    say(f"Another pfem command is using {folder}. Waiting up to {_WAIT_SECONDS} s for it to end.")
    try:
        lock.acquire(_WAIT_SECONDS)
    except Timeout:
        raise InputError(
            f"{folder}: another pfem command is using it. Let that end, or choose another folder with --out."
        ) from None


@contextlib.contextmanager
def write_errors_explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            cure = "Free some space"
        elif isinstance(error, PermissionError):
            cure = "Close any program that has a result open, check the folder's permissions"
        else:
            cure = "Check that the path can be a folder"
        raise InputError(
            f"{folder}: results cannot be written: {error.strerror or error}. "
            f"{cure}, or choose another folder with --out."
        ) from error


def remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
