"""A small basis that holds the response of a linear problem to each of its loads, at all the times that matter.

Each new vector solves K + s M for the residual that the basis leaves at a frequency near s. The problem is then
projected exactly, so what a solve leaves is no error of its own: it shows in the next vectors.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import ndarray
from scipy.linalg import eigh

from pfem.base.memory import fits_in_memory
from pfem.studies.transient.operators import Operators

_VECTORS_A_ROUND = 8  # four found only 0.82 of the error in trials, and eight 0.95
_DECADES_A_SHIFT = 2  # of rates, between one shift and the next
_MOST_SHIFTS = 7  # however many decades there are
_FASTEST = 16  # over the shortest time, for the highest shift; with 4, the earliest answers converged slowly
_DETUNINGS = 1.0, 0.3, 3.0  # the frequencies that a shift serves in turn, over the shift
_MOST_VECTORS = 600  # in a basis
_PATIENCE = 3  # the rounds in which the change must halve
_NEW = 1e-13  # of the response: a smaller correction is rounding
_LEAST_MASS = 1e-14  # of the largest: that of a faster mode is lost in rounding
_FOREVER = 1e12  # periods, by which any body has settled
_EPS = float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False)
class Loads:
    """The load is a(t) @ forces, and u is a(t) @ lifts plus a function in the basis. The first of a(t) is 1."""

    forces: ndarray  # (channels, nodes)
    lifts: ndarray
    initial: ndarray | None  # None for a state that repeats


@dataclass(frozen=True, eq=False)
class Modes:
    """dy/dt + rates y = drives @ a(t), and the state is `shapes @ (y - held @ a)` in the basis."""

    rates: ndarray  # (modes,)
    shapes: ndarray  # (vectors, modes)
    drives: ndarray  # (modes, channels)
    held: ndarray
    start: ndarray

    def step_responses(self, times: ndarray) -> ndarray:
        """Return the responses (vectors, channels, times), with the initial state in the first channel."""
        decays = self.rates[:, None] * times
        y = self.drives[:, :, None] * (times * -np.expm1(-decays) / decays)[:, None]
        y[:, 0] += self.start[:, None] * np.exp(-decays)
        return np.tensordot(self.shapes, y - self.held[:, :, None], 1)


class Basis:
    """A basis that is orthonormal in K + M / span, which keeps the slow modes accurate on any mesh."""

    def __init__(self, operators: Operators, loads: Loads, shortest: float, span: float) -> None:
        self.operators, self.loads, self._shift, self.solves = operators, loads, 1 / span, 0
        self._store, self.size = np.empty((32, operators.space.size)), 0
        self._stiffness, self._mass = np.empty((2, 0, 0))
        self._free_forces = loads.forces - [operators.stiffness(lift) for lift in loads.lifts]
        self._lift_masses = np.array([operators.mass(lift) for lift in loads.lifts])
        is_periodic = loads.initial is None
        self._initial_mass = 0 * loads.lifts[0] if loads.initial is None else operators.mass(loads.initial)
        self._projected = np.empty((0, 2 * len(loads.lifts) + 1))
        count = int(np.clip(np.ceil(np.log10(_FASTEST * span / shortest / 2) / _DECADES_A_SHIFT) + 1, 2, _MOST_SHIFTS))
        self._shifts = [0.0] * is_periodic + np.geomspace(2 / span, _FASTEST / shortest, count).tolist()
        longest = span * (_FOREVER if is_periodic else 1)
        self._times = np.append(np.geomspace(0.8 * shortest, span, 6 * count), longest)
        self._visits = Counter[tuple[int, float]]()  # to each channel and shift
        self._roundings = _NEW * np.sqrt((loads.lifts**2) @ operators.diagonal)
        self.sizes = [0]  # after each round
        self._modes: dict[int, Modes] = {}

    @property
    def vectors(self) -> ndarray:
        return self._store[: self.size]

    @cached_property
    def _is_active(self) -> ndarray:
        dofs, impulses = self.operators.dofs, self._lift_masses.copy()
        impulses[0] -= self._initial_mass
        return np.array(
            [dofs.restrict(f).any() or dofs.restrict(m).any() for f, m in zip(self._free_forces, impulses, strict=True)]
        )

    def add(self, vector: ndarray, least: float = 0.0) -> None:
        """Add a vector, unless what is new in it is smaller than `least`."""
        operators, vectors, first = self.operators, self.vectors, 0.0
        for _ in range(4):
            stiff, heavy = operators.stiffness(vector), operators.mass(vector)
            of_stiff, of_heavy = vectors @ stiff, vectors @ heavy
            shares, square = of_stiff + self._shift * of_heavy, vector @ stiff + self._shift * (vector @ heavy)
            first = first or square
            if not square > max(least**2, 1e-22 * first):
                return
            if shares @ shares < 0.9 * square:
                break
            vector = vector - shares @ vectors
        else:
            return
        norm = np.sqrt(square - shares @ shares)

        def bordered(matrix: ndarray, products: ndarray, corner: float) -> ndarray:
            edge = (products - matrix @ shares) / norm
            corner = (corner - 2 * shares @ products + shares @ matrix @ shares) / norm**2
            grown = np.empty((len(edge) + 1,) * 2)
            grown[:-1, :-1], grown[-1, :-1], grown[:-1, -1], grown[-1, -1] = matrix, edge, edge, corner
            return grown

        self._stiffness = bordered(self._stiffness, of_stiff, vector @ stiff)
        self._mass = bordered(self._mass, of_heavy, vector @ heavy)
        vector = (vector - shares @ vectors) / norm
        if self.size == len(self._store):
            self._store = np.concatenate([self._store, np.empty((self.size // 2, len(vector)))])
        self._store[self.size], self.size = vector, self.size + 1
        row = [*(self._free_forces @ vector), *(self._lift_masses @ vector), self._initial_mass @ vector]
        self._projected = np.vstack([self._projected, row])

    def modes(self, size: int) -> Modes:
        """Return the modes of the first so many vectors, which later ones do not change."""
        if size not in self._modes:
            self._modes[size] = self._find_modes(size)
        return self._modes[size]

    def _find_modes(self, size: int) -> Modes:
        mass, count = self._mass[:size, :size], len(self.loads.lifts)
        energy = self._stiffness[:size, :size] + self._shift * mass
        masses, shapes = eigh(mass, energy) if size else (np.empty(0), np.empty((0, 0)))
        masses = masses.clip(min=_LEAST_MASS * masses.max(initial=0))
        rates, shapes = (1 / masses - self._shift).clip(min=_EPS**2 * self._shift), shapes / np.sqrt(masses)
        forces, held, start = np.hsplit(shapes.T @ self._projected[:size], [count, 2 * count])
        return Modes(rates, shapes, forces + rates[:, None] * held, held, start[:, 0])

    def _enrich(self, channel: int, shift: float) -> None:
        # Each visit takes another frequency and phase, since the residual of a repeated one has nothing new.
        visit = self._visits[channel, shift] + channel
        self._visits[channel, shift] += 1
        frequency = shift * _DETUNINGS[visit % len(_DETUNINGS)]
        count, operators, s = len(self.loads.lifts), self.operators, 1j * frequency
        impulse = (channel == 0) * self._initial_mass - self._lift_masses[channel]
        load = self._projected[:, channel] + s * (
            (channel == 0) * self._projected[:, -1] - self._projected[:, count + channel]
        )
        response = np.linalg.solve(self._stiffness + s * self._mass, load) if self.size else load
        # One real vector stands for the complex residual. Its phase is that of the response, turned half way.
        turn = np.exp(-1j * (np.pi / 4 * bool(frequency) * (-1) ** visit))
        residual = turn.real * self._free_forces[channel] + (s * turn).real * impulse
        if self.size:
            residual -= operators.stiffness((turn * response).real @ self.vectors)
            residual -= operators.mass((s * turn * response).real @ self.vectors)
        self.solves += 1
        self.add(operators.solve(shift, residual), _NEW * np.linalg.norm(response) + self._roundings[channel])

    def grow(self, is_enough: Callable[[ndarray, ndarray], bool], progress: Callable[[str], object]) -> None:
        """Add vectors by rounds, until `is_enough` of the step responses before the last round and after it."""
        is_periodic = self.loads.initial is None
        visits = [
            (channel, shift)
            for shift in self._shifts
            for channel in np.flatnonzero(self._is_active).tolist()
            if not (is_periodic and channel == 0 and shift)
        ]
        changes: list[float] = []
        self.operators.prepare(sorted({shift for _, shift in visits}))
        while True:
            before = self.size
            for channel, shift in visits * -(-_VECTORS_A_ROUND // max(len(visits), 1)):
                progress(f"solving {self.operators.dofs.count:,} unknowns in time: {self.size} shapes")
                self._enrich(channel, shift)
            self.sizes[-1:] = before, self.size
            if self.size == before or is_enough(*(pair := (self.responses(before), self.responses(self.size)))):
                return
            changes.append(float(np.linalg.norm(pair[1] - pair[0])))
            has_stalled = len(changes) > _PATIENCE and changes[-1] > changes[-1 - _PATIENCE] / 2
            if has_stalled or self.size >= _MOST_VECTORS or not fits_in_memory(3 * self.vectors.nbytes):
                # One round then finds too little of the error.
                self.sizes[-2] = self.sizes[max(len(self.sizes) - 2 - _PATIENCE, min(1, len(self.sizes) - 2))]
                return

    def responses(self, size: int) -> ndarray:
        """Return the responses (vectors, channels, times) to a step in each channel."""
        found = np.zeros((self.size, len(self.loads.lifts), len(self._times)))
        found[:size] = self.modes(size).step_responses(self._times)
        if self.loads.initial is None:
            found[:, 0] = found[:, 0, -1:]
        return found

    def norms(self, responses: ndarray) -> ndarray:
        """Return the sizes (2, channels, times) in energy and in mass. A point source swamps the first."""
        in_mass = np.sum(responses * np.tensordot(self._mass, responses, 1), axis=0).clip(min=0)
        return np.array([np.linalg.norm(responses, axis=0), np.sqrt(in_mass)])

    def is_within(self, accuracy: float, before: ndarray, after: ndarray) -> bool:
        sizes = np.linalg.norm(after, axis=0)
        allowed = accuracy * np.maximum(sizes, 1e-3 * sizes.max(axis=1, keepdims=True)) + 10 * self._roundings[:, None]
        return bool((np.linalg.norm(after - before, axis=0) <= allowed).all())

    def noise(self, size: int) -> float:
        """Return the share of a state that rounding in K may change."""
        return 2 * _EPS * max(float(((self.vectors[: min(size, 8)] ** 2) @ self.operators.diagonal).max(initial=0)), 8)
