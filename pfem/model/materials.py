"""From `[equation]` and `[regions]` to the terms on the cells. One term serves all fields, each on its own cells."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.derivatives import derivative
from pfem.base.expressions.syntax import Formula
from pfem.case import Case
from pfem.errors import InputError
from pfem.fem.coefficients import CONDUCTING, NOT_NEGATIVE, POSITIVE, Coefficient, Sign
from pfem.fem.terms import (
    Advection,
    Diffusion,
    Drainage,
    ImposedFlux,
    OpenReaction,
    Reaction,
    Seepage,
    Source,
    Storage,
    Term,
)
from pfem.mesh.mesh import Mesh
from pfem.model.groups import blaming_field, find


def on_fields(mesh: Mesh, coefficients: Sequence[Coefficient]) -> Coefficient:
    """Join a coefficient for each field into one."""
    if not mesh.is_stacked:
        return coefficients[0]
    defaults = [(mesh.domain_name(field), one.default) for field, one in enumerate(coefficients) if one.default]
    return Coefficient(None, (*defaults, *(pair for one in coefficients for pair in one.regions)), coefficients[0].sign)


@dataclass(frozen=True)
class Materials:
    cases: Sequence[Case]  # one for each field of the mesh
    mesh: Mesh
    scope: Scope
    moving: Collection[Expression]  # the conditions that move with uncertain inputs

    def terms(self) -> Iterator[Term]:
        yield (diffusion := self._diffusion())
        yield Source(self._of("source"))
        if self._given("power"):
            yield Source(self._of("power"), is_total=True)
        yield self._reaction()
        if self.cases[0].time:
            yield Storage(self._of("capacity", POSITIVE))
            if isinstance(diffusion, Seepage):
                yield Drainage(self._of("specific_yield", NOT_NEGATIVE), diffusion)
        if self._given("imposed_flux"):
            yield ImposedFlux(self._components("imposed_flux"))
        if self._given("advection"):
            yield Advection(self._components("advection"))

    def _diffusion(self) -> Diffusion:
        data = self._of("conductivity", CONDUCTING), self._of("angle") if self._given("angle") else None
        elevations = [case.equation.water_table for case in self.cases]
        if not any(elevations):
            return Diffusion(*data)
        slopes = [
            [one and derivative(self.scope, one, axis) for one in elevations]
            for axis in "xyz"[: 3 if self.mesh.frame else self.mesh.dim]
        ]
        for field, elevation in enumerate(elevations):
            if elevation and not any(along[field] for along in slopes):
                raise InputError(
                    f'{elevation.key}: must be the elevation of each point, such as "y". pfem finds the level itself.'
                )
        upwards = tuple(on_fields(self.mesh, list(map(Coefficient, along))) for along in slopes)
        return Seepage(*data, elevation=on_fields(self.mesh, list(map(Coefficient, elevations))), upwards=upwards)

    def _reaction(self) -> Reaction:
        rate, ambients = self._of("reaction", NOT_NEGATIVE), []
        for case in self.cases:
            has_rate = any(table.reaction is not None for table in (case.equation, *case.regions.values()))
            far = [wall.ambient for wall in case.boundaries.values() if has_rate and wall.open and wall.ambient]
            if other := next((one for one in far if one != far[0]), None):
                raise InputError(
                    f"{other.key}: differs from {far[0].key}, but a `reaction` can draw u to only one value at "
                    "infinity. Give both the same, or end one of them inside the model."
                )
            ambients.append(Coefficient(far[0] if far else None))
        if any(one.default for one in ambients):
            return OpenReaction(rate, on_fields(self.mesh, ambients))
        return Reaction(rate)

    def _given(self, key: str) -> list:
        tables = (table for case in self.cases for table in (case.equation, *case.regions.values()))
        return [value for table in tables if (value := getattr(table, key)) is not None]

    def _components(self, key: str) -> tuple[Coefficient, ...]:
        mesh, vectors = self.mesh, self._given(key)
        for vector in vectors:
            if len(vector) != (len(vectors[0]) if mesh.frame and len(vectors[0]) in (mesh.dim, 3) else mesh.dim):
                raise InputError(
                    f"{vector[0].key.removesuffix('.0')}: has {len(vector)} components, but the mesh is {mesh.dim}D. "
                    "Give one for each axis."
                )
        return tuple(self._of(key, None, axis) for axis in range(len(vectors[0])))

    def _of(self, key: str, sign: Sign | None = None, axis: int | None = None) -> Coefficient:
        return on_fields(self.mesh, [self.in_field(field, key, sign, axis) for field in range(len(self.cases))])

    def in_field(self, field: int, key: str, sign: Sign | None = None, axis: int | None = None) -> Coefficient:
        def formula(table: object) -> Formula:
            value = getattr(table, key)
            return value if value is None or axis is None else value[axis]

        case, mesh = self.cases[field], self.mesh
        given = [(word, region) for word, region in case.regions.items() if formula(region) is not None]
        with blaming_field(mesh.fields[field]):
            regions = [(find(mesh, word, "region", f"regions.{word}", field), region) for word, region in given]
        fixed = tuple((name, formula(region)) for name, region in regions if region.where not in self.moving)
        coefficient = Coefficient(formula(case.equation), fixed, sign)
        for _, region in regions:
            if region.where is not None and region.where in self.moving:
                if key == "power":
                    raise InputError(
                        f"{region.where.key}: moves with an uncertain input, so a `power` cannot be spread over it. "
                        "Give it a `source`: the power over its volume, as an expression."
                    )
                coefficient = coefficient.overlaid(region.where, formula(region))
        return coefficient
