"""The normal scores of all uncertain inputs as one vector: the numbers first, then the grid of each random field."""

from functools import cached_property

import numpy as np
from numpy import ndarray

from pfem.base.parallel import thread_map
from pfem.model.model import Model
from pfem.studies.propagation.inputs import Draw, Inputs


class Unknowns:
    """Their prior has a mean of zero. Arrays have one vector in each row."""

    def __init__(self, model: Model) -> None:
        self.inputs = inputs = Inputs.of(model)
        self.count = len(inputs.scalars)
        ends = np.cumsum([self.count, *(np.prod(field.shape) for field in inputs.fields.values())])
        self.grids = {name: slice(*ends[number : number + 2]) for number, name in enumerate(inputs.fields)}
        self.size = int(ends[-1])

    def covariance(self, rows: ndarray) -> ndarray:
        """Multiply rows by the prior's covariance."""
        found = rows.copy()
        for name, part in self.grids.items():
            found[:, part] = np.reshape(
                thread_map(self.inputs.fields[name].covariance, rows[:, part]), found[:, part].shape
            )
        return found

    def sample(self, count: int, rng: np.random.Generator) -> ndarray:
        grids = [[field.rough_values(rng).ravel() for _ in range(count)] for field in self.inputs.fields.values()]
        return np.hstack([rng.standard_normal((count, self.count)), *grids])

    def numbers(self, scores: ndarray) -> dict[str, ndarray]:
        """Return the independent numbers of some rows, as draws give them."""
        return {
            name: law.from_normal(scores[..., index]) for index, (name, law) in enumerate(self.inputs.scalars.items())
        }

    def draw(self, scores: ndarray) -> Draw:
        grids = {name: scores[part].reshape(self.inputs.fields[name].shape) for name, part in self.grids.items()}
        return Draw({name: float(value) for name, value in self.numbers(scores).items()}, grids=grids)

    @cached_property
    def broad_features(self) -> ndarray:
        """Rows that read independent standard scores off a vector: each number, then the fields' broad features."""
        blocks = [np.eye(self.count, self.size)]
        for name, part in self.grids.items():
            features = self.inputs.fields[name].feature_weights()
            blocks.append(np.zeros((len(features), self.size)))
            blocks[-1][:, part] = features
        return np.vstack(blocks)
