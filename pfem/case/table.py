"""Typed values out of one table of a case. Every refusal starts with the key."""

import json
import math
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NoReturn

from pfem.case.keys import join_key
from pfem.case.schema import Tolerance
from pfem.errors import InputError, suggest
from pfem.expressions.scope import Scope, unknown_name
from pfem.expressions.syntax import COORDINATES, NUMBER, Expression

# TOML reads the "\b" of "meshes\bar.msh" as a control character, which no one means in a path.
_WINDOWS_PATH = str.maketrans({"\\": "/", "\b": "/b", "\t": "/t", "\n": "/n", "\f": "/f", "\r": "/r"})


class Entry:
    """A value of the case with its key. Numbers may be expressions over the constants of `scope`."""

    def __init__(self, value: Any, parts: tuple[str, ...], scope: Scope) -> None:
        self.value, self.parts, self.scope = value, parts, scope

    @property
    def key(self) -> str:
        return join_key(*self.parts)

    def fail(self, problem: str) -> NoReturn:
        raise InputError(f"{self.key}: {problem}")

    def expected(self, what: str) -> NoReturn:
        shown = json.dumps(self.value, ensure_ascii=False, default=str)
        self.fail(f"must be {what}, not {shown if len(shown) <= 60 else shown[:57] + '...'}.")

    def table(self) -> "Table":
        if not isinstance(self.value, dict):
            self.expected(f"a table, such as [{self.key}] with its keys on the lines below")
        return Table(self.value, self.parts, self.scope)

    def items(self, what: str, least: int = 1, most: float = math.inf) -> list["Entry"]:
        if not isinstance(self.value, list) or not least <= len(self.value) <= most:
            self.expected(what)
        return [Entry(value, (*self.parts, str(index)), self.scope) for index, value in enumerate(self.value)]

    def unchecked_expression(self) -> Expression:
        """An expression whose names are not looked up yet."""
        value = self.value
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            self.expected("a number or an expression in quotes")
        if isinstance(value, str):
            value = value.strip()
            if not NUMBER.fullmatch(value.removeprefix("-")):
                return Expression(value, self.key)
            value = float(value)
        if not abs(value) < 1e308:
            self.fail(f"must be a finite number, not {value if isinstance(value, float) else 'one so large'}.")
        # One spelling for each number, so that 2, 2.0 and "2" are equal.
        return Expression(repr(float(value)).removesuffix(".0"), self.key)

    def expression(self) -> Expression:
        expression = self.unchecked_expression()
        for name in sorted(expression.names):
            if name not in self.scope.parameters and name not in COORDINATES:
                raise unknown_name(expression, name, [*self.scope.parameters, *COORDINATES])
        if not expression.names:
            self.scope.evaluate(expression)
        return expression

    def certain_expression(self) -> Expression:
        expression = self.expression()
        for name in sorted(self.scope.depends_on(expression).difference(COORDINATES)):
            if not isinstance(self.scope.parameters[name], Expression):
                self.fail(f"cannot depend on the uncertain input '{name}'. Use a fixed number, or vary it in [sweep].")
        return expression

    def number(self, least: float = -math.inf) -> float:
        number = float(self.scope.evaluate(self.certain_expression()))
        if number < least:
            self.expected(f"at least {least:g}")
        return number

    def positive(self) -> float:
        number = self.number()
        if number <= 0:
            self.expected("greater than 0")
        return number

    def integer(self, least: int = 0, most: float = math.inf) -> int:
        number = self.number()
        whole = self.value if isinstance(self.value, int) else round(number)
        if not math.isclose(number, whole, rel_tol=1e-12) or not least <= whole <= most:
            self.expected(f"a whole number from {least} " + (f"to {most:,}" if most < math.inf else "up"))
        return whole

    def boolean(self) -> bool:
        word = str(self.value).strip().lower()
        if word not in ("true", "false"):
            self.expected("true or false")
        return word == "true"

    def text(self) -> str:
        if isinstance(self.value, bool | list | dict | None):
            self.expected("text in quotes")
        return str(self.value)

    def name(self) -> str:
        if not self.text().strip():
            self.expected("a name")
        return self.text()

    def choice(self, choices: Collection[str]) -> str:
        word = self.text().strip().lower().replace("_", "-")
        if word not in choices:
            self.fail(f"'{self.value}' is not known. {suggest(word, choices)}")
        return word

    def point(self, dimension: int | None) -> tuple[float, ...]:
        axes = self.items("a list of 1 to 3 coordinates with decimal points, such as [0.5, 0.2]", 1, 3)
        point = tuple(axis.number() for axis in axes)
        if dimension and (len(point) < dimension or any(point[dimension:])):
            self.expected(f"[{', '.join(COORDINATES[:dimension])}] with decimal points, as the mesh is {dimension}D")
        return point[:dimension]

    def interval(self) -> tuple[float, float]:
        low, high = (end.number() for end in self.items("[low, high], with decimal points and no other comma", 2, 2))
        if low > high:
            self.expected("[low, high], with the lower number first")
        return low, high

    def tolerance(self) -> Tolerance:
        if isinstance(self.value, str) and self.value.rstrip().endswith("%"):
            return Tolerance(Entry(self.value.rstrip()[:-1], self.parts, self.scope).positive() / 100, relative=True)
        return Tolerance(self.positive())

    def file(self, folder: Path) -> Path:
        path = folder / self.name()
        if not os.path.isfile(path):
            path = folder / os.path.expanduser(self.name().strip(" ").translate(_WINDOWS_PATH))
        if not os.path.isfile(path):
            near = sorted(os.listdir(path.parent)) if os.path.isdir(path.parent) else []
            cure = suggest(path.name, near) if near else "Check the folder."
            self.fail(f"there is no file {path} (paths are relative to the case file). {cure}")
        return path.resolve()


class Table(Entry):
    def __contains__(self, name: str) -> bool:
        return name in self.value

    def __getitem__(self, name: str) -> Entry:
        entry = Entry(self.value.get(name), (*self.parts, name), self.scope)
        if name not in self:
            entry.fail(f"is missing. Add `{name} = ...` to [{self.key}].")
        return entry

    def section(self, name: str) -> "Table":
        """The table of that name, or an empty one."""
        return Entry(self.value.get(name, {}), (*self.parts, name), self.scope).table()

    def named_tables(self) -> Iterator[tuple[str, "Table"]]:
        for name, value in self.value.items():
            if not name.strip():
                self.fail(f"has an entry with an empty name. Write [{self.key}.NAME].")
            if not isinstance(value, dict):
                self[name].fail(f"needs a table with a name. Write [{self.key}.NAME], with its keys below.")
            yield name, self.section(name)

    def read(self, **readers: Callable[[Entry], Any]) -> dict[str, Any]:
        """Those of the keys that are present, so that the schema's defaults stand for the others."""
        return {name: reader(self[name]) for name, reader in readers.items() if name in self}

    def at_most_one(self, *names: str) -> str | None:
        given = [name for name in names if name in self]
        if len(given) > 1:
            self.fail(f"has both {given[0]} and {given[1]}. Keep one of them.")
        return given[0] if given else None

    def exactly_one(self, *names: str) -> str:
        return self.at_most_one(*names) or self.fail(f"needs one of {', '.join(names[:-1])} or {names[-1]}.")

    def refuse(self, *names: str, because: str) -> None:
        for name in names:
            if name in self:
                self[name].fail(f"{because}. Remove it.")
