"""Python functions and arrays as data. Only a case that is made in Python can hold them."""

import inspect
import pickle
import sys
import threading
import traceback
import uuid
from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.base.expressions.functions import Function
from pfem.base.expressions.syntax import CELL_NUMBER, COORDINATES, Call, Expression, Step
from pfem.base.in_memory import InMemory, digest_of
from pfem.errors import InputError

_ONE_AT_A_TIME = threading.RLock()  # assembly runs in threads, which a user's function need not expect
_ARRAYS = "Each argument is an array with one entry for each point, so use NumPy's functions, or np.vectorize."


class ArrayValue(Function):
    """A copy of an array. As a function, it takes the numbers that cells had in the mesh as it was given."""

    def __init__(self, values: ndarray) -> None:
        self.values = np.array(values, dtype=float)
        self.name = f"array of {' by '.join(map(str, self.values.shape))}"
        self.identity = digest_of("array", [self.values])

    def __call__(self, *arguments: Any) -> Any:
        return self.values[np.asarray(arguments[0], dtype=np.intp)]

    def expression(self, key: str) -> Expression:
        if self.values.ndim != 1:
            raise InputError(f"{key}: is an {self.name}. Give one number for each cell, in an array with one axis.")
        for cell in np.flatnonzero(~np.isfinite(self.values))[:1]:
            raise InputError(f"{key}: is {self.values[cell]} in cell {cell}. Give each cell a finite number.")
        return Expression(f"<{self.name}>", key, (CELL_NUMBER, Call(self, 1)))


class FunctionValue(InMemory):
    """A Python function in a case. Each is taken for new, since it may read globals or files that have changed."""

    def __init__(self, function: Callable[..., Any], identity: str = "") -> None:
        self.function, self.identity = function, identity or uuid.uuid4().hex
        self.name = f"function {getattr(function, '__name__', type(function).__name__).strip('<>')}"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the code too, unless it is installed, since a worker may not have the user's files."""
        import cloudpickle

        module = sys.modules.get(getattr(self.function, "__module__", ""))
        file = getattr(module, "__file__", None) or ""
        try:
            with _ONE_AT_A_TIME, ExitStack() as stack:
                is_registered = module and module.__name__ in cloudpickle.list_registry_pickle_by_value()
                if file and not is_registered and not file.startswith((sys.prefix, sys.base_prefix)):
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
                return _arrived, (cloudpickle.dumps(self.function), self.identity)
        except Exception as error:  # whatever the objects that it uses may raise
            raise InputError(
                f"The {self.name} cannot be copied for the runs of a study ({error}). "
                "Let it use only plain data, and no open file, connection or lock."
            ) from error

    def expression(self, key: str, known: Collection[str]) -> Expression:
        """Return a call of it by its arguments' names. One that has a default keeps it, unless that name is `known`."""
        try:
            given = inspect.signature(self.function).parameters.values()
        except (TypeError, ValueError):
            given = None
        named = [one for one in given or () if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
        if given is None or (given and not named):
            raise InputError(
                f"{key}: the {self.name} does not name its arguments. Wrap it, as in lambda x, y: f(x, y)."
            )
        taken = [one for one in named if one.default is one.empty or one.name in known]
        names = tuple(one.name for one in taken)
        call = PythonFunction(self, key, names, sum(one.kind == one.POSITIONAL_ONLY for one in taken))
        steps: tuple[Step, ...] = (*names, Call(call, len(names))) if names else (float(call()),)
        return Expression(f"<{self.name}({', '.join(names)})>", key, steps)


def _arrived(pickled: bytes, identity: str) -> FunctionValue:
    return FunctionValue(pickle.loads(pickled), identity)


class PythonFunction(Function):
    """A user's function of numbers, or of flat arrays of one length. It has no bounds, so it is sampled densely."""

    def __init__(self, given: FunctionValue, key: str, names: tuple[str, ...], positional: int) -> None:
        self._given, self._key, self._names, self._positional = given, key, names, positional
        self.name, self.identity = given.name, f"{given.identity} {names}"
        self._is_pointwise = False

    def __call__(self, *arguments: Any) -> Any:
        shape = np.broadcast_shapes(*map(np.shape, arguments))
        is_array = [np.ndim(one) > 0 or name in COORDINATES for name, one in zip(self._names, arguments, strict=True)]
        flat = [
            np.broadcast_to(one, shape).ravel() if wide else one for one, wide in zip(arguments, is_array, strict=True)
        ]
        values = self._values(flat, int(np.prod(shape)))
        if not self._is_pointwise and len(values) > 1:
            self._check_pointwise(flat, values)
        return values.reshape(shape)

    def _values(self, flat: list[Any], count: int) -> ndarray:
        if not count:
            return np.empty(0)
        copies = [one.copy() if np.ndim(one) else float(one) for one in flat]
        by_name = dict(list(zip(self._names, copies, strict=True))[self._positional :])
        try:
            with _ONE_AT_A_TIME:
                result = np.asarray(self._given.function(*copies[: self._positional], **by_name))
        except MemoryError:
            raise
        except Exception as error:
            frames = "".join(traceback.format_tb(error.__traceback__)[1:]).rstrip()
            cure = f" {_ARRAYS}" * ("array" in str(error))
            raise InputError(
                f"{self._key}: the {self.name} raised {type(error).__name__}: {error}.{cure}\n{frames}".rstrip()
            ) from error
        if result.dtype.kind not in "fiub":
            found = "None" if result.ndim == 0 and result.item() is None else f"values of type {result.dtype}"
            raise InputError(f"{self._key}: the {self.name} returned {found}. Let it return real numbers.")
        if result.ndim and result.size != count:
            raise InputError(
                f"{self._key}: the {self.name} returned the shape {result.shape} for {count} points. "
                "Let it return one number for each point; a tensor is a list of functions."
            )
        return np.broadcast_to(result.astype(float).ravel(), count)

    def _check_pointwise(self, flat: list[Any], values: ndarray) -> None:
        """Refuse the likes of scikit-fem's `lambda x: x[0]`, which would give a wrong answer and no error."""
        firsts = {pick(one) for one in flat if np.ndim(one) for pick in (np.argmin, np.argmax)}
        slack = 1e-5 * np.abs(values[np.isfinite(values)]).max(initial=0)  # it may work in single precision
        for first in firsts:
            order = np.roll(np.arange(len(values)), -first)[:: len(values) // 200 + 1]
            again = self._values([one[order] if np.ndim(one) else one for one in flat], len(order))
            if not np.allclose(again, values[order], rtol=0, atol=slack, equal_nan=True):
                raise InputError(
                    f"{self._key}: the {self.name} gave two values for one point. It must not be random, nor look at "
                    "other points: x is an array of first coordinates, so write lambda x, y and not x[0] and x[1]."
                )
        self._is_pointwise = len(firsts) > 1
