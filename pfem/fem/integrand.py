"""Some terms at the points of a quadrature, made linear about a state."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from pfem.fem.dual import GRADIENT, VALUE, Dual, Unknown, as_vector, conduct, slope_of, value_of
from pfem.fem.point_state import PointState, PointValues
from pfem.fem.terms import Term

_ANY_GRADIENT = Dual(0.0, {GRADIENT: 1.0})  # its value is left out where only the slope is wanted
_ANY_VALUE = Dual(0.0, {VALUE: 1.0})
_LEAST_TANGENT = 1e-3  # of the conductivity, along the gradient: a law that is flatter would leave the matrix singular


class Slopes(NamedTuple):
    """The slopes of minus the flux and of the loss, by the value and the gradient of one field. None means zero."""

    flux_by_value: ndarray | None = None  # (dim, q, cells)
    flux_by_gradient: ndarray | None = None  # (dim, dim, q, cells)
    loss_by_value: ndarray | None = None  # (q, cells)
    loss_by_gradient: ndarray | None = None  # (dim, q, cells)

    def __bool__(self) -> bool:
        return any(slope is not None for slope in self)


class Integrand:
    """The densities are (q, cells), and either axis may have length 1.

    `diffusion` and `mass` are the symmetric, positive part of the Jacobian. With the `load` and the `imposed` flux,
    they give the true residual at the state. The rest of the Jacobian is in `rest`.
    """

    def __init__(self, state: PointState, terms: tuple[Term, ...], rate: float = 0.0) -> None:
        """The state is worked out only if a term needs it. The mass includes `rate` times the capacity."""
        self.state, self._terms, self._rate, self._problem = state, terms, rate, state.data.problem
        nonlinear = self._problem.nonlinear_terms
        self._nonlinear = [term for term in terms if any(term is one for one in nonlinear)]
        self._linear = [term for term in terms if not any(term is one for one in nonlinear)]
        self._zeros = np.zeros((1, state.data.size))

    def at_u(self, u: ndarray) -> "Integrand":
        """Return the same terms for other values (q, cells) of u."""
        return Integrand(self.state.with_u(u), self._terms)

    def refuse_faults(self) -> None:
        """Raise `InputError` if a coefficient that has been read is not valid for the state."""
        for fault in self.state.data.faults:
            raise fault.error(slice(None), "Check its sign and formula.")

    def _total(self, parts: Iterable[Any]) -> ndarray:
        found = [part for part in parts if part is not None]
        if any(np.ndim(part) == 4 for part in found):
            identity = np.eye(self.state.points.mesh.dim)
            found = [part if np.ndim(part) == 4 else np.multiply.outer(identity, part + self._zeros) for part in found]
        total = sum(found[1:], found[0]) if found else self._zeros
        return total if np.shape(total)[-1:] == self._zeros.shape[-1:] else total + self._zeros

    def _with(self, density: str) -> list[Any]:
        return [term for term in self._terms if density in term.structure.densities]

    @cached_property
    def conductivity(self) -> ndarray:
        """The conducted flux over minus the gradient, which is (dim, dim, q, cells) if any cell has a tensor."""
        at = PointValues(self.state, gradient=_ANY_GRADIENT)
        return self._total(-term.flux(at).slopes[GRADIENT] for term in self._with("diffusion"))

    @cached_property
    def diffusion(self) -> ndarray:
        """The conductivity, or its tangent where that depends on the gradient."""
        return self.conductivity if self._stiffening is None else self._total([self.conductivity, self._stiffening])

    def _slopes_of(self, terms: list[Any]) -> dict[Unknown, ndarray]:
        """Return the slopes of minus the flux of some terms that come from their coefficients."""
        at = PointValues(self.state, True, gradient=self.state.gradient) if terms else None
        return (-sum((term.flux(at) for term in terms), Dual(0.0, {}))).slopes  # type: ignore[attr-defined]

    @cached_property
    def _conducted_slopes(self) -> dict[Unknown, ndarray]:
        return self._slopes_of([term for term in self._nonlinear if "diffusion" in term.structure.densities])

    @cached_property
    def _stiffening(self) -> ndarray | None:
        """The part of those slopes that acts along the gradient, which is all of them for a law in its size."""
        slopes = self._by_axes(self._conducted_slopes, "", 1) if self._problem.has_gradient_law else None
        if slopes is None:
            return None
        size = np.linalg.norm(self.state.gradient, axis=0)
        direction = self.state.gradient / np.where(size > 0, size, 1)
        added, own = ((direction * conduct(tensor, direction)).sum(axis=0) for tensor in (slopes, self.conductivity))
        return np.maximum(added, (_LEAST_TANGENT - 1) * own) * direction[:, None] * direction

    def _by_axes(self, slopes: dict[Unknown, Any], field: str, axis: int) -> ndarray | None:
        """Join the slopes by the derivatives of a field along a new axis, or return None if there are none."""
        parts = [slopes.get(Unknown(field, number)) for number in range(self.state.points.mesh.dim)]
        if all(part is None for part in parts):
            return None
        return np.stack(
            np.broadcast_arrays(*(self._zeros if part is None else part + self._zeros for part in parts)), axis
        )

    @cached_property
    def imposed(self) -> ndarray | None:
        """The flux (dim, q, cells) besides minus the diffusion times the gradient, if there is any."""
        at = PointValues(self.state, gradient=0.0)
        parts = [term.flux(at) + self._zeros for term in self._with("imposed")]
        parts += [] if self._stiffening is None else [conduct(self._stiffening, self.state.gradient)]
        return sum(parts[1:], parts[0]) if parts else None

    def flux_for(self, gradient: ndarray) -> ndarray:
        """Return the flux (dim, q, cells) for a gradient that is the state's, or near it."""
        conducted = -conduct(self.diffusion, gradient)
        return conducted if self.imposed is None else conducted + self.imposed

    @cached_property
    def velocity(self) -> ndarray | None:
        """The velocity (dim, q, cells) at which u is carried along, times the capacity, if there is one."""
        at = PointValues(self.state)
        carrying: list[Any] = [term for term in self._terms if term.gives("velocity")]
        parts = [as_vector(term.velocity(at)) + self._zeros for term in carrying]
        return sum(parts[1:], parts[0]) if parts else None

    @cached_property
    def capacity(self) -> ndarray:
        at = PointValues(self.state, True)
        return self._total(slope_of(at.stored_in(term), VALUE) for term in self._terms if term.gives("stored"))

    def _linear_sources(self, density: str, u: Any) -> list[Any]:
        at = PointValues(self.state, u=u)
        return [at.source_of(term) for term in self._linear if density in term.structure.densities]

    def _sources(self, terms: Iterable[Term], is_dual: bool) -> list[Any]:
        at = PointValues(self.state, is_dual)
        return [at.source_of(term) for term in terms if term.gives("source")]

    @cached_property
    def _damping(self) -> list[Term]:
        """The nonlinear terms whose sources may fall as u rises."""
        return [term for term in self._nonlinear if "mass" in self._problem.densities_of(term)]

    @cached_property
    def _damping_sources(self) -> list[Any]:
        return self._sources(self._damping, True)

    @cached_property
    def _loss_slopes(self) -> list[ndarray]:
        return [-slope for source in self._damping_sources if (slope := slope_of(source, VALUE)) is not None]

    @property
    def _undamped(self) -> list[Term]:
        return [term for term in self._nonlinear if not any(term is one for one in self._damping)]

    @cached_property
    def mass(self) -> ndarray:
        linear = (-source.slopes[VALUE] for source in self._linear_sources("mass", _ANY_VALUE))
        storing = self._rate * self.capacity if self._rate else None
        return self._total([*linear, *(np.maximum(slope, 0) for slope in self._loss_slopes), storing])

    @cached_property
    def load(self) -> ndarray:
        held = (np.maximum(slope, 0) * self.state.acting for slope in self._loss_slopes)
        return self._total([*self._linear_sources("load", 0.0), self.source if self._nonlinear else None, *held])

    @property
    def source(self) -> ndarray:
        """The source of the nonlinear terms at the state."""
        return self._total([*map(value_of, self._damping_sources), *self._sources(self._undamped, False)])

    @cached_property
    def rest(self) -> dict[str, Slopes]:
        """What the Jacobian has besides the diffusion and the mass, by the field that it acts on."""
        others = [one for one in self._nonlinear if one.gives("flux") and "diffusion" not in one.structure.densities]
        of_flux = (Dual(0.0, self._conducted_slopes) + Dual(0.0, self._slopes_of(others))).slopes
        of_loss = (-sum([*self._damping_sources, *self._sources(self._undamped, True)], Dual(0.0, {}))).slopes
        found = {}
        for field in sorted({by.field for by in (*of_flux, *of_loss)}):
            by_gradient, by_value = self._by_axes(of_flux, field, 1), of_loss.get(Unknown(field))
            if not field:
                growth = self._total(np.minimum(slope, 0) for slope in self._loss_slopes)
                by_value = growth if growth.any() else None
                by_gradient = None if by_gradient is None else _unless_rounding(by_gradient, self._stiffening)
            found[field] = Slopes(of_flux.get(Unknown(field)), by_gradient, by_value, self._by_axes(of_loss, field, 0))
        return {field: slopes for field, slopes in found.items() if slopes}


def _unless_rounding(whole: ndarray, part: ndarray | None) -> ndarray | None:
    left = whole if part is None else whole - part
    return left if (np.abs(left) > 1e-9 * np.abs(whole).max(axis=(0, 1))).any() else None
