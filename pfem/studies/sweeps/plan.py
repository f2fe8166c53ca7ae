"""The runs of a sweep: which are finished already, which cannot work, and in what chains the rest are done."""

import hashlib
import json
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Self

from pfem.base.expressions.python_values import PythonFunction
from pfem.base.parallel.dispatch import LostTask
from pfem.base.parallel.pool import WorkerPool
from pfem.base.parallel.tasks import Chain
from pfem.case import Case, load_case
from pfem.case.mesh_schema import MeshSpec
from pfem.errors import InputError
from pfem.fem.affine import material_conductivities
from pfem.mesh.mesh import Mesh
from pfem.model.checks import check_model
from pfem.model.limits import bytes_needed
from pfem.model.meshing import read_mesh_of
from pfem.model.prepare import Workspace, blaming
from pfem.studies.result import Progress
from pfem.studies.reuse import can_share
from pfem.studies.solve import check_study
from pfem.studies.sweeps.grid import Point, Runs, points_of
from pfem.studies.sweeps.runner import Failure, Finish, SweepRunner
from pfem.studies.sweeps.spill import Spilled, SpillFile
from pfem.version import __version__

_LONGEST_CHAIN = 50  # a longer one reuses little more, and keeps the other workers idle at the end
_FEWEST_CHAINS = 4  # so that even a small sweep has work for several cores

# The files that a run reads: a mesh with all that decides how it is read, and measurements.
Sources = tuple[Path | None, tuple[Any, ...], Path | None]
# Whether a run with this case and fingerprint has its results already.
IsFinished = Callable[[Point, Case, str], bool]


class SweepPlan:
    def __init__(self, case: Case, runs: Runs | None = None) -> None:
        with blaming(case):
            self.points = points_of(case, runs)
        self.distinct = list(dict.fromkeys(self.points))
        self.mistakes: dict[Point, str] = {}
        self.fingerprints: dict[Point, str] = {}
        self._chains: list[tuple[list[Point], Chain]] = []
        self.bytes_each = 1.0  # the most that one run needs
        # Without its sweep, so that loading a run takes no longer in a large one.
        self._case, self._spill = load_case(case, {"sweep": None, "scenarios": None}), SpillFile()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spill.close()

    def check(self, finish: Finish, is_finished: IsFinished, progress: Progress) -> None:
        """Put each run that is not finished among the `mistakes` or in a chain. Files are read once, here."""
        groups: dict[Sources, dict[MeshSpec, dict[Point, Spilled]]] = defaultdict(lambda: defaultdict(dict))
        for number, point in enumerate(self.distinct):
            progress(f"reading the case of run {number + 1:,} of {len(self.distinct):,}")
            try:
                case = load_case(self._case, point.overrides)
            except InputError as error:
                self.mistakes[point] = str(error)
                continue
            sources = case.mesh.file, case.mesh.reading, case.measurements.file if case.measurements else None
            groups[sources][case.mesh][point] = self._spill.put(case)
        for (mesh_file, _, readings_file), by_mesh in groups.items():
            runs = {point: case for group in by_mesh.values() for point, case in group.items()}
            try:
                with blaming(self._case):
                    mesh = read_mesh_of(next(iter(by_mesh))) if mesh_file else None
                    readings = _contents(readings_file)
                    files = _digest([_contents(mesh_file), readings, *_mesh_contents(mesh)])
            except InputError as error:
                self.mistakes |= dict.fromkeys(runs, str(error))
                continue
            payload, workspace = self._spill.put(partial(SweepRunner, mesh, readings, finish)), Workspace(mesh)
            for group in by_mesh.values():
                shared, alone = self._sorted_out(group, files, workspace, is_finished, progress)
                chains = _chained(shared) + [[point] for point in alone]
                self._chains += [(points, Chain(payload, [runs[point] for point in points])) for points in chains]

    def run(self, workers: WorkerPool) -> Iterator[tuple[Point, Any]]:
        """Yield each point with what `finish` made of its result, or with a `Failure`, as soon as it is done."""
        for number, place, outcome in workers.run([chain for _, chain in self._chains]):
            yield self._chains[number][0][place], Failure(outcome.reason) if isinstance(outcome, LostTask) else outcome

    def _sorted_out(
        self,
        runs: dict[Point, Spilled],
        files: bytes,
        workspace: Workspace,
        is_finished: IsFinished,
        progress: Progress,
    ) -> tuple[dict[Point, list[float]], list[Point]]:
        """Return the valid runs still to do: the conductivities of those that can follow each other, and the others."""
        shared: dict[Point, list[float]] = {}
        alone: list[Point] = []
        for point, spilled in runs.items():
            progress(f"checking run {len(self.fingerprints) + 1:,} of {len(self.distinct):,}")
            case = spilled.load()
            self.fingerprints[point] = _digest([__version__.encode(), files, _description(case)]).hex()
            if is_finished(point, case, self.fingerprints[point]):
                continue
            try:
                model = workspace.prepare(case)
                with blaming(case):
                    check_model(model)
                check_study(model)
            except InputError as error:
                self.mistakes[point] = str(error)
                continue
            self.bytes_each = max(self.bytes_each, bytes_needed(case, model.mesh, model.degree))
            if can_share(model) and not (case.has_tolerance or case.uncertain or case.measurements):
                shared[point] = material_conductivities(model.problem).tolist()
            else:
                alone.append(point)
        return shared, alone


