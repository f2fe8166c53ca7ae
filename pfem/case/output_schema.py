"""`[output]` and `[views]`: what the field is called, and how it is drawn."""

from dataclasses import dataclass

from pfem.base.expressions.syntax import NORMALS, Expression
from pfem.case.entry import Box, Entry, choice, integer, key

MAX_SAMPLES = 1000  # drawn of the field
MAX_CONTOURS = 200  # in a list of values
MAX_FLOW_LINES = 200  # in a picture
_PLANE = 'an axis with its value, such as "z = 0.5", or an axis alone'


def _read_contours(entry: Entry) -> float | tuple[float, ...]:
    if not isinstance(entry.value, list):
        return entry.positive()
    levels = entry.items(f"a spacing, or a list of up to {MAX_CONTOURS} values", 0, MAX_CONTOURS)
    return tuple(sorted({level.number() for level in levels}))


def _read_window(entry: Entry) -> Box:
    window = entry.box()
    if len(window) > 2 or any(low == high for low, high in window):
        entry.expected("[[left, right], [bottom, top]], with some width and height")
    return window


def _read_plane(entry: Entry) -> str | tuple[str, float]:
    """Read "z = 0.5", ["z", 0.5], { z = 0.5 } or "z"."""
    words = entry.value
    if isinstance(words, str):
        words = words.replace("==", "=").split("=")
    elif isinstance(words, dict):
        words = [word for pair in words.items() for word in pair]
    if not isinstance(words, list) or len(words) not in (1, 2):
        entry.expected(_PLANE)
    axis = str(words[0]).strip().lower()
    if axis not in ("x", "y", "z") and (axis != "auto" or words[1:]):
        entry.expected(_PLANE)
    return (axis, Entry(words[1], entry.parts, entry.context).number()) if words[1:] else axis


def _read_direction(entry: Entry) -> tuple[float, ...]:
    what = "the direction from the body to the eye, such as [1, -1, 1]"
    direction = tuple(component.number() for component in entry.items(what, 3, 3))
    return direction if any(direction) else entry.expected(what)


def read_shown(entry: Entry) -> Expression:
    """Read the `of` of a view or a line."""
    of = entry.with_variables(NORMALS)
    if normals := sorted(of.names.intersection(NORMALS).difference(entry.scope.parameters)):
        entry.fail(f"uses '{normals[0]}', but only a boundary has a normal. Write the direction out, as in 'qx'.")
    return of


@dataclass(frozen=True)
class Output:
    name: str = key(Entry.name, "u")
    unit: str = key(Entry.text, "")
    length_unit: str = key(Entry.text, "")
    length_scale: float = key(Entry.positive, 1.0)  # from the model's lengths to those in `length_unit`
    time_unit: str = key(Entry.text, "")
    flow_unit: str = key(Entry.text, "")
    contours: float | tuple[float, ...] | None = key(_read_contours)  # their spacing, or their values
    flow_lines: int = key(integer(0, MAX_FLOW_LINES), 9)
    samples: int = key(integer(0, MAX_SAMPLES), 0)
    project: str = key(Entry.text, "")
    author: str = key(Entry.text, "")
    date: str = key(Entry.text, "")


@dataclass(frozen=True)
class ViewSpec:
    window: Box | None = key(_read_window)
    plane: str | tuple[str, float] | None = key(_read_plane)
    show: str = key(choice(("mean", "std", "flux")), "mean")
    field: str | None = key(Entry.field_name)
    of: Expression | None = key(read_shown)
    name: str | None = key(Entry.name)
    unit: str | None = key(Entry.text)
    contours: float | tuple[float, ...] | None = key(_read_contours)
    eye: tuple[float, ...] | None = key(_read_direction, spelt="from")
    hide: tuple[str, ...] = key(lambda entry: entry.names() if entry.value != [] else (), ())
