"""Temporary folders that do not pile up, and one message for when they cannot be written."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pfem.errors import InputError

_LOCK = "pfem.lock"
_MARK = "pfem.base.temporary"  # written once the lock is held


class TemporaryFolderError(InputError):
    """A fault of the machine and not of one run, so it stops a whole study."""


@contextmanager
def using_temporary_files() -> Iterator[None]:
    """Report an OSError as a fault of the temporary folder, round code that has no other files."""
    try:
        yield
    except OSError as error:
        raise TemporaryFolderError(
            f"{tempfile.tempdir or 'TMPDIR'}: temporary files cannot be written: {error.strerror or error}. "
            "Free some space there, or set TMPDIR to another folder."
        ) from None


@contextmanager
def temporary_folder(prefix: str) -> Iterator[Path]:
    """Yield a folder that is removed after use. Those with this prefix that a killed process left are removed first."""
    from filelock import FileLock

    for mark in Path(tempfile.gettempdir()).glob(f"{prefix}*/{_MARK}"):
        # The lock is refused while its process lives, and in a folder of another user.
        with suppress(OSError):
            with FileLock(mark.with_name(_LOCK), blocking=False):
                pass
            shutil.rmtree(mark.parent)
    with tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True) as name, FileLock(Path(name, _LOCK)):
        Path(name, _MARK).touch()
        yield Path(name)
