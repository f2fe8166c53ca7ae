"""Uncertain inputs whose normal scores are correlated, as functions of independent ones."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.base.expressions.distributions import Distribution

_STANDARD_NORMAL = Distribution("normal", mean=0.0, std=1.0)


class JointLaw:
    """Each correlated input has a standard normal number that goes by its name, and the others stand for themselves.

    >>> laws = dict.fromkeys("ab", Distribution("normal", mean=10.0, std=1.0))
    >>> {name: round(float(value), 6) for name, value in JointLaw(laws, [("a", "b", 0.6)]).real({"a": 1}).items()}
    {'a': 11.0, 'b': 10.6}
    """

    def __init__(self, laws: Mapping[str, Distribution], correlations: Sequence[tuple[str, str, float]]) -> None:
        self.laws, self._strengths = laws, {frozenset(pair): strength for *pair, strength in correlations}
        self._groups = {name: {name} for pair in self._strengths for name in pair}
        for first, second in self._strengths:
            self._groups |= dict.fromkeys(joined := self._groups[first] | self._groups[second], joined)
        self.independent = {name: _STANDARD_NORMAL if name in self._groups else law for name, law in laws.items()}

    def group(self, name: str) -> list[str]:
        return [other for other in self.laws if other in self._groups[name]] if name in self._groups else [name]

    def owner(self, name: str) -> str:
        """Return the name under which an input has its share of a variance. Correlated ones have theirs together."""
        return " & ".join(self.group(name))

    def drivers(self, names: Collection[str]) -> dict[str, Distribution]:
        """Return the independent numbers that these inputs depend on."""
        return {name: law for name, law in self.independent.items() if any(one in names for one in self.group(name))}

    def _matrix(self, names: Sequence[str]) -> ndarray:
        return np.array([[self._strengths.get(frozenset((a, b)), float(a == b)) for b in names] for a in names])

    def impossible_group(self) -> list[str] | None:
        groups = map(self.group, self._groups)
        return next((one for one in groups if np.linalg.eigvalsh(self._matrix(one))[0] < 1e-9), None)

    @cached_property
    def _shares(self) -> dict[str, dict[str, float]]:
        """For each input, the multiples of the independent scores that its own is made of."""
        found = {name: {name: 1.0} for name in self.laws}
        for name in self._groups:
            row = np.linalg.cholesky(self._matrix(group := self.group(name)))[group.index(name)]
            found[name] = dict(zip(group, row.tolist(), strict=True))
        return found

    @cached_property
    def mixing(self) -> ndarray:
        """The matrix from the independent scores to those of the inputs."""
        rows = [[self._shares[name].get(other, 0.0) for other in self.laws] for name in self.laws]
        return np.reshape(rows, (len(rows), len(rows)))

    def bounds(self, low: Mapping[str, Any], high: Mapping[str, Any]) -> dict[str, tuple[ndarray, ndarray]]:
        """Return the least and the most of each input that a box of independent scores moves."""

        def end(name: str, sign: int) -> ndarray:
            terms = self._shares[name].items()
            score = sum(share * (high if sign * share > 0 else low).get(other, 0.0) for other, share in terms)
            return self.laws[name].from_normal(score)

        return {name: (end(name, -1), end(name, 1)) for name in self.drivers(low)}

    def from_normal(self, scores: Mapping[str, Any]) -> dict[str, ndarray]:
        """Return the inputs that some independent scores move."""
        mixed = {
            name: sum(share * scores.get(other, 0.0) for other, share in self._shares[name].items())
            for name in self.drivers(scores)
        }
        return {name: self.laws[name].from_normal(score) for name, score in mixed.items()}

    def real(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the inputs for some values of the independent numbers."""
        return {**values, **self.from_normal({name: one for name, one in values.items() if name in self._groups})}
