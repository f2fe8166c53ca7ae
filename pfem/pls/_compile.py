"""Compiling with Numba, with its cache on disk wherever that can be written."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from numba import njit
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])


class _OptionalCache(FunctionCache):
    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk or quota
            super().save_overload(sig, data)


def compiled(function: Function) -> Function:
    """Do as `njit(cache=True)` does, but where no cache can be written, let each process compile for itself."""
    dispatcher: Any = njit(function)
    with suppress(RuntimeError):  # Numba found no folder that it may write to
        dispatcher._cache = _OptionalCache(function)
    return dispatcher
