"""The names by which expressions use the solution.

Once a case is read, a plain name such as `u` or `qx` is a variable of the field whose equation or quantity it stands
in. One of another field has that field's name before a dot, as in `V.u` or `u.gradient`. If a parameter has taken the
plain name, the dot alone stands for the field's own.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from pfem.base.expressions.syntax import ARRAY, SOLUTION, VARIABLES, Expression


class FieldVariable(NamedTuple):
    field: str  # empty for the expression's own
    kind: str  # one of `VARIABLES`


def variables_in(names: Collection[str], parameters: Collection[str]) -> dict[str, FieldVariable]:
    """Return those of the names that stand for the solution.

    >>> variables_in(["V.loss", "u", "flux", "x"], parameters=["flux"])
    {'V.loss': FieldVariable(field='V', kind='loss'), 'u': FieldVariable(field='', kind='u')}
    """
    split = {name: name.rpartition(".") for name in names if name not in parameters and not name.startswith(ARRAY)}
    return {name: FieldVariable(field, kind) for name, (field, _, kind) in sorted(split.items()) if kind in VARIABLES}


def typed_names(fields: Collection[str]) -> list[str]:
    """Return the variables as a case writes them, where `u` is the main field and `V` a further one."""
    return [*VARIABLES, *fields, *(f"{field}.{kind}" for field in fields for kind in VARIABLES[1:])]


def as_typed(variable: FieldVariable, own: str) -> str:
    field = variable.field or own
    return variable.kind if field == SOLUTION else field if variable.kind == SOLUTION else f"{field}.{variable.kind}"


def in_field(expression: Expression, own: str, fields: Collection[str], parameters: Collection[str]) -> Expression:
    """Rename the variables of an expression as typed, for use in one field. Its text stays as it was typed.

    >>> in_field(Expression("V / u"), "V", ["V"], []).steps[:2]
    ('u', 'u.u')
    """
    typed = {name: FieldVariable(name, SOLUTION) for name in expression.names.intersection(fields)}
    typed |= {
        name: FieldVariable(field or SOLUTION, kind)
        for name, (field, kind) in variables_in(expression.names, parameters).items()
    }
    names = {
        name: f"{field}.{kind}" if field != own else f".{kind}" if kind in parameters else kind
        for name, (field, kind) in typed.items()
    }
    return _renamed(expression, names)


def seen_from(expression: Expression, own: str, other: str, parameters: Collection[str]) -> Expression:
    """Rename the variables of an expression that stands in one field, so that it means the same in another.

    >>> seen_from(Expression.of_steps(("V.loss",), "source"), "u", "V", []).steps
    ('.loss',)
    """
    names = {
        name: f"{'' if (field or own) == other else field or own}.{kind}"
        for name, (field, kind) in variables_in(expression.names, parameters).items()
    }
    return _renamed(expression, names)


def _renamed(expression: Expression, names: Mapping[str, str]) -> Expression:
    if all(old == new for old, new in names.items()):
        return expression
    steps = tuple(names.get(step, step) if isinstance(step, str) else step for step in expression.steps)
    return replace(expression, steps=steps)
