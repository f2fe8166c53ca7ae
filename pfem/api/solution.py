"""A solved case, as Python sees it."""

import os
from collections.abc import Mapping
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pfem.base.parallel import limited_threads
from pfem.case import Case
from pfem.errors import InputError
from pfem.field import Field
from pfem.io.output.progress import to_stderr
from pfem.io.output.summary import summarise
from pfem.io.output.terminal import quantity_rows
from pfem.io.output.vtu import grid_of
from pfem.publish.results import save_solve
from pfem.studies.history import History
from pfem.studies.result import Result

if TYPE_CHECKING:
    import meshio


CaseLike = Case | str | os.PathLike[str] | Mapping[str, Any]


class Snapshot(NamedTuple):
    """What `Solution.at` returns."""

    time: float
    field: Field
    fields: Mapping[str, Field]


class Solution:
    """A solved case, as `pfem.solve` and `pfem.load` return it.

    Attributes:
        case: The `Case` that was solved.
        field: The solution as a Gaussian process. Its `mean`, `std` and `variance` take points of shape (n, dim) and
            give shape (n,). It also has `gradient`, `covariance(a, b)` and `sample(points, size, rng)`.
        fields: The further fields by name, each like `field`.
        quantities: By name, each with `mean`, `std`, `interval` (the central 95%) and `parts`.
        inputs: The fitted random fields by name, each with `mean`, `std`, `interval` and `sample` at points.
        draws: For each fitted number, draws (n,) of its posterior. Those in one place belong together.
        summary: The dict that `summary.json` holds.

    Example:
        >>> import pfem
        >>> solution = pfem.solve("cases/nafems_t4.toml")
        >>> solution.field.std([[0.3, 0.5], [0.6, 0.2]]).shape
        (2,)
        >>> solution.summary["status"]
        'ok'
    """

    def __init__(self, result: Result) -> None:
        self.result = result
        self.case, self.quantities = result.case, result.quantities
        self.inputs, self.draws = result.inputs, result.draws
        self._by_field = [result.of_field(name) for name in result.model.mesh.fields]
        self.field, *further = (one.field for one in self._by_field)
        self.fields = dict(zip(result.model.mesh.fields[1:], further, strict=True))

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The dict that `summary.json` holds."""
        with limited_threads():
            return summarise(self.result)

    @property
    def times(self) -> tuple[float, ...]:
        """The times at which fields were kept. A steady case has none."""
        return self.result.history.field_times if self.result.history else ()

    @property
    def history(self) -> History | None:
        """The `times` of the outputs, and the `means` and `stds` of each quantity by name, if the case has `[time]`."""
        return self.result.history

    def at(self, time: float) -> "Snapshot":
        """Return the field at one of the `times`.

        Example:
            >>> import pfem
            >>> solution = pfem.solve("cases/nafems_t3.toml")
            >>> solution.at(16).field.mean([[0.1]]).round(2).tolist()
            [95.11]
        """
        if self.result.history is None:
            raise InputError("The case has no [time], so it has only one field. Use solution.field.")
        times = self.times
        index = min(range(len(times)), key=lambda one: abs(times[one] - time))
        if not abs(times[index] - time) <= 1e-9 * abs(times[index]):
            nearest = f"the nearest is at {times[index]:.12g}"
            raise InputError(f"No field was kept at t = {time:g}; {nearest}. List it in time.fields.")
        if index == len(times) - 1:
            return Snapshot(times[index], self.field, self.fields)
        with limited_threads():
            main, *further = (one.history.field_at(index) for one in self._by_field if one.history)
        return Snapshot(times[index], main, dict(zip(self.fields, further, strict=True)))

    def __repr__(self) -> str:
        lines = [
            f"{name}: {repr(quantity).removeprefix('<Quantity ').removesuffix('>')}"
            for name, quantity in self.quantities.items()
        ]
        return "\n  ".join([f"<Solution {self._heading}", *lines, *self.result.unmet]) + ">"

    def _repr_html_(self) -> str:
        from pfem.publish.report import picture_tag  # imports matplotlib

        rows = (
            f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in row)}</tr>" for row in quantity_rows(self.summary)
        )
        remarks = "".join(f"<p>{escape(remark)}</p>" for remark in (*self.result.unmet, *self.result.notes))
        return f"<table><caption>{escape(self._heading)}</caption>{''.join(rows)}</table>{remarks}{picture_tag(self)}"

    @property
    def _heading(self) -> str:
        return f"{self.case.title!r}: {'unmet' if self.result.unmet else 'ok'}, {self.result.unknowns:,} unknowns"

    def to_meshio(self) -> "meshio.Mesh":
        """Return the mesh with the arrays that `solution.vtu` holds.

        Example:
            >>> import pfem
            >>> sorted(pfem.solve("cases/nafems_t4.toml").to_meshio().cell_data)
            ['flux', 'region', 'std_cell']
        """
        with limited_threads():
            return grid_of(self.result.field, self.result.model).with_inputs(self.inputs).to_meshio()

    def write(self, folder: str | os.PathLike[str], report: bool = False) -> None:
        """Write what `pfem solve` writes.

        Args:
            folder: Where the files go. The results of an earlier solve there are replaced.
            report: Also write `overview.png`, `report.html` and ParaView's `view.py`.

        Example:
            >>> import os, pfem
            >>> pfem.solve("cases/nafems_t4.toml").write("t4.results")
            >>> os.path.exists("t4.results/solution.vtu")
            True
        """
        save_solve(Path(folder), self.result, self.summary, report, to_stderr)
