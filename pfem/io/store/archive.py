"""A zip file of NumPy arrays, with an index in JSON that says what they are. Nothing in it is ever run."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.version import __version__

FORMAT = 1
_INDEX = "index.json"
_EXACT_NUMBERS = 20_000  # a smaller array of errors is not worth rounding
_TRIAL_BYTES = 2**15  # the piece of an array that is compressed as a trial
_WORTH_PACKING = 0.5  # the array is compressed if that piece shrinks to this share

Record = dict[str, Any]
Item = TypeVar("Item")


class ArchiveWriter:
    """A writer whose `index` takes any JSON, in which the records from its methods stand for arrays and objects."""

    def __init__(self, path: Path) -> None:
        self.index: Record = {"format": FORMAT, "version": __version__, "shared": [], "fields": {}}
        self._file = zipfile.ZipFile(path, "w")
        self._shared: dict[int, tuple[object, int]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._file:
            if error is None:
                self._write(_INDEX, json.dumps(self.index).encode(), True)

    def _write(self, name: str, data: bytes | memoryview, is_packed: bool) -> None:
        # Without a date, equal results give equal files.
        self._file.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED * is_packed, compresslevel=1)

    def array(self, values: ndarray) -> Record:
        """Store an array exactly. Whole numbers are kept as the steps from row to row, which are small and repeat."""
        record: Record = {"file": f"{len(self._file.filelist)}.npy"}
        if values.dtype.kind == "i" and values.size > 1:
            values, record["steps"] = np.diff(values, axis=0, prepend=np.zeros_like(values[:1])), True
        stream = io.BytesIO()
        np.save(stream, values, allow_pickle=False)
        data = stream.getbuffer()
        trial = data[len(data) // 2 :][:_TRIAL_BYTES]
        self._write(record["file"], data, len(zlib.compress(trial, 1)) < _WORTH_PACKING * len(trial))
        return record

    def errors(self, values: ndarray) -> Record:
        """Store errors, to seven digits if there are many, since no error is known better."""
        if values.size <= _EXACT_NUMBERS:
            return self.array(values)
        exponent = int(np.frexp(max(values.max(), -values.min()))[1])
        return self.array(np.ldexp(values, -exponent).astype(np.float32)) | {"exponent": exponent}

    def shared(self, item: Item, describe: Callable[[Item], Record]) -> int:
        """Return a number for something that is written once, however many refer to it."""
        if id(item) not in self._shared:
            record = describe(item)
            self._shared[id(item)] = item, len(self.index["shared"])
            self.index["shared"].append(record)
        return self._shared[id(item)][1]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a damaged file makes libraries raise into one message."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError(f"{path}: is missing. Copy the whole folder of results, or solve the case again.") from None
    except PermissionError:
        raise InputError(f"{path}: may not be read. Check its permissions.") from None
    except Exception as error:
        detail = " ".join(f"{type(error).__name__} {error}".split())[:120]
        raise InputError(f"{path}: is damaged ({detail}). Copy the folder again, or solve the case again.") from error


class ArchiveReader:
    """A reader that holds the file's bytes, so the file may move or be replaced while fields are still to be read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._shared: dict[int, Any] = {}
        with reading(path):
            self._file = zipfile.ZipFile(io.BytesIO(path.read_bytes()))
            self.index: Record = json.loads(self._file.read(_INDEX))
            if self.index["format"] != FORMAT:
                raise self.too_new()

    def too_new(self) -> InputError:
        return InputError(
            f"{self.path}: was written by pfem {self.index.get('version')} in a form that pfem {__version__} does not "
            "read. Install that version, or solve the case again."
        )

    def array(self, record: Record) -> ndarray:
        values = np.load(io.BytesIO(self._file.read(record["file"])), allow_pickle=False)
        if "exponent" in record:
            return np.ldexp(values.astype(float), record["exponent"])
        return values.cumsum(axis=0, dtype=values.dtype) if record.get("steps") else values

    def shared(self, number: int, rebuild: Callable[[Record], Item]) -> Item:
        if number not in self._shared:
            self._shared[number] = rebuild(self.index["shared"][number])
        return self._shared[number]
