"""The data of a model in words, with the numbers that its parameters stand for."""

from contextlib import suppress
from dataclasses import fields
from typing import Any

from numpy import ndarray

from pfem.base.expressions import Expression
from pfem.base.expressions.syntax import NUMBER, TIME
from pfem.case.schema import SheetSpec
from pfem.errors import InputError
from pfem.io.output.summary import wall_sees_faces
from pfem.model.groups import find
from pfem.model.model import Model
from pfem.model.surfaces import gas_mark
from pfem.plot.units import unit_of

_NOT_DATA = ("where", "between", "towards")


def datum_text(model: Model, value: Any) -> str:
    """Write a datum as a number, or as it was typed if it varies or is uncertain."""
    if isinstance(value, tuple):
        return f"[{', '.join(datum_text(model, part) for part in value)}]"
    if isinstance(value, SheetSpec):
        return f"{{ {condition_text(model, value)} }}"
    if not isinstance(value, Expression):
        return f"{value:.6g}" if isinstance(value, float) else str(value)
    case, names = model.case, model.scope.depends_on(value)
    is_fixed = all(isinstance(case.parameters.get(name), Expression) for name in names)
    if is_fixed and not model.scope.varies(value) and not (case.time and TIME in names):
        with suppress(InputError):  # a stored solution may lack its tables
            return f"{float(model.scope.evaluate(value)):.6g}"
    return value.text + " (uncertain)" * (not names.isdisjoint(case.uncertain))


def setting_text(model: Model, key: str, value: Any, unit_as: str = "") -> str:
    """Write a key with its value. A number has the unit of the key, or that of the key `unit_as`."""
    text = "false" if value is False else datum_text(model, value)
    unit = unit_of(model, unit_as or key) if NUMBER.fullmatch(text.removeprefix("-")) else ""
    return key if value is True else f"{key} = {text} {unit}".strip()


def condition_text(model: Model, table: Any) -> str:
    """Describe a boundary or an interface. The source of an interface is per area."""
    given = {field.name: getattr(table, field.name) for field in fields(table) if field.name not in _NOT_DATA}
    shown = {key: one for key, one in given.items() if one or (key == "view_factors" and one is False)}
    return ", ".join(setting_text(model, key, one, "flux" * (key == "source")) for key, one in shown.items())


def drawn_walls(model: Model) -> dict[str, ndarray]:
    """Return the sides of all that has a condition: walls, sheets, the walls of gases and planes of symmetry."""
    problem = model.problem
    walls = {wall.name: wall.sides for wall in (*problem.walls, *problem.skins)}
    return walls | {name: problem.sides_of(name) for name in problem.symmetric}


def wall_texts(model: Model) -> dict[str, str]:
    """Describe what holds on each wall of the problem, in their order."""
    case, texts = model.case, {}
    for word, table in (*case.boundaries.items(), *case.interfaces.items()):
        if text := condition_text(model, table):
            texts[find(model.mesh, word, "boundary", word)] = text
    for word, gas in ((word, one) for word, one in case.regions.items() if one.emissivity):
        texts[gas_mark(word)] = f"{setting_text(model, 'emissivity', gas.emissivity)}, radiating across it"
    for wall in model.problem.walls:
        texts.setdefault(wall.name, wall.kind)
        texts[wall.name] += ", with view factors" * wall_sees_faces(wall)
    return {name: texts[name] for name in drawn_walls(model)}
