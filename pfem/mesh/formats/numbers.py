"""Taking numbers from text or bytes, never more than there are."""

import warnings

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.contents import DAMAGED


def parse(text: str | bytes, dtype: type, where: str) -> ndarray:
    """Return all the numbers of a text that holds nothing else but white space."""
    if not text or text.isspace():
        return np.empty(0, dtype=dtype)
    with warnings.catch_warnings():
        warnings.simplefilter("error", DeprecationWarning)  # how numpy before 2.3 reports a stray word
        try:
            return np.fromstring(text, dtype=dtype, sep=" ")
        except (ValueError, DeprecationWarning):
            kind = "number" if dtype is float else "whole number"
            raise InputError(f"{where} holds something that is not a {kind}. {DAMAGED}") from None


class Numbers:
    """A run of numbers. In bytes each has the width of its `dtype`; parsed text has one item for each."""

    def __init__(self, source: ndarray | memoryview, where: str) -> None:
        self._source, self.where, self.position = source, where, 0

    def _width(self, dtype: str) -> int:
        return 1 if isinstance(self._source, np.ndarray) else np.dtype(dtype).itemsize

    def left(self, dtype: str) -> int:
        return (len(self._source) - self.position) // self._width(dtype)

    def peek(self, count: int, dtype: str) -> ndarray:
        if not 0 <= count <= self.left(dtype):
            raise InputError(f"{self.where} claims more than it holds. {DAMAGED}")
        if isinstance(self._source, np.ndarray):
            values = self._source[self.position : self.position + count]
            return values if dtype == "f8" else values.astype(np.int64, copy=False)
        return np.frombuffer(self._source, dtype, count, self.position)

    def take(self, count: int, dtype: str) -> ndarray:
        values = self.peek(count, dtype)
        self.position += count * self._width(dtype)
        return values

    def one(self, dtype: str) -> int:
        return int(self.take(1, dtype)[0])

    def labelled_rows(self, count: int, width: int) -> tuple[ndarray, ndarray]:
        """Read rows of a four-byte label and `width` reals."""
        if isinstance(self._source, np.ndarray):
            rows = self.take(count * (1 + width), "f8").reshape(count, 1 + width)
            return rows[:, 0].astype(np.int64), rows[:, 1:]
        rows = self.take(count, f"i4,({width},)f8")
        return rows["f0"], rows["f1"]
