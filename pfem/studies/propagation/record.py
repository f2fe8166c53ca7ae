"""The outputs of all runs. Fields wait in a temporary file, so that memory does not grow with the runs."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Self

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.base.temporary import using_temporary_files
from pfem.errors import InputError
from pfem.fem.flows import Flows
from pfem.field import Quantity
from pfem.studies.propagation.inputs import Draw, as_given
from pfem.studies.propagation.runner import Ensemble

_SKETCH = 128  # random sums, which hold as many of the field's modes
_NUMBERS_AT_ONCE = 2**21


class FieldStore:
    """A matrix that is written by rows and read by columns. The file has no name, so even a kill leaves nothing."""

    def __init__(self, kind: type) -> None:
        self._kind, self.rows, self.columns = np.dtype(kind), 0, 0
        with using_temporary_files():
            self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def put(self, row: int, values: ndarray) -> None:
        self.rows, self.columns = max(self.rows, row + 1), values.size
        try:
            self.file.seek(row * values.size * self._kind.itemsize)
            self.file.write(values.astype(self._kind).tobytes())
            self.file.flush()
        except OSError as error:
            raise InputError(
                f"{tempfile.gettempdir()}: cannot hold the fields of the runs: {error.strerror}. "
                "Set TMPDIR to a folder with more space, or lower propagation.max_runs."
            ) from None

    def blocks(self, start: int = 0, count: int | None = None) -> Iterator[tuple[slice, ndarray]]:
        """Yield `count` columns from `start` in blocks, each with its place among those."""
        width, count = _NUMBERS_AT_ONCE // self.rows + 1, self.columns if count is None else count
        for first in range(0, count, width):
            # A new map for each block gives back the pages of the last.
            columns = np.memmap(self.file, self._kind, "r", shape=(self.rows, self.columns))[:, start : start + count]
            yield slice(first, first + width), columns[:, first : first + width].astype(float)


class Record:
    """A run's outputs are its quantities, its flows, and random sums of its field that stand for the whole of it."""

    def __init__(self, ensemble: Ensemble, expected: Mapping[str, Quantity], nominal: Flows) -> None:
        """`expected` stands in for a formula where it has no finite value."""
        self.ensemble, space = ensemble, ensemble.space
        self.draws: list[Draw] = []
        self.outputs: list[ndarray] = []
        self.fields, self.fluxes, self.curves = FieldStore(np.float64), FieldStore(np.float32), FieldStore(np.float64)
        self.earlier = FieldStore(np.float64)  # the fields before the last, side by side
        self.not_finite: dict[str, Draw] = {}
        self.infinite_flows: dict[str, str] = {}
        self.has_stagnated = False
        self._names, self._expected = list(expected), np.array([quantity.mean or 0.0 for quantity in expected.values()])
        self.volumes = np.bincount(space.cell_dofs.ravel(), np.repeat(space.measures, space.dofs_per_cell))
        rng = np.random.default_rng(0)
        entries = rng.choice([-1.0, 1.0], space.size) * np.sqrt(self.volumes / self.volumes.sum())
        self._sketch = sp.csr_array((entries, (rng.permutation(space.size) % _SKETCH, np.arange(space.size))))
        self.quantities = slice(0, len(expected))
        self.flows = slice(len(expected), len(expected) + len(nominal.packed()))
        self.sketch = slice(self.flows.stop, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for spool in (self.fields, self.fluxes, self.curves, self.earlier):
            with suppress(OSError):  # closing tries again a write that failed
                spool.file.close()

    def add(self, draws: Sequence[Draw]) -> list[ndarray]:
        """Run these draws, and give their outputs."""
        first, outputs = len(self.outputs), {}
        activity = f"propagating the inputs, after {first} runs" if first else "propagating the inputs"
        for place, solved in self.ensemble.solved(draws, activity):
            self.fields.put(first + place, solved.values)
            self.fluxes.put(first + place, solved.flux)
            self.curves.put(first + place, solved.curves)
            self.earlier.put(first + place, solved.earlier)
            self.has_stagnated |= solved.has_stagnated
            self.infinite_flows |= solved.infinite_flows
            outputs[place] = np.concatenate([solved.quantities, solved.flows, self._sketch @ solved.values])
        for place, draw in enumerate(draws):
            for index in np.flatnonzero(~np.isfinite(outputs[place][self.quantities])):
                self.not_finite.setdefault(self._names[index], as_given(self.ensemble.model.case, draw))
                outputs[place][index] = self._expected[index]
            self.outputs.append(outputs[place])
        self.draws += draws
        return self.outputs[first:]
