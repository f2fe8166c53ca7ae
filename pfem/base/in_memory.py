"""What a case may hold from Python that a case file cannot: a mesh, an array or a function."""

import hashlib
from collections.abc import Iterable

import numpy as np


class InMemory:
    """A value in memory, which is compared by its `identity`, and shown as its name and the start of that."""

    name: str
    identity: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InMemory) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    def __repr__(self) -> str:
        return f"<{self.name} {self.identity[:12]}>"


def digest_of(label: object, arrays: Iterable[np.ndarray]) -> str:
    """Return an identity that follows the contents."""
    digest = hashlib.sha256(repr(label).encode())
    for array in arrays:
        digest.update(f"{array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).ravel().data)
    return digest.hexdigest()
