"""`[design]`: the parameters to vary, the objective and the requirements."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from pfem.base.expressions import Distribution, Expression
from pfem.base.expressions.scope import unknown_name
from pfem.base.expressions.syntax import Call, arguments_of
from pfem.case.entry import Entry, Table, Tolerance, given, key
from pfem.errors import suggest

MAX_VARIED = 20  # the curvature of the objective takes a solve for each
_AIMS = {"minimise": 1, "minimize": 1, "maximise": -1, "maximize": -1}


@dataclass(frozen=True)
class Requirement:
    """It holds where `above` is at least `below`, or for an equality, where they are the same."""

    text: str
    below: Expression
    above: Expression
    is_equality: bool


def _read_requirements(entry: Entry) -> tuple[Requirement, ...]:
    found = []
    for item in entry.items("a list of comparisons", 0) if isinstance(entry.value, list) else [entry]:
        whole = item.unchecked_expression()
        last = whole.steps[-1]
        if not isinstance(last, Call) or not isinstance(last.operation, tuple) or "!=" in last.operation:
            item.expected('a comparison, such as "U <= 0.25" or "T == 80" (list several apart, with no `and`)')
        sides = [Expression.of_steps(steps, item.key) for steps in arguments_of(whole.steps)]
        for operator, left, right in zip(last.operation, sides, sides[1:], strict=False):
            found.append(
                Requirement(whole.text, *((right, left) if ">" in operator else (left, right)), operator == "==")
            )
    return tuple(found)


def _read_ranges(entry: Entry) -> dict[str, tuple[float, float]]:
    table, parameters = entry.table(), entry.scope.parameters
    if not 0 < len(table.value) <= MAX_VARIED:
        entry.expected(f"1 to {MAX_VARIED} parameters with their ranges, such as {{ d = [0.05, 0.4] }}")
    for name in table.value:
        if name not in parameters:
            table[name].fail(f"is not in [parameters]. {suggest(name, parameters) if parameters else 'Add it there.'}")
        if isinstance(parameters[name], Distribution):
            table[name].fail(f'is uncertain. Vary a plain parameter, and give {name} its `mean`, as in mean = "d".')
        Entry(name, table[name].parts, entry.context).number()
        if len(set(table[name].interval())) < 2:
            table[name].expected("[low, high] with low below high")
    return {name: table[name].interval() for name in table.value}


def _read_tolerances(entry: Entry) -> dict[str, Tolerance]:
    return {name: entry.table()[name].tolerance() for name in entry.table().value}


@dataclass(frozen=True)
class DesignSpec:
    vary: Mapping[str, tuple[float, float]] = key(_read_ranges, given)
    minimise: Expression | None = key(Entry.unchecked_expression)
    minimize: Expression | None = key(Entry.unchecked_expression)
    maximise: Expression | None = key(Entry.unchecked_expression)
    maximize: Expression | None = key(Entry.unchecked_expression)
    require: tuple[Requirement, ...] = key(_read_requirements, ())
    tolerance: Mapping[str, Tolerance] | None = key(_read_tolerances)

    @property
    def objective(self) -> Expression | None:
        return self.minimise or self.minimize or self.maximise or self.maximize

    @property
    def sign(self) -> int:
        """1 if the objective is to be least, and -1 if it is to be greatest."""
        return -1 if self.maximise or self.maximize else 1

    @property
    def expressions(self) -> list[Expression]:
        return [*filter(None, [self.objective]), *(side for one in self.require for side in (one.below, one.above))]


def read_design(root: Table, quantities: Collection[str]) -> DesignSpec | None:
    if "design" not in root:
        return None
    table, parameters = root.section("design"), root.scope.parameters
    aim, design = table.at_most_one(*_AIMS), table.read(DesignSpec)
    if not aim and not design.require:
        table.fail("asks for nothing. Give it `minimise`, `maximise` or `require`.")
    if "measurements" in root:
        table.fail("cannot stand beside [measurements], whose readings are of one design. Fit first, then design.")
    for name in design.vary.keys() & set(quantities):
        table.section("vary")[name].fail("is the name of a quantity too, and will be reported as one. Rename either.")
    for name in (design.tolerance or {}).keys() - design.vary.keys():
        table.section("tolerance")[name].fail(f"is not varied. {suggest(name, design.vary)}")
    for expression in design.expressions:
        for name in sorted(expression.names.difference(quantities)):
            if name not in parameters:
                raise unknown_name(expression, name, [*quantities, *parameters])
            Entry(name, tuple(expression.key.split(".")), root.context).uniform_expression()
    return design
