"""Typed values out of one table of a case. Every refusal starts with the key."""

import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from pfem.base.expressions.dimensions import Dimension
from pfem.base.expressions.distributions import Distribution
from pfem.base.expressions.python_values import ArrayValue, FunctionValue
from pfem.base.expressions.scope import Scope, unknown_name
from pfem.base.expressions.syntax import ARRAY, COORDINATES, NORMALS, NUMBER, SOLUTION, TIME, Expression
from pfem.base.expressions.table_calls import with_repeats
from pfem.base.expressions.tables import LookupTable
from pfem.base.expressions.variables import as_typed, in_field, typed_names, variables_in
from pfem.case.case_dates import CaseDates
from pfem.errors import InputError, suggest

# TOML reads the "\b" of "meshes\bar.msh" as a control character, which no one means in a path.
_WINDOWS_PATH = str.maketrans({"\\": "/", "\b": "/b", "\t": "/t", "\n": "/n", "\f": "/f", "\r": "/r"})


Box = tuple[tuple[float, float], ...]
Spec = TypeVar("Spec")
NAMED = "*"  # stands for names that the user chooses
INDEXED = "#"  # stands for positions in a list of tables
given: Any = MISSING  # the default of a key that has none


def join_key(*parts: str) -> str:
    return ".".join(p if re.fullmatch(r"[\w-]+", p) else json.dumps(p, ensure_ascii=False) for p in parts)


def key(
    read: Callable[["Entry"], Any], default: Any = None, spelt: str = "", holds: type | None = None, under: str = ""
) -> Any:
    """Return a field that is a key of the case. If it is a table, or tables `under` names, it `holds` their schema."""
    return field(default=default, metadata={"read": read, "spelt": spelt, "holds": holds, "under": under})


def section(schema: type) -> Any:
    return key(lambda entry: entry.table().read(schema), given, holds=schema)


def sections(schema: type) -> Any:
    return key(
        lambda entry: {name: table.read(schema) for name, table in entry.table().named_tables()},
        given,
        "",
        schema,
        NAMED,
    )


def tables_in_order(schema: type) -> Any:
    return key(lambda entry: tuple(table.read(schema) for table in entry.tables()), (), "", schema, INDEXED)


def choice(choices: Collection[str]) -> Callable[["Entry"], str]:
    return lambda entry: entry.choice(choices)


def integer(least: int, most: float = math.inf) -> Callable[["Entry"], int]:
    return lambda entry: entry.integer(least, most)


@dataclass(frozen=True)
class Tolerance:
    amount: float  # a fraction when relative: "0.1%" is 0.001
    relative: bool = False

    def absolute(self, scale: float) -> float:
        return self.amount * abs(scale) if self.relative else self.amount


@dataclass
class Context:
    """What the values of a case are read against. It grows as the case is read."""

    parameters: dict[str, Expression | Distribution]
    folder: Path
    dimension: int | None = None  # unknown for a mesh file
    functions: dict[str, LookupTable] = field(default_factory=dict)
    has_time: bool = False
    fields: tuple[str, ...] = ()  # the names of the further ones
    dates: CaseDates = field(default_factory=CaseDates)
    has_files: bool = True  # false for the case of a stored solution


