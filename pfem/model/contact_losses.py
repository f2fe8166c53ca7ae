"""The loss in one field's contacts, which heats another field wherever the loss in its cells does."""

from collections.abc import Iterator
from functools import partial

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.derivatives import derivative
from pfem.base.expressions.syntax import Call, Formula, Step
from pfem.base.expressions.variables import seen_from
from pfem.case import Case
from pfem.fem.coefficients import Coefficient
from pfem.fem.terms import ContactLoss
from pfem.mesh.mesh import Mesh
from pfem.model.groups import find


def contact_losses(case: Case, mesh: Mesh, scope: Scope, field: int, source: Coefficient) -> Iterator[ContactLoss]:
    """Yield a source on each contact of a field whose loss is in `source`, which is that of the field's cells."""
    heated = mesh.fields[field]
    for other in (name for name in mesh.fields if name != heated and f"{name}.loss" in source.names):
        for word, spec in case.of_field(other).interfaces.items():
            name, film = find(mesh, word, "boundary", f"interfaces.{word}", field), spec.resistance or spec.conductance
            if film is None or not len(mesh.boundaries[name]):
                continue
            resistance = (
                *seen_from(film, other, heated, case.parameters).steps,
                Call("*" if spec.resistance else "/", 2),
            )
            strength = partial(_share, scope, f"{other}.loss", resistance)
            regions = tuple((region, strength(formula)) for region, formula in source.regions)
            axes = "xyz"[: 3 if mesh.frame else mesh.dim]
            current = tuple(Coefficient(Expression.of_steps((f"{other}.q{axis}",), film.key)) for axis in axes)
            yield ContactLoss(Coefficient(strength(source.default), regions), current, boundary=name)


def _share(scope: Scope, loss: str, factor: tuple[Step, ...], source: Formula | None) -> Expression:
    """Return the multiple of a loss that a source takes, with some further steps applied to it."""
    share = derivative(scope, source, loss) if isinstance(source, Expression) else None
    return Expression.of_steps((*share.steps, *factor), share.key) if share else Expression("0")
