"""`cached_property` for objects that threads share, or make for themselves."""

from threading import RLock
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property
else:
    _locks = {}  # of the values that are being computed

    class cached_property:
        """A property that is computed once, and for which only a thread that needs that same value waits.

        The standard one has a single lock for all instances up to Python 3.11, and none after that.
        """

        def __init__(self, compute):
            self._compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            known, name = vars(instance), self._compute.__name__
            try:
                with _locks.setdefault((id(instance), name), RLock()):
                    if name not in known:
                        known[name] = self._compute(instance)
                    return known[name]
            finally:
                _locks.pop((id(instance), name), None)


__all__ = ["cached_property"]
