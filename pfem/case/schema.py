"""A case after checking: typed and frozen. Field names follow the keys of the case file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pfem.expressions.distributions import Distribution
from pfem.expressions.syntax import Expression

Box = tuple[tuple[float, float], ...]
# A scalar, a diagonal, or the rows of a symmetric matrix.
Conductivity = Expression | tuple[Expression, ...] | tuple[tuple[Expression, ...], ...]


@dataclass(frozen=True)
class Block:
    box: Box
    region: str | None = None
    boundary: str | None = None


@dataclass(frozen=True)
class MeshSpec:
    file: Path | None = None
    scale: float = 1.0
    box: Box | None = None
    cells: tuple[int, ...] | None = None
    blocks: tuple[Block, ...] = ()
    size: float | None = None
    cell_type: Literal["line", "triangle", "quad", "tet", "hex"] | None = None  # None only for a file
    refine: int = 0
    degree: int | None = None
    axisymmetric: bool = False


@dataclass(frozen=True)
class Material:
    """`[equation]` or one of `[regions]`. None means not given here."""

    conductivity: Conductivity | None = None
    reaction: Expression | None = None
    source: Expression | None = None
    where: Expression | None = None


@dataclass(frozen=True)
class Boundary:
    """At most one of value, influx, h and resistance. With none, the table only names some facets."""

    value: Expression | None = None
    influx: Expression | None = None
    h: Expression | None = None
    resistance: Expression | None = None
    ambient: Expression | None = None
    where: Expression | None = None


@dataclass(frozen=True)
class SolverSpec:
    policy: str = "pcg"
    prior: str = "inverse"
    error_model: str = "lookahead"
    prior_scale: float = 1.0
    maxiter: int | None = None
    rtol: float = 1e-10
    atol: float = 0.0
    seed: int = 0


@dataclass(frozen=True)
class Tolerance:
    amount: float  # a fraction when relative: "0.1%" is 0.001
    relative: bool = False

    def absolute(self, scale: float) -> float:
        return self.amount * abs(scale) if self.relative else self.amount


@dataclass(frozen=True)
class Accuracy:
    mesh_error: bool = True  # already false under the conditioned error model
    tolerance: Tolerance | None = None
    max_unknowns: int = 2_000_000


@dataclass(frozen=True)
class QuantitySpec:
    kind: Literal["point", "inflow", "average", "integral", "min", "max", "formula"]
    point: tuple[float, ...] | None = None
    group: str | None = None
    formula: Expression | None = None
    tolerance: Tolerance | None = None
    expect: tuple[float, float] | None = None
    unit: str = ""


@dataclass(frozen=True)
class Propagation:
    method: str = "auto"
    order: int | None = None
    max_runs: int = 1000
    seed: int = 0


@dataclass(frozen=True)
class Discrepancy:
    """None means fitted to the readings."""

    kernel: str = "matern32"
    std: float | None = None
    length: float | None = None


@dataclass(frozen=True)
class Measurements:
    file: Path
    noise: float | None = None
    discrepancy: Discrepancy | None = Discrepancy()


@dataclass(frozen=True)
class Line:
    start: tuple[float, ...]
    end: tuple[float, ...]
    points: int = 200


@dataclass(frozen=True)
class Case:
    title: str
    parameters: Mapping[str, Expression | Distribution]
    mesh: MeshSpec
    equation: Material
    regions: Mapping[str, Material]
    boundaries: Mapping[str, Boundary]
    solver: SolverSpec
    accuracy: Accuracy
    quantities: Mapping[str, QuantitySpec]
    sweep: Mapping[str, tuple[Any, ...]]
    propagation: Propagation
    measurements: Measurements | None
    lines: Mapping[str, Line]
    samples: int
    tables: Mapping[str, Any]  # the TOML tables after overrides, with absolute paths: enough to load the case again
    path: Path | None = None
    text: str | None = None

    @property
    def uncertain(self) -> dict[str, Distribution]:
        return {name: entry for name, entry in self.parameters.items() if isinstance(entry, Distribution)}

    @property
    def has_tolerance(self) -> bool:
        return self.accuracy.tolerance is not None or any(q.tolerance for q in self.quantities.values())

    @property
    def selections(self) -> list[Expression | None]:
        """The `where` of each region, then of each boundary."""
        return [own.where for own in self.regions.values()] + [own.where for own in self.boundaries.values()]

    @property
    def input_files(self) -> list[Path]:
        files = (self.path, self.mesh.file, self.measurements.file if self.measurements else None)
        return [file for file in files if file is not None]
