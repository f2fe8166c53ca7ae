"""The data of a model in words, with the numbers that its parameters stand for."""

from contextlib import suppress
from dataclasses import fields
from typing import Any

from pfem.errors import InputError
from pfem.expressions import Expression
from pfem.expressions.syntax import NUMBER, TIME
from pfem.model.groups import find
from pfem.model.model import Model

_NOT_DATA = ("where", "between", "towards")


def datum_text(model: Model, value: Any) -> str:
    """A number if it is one, and otherwise as it was typed: it varies, or is uncertain."""
    if isinstance(value, tuple):
        return f"[{', '.join(datum_text(model, part) for part in value)}]"
    if not isinstance(value, Expression):
        return f"{value:.6g}" if isinstance(value, float) else str(value)
    case, names = model.case, model.scope.depends_on(value)
    is_fixed = all(isinstance(case.parameters.get(name), Expression) for name in names)
    if is_fixed and not model.scope.varies(value) and not (case.time and TIME in names):
        with suppress(InputError):  # a stored solution may lack its tables
            return f"{float(model.scope.evaluate(value)):.6g}"
    return value.text + " (uncertain)" * (not names.isdisjoint(case.uncertain))


def condition_text(model: Model, table: Any) -> str:
    """Of a boundary or an interface."""
    parts = []
    for key in (field.name for field in fields(table) if field.name not in _NOT_DATA):
        if value := getattr(table, key):
            text = datum_text(model, value)
            is_level = key in ("value", "ambient", "offset") and NUMBER.fullmatch(text.removeprefix("-"))
            unit = model.case.output.unit if is_level else ""
            parts.append(key if value is True else f"{key} = {text} {unit}".strip())
    return ", ".join(parts)


def wall_texts(model: Model) -> dict[str, str]:
    """What holds on each wall of the problem, in their order."""
    case, texts = model.case, {}
    for word, table in (*case.boundaries.items(), *case.interfaces.items()):
        if text := condition_text(model, table):
            texts[find(model.mesh, word, "boundary", word)] = text
    return {wall.name: texts.get(wall.name, wall.kind) for wall in model.problem.walls}
