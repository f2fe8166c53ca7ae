"""Quantities that are formulas over others, with the correlations of what they use."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression, Scope, dependency_order
from pfem.base.expressions.syntax import Call, Step, arguments_of
from pfem.case import Case
from pfem.field.quantity import Quantity, square_root

_CONDITION_DRAWS = 4096  # of the errors, which finds a threshold up to 3.5 standard deviations away


@dataclass(frozen=True, eq=False)
class QuantityBelief:
    """The joint Gaussian belief about the quantities that are not formulas, in the order of `names`.

    >>> import pfem
    >>> quantities = {"a": {"point": [0]}, "b": {"point": [1]}, "gap": {"formula": "b - a"}}
    >>> rod = {"mesh": {"box": [[0, 1]], "cells": [1]}, "equation": {"conductivity": 1}, "quantities": quantities}
    >>> case = pfem.load_case(rod | {"boundaries": {"xmin": {"value": 0}}})
    >>> belief = QuantityBelief(["a", "b"], np.array([1.0, 4.0]), {"mesh": np.array([[1, 0.5], [0.5, 1]])}, {})
    >>> gap = belief.quantities(case, Scope({}, 1))["gap"]
    >>> gap.mean, round(gap.std, 6)
    (3.0, 1.0)
    """

    names: list[str]
    means: ndarray  # (names,)
    covariances: Mapping[str, ndarray]  # (names, names), for each part
    diverging: Mapping[str, str]  # name to cause

    def evaluate(self, case: Case, scope: Scope, values: ndarray) -> dict[str, ndarray]:
        """Return every quantity of the case, from `values` (names,) or draws (names, draws) of those in `names`."""
        return with_formulas(case, scope, dict(zip(self.names, values, strict=True)))

    def quantities(self, case: Case, scope: Scope) -> dict[str, Quantity]:
        """Return every quantity of the case. Formulas keep the correlations of what they use."""
        centre = self.evaluate(case, scope, self.means)
        stds: dict[str, dict[str, float]] = {name: {} for name in centre}
        conditions = [name for name in case.quantities if is_condition(case, name)]
        for part, covariance in self.covariances.items():
            # One standard deviation each way along each independent direction: exact for a linear formula,
            # and not blind at a kink or a minimum, where a derivative would be.
            root = square_root(covariance)
            moved = self.evaluate(case, scope, self.means[:, None] + np.hstack([root, -root]))
            for name, values in moved.items():
                with np.errstate(invalid="ignore", over="ignore"):  # a formula may divide by zero
                    shifts = np.broadcast_to(values - centre[name], 2 * len(root))
                    # Where one step leaves the formula's domain, the opposite one stands for it.
                    shifts = np.where(np.isfinite(shifts), shifts, np.roll(shifts, len(root)))
                    rounding = np.finfo(float).eps * centre[name] if part == "solver" else 0
                    stds[name][part] = float(np.hypot(np.linalg.norm(shifts) / 2**0.5, rounding))
            if conditions:
                errors = root @ np.random.default_rng(0).standard_normal((len(root), _CONDITION_DRAWS))
                drawn = self.evaluate(case, scope, self.means[:, None] + errors)
                for name in conditions:
                    stds[name][part] = float(np.mean(drawn[name] != centre[name]) ** 0.5)
            for name, variance in zip(self.names, covariance.diagonal(), strict=True):
                stds[name][part] = float(np.sqrt(max(variance, 0)))
        found = {}
        for name in case.quantities:
            cause = next((self.diverging[used] for used in inputs_of(case, name) if used in self.diverging), None)
            if cause is None and not np.isfinite([float(centre[name]), *stds[name].values()]).all():
                cause = "its formula has no finite value for these results"
            found[name] = Quantity(None, cause=cause) if cause else Quantity(float(centre[name]), stds[name])
            if name in conditions and (ends := found[name].interval):
                found[name] = replace(found[name], percentiles=(max(ends[0], 0.0), min(ends[1], 1.0)))
        return found


def with_formulas(case: Case, scope: Scope, values: Mapping[str, ndarray]) -> dict[str, ndarray]:
    """Return the values (numbers, or arrays of draws) of the other quantities, and those of the formulas over them."""
    formulas = {name: spec.formula for name, spec in case.quantities.items() if spec.formula is not None}
    known = dict(values)
    for name in dependency_order(formulas):
        used = {other: known[other] for other in formulas[name].names if other in known}
        known[name] = scope.with_values(used).evaluate(formulas[name], finite=False)
    # NaN stands for any value that is not finite, since arithmetic on it raises no warning.
    return known | {name: np.where(np.isfinite(known[name]), known[name], np.nan) for name in formulas}


def inputs_of(case: Case, name: str) -> list[str]:
    """Return the quantities, other than formulas, that this one is made from."""
    seen, pending = {name}, [name]
    while pending:
        formula = case.quantities[pending.pop()].formula
        fresh = {used for used in (formula.names if formula else ()) if used in case.quantities} - seen
        seen |= fresh
        pending += fresh
    return [used for used, spec in case.quantities.items() if used in seen and spec.formula is None]


def is_condition(case: Case, name: str) -> bool:
    """Return whether the quantity is a formula that can only be 1 or 0."""
    formulas = {other: spec.formula for other, spec in case.quantities.items() if spec.formula is not None}
    scope = Scope({**formulas, **case.parameters}, 0)

    def holds_truth(steps: tuple[Step, ...]) -> bool:
        last = steps[-1]
        if isinstance(last, str):
            definition = scope.definition(last)
            return isinstance(definition, Expression) and holds_truth(definition.steps)
        if not isinstance(last, Call):
            return False
        if last.operation in ("*", "where"):
            choices = arguments_of(steps)[-2:]
            is_choice = last.operation == "where" and set(choices) == {(0.0,), (1.0,)}
            return is_choice or all(map(holds_truth, choices))
        return isinstance(last.operation, tuple) or last.operation in ("and", "or", "not")

    return name in formulas and holds_truth(formulas[name].steps)
