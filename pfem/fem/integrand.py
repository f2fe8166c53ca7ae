"""Some terms at the points of a quadrature, made linear about a state."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.fem.dual import GRADIENT, VALUE, Dual, conduct, slope_of, value_of
from pfem.fem.point_values import PointData, PointValues
from pfem.fem.terms import Term

_ANY_GRADIENT = Dual(0.0, {GRADIENT: 1.0})  # its value is left out where only the slope is wanted


class Integrand:
    """The densities are (q, cells), and either axis may have length 1.

    `diffusion` and `mass` are the symmetric, positive part of the Jacobian. With the `load`, they give the true
    residual at the state. The rest of the Jacobian is the `drift`, the `advection` and the `growth`.
    """

    def __init__(
        self,
        data: PointData,
        terms: tuple[Term, ...],
        nonlinear: tuple[Term, ...],
        u: Callable[[], ndarray],
        gradient: Callable[[], Any],
        rate: float = 0.0,
        time: float = 0.0,
    ) -> None:
        """The state is worked out only if a term needs it. The mass includes `rate` times the capacity."""
        self.data, self._terms, self._u, self._gradient, self._rate, self._time = data, terms, u, gradient, rate, time
        self._nonlinear = [term for term in terms if any(term is one for one in nonlinear)]
        self._linear = [term for term in terms if not any(term is one for one in nonlinear)]
        self._zeros = np.zeros((1, sum(len(points.cells) for points in data.chunks)))

    @cached_property
    def u(self) -> ndarray:
        return self._u()

    def at_u(self, u: ndarray) -> "Integrand":
        """Return the same terms for other values (q, cells) of u."""
        return Integrand(self.data, self._terms, tuple(self._nonlinear), lambda: u, self._gradient, 0, self._time)

    def refuse_faults(self) -> None:
        """Raise `InputError` if a coefficient that has been read is not valid for the state."""
        for fault in self.data.faults:
            raise fault.error(slice(None), "Check its sign and formula.")

    def _total(self, parts: Iterable[Any]) -> ndarray:
        found = [part for part in parts if part is not None]
        if any(np.ndim(part) == 4 for part in found):
            identity = np.eye(self.data.chunks[0].mesh.dim)
            found = [part if np.ndim(part) == 4 else np.multiply.outer(identity, part + self._zeros) for part in found]
        total = sum(found[1:], found[0]) if found else self._zeros
        return total if np.shape(total)[-1:] == self._zeros.shape[-1:] else total + self._zeros

    def _state_for(self, terms: list[Term]) -> Any:
        return self.u if any(term is one for term in terms for one in self._nonlinear) else 0.0

    @cached_property
    def diffusion(self) -> ndarray:
        """The conductivity, which is (dim, dim, q, cells) if any cell has a tensor."""
        terms = [term for term in self._terms if hasattr(term, "flux")]
        at = PointValues(self.data, self._time, self._state_for(terms), _ANY_GRADIENT)
        return self._total(-term.flux(at).slopes[GRADIENT] for term in terms)  # type: ignore[attr-defined]

    @cached_property
    def capacity(self) -> ndarray:
        terms = [term for term in self._terms if hasattr(term, "stored")]
        at = PointValues(self.data, self._time, Dual(self._state_for(terms), {VALUE: 1.0}))
        return self._total(slope_of(term.stored(at), VALUE) for term in terms)  # type: ignore[attr-defined]

    def _linear_sources(self, density: str, u: Any) -> list[Any]:
        at = PointValues(self.data, self._time, u)
        return [term.source(at) for term in self._linear if density in term.structure.densities]  # type: ignore[attr-defined]

    @cached_property
    def _sources(self) -> list[Any]:
        """The source of each nonlinear term that has one, with its slopes."""
        terms = [term for term in self._nonlinear if hasattr(term, "source")]
        gradient = Dual(self._gradient(), {GRADIENT: 1.0}) if any(not t.structure.is_linear for t in terms) else None
        at = PointValues(self.data, self._time, Dual(self._state_for(terms), {VALUE: 1.0}), gradient)
        return [term.source(at) for term in terms]  # type: ignore[attr-defined]

    @cached_property
    def _loss_slopes(self) -> list[ndarray]:
        return [-slope for source in self._sources if (slope := slope_of(source, VALUE)) is not None]

    @cached_property
    def mass(self) -> ndarray:
        linear = (-source.slopes[VALUE] for source in self._linear_sources("mass", Dual(0.0, {VALUE: 1.0})))
        storing = self._rate * self.capacity if self._rate else None
        return self._total([*linear, *(np.maximum(slope, 0) for slope in self._loss_slopes), storing])

    @cached_property
    def load(self) -> ndarray:
        held = (np.maximum(slope, 0) * self.u for slope in self._loss_slopes)
        return self._total([*self._linear_sources("load", 0.0), *map(value_of, self._sources), *held])

    @property
    def source(self) -> ndarray:
        """The source of the nonlinear terms at the state."""
        return self._total(map(value_of, self._sources))

    @property
    def flux(self) -> ndarray:
        """The flux (dim, q, cells) at the state."""
        return -conduct(self.diffusion, self._gradient())

    @cached_property
    def growth(self) -> ndarray | None:
        """The slope of the loss where that is negative, which `mass` leaves out. It is None if it never is."""
        growth = self._total(np.minimum(slope, 0) for slope in self._loss_slopes)
        return growth if growth.any() else None

    @cached_property
    def advection(self) -> ndarray | None:
        """The slope (dim, q, cells) of the loss by the gradient, if it has one."""
        slopes = [slope for source in self._sources if (slope := slope_of(source, GRADIENT)) is not None]
        return -sum(slopes) if slopes else None  # type: ignore[return-value]

    @cached_property
    def drift(self) -> ndarray | None:
        """The slope (dim, q, cells) of minus the flux by u, if it has one."""
        terms = [term for term in self._nonlinear if hasattr(term, "flux")]
        if not terms:
            return None
        at = PointValues(self.data, self._time, Dual(self.u, {VALUE: 1.0}), self._gradient())
        slopes = [slope for term in terms if (slope := slope_of(term.flux(at), VALUE)) is not None]  # type: ignore[attr-defined]
        return -sum(slopes) if slopes else None  # type: ignore[return-value]
