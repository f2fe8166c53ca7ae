"""What reading a drawing has found, for the notes of a run and for a picture."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from pfem.mesh.cad.shapes import place


@dataclass
class Survey:
    facts: list[str] = field(default_factory=list)  # notes that have no place
    places: dict[str, list[ndarray]] = field(default_factory=lambda: defaultdict(list))  # of each remark
    lines: dict[str, list[ndarray]] = field(default_factory=lambda: defaultdict(list))  # chains of points, by layer

    def remark(self, text: str, point: ArrayLike) -> None:
        self.places[text].append(np.asarray(point, dtype=float))

    @property
    def remarks(self) -> list[str]:
        return [
            f"{text} See {place(points[0])}{f' and {len(points) - 1:,} more' * (len(points) > 1)}."
            for text, points in self.places.items()
        ]
