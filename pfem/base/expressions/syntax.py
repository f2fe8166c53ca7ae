"""The grammar of expressions. Text becomes a flat list of steps, so a long sum needs no recursion."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, TypeVar

from pfem.base.expressions.functions import Function, Operation
from pfem.base.expressions.operations import COMPARISONS, FUNCTIONS
from pfem.base.expressions.tables import LookupTable
from pfem.errors import InputError, suggest

MAX_LENGTH = 100_000
MAX_DEPTH = 200
COORDINATES = ("x", "y", "z")
TIME, SOLUTION = "t", "u"
NORMALS = ("nx", "ny", "nz")
# The variables of a field. A parameter of the same name comes first.
GRADIENT_NAMES = ("ux", "uy", "uz", "gradient")
FLUX_NAMES = ("qx", "qy", "qz", "flux", "loss", "wet")
VARIABLES = (SOLUTION, *GRADIENT_NAMES, *FLUX_NAMES)
FIELD_NAMES = (*VARIABLES, *NORMALS)
# A name that starts so stands for an array of the mesh, and the bare sign for each cell's place in the mesh as given.
ARRAY = CELL_NUMBER = "@"
RESERVED = (*COORDINATES, "pi", "and", "or", "not")
NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
NAME = re.compile(r"[^\W\d]\w*")

_DOTTED = re.compile(rf"{NAME.pattern}(?:\.{NAME.pattern})?")
_TOKEN = re.compile(rf"{NUMBER.pattern}|{_DOTTED.pattern}|\*\*|[<>=!]=|\S")
_NOT, _COMPARE, _SIGN = 3, 4, 7
_PRECEDENCE = {
    "or": 1,
    "and": 2,
    **dict.fromkeys(COMPARISONS, _COMPARE),
    "+": 5,
    "-": 5,
    "*": 6,
    "/": 6,
    "%": 6,
    "**": 8,
}
_SPELLINGS = {"^": "**", "−": "-", "–": "-"}
_CURES = {"=": "Compare with ==.", "&": "Write 'and'.", "|": "Write 'or'.", "!": "Write 'not'."}


class Call(NamedTuple):
    """A step that replaces the last `arguments` values by a result. A tuple of operators is a chain of comparisons."""

    operation: Operation
    arguments: int


# A number, a name to look up, or a call.
Step = float | str | Call
Operand = TypeVar("Operand")


@dataclass(frozen=True)
class Expression:
    """A checked expression. `key` is its place in the case, and `names` are the names that it uses directly.

    Its steps hold the tables and Python functions that it calls, so two are equal only if those are.
    """

    text: str
    key: str = field(default="expression", compare=False)
    steps: tuple[Step, ...] = field(default=(), compare=False, repr=False)  # by default, parsed from the text
    names: frozenset[str] = field(init=False, repr=False)
    functions: tuple[Function, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        steps = self.steps or _Parser(self.text, self.key, {}).parse()
        called = (step.operation for step in steps if isinstance(step, Call))
        object.__setattr__(self, "functions", tuple(one for one in called if isinstance(one, Function)))
        object.__setattr__(self, "steps", steps)
        object.__setattr__(self, "names", frozenset(step for step in steps if isinstance(step, str)))

    @classmethod
    def calling(cls, text: str, key: str, tables: Mapping[str, LookupTable]) -> "Expression":
        """Return an expression that may call these tables."""
        return cls(text, key, _Parser(text, key, tables).parse())

    @classmethod
    def of_steps(cls, steps: tuple[Step, ...], key: str) -> "Expression":
        """Return an expression made from parts of others."""
        return cls(run_steps(steps, str, _written), key, steps)

    @property
    def quoted(self) -> str:
        return _quoted(self.text)


def _quoted(text: str) -> str:
    """Return the text for a message: on one line, and short."""
    text = " ".join(text.split())
    return f'"{text}"' if len(text) <= 80 else f'"{text[:77]}..."'


# A scalar, a diagonal, or the rows of a symmetric matrix.
Formula = Expression | tuple[Expression, ...] | tuple[tuple[Expression, ...], ...]


def expressions_in(formula: Any) -> Iterator[Expression]:
    """Yield the expressions in a formula, or in any nesting of formulas and None."""
    if isinstance(formula, Expression):
        yield formula
    elif formula is not None:
        for part in formula:
            yield from expressions_in(part)


def run_steps(
    steps: Iterable[Step],
    operand: Callable[[float | str], Operand],
    call: Callable[[Operation, list[Operand]], Operand],
) -> Operand:
    """Work through the steps, with `operand` for each number or name and `call` for each operation."""
    stack: list[Operand] = []
    for step in steps:
        if isinstance(step, Call):
            stack[-step.arguments :] = [call(step.operation, stack[-step.arguments :])]
        else:
            stack.append(operand(step))
    return stack[0]


def arguments_of(steps: tuple[Step, ...]) -> list[tuple[Step, ...]]:
    """Return the steps that make each argument of the last one. There are none if that is a number or a name."""
    arguments: list[tuple[Step, ...]] = []
    end = start = len(steps) - 1
    for _ in range(steps[-1].arguments if isinstance(steps[-1], Call) else 0):
        missing = 1
        while missing:
            start -= 1
            step = steps[start]
            missing += step.arguments - 1 if isinstance(step, Call) else -1
        arguments.insert(0, steps[start:end])
        end = start
    return arguments


def _written(operation: Operation, arguments: list[str]) -> str:
    if isinstance(operation, Function):
        return f"{operation.name}({', '.join(arguments)})"
    if operation in FUNCTIONS:
        return f"{operation}({', '.join(arguments)})"
    if len(arguments) == 1:
        return f"({'-' if operation == 'negate' else 'not '}{arguments[0]})"
    operators = operation if isinstance(operation, tuple) else (operation,)
    rest = "".join(f" {operator} {argument}" for operator, argument in zip(operators, arguments[1:], strict=True))
    return f"({arguments[0]}{rest})"


class _Parser:
    def __init__(self, text: str, key: str, tables: Mapping[str, LookupTable]) -> None:
        self.text, self.key, self.tables = text, key, tables
        if len(text) > MAX_LENGTH:
            raise InputError(
                f"{key}: the expression is longer than {MAX_LENGTH:,} characters. Split it into named [parameters]."
            )
        self.matches = list(_TOKEN.finditer(text))
        words = (match[0] for match in self.matches)
        self.tokens = [w.lower() if w.lower() in ("and", "or", "not") else _SPELLINGS.get(w, w) for w in words] + [""]
        self.position = 0
        self.steps: list[Step] = []

    def parse(self) -> tuple[Step, ...]:
        self.operators_above(0, depth=0)
        if self.token:
            self.unexpected()
        return tuple(self.steps)

    @property
    def token(self) -> str:
        return self.tokens[self.position]

    def take(self) -> str:
        self.position += 1
        return self.tokens[self.position - 1]

    def operators_above(self, floor: int, depth: int) -> None:
        if depth > MAX_DEPTH:
            self.fail(f"is nested more than {MAX_DEPTH} levels deep. Split it into named [parameters].")
        self.operand(depth + 1)
        while (precedence := _PRECEDENCE.get(self.token, 0)) > floor:
            if precedence == _COMPARE:
                chain = []
                while self.token in COMPARISONS:
                    chain.append(self.take())
                    self.operators_above(_COMPARE, depth + 1)
                self.steps.append(Call(tuple(chain), len(chain) + 1))
            else:
                operator = self.take()
                self.operators_above(_SIGN if operator == "**" else precedence, depth + 1)
                self.steps.append(Call(operator, 2))

    def operand(self, depth: int) -> None:
        token = self.token
        if token in ("+", "-", "not"):
            self.take()
            self.operators_above(_NOT if token == "not" else _SIGN, depth)
            if token != "+":
                self.steps.append(Call("negate" if token == "-" else "not", 1))
        elif token == "(":
            self.take()
            self.operators_above(0, depth)
            self.close()
        elif NUMBER.fullmatch(token):
            if not math.isfinite(float(token)):
                self.fail("holds a number that is too large. The largest is about 1e308.")
            self.steps.append(float(self.take()))
        elif _DOTTED.fullmatch(token) and token not in _PRECEDENCE:
            self.take()
            if self.token == "(":
                self.call(token, depth)
            else:
                self.steps.append(math.pi if token == "pi" else token)
        else:
            self.unexpected()

    def call(self, typed: str, depth: int) -> None:
        name = typed.lower()
        table = self.tables.get(typed)
        if table is None and name not in FUNCTIONS:
            known = [*FUNCTIONS, *self.tables]
            self.fail(f"calls '{typed}', which is not a function or a table; a product needs *. {suggest(name, known)}")
        count = 0
        while count == 0 or self.token == ",":
            self.take()
            self.operators_above(0, depth)
            count += 1
        self.close()
        least, most = FUNCTIONS[name] if table is None else (len(table.axes),) * 2
        if not least <= count <= most:
            wanted = f"{least}" if least == most else f"{least} or more"
            cure = " Write decimals with a point, not a comma." if count > most else ""
            self.fail(f"gives {typed} {count} argument{'s' * (count > 1)}, but it takes {wanted}.{cure}")
        self.steps.append(Call(table or name, count))

    def close(self) -> None:
        if not self.token:
            self.fail("has a bracket that is never closed. Add the missing ')'.")
        if self.token != ")":
            self.unexpected()
        self.take()

    def unexpected(self) -> NoReturn:
        token = self.token
        if not token:
            self.fail("ends where a number or a name should follow. Complete it.")
        if token == "," and re.search(r"[0-9],[0-9]", self.text):
            cure = "Write numbers with a decimal point and no comma, as in 1234.5."
        elif _DOTTED.fullmatch(token) or NUMBER.fullmatch(token) or token in "(°":
            cure = "Write products with *, and numbers without units or separators."
        else:
            cure = _CURES.get(token, "Use only numbers, names, arithmetic, comparisons and functions.")
        self.fail(f"has an unexpected {token[:30]!r} at character {self.matches[self.position].start() + 1}. {cure}")

    def fail(self, problem: str) -> NoReturn:
        raise InputError(f"{self.key}: {_quoted(self.text)} {problem}")
