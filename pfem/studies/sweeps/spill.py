"""Objects that wait in a temporary file until a worker needs them, so that memory does not grow with the runs."""

import os
import pickle
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

from pfem.base.temporary import using_temporary_files


@dataclass(frozen=True, eq=False)
class Spilled:
    """An object on disk. Called, it gives its pickle. Pickled, it arrives as the object."""

    file: BinaryIO
    start: int
    size: int

    def __call__(self) -> bytes:
        self.file.seek(self.start)
        return self.file.read(self.size)

    def __reduce__(self) -> tuple[Callable[[bytes], Any], tuple[bytes]]:
        return pickle.loads, (self(),)

    def load(self) -> Any:
        return pickle.loads(self())


class SpillFile:
    def __init__(self) -> None:
        with using_temporary_files():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def put(self, item: object) -> Spilled:
        with using_temporary_files():
            start = self._file.seek(0, os.SEEK_END)
            size = self._file.write(pickle.dumps(item, pickle.HIGHEST_PROTOCOL))
            self._file.flush()
        return Spilled(self._file, start, size)

    def close(self) -> None:
        with suppress(OSError):  # closing tries again a write that failed
            self._file.close()
