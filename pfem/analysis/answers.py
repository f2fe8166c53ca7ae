"""What a finished study tells of each quantity besides its value."""

from dataclasses import replace

from pfem.case.derivatives import derivative_name
from pfem.fem.quantities import Extreme
from pfem.fem.system import System
from pfem.field import Quantity
from pfem.study.result import Result


def with_details(result: Result) -> dict[str, Quantity]:
    """Each quantity with its derivatives, and each extreme with its place in the mean field."""
    model, field, found = result.model, result.field, {}
    for name, quantity in result.quantities.items():
        parameters, extreme = result.case.quantities[name].sensitivity, model.quantities.get(name)
        derivatives = {parameter: result.quantities[derivative_name(name, parameter)] for parameter in parameters}
        found[name] = replace(quantity, sensitivity=derivatives)
        if isinstance(extreme, Extreme) and quantity.mean is not None and not result.case.time:
            found[name] = replace(found[name], location=extreme.place(System(model.problem, field.space), field.values))
    return found
