"""The Python names: `pfem.solve` and what it returns, `pfem.load`, `pfem.sweep` and `pfem.pushforward`."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pfem.base.parallel import limited_threads
from pfem.case import Case, load_case
from pfem.errors import InputError, suggest
from pfem.fem.terms import DENSITIES
from pfem.field import Field
from pfem.io.output.folder import ResultFolder, folder_beside
from pfem.io.output.manifest import read_manifest
from pfem.io.output.progress import ProgressLine, to_stderr
from pfem.io.output.summary import FORMAT, summarise
from pfem.io.output.terminal import quantity_rows
from pfem.io.output.vtk_xml import write_vtu
from pfem.io.output.vtu import Grid, grid_of, in_three_dimensions
from pfem.io.store.archive import reading
from pfem.io.store.results import ARCHIVE, read_result
from pfem.model.checks import check_model
from pfem.model.prepare import Workspace, blaming
from pfem.model.prepare import prepare as prepare_model
from pfem.publish.results import save_solve
from pfem.studies.history import History
from pfem.studies.result import Execution, Result, silent
from pfem.studies.reuse import WarmStartCache
from pfem.studies.solve import solve_prepared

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


def solve(case: CaseLike, jobs: int | None = None, scheduler: str | None = None) -> Solution:
    """Solve a case, with an error bar on every result. Nothing is written.

    Args:
        case: A `Case`, the path of its file, or a dict of the same tables.
        jobs: The number of processes for the runs of uncertain inputs. By default there is one for each core.
        scheduler: The address of a Dask cluster that does those runs instead.

    Returns:
        The `Solution`. A tolerance or an `expect` that is not met shows in its `summary["status"]`.

    Raises:
        InputError: The case is not valid. The message gives the cause and the cure.

    Example:
        >>> import pfem
        >>> rod = {
        ...     "mesh": {"box": [[0, 1]], "cells": [8], "degree": 2},
        ...     "equation": {"conductivity": 1, "source": 8},
        ...     "boundaries": {"rest": {"value": 0}},
        ...     "quantities": {"middle": {"point": [0.5]}},
        ... }
        >>> round(pfem.solve(rod).quantities["middle"].mean, 6)
        1.0
    """
    model = prepare_model(case if isinstance(case, Case) else load_case(case))
    return Solution(solve_prepared(model, execution=Execution(jobs, scheduler)))


class PreparedModel:
    """What `pfem.prepare` returns. Call it with values for some parameters, and it returns their `Solution`."""

    def __init__(self, case: Case, execution: Execution) -> None:
        self.case, self._execution, self._workspace = case, execution, Workspace()
        self._cache = WarmStartCache(self._workspace.prepare(case).space)

    def __call__(self, **parameters: Any) -> Solution:
        for name in parameters.keys() - self.case.parameters.keys():
            cure = suggest(name, self.case.parameters) if self.case.parameters else "Add it to [parameters]."
            raise InputError(f"The case has no parameter '{name}'. {cure}")
        case = load_case(self.case, {f"parameters.{name}": value for name, value in parameters.items()})
        model = self._workspace.prepare(case)
        if model.space is self._cache.space:
            with blaming(case), limited_threads():
                check_model(model, DENSITIES if model.problem.is_nonlinear or case.time else ("mass",))
        else:
            self._cache = WarmStartCache(model.space)
        return Solution(solve_prepared(model, execution=self._execution, cache=self._cache))


def prepare(case: CaseLike, jobs: int | None = None, scheduler: str | None = None) -> PreparedModel:
    """Set a case up once, for a loop that solves it with one set of parameters after another.

    The mesh and its numbering are kept, and each solve starts from the earlier ones. A parameter that changes the mesh
    has it built anew.

    Args:
        case: A `Case`, the path of its file, or a dict of the same tables.
        jobs: As for `solve`.
        scheduler: As for `solve`.

    Returns:
        A model to call with parameters by name. Those that are left out have the case's values.

    Example:
        >>> import pfem
        >>> model = pfem.prepare({
        ...     "parameters": {"k": 1},
        ...     "mesh": {"box": [[0, 1]], "cells": [8], "degree": 2},
        ...     "equation": {"conductivity": "k", "source": 8},
        ...     "boundaries": {"rest": {"value": 0}},
        ...     "quantities": {"middle": {"point": [0.5]}},
        ... })
        >>> [round(model(k=k).quantities["middle"].mean, 6) for k in (1, 4)]
        [1.0, 0.25]
    """
    return PreparedModel(case if isinstance(case, Case) else load_case(case), Execution(jobs, scheduler))


def load(folder: str | os.PathLike[str]) -> Solution:
    """Open the results of a solve, or of one run of a sweep. The folder needs nothing else, and may have been moved.

    Args:
        folder: What `pfem solve` or `Solution.write` wrote.

    Returns:
        The `Solution`, with the field, the quantities and the summary that were written.

    Raises:
        InputError: The folder holds no results, or damaged ones.

    Example:
        >>> import pfem
        >>> solution = pfem.solve("cases/nafems_t4.toml")
        >>> solution.write("t4.results")
        >>> pfem.load("t4.results").quantities == solution.quantities
        True
    """
    path = Path(folder)
    ResultFolder(path).recover()
    written = read_manifest(path, bool) if path.is_dir() and not (path / ARCHIVE).exists() else {}
    if not any((path / name).exists() or name in written for name in ("summary.json", ARCHIVE)):
        is_sweep = (path / "sweep.csv").exists()
        cure = (
            "Give one of its runs, which the column `folder` of sweep.csv lists"
            if is_sweep
            else "Give a folder such as CASE.results"
        )
        raise InputError(f"{path}: {'is a sweep' if is_sweep else 'is no folder of results'}. {cure}.")
    with reading(path / "summary.json"):
        summary = json.loads((path / "summary.json").read_bytes())
        if summary["format"] != FORMAT:
            raise InputError(f"{path}: was written by pfem {summary['version']}. Install that version to open it.")
    if written and written.keys().isdisjoint((ARCHIVE, "solution.vtu")):
        raise InputError(
            f"{path}: was written without its field. Read summary.json, or run it again without --no-fields."
        )
    with limited_threads():
        if (path / ARCHIVE).exists() or ARCHIVE in written:
            solution = Solution(read_result(path / ARCHIVE, summary))
        else:
            from pfem.io.store.from_vtu import result_from_vtu

            solution = Solution(result_from_vtu(path / "solution.vtu", summary))
    solution.summary = summary
    return solution


class PushedField(Field):
    """What `pfem.pushforward` returns: a `Field` that can be written by itself."""

    def to_meshio(self) -> "meshio.Mesh":
        """Return the mesh with the arrays that `write` writes."""
        return grid_of(self).to_meshio()

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a VTU file with `mean`, `variance` and `std` at the nodes, and `std_cell`."""
        _write_grid(Path(path), grid_of(self))


