"""One message for a temporary folder that is full or cannot be written."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from pfem.errors import InputError


class TemporaryFolderError(InputError):
    """A fault of the machine and not of one run, so it stops a whole study."""


@contextmanager
def using_temporary_files() -> Iterator[None]:
    """Around code whose only files are temporary ones."""
    try:
        yield
    except OSError as error:
        raise TemporaryFolderError(
            f"{tempfile.tempdir or 'TMPDIR'}: temporary files cannot be written: {error.strerror or error}. "
            "Free some space there, or set TMPDIR to another folder."
        ) from None
