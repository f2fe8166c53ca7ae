"""What can be found wrong with uncertain inputs before anything is solved."""

import contextlib
from itertools import product

import numpy as np

from pfem.case import Case
from pfem.errors import InputError
from pfem.model.checks import check_model
from pfem.model.model import Model
from pfem.studies.propagation.expanding import expand
from pfem.studies.propagation.inputs import Draw, Inputs, as_given, moving_groups, with_values
from pfem.studies.propagation.runner import invalid_at

MOST_INPUTS = 1000  # far more than the default runs can tell apart
_ONE_IN_A_MILLION = 4.753  # standard deviations of a normal
_MOST_EXPANDED = 50  # inputs, for `auto`


def is_sampled(case: Case) -> bool:
    plan, count = case.propagation, len(case.uncertain)
    if plan.method != "auto" or plan.order is not None:
        return plan.method == "sampling"
    too_many = count > _MOST_EXPANDED or plan.max_runs < 2 * (count + 1)
    return too_many or any(law.is_field for law in case.uncertain.values())


def check_inputs(model: Model) -> None:
    _check_method(model.case)
    if model.case.measurements and (moving := moving_groups(model)):
        raise InputError(
            f"{moving[0].key}: moves with an uncertain input, in steps of the mesh, which [measurements] cannot fit. "
            "Put the condition in the coefficient, as in where(x < a, 5, 1)."
        )
    _check_extremes(model)
    Inputs.of(model)


class _Accepted(Exception):
    """The method has found nothing to refuse, and asks for its first runs."""


def _check_method(case: Case) -> None:
    plan, fields = case.propagation, [name for name, law in case.uncertain.items() if law.is_field]
    if len(case.uncertain) > MOST_INPUTS:
        raise InputError(f"parameters: over {MOST_INPUTS:,} are uncertain. Use a random field, or fix the lesser ones.")
    if plan.order is not None and (fields or plan.method == "sampling"):
        which = f"the random field {fields[0]} is sampled, which" if fields else "sampling"
        raise InputError(f"propagation.order: {which} has no order. Remove it.")
    if is_sampled(case):
        return
    if fields:
        raise InputError(
            f"propagation.method: {plan.method} cannot take the random field {fields[0]}. Use 'sampling' or 'auto'."
        )

    def accept(_: object) -> list:
        raise _Accepted

    try:
        with contextlib.suppress(_Accepted):
            expand(case, accept)
    except InputError as error:
        raise InputError(f"propagation: {error}") from None


def _check_extremes(model: Model) -> None:
    """Check each input far out in each tail, then all of them at once. A field stands at that value everywhere."""
    uncertain = model.case.joint.independent
    axes = np.eye(len(uncertain))[:_MOST_EXPANDED]
    directions = [*axes, *[np.full(len(uncertain), len(uncertain) ** -0.5)] * (len(uncertain) > 1)]
    for direction, sign in product(directions, (-1, 1)):
        scores = zip(uncertain.items(), sign * _ONE_IN_A_MILLION * direction, strict=True)
        draw = Draw({name: float(law.from_normal(score)) for (name, law), score in scores if score})
        try:
            check_model(with_values(model, (draw := as_given(model.case, draw)).values))
        except InputError as error:
            raise invalid_at(draw, error) from None
