"""The flows of a run as one vector, so that those of many runs can be averaged or fitted."""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from pfem.mesh.mesh import Mesh
from pfem.study.result import Flows

_TOTALS = ("surface", "source", "reaction")


@dataclass(frozen=True)
class FlowLayout:
    """The order of the entries: the inflow through each boundary of a mesh, then the totals."""

    boundaries: tuple[str, ...]

    @classmethod
    def of(cls, mesh: Mesh) -> "FlowLayout":
        return cls(tuple(mesh.boundaries))

    def __len__(self) -> int:
        return len(self.boundaries) + len(_TOTALS)

    def pack(self, flows: Flows) -> ndarray:
        """A boundary through which nothing can enter gets zero."""
        inflows = [flows.boundaries.get(name, 0.0) for name in self.boundaries]
        return np.array([*inflows, *(getattr(flows, total) for total in _TOTALS)])

    def unpack(self, vector: ndarray, like: Flows) -> Flows:
        """`like` says which boundaries have a flow, and which of those flows are infinite."""
        inflows = dict(zip(self.boundaries, vector.tolist(), strict=False))
        totals = dict(zip(_TOTALS, vector[len(self.boundaries) :].tolist(), strict=True))
        return replace(like, boundaries={name: inflows[name] for name in like.boundaries}, **totals)