class Entry:
    """A value of the case with its key. Numbers may be expressions over the constants of the scope."""

    def __init__(self, value: Any, parts: tuple[str, ...], context: Context) -> None:
        self.value, self.parts, self.context = value, parts, context

    @property
    def scope(self) -> Scope:
        """The parameters that have been read so far."""
        return Scope(self.context.parameters, extent=0)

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
        return Table(self.value, self.parts, self.context)

    def tables(self) -> list["Table"]:
        return [item.table() for item in self.items(f"a list of tables, each starting with [[{self.key}]]")]

    def items(self, what: str, least: int = 1, most: float = math.inf) -> list["Entry"]:
        if not isinstance(self.value, list) or not least <= len(self.value) <= most:
            self.expected(what)
        return [Entry(value, (*self.parts, str(index)), self.context) for index, value in enumerate(self.value)]

    def unchecked_expression(self, variables: Collection[str] = ()) -> Expression:
        """Return an expression whose names are not looked up yet."""
        value = self.value
        if isinstance(value, ArrayValue):
            return value.expression(self.key)
        if isinstance(value, FunctionValue):
            return value.expression(self.key, {*self.scope.parameters, *self.scope.values, *COORDINATES, *variables})
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            self.expected("a number or an expression in quotes")
        if isinstance(value, str):
            value = value.strip()
            if not NUMBER.fullmatch(value.removeprefix("-")):
                return with_repeats(Expression.calling(value, self.key, self.context.functions))
            value = float(value)
        if not abs(value) < 1e308:
            self.fail(f"must be a finite number, not {value if isinstance(value, float) else 'one so large'}.")
        # One spelling for each number, so that 2, 2.0 and "2" are equal.
        return Expression(repr(float(value)).removesuffix(".0"), self.key)

    def expression(self, variables: Collection[str] = ()) -> Expression:
        """Return an expression that may use the coordinates, the parameters and these variables."""
        expression = self.unchecked_expression(variables)
        for name in sorted(expression.names):
            if (
                name not in self.scope.parameters
                and name not in (*COORDINATES, *variables)
                and not name.startswith(ARRAY)
            ):
                if name in self.context.functions:
                    self.fail(f"'{name}' is a table, which needs its arguments. Write them as in {name}(x).")
                if name in typed_names(self.context.fields):
                    self.fail(
                        f"cannot use {name}. Only the data of a material, of a boundary or of an interface can, and "
                        "of those not a total or a `where`."
                    )
                if name == TIME:
                    self.fail(f"{expression.quoted} uses 't', which is not defined. Add [time], or declare it.")
                raise unknown_name(expression, name, [*self.scope.parameters, *COORDINATES, *variables])
        if not expression.names:
            self.scope.evaluate(expression)
        return expression

    def with_variables(self, more: Collection[str] = ()) -> Expression:
        """Return an expression that may use the solution, with the names as they were typed."""
        return self.expression((*typed_names(self.context.fields), *more))

    def in_field(self, expression: Expression, field: str | None) -> Expression:
        return in_field(expression, field or SOLUTION, self.context.fields, self.scope.parameters)

    def coefficient(self, more: Collection[str] = ()) -> Expression:
        """Return an expression that may use the solution, in the field whose table it stands in."""
        return self.in_field(self.with_variables(more), self.parts[1] if self.parts[0] == "fields" else None)

    def held_value(self) -> Expression:
        """Return what a wall holds its field at, which may follow the other fields."""
        expression = self.coefficient()
        for variable in variables_in(expression.names, self.scope.parameters).values():
            if not variable.field:
                name = as_typed(variable, self.parts[1] if self.parts[0] == "fields" else SOLUTION)
                self.fail(f"cannot use {name}, which it is to fix. For a wall that answers to it, use `influx` or `h`.")
        return expression

    def wall_datum(self) -> Expression:
        return self.coefficient(NORMALS)

    def vector(self) -> tuple[Expression, ...]:
        dimension = self.context.dimension
        if not isinstance(self.value, list) and dimension == 1:
            return (self.coefficient(),)
        form = f"a list with one component for each axis, such as {[2, 0, 0][: dimension or 2]}"
        return tuple(item.coefficient() for item in self.items(form, dimension or 1, dimension or 3))

    def field_name(self) -> str | None:
        """Return the name of a further field, or None for the main one."""
        if (name := self.name().strip()) not in (names := (SOLUTION, *self.context.fields)):
            self.fail(f"there is no field '{name}'. {suggest(name, names) if names[1:] else 'Add it to [fields].'}")
        return None if name == SOLUTION else name

    def is_one_number(self, expression: Expression) -> bool:
        """Return whether an expression is the same everywhere, and for every solution."""
        is_free = not variables_in(expression.names, self.scope.parameters) and not self.scope.varies(expression)
        return is_free and expression.names.intersection(NORMALS) <= self.scope.parameters.keys()

    def uniform_expression(self) -> Expression:
        """Return an expression that is the same everywhere, though it may be uncertain."""
        expression = self.expression()
        for name in sorted(self.scope.depends_on(expression)):
            if (
                name in COORDINATES
                or name.startswith(ARRAY)
                or getattr(self.scope.parameters.get(name), "is_field", False)
            ):
                self.fail(f"is one number, but {expression.quoted} varies in space, through '{name}'. Remove that.")
        return expression

    @property
    def _is_dimension(self) -> bool:
        """Whether it places a part of the shape or a point, which may then move with an uncertain input."""
        is_drawn = self.parts[0] == "mesh" and self.parts[1] in ("box", "blocks", "size")
        return is_drawn or self.parts[-2:-1] == ("point",)

    def certain_expression(self, may_be_uncertain: bool = False) -> Expression:
        expression = self.expression()
        for name in sorted(self.scope.depends_on(expression).difference(COORDINATES)):
            if name == TIME and self.context.has_time:
                self.fail("cannot change in time. Use a fixed number.")
            law = self.scope.parameters.get(name)
            if isinstance(law, Distribution) and (law.is_field or not may_be_uncertain):
                self.fail(f"cannot depend on the uncertain input '{name}'. Use a fixed number, or vary it in [sweep].")
        return expression

    def number(self, least: float = -math.inf) -> float:
        number = float(self.scope.evaluate(expression := self.certain_expression(self._is_dimension)))
        if number < least:
            self.expected(f"at least {least:g}")
        return Dimension.of(number, expression) if expression.names and self._is_dimension else number

    def not_negative(self) -> float:
        return self.number(least=0)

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

    def names(self) -> tuple[str, ...]:
        """Return one name, or a list of different ones."""
        names = (
            [item.name() for item in self.items("a name or a list of names")]
            if isinstance(self.value, list)
            else [self.name()]
        )
        if twice := [name for place, name in enumerate(names) if name in names[:place]]:
            self.fail(f"lists '{twice[0]}' twice. Keep one.")
        return tuple(names)

    def choice(self, choices: Collection[str]) -> str:
        word = self.text().strip().lower().replace("_", "-")
        if word not in choices:
            self.fail(f"'{self.value}' is not known. {suggest(word, choices)}")
        return word

    def axes(self) -> list["Entry"]:
        axes = self.items("[low, high] for each of 1 to 3 axes, such as [[0, 1], [0, 2]]", 1, 3)
        return axes if any(isinstance(axis.value, list) for axis in axes) else [self]

    def box(self) -> Box:
        return tuple(axis.interval() for axis in self.axes())

    def counts(self) -> tuple[int, ...]:
        dimension = self.context.dimension or 1
        if not isinstance(self.value, list):
            return (self.integer(1),) * dimension
        counts = self.items(f"one count for each axis of mesh.box, such as {[8] * dimension}", dimension, dimension)
        return tuple(count.integer(1) for count in counts)

    def point(self) -> tuple[float, ...]:
        dimension = self.context.dimension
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
            return Tolerance(Entry(self.value.rstrip()[:-1], self.parts, self.context).positive() / 100, relative=True)
        return Tolerance(self.positive())

    def file(self) -> Path:
        if not self.context.has_files:
            return Path(self.name())
        folder = self.context.folder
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
        entry = Entry(self.value.get(name), (*self.parts, name), self.context)
        if name not in self:
            entry.fail(f"is missing. Add `{name} = ...` to [{self.key}].")
        return entry

    def section(self, name: str) -> "Table":
        """Return the table of that name, or an empty one."""
        return Entry(self.value.get(name, {}), (*self.parts, name), self.context).table()

    def named_tables(self) -> Iterator[tuple[str, "Table"]]:
        for name, value in self.value.items():
            if not name.strip():
                self.fail(f"has an entry with an empty name. Write [{self.key}.NAME].")
            if not isinstance(value, dict):
                self[name].fail(f"needs a table with a name. Write [{self.key}.NAME], with its keys below.")
            yield name, self.section(name)

    def read(self, schema: type[Spec], **known: Any) -> Spec:
        """Read the keys of a schema, but for those that are `known` already. Its defaults stand for those left out."""
        for member in fields(schema):  # type: ignore[arg-type]
            name, metadata = member.metadata.get("spelt") or member.name, member.metadata
            if member.name not in known and metadata and (name in self or member.default is given):
                known[member.name] = metadata["read"](
                    self.section(name) if metadata["holds"] and name not in self else self[name]
                )
        return schema(**known)

    def require(self, *names: str) -> None:
        for name in names:
            self[name]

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
