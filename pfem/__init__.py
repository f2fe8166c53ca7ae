"""A finite element solver that says how wrong its answer is.

Names are imported on first use, so that `pfem --help` does not wait for the numerics.
"""

from importlib import import_module
from typing import Any

from pfem.errors import InputError, NoSolution
from pfem.version import __version__

_PACKAGES = ("chaos", "gp", "plot", "pls")
_HOMES = {"Case": "case", "load_case": "case"} | dict.fromkeys(
    ("PreparedModel", "Solution", "load", "prepare", "pushforward", "solve", "sweep"), "api"
)

__all__ = ["InputError", "NoSolution", "__version__"]
__all__ += [*_PACKAGES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"pfem.{name}")
    if name in _HOMES:
        return getattr(import_module(f"pfem.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'pfem' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted(__all__)
