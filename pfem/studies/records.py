"""What the studies report besides the field and the quantities. The keys are those of the summary."""

from typing import NotRequired, TypedDict

from numpy import ndarray

from pfem.field.quantity import SobolShares


class MethodRecord(TypedDict):
    method: str
    runs: int
    settled: bool
    order: NotRequired[int]
    terms: NotRequired[int]
    replicates: NotRequired[int]


class InputRecord(TypedDict):
    distribution: str
    mean: float
    std: float
    kernel: NotRequired[str | None]
    length: NotRequired[float | tuple[float, ...] | None]
    grid_spacing: NotRequired[ndarray | float]
    lost_variance: NotRequired[float]


class FieldSobol(TypedDict):
    sobol: dict[str, SobolShares]
    sobol_unexplained: float


class PropagationRecord(MethodRecord):
    check_runs: int
    inputs: dict[str, InputRecord]
    field: FieldSobol
    strata: NotRequired[int]


class DiscrepancyRecord(TypedDict):
    kernel: str
    std: float
    length: float


class MeasurementsRecord(TypedDict):
    file: str | None
    unused_columns: tuple[str, ...] | list[str]
    discrepancy: DiscrepancyRecord | None
    in_doubt: bool
    runs: NotRequired[int]
    surrogate_error: NotRequired[float]
    indistinguishable: NotRequired[list[list[str]]]
    undetermined: NotRequired[list[str]]
    quantities: NotRequired[dict[str, dict]]  # those that were read, each with the entries of a sensor but its place


class ParameterRecord(TypedDict):
    mean: float
    std: float
    interval: ndarray
    prior_mean: float
    prior_std: float
    prior_interval: ndarray
    correlations: dict[str, float]


class SensorRecord(TypedDict):
    name: str
    row: int
    point: ndarray
    time: NotRequired[float]
    reading: float
    noise: float
    prediction: float
    prediction_std: float
    expected: float
    expected_std: float
    z: float
    disagrees: bool
    used: bool


class CalibrationRecord(TypedDict):
    measurements: MeasurementsRecord
    parameters: dict[str, ParameterRecord]
    sensors: list[SensorRecord]


class TrialRecord(TypedDict):
    parameters: dict[str, float]
    objective: float | None
    is_feasible: bool


class RequirementRecord(TypedDict):
    text: str
    lower: float  # the side that is to be the smaller one
    upper: float
    binds: bool
    is_met: bool


class DesignRecord(TypedDict):
    objective: str | None
    aim: str | None
    ranges: dict[str, tuple[float, float]]
    found: TrialRecord
    requirements: list[RequirementRecord]
    searches: list[list[TrialRecord]]  # on coarse meshes, from each start
    runs: int


class PlacementRecord(TypedDict):
    point: ndarray
    std: float  # of the target, once this sensor and those before it are read