class PushedVector(tuple[PushedField, ...]):
    """What `pfem.pushforward` returns for vector elements: a `PushedField` for each component."""

    def mean(self, points: ArrayLike) -> np.ndarray:
        """Return the mean (n, components) at `points` (n, dim)."""
        return np.column_stack([component.mean(points) for component in self])

    def std(self, points: ArrayLike) -> np.ndarray:
        """Return the standard deviation (n, components) at `points` (n, dim)."""
        return np.column_stack([component.std(points) for component in self])

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a VTU file whose `mean` and `std` are vectors, so that ParaView can warp the mesh by them."""
        arrays = [component.node_arrays() for component in self]
        stacked = {name: np.column_stack([one[name] for one in arrays]) for name in ("mean", "std")}
        vectors = {name: in_three_dimensions(array) if len(self) < 3 else array for name, array in stacked.items()}
        _write_grid(Path(path), grid_of(self[0])._replace(point_data=vectors, cell_data={}))


def _write_grid(file: Path, grid: Grid) -> None:
    if file.suffix.lower() != ".vtu":
        raise InputError(
            f"{file}: the file will be VTU, so end its name with .vtu. For other formats, use to_meshio()."
        )
    staged = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        write_vtu(staged, *grid)
        staged.replace(file)
    except OSError as error:
        raise InputError(f"{file}: cannot be written: {error.strerror}. Check the folder.") from None
    finally:
        staged.unlink(missing_ok=True)


def pushforward(
    belief: Any,
    basis: Any,
    x: ArrayLike | None = None,
    I: ArrayLike | None = None,  # noqa: E741
) -> PushedField | PushedVector:
    """Return the belief about a scikit-fem system of your own, as a Gaussian process over its mesh.

    Its one part is the solver's error. That of the mesh is not in it, since pfem does not know the equation.

    Args:
        belief: What `pfem.pls.solve` returns.
        basis: A `skfem.Basis` of continuous Lagrange elements. An `ElementVector` gives a field for each component.
        x: All the weights (N,), of which the fixed ones count. By default they are zero.
        I: The numbers of the weights that the belief is about. By default, all.

    Example:
        >>> import pfem, skfem
        >>> from skfem.models import laplace, unit_load
        >>> basis = skfem.Basis(skfem.MeshLine().refined(2), skfem.ElementLineP2())
        >>> A, b, x, I = skfem.condense(laplace.assemble(basis), unit_load.assemble(basis), D=basis.get_dofs())
        >>> pfem.pushforward(pfem.pls.solve(A, b), basis, x, I).mean([[0.1]]).round(6).tolist()
        [0.045]
    """
    from pfem.field.from_skfem import belief_on_basis

    fields = [PushedField(space, mean, {"solver": part}) for space, mean, part in belief_on_basis(belief, basis, x, I)]
    return PushedVector(fields) if len(fields) > 1 else fields[0]


def sweep(
    case: CaseLike,
    variations: Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    *,
    out: str | os.PathLike[str] | Literal[False] | None = None,
    fields: bool = True,
    report: bool = False,
    prune: bool = False,
    progress: bool = True,
) -> list[dict[str, Any]]:
    """Solve a case for every combination of the values of some keys, or for a list of runs, in each of its scenarios.

    Args:
        case: A `Case`, the path of its file, or a dict of the same tables.
        variations: The values of each key, such as `{"parameters.k": [1, 2]}`, or the overrides of each run, such as
            `[{"parameters.k": 1}, {"parameters.k": 2, "mesh.degree": 2}]`. By default, the case's `[sweep]`.
        jobs: The number of processes. By default there is one for each core.
        scheduler: The address of a Dask cluster that does the runs instead.
        out: The folder of results, where finished runs are reused. By default it is `CASE.results` beside the case's
            file. Nothing is written for `False`, or by default for a case that has no file.
        fields: Write each run's VTU files.
        report: Also write `overview.png`, `report.html` and ParaView's `view.py`.
        prune: Remove the runs in the folder that are not part of this sweep.
        progress: Show progress on stderr.

    Returns:
        The rows of `sweep.csv` as dicts, with the last key changing fastest. Each has the `status` of its run.

    Raises:
        InputError: No run is valid, or the folder or the cluster cannot be used.

    Example:
        >>> import pfem
        >>> rod = {
        ...     "mesh": {"box": [[0, 1]], "cells": [8], "degree": 2},
        ...     "equation": {"conductivity": 1, "source": 8},
        ...     "boundaries": {"rest": {"value": 0}},
        ...     "quantities": {"middle": {"point": [0.5]}},
        ... }
        >>> rows = pfem.sweep(rod, {"equation.conductivity": [1, 2, 4]}, jobs=1)
        >>> [round(row["middle.mean"], 6) for row in rows]
        [1.0, 0.5, 0.25]
    """
    from pfem.publish.sweeping import Sweep, SweepOptions

    runs = None
    if variations is not None and not isinstance(variations, Mapping):
        runs, variations = list(variations) if isinstance(variations, Iterable) else [], {}
        if not runs or not all(isinstance(run, Mapping) for run in runs):
            raise InputError(
                "variations must be a dict of keys and their values, such as {'parameters.k': [1, 2, 4]}, "
                "or a list with a dict for each run."
            )
    listed = {
        key: list(values) if isinstance(values, Iterator) else values for key, values in (variations or {}).items()
    }
    case = load_case(case, {} if variations is None else {"sweep": listed})
    beside = folder_beside(case.path) if case.path and out is None else None
    options = SweepOptions(Path(out) if out else beside, Execution(jobs, scheduler), fields, report, prune, runs)
    if report and options.folder is None:
        raise InputError("report=True needs a folder to write to. Give one as out.")
    with ProgressLine() as line:
        return Sweep(case, options, line if progress else silent, line.say).run()
