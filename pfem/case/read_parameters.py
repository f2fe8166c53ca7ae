"""`[parameters]`: numbers, named expressions and uncertain inputs."""

from pfem.case.data_schema import ParameterSpec, TableSpec
from pfem.case.entry import Table
from pfem.case.read_tables import calls_table, read_tables
from pfem.expressions.distributions import Distribution
from pfem.expressions.scope import dependency_order
from pfem.expressions.syntax import NAME, RESERVED, Expression

_LEAST_KEPT_PROBABILITY = 1e-9


def read_parameters(
    table: Table, tables: Table, parameters: dict[str, Expression | Distribution]
) -> dict[str, TableSpec]:
    """Fill `parameters`, which the scope looks names up in. They and the `tables` may use each other."""
    for name in table.value:
        if name in RESERVED or name.lower() in ("and", "or", "not"):
            table[name].fail(f"'{name}' already has a meaning in expressions. Choose another name.")
        if not NAME.fullmatch(name):
            table[name].fail("cannot be used in an expression. Use letters, digits and _, starting with a letter.")
    uncertain = [name for name, value in table.value.items() if isinstance(value, dict)]
    # The keys of a distribution may use the other parameters, so its name is declared before it is read.
    waiting = [name for name, value in table.value.items() if calls_table(value, tables)]
    for name in table.value:
        is_later = name in uncertain or name in waiting
        parameters[name] = Distribution("unread") if is_later else table[name].unchecked_expression()
    dependency_order({name: table[name].expression() for name in table.value if name not in (*uncertain, *waiting)})
    table_specs = read_tables(tables)
    parameters.update({name: table[name].unchecked_expression() for name in waiting})
    if waiting:
        dependency_order({name: table[name].expression() for name in table.value if name not in uncertain})
    for name in uncertain:
        parameters[name] = _read_distribution(table.section(name))
    return table_specs


def _read_distribution(table: Table) -> Distribution:
    spec = table.read(ParameterSpec)
    kind = spec.distribution
    if kind == "uniform":
        table.refuse("mean", "std", "kernel", "length", because="a uniform distribution takes only low and high")
    elif kind == "lognormal":
        table.refuse("low", "high", because="a lognormal distribution cannot be truncated")
        table["mean"].positive()
    table.require(*(("low", "high") if kind == "uniform" else ("mean", "std")))
    if spec.low is not None and spec.high is not None and spec.low >= spec.high:
        table["high"].expected(f"greater than low ({spec.low:g})")
    if "kernel" in table or "length" in table:
        table.require("kernel", "length")
    distribution = Distribution(kind, spec.low, spec.high, spec.mean, spec.std, spec.kernel, spec.length)
    if kind == "normal" and distribution.kept_probability < _LEAST_KEPT_PROBABILITY:
        table.fail("low and high leave almost none of the distribution. Move them around the mean, or use a uniform.")
    return distribution