def _chained(conductivities: dict[Point, list[float]]) -> list[list[Point]]:
    """Put runs with like matrices side by side, in chains whose make-up does not depend on the number of workers."""
    points = sorted(conductivities, key=conductivities.__getitem__)
    length = min(-(-len(points) // _FEWEST_CHAINS) or 1, _LONGEST_CHAIN)
    count = -(-len(points) // length)
    return [points[len(points) * number // count : len(points) * (number + 1) // count] for number in range(count)]


def _contents(file: Path | None) -> bytes:
    try:
        return file.read_bytes() if file else b""
    except OSError as error:
        raise InputError(f"{file}: cannot be read: {error.strerror}. Check the path and its permissions.") from None


def _mesh_contents(mesh: Mesh | None) -> list[bytes]:
    """Return what was read of the mesh, since its file may point to others, as XDMF and Abaqus do."""
    if mesh is None:
        return []
    groups = [*mesh.regions.items(), *mesh.boundaries.items()]
    arrays = [mesh.geometry(slice(None)), mesh.cells, *(members for _, members in groups)]
    arrays += [*mesh.cell_arrays.values(), *mesh.point_arrays.values()]
    arrays += [mesh.frame.origin, mesh.frame.axes] if mesh.frame else []
    names = [[name for name, _ in groups], dict(mesh.region_aliases), dict(mesh.boundary_aliases), mesh.order]
    names += [*mesh.cell_arrays, *mesh.point_arrays]
    return [json.dumps(names).encode(), *(array.tobytes() for array in arrays)]


def _description(case: Case) -> bytes:
    """Describe the case. Files count by their names and contents, so a project that is moved keeps its results."""
    tables: dict[str, Any] = {**case.written, "title": case.title}
    for key in ("mesh", "measurements"):
        if "file" in tables.get(key, {}):
            tables[key] = {**tables[key], "file": Path(tables[key]["file"]).name}
    if case.tables:
        tables["tables"] = {name: table.function and table.function.identity for name, table in case.tables.items()}
    if case.measurements and case.measurements.origin:
        tables["origin"] = case.measurements.origin  # another file may set the time of the readings
    if any(isinstance(one, PythonFunction) for expression in case.expressions for one in expression.functions):
        tables["once"] = uuid.uuid4().hex  # nothing shows whether a function has changed
    return json.dumps(sorted(tables.items()), default=str).encode()


def _digest(pieces: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"".join(hashlib.sha256(piece).digest() for piece in pieces)).digest()
