"""`[parameters]`: numbers, named expressions and uncertain inputs."""

import numpy as np

from pfem.base.expressions.distributions import Distribution, FrozenValue
from pfem.base.expressions.scope import dependency_order
from pfem.base.expressions.syntax import ARRAY, NAME, RESERVED, Expression
from pfem.case.data_schema import ParameterSpec, TableSpec
from pfem.case.entry import Table
from pfem.case.read_tables import calls_table, read_tables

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
    uncertain = [name for name, value in table.value.items() if isinstance(value, dict) and "array" not in value]
    # The keys of a distribution may use the other parameters, so its name is declared before it is read.
    waiting = [name for name, value in table.value.items() if calls_table(value, tables)]
    parameters.update(dict.fromkeys(table.value, Distribution("unread")))
    _define(table, [name for name in table.value if name not in (*uncertain, *waiting)], parameters)
    table_specs = read_tables(tables)
    _define(table, waiting, parameters)
    for name in uncertain:
        parameters[name] = _read_distribution(table.section(name))
    return table_specs


def _define(table: Table, names: list[str], parameters: dict[str, Expression | Distribution]) -> None:
    for name in names:
        parameters[name] = (
            _read_array(table.section(name)) if isinstance(table.value[name], dict) else table[name].expression()
        )
    dependency_order({name: entry for name, entry in parameters.items() if isinstance(entry, Expression)})


def _read_array(table: Table) -> Expression:
    table.refuse(*table.value.keys() - {"array"}, because="an array of the mesh takes no other key")
    name = table["array"].name()
    return Expression(f"<array {name}>", table.key, (ARRAY + name,))


def _read_distribution(table: Table) -> Distribution:
    spec = table.read(ParameterSpec)
    kind, given = spec.distribution, table["distribution"].value
    given = given if isinstance(given, FrozenValue) else None
    needed = {"uniform": ("low", "high"), "triangular": ("low", "mode", "high")}.get(
        kind, ("mean", "std") * (not given)
    )
    if kind == "uniform":
        table.refuse("mean", "std", "kernel", "length", because="a uniform distribution takes only low and high")
    elif kind in ("lognormal", "gumbel", "weibull"):
        table.refuse("low", "high", because=f"a {kind} distribution cannot be truncated")
    others = {"mean", "std", "mode", *(("low", "high") if given else ())}.difference(needed)
    table.refuse(*sorted(others), because=f"is no key of a {kind} distribution")
    table.require(*needed)
    if kind in ("lognormal", "weibull"):
        table["mean"].positive()
    if given and not np.isfinite(given.law.std()):
        table.fail("has no finite standard deviation. Use a distribution with lighter tails.")
    if spec.low is not None and spec.high is not None and spec.low >= spec.high:
        table["high"].expected(f"greater than low ({spec.low:g})")
    if spec.mode is not None and not (spec.low or 0) <= spec.mode <= (spec.high or 0):
        table["mode"].expected("between low and high")
    if "kernel" in table or "length" in table:
        table.require("kernel", "length")
    distribution = Distribution(
        kind, spec.low, spec.high, spec.mean, spec.std, spec.kernel, spec.length, spec.mode, given
    )
    if kind == "normal" and distribution.kept_probability < _LEAST_KEPT_PROBABILITY:
        table.fail("low and high leave almost none of the distribution. Move them around the mean, or use a uniform.")
    return distribution
