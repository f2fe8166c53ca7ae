"""`[measurements]` and `[placement]`."""

from pfem.base.expressions import Distribution
from pfem.case.entry import Table, join_key
from pfem.case.schema import Case, Measurements, Reading
from pfem.case.sensor_data import SensorData
from pfem.errors import InputError, suggest


def read_readings(table: Table) -> dict[str, Reading]:
    return {name: one.read(Reading) for name, one in table.section("quantities").named_tables()}


def read_measurements(root: Table) -> Measurements | None:
    """Return None unless there is a table of sensors."""
    table = root.section("measurements")
    if "measurements" not in root:
        return None
    has_field = any(isinstance(law, Distribution) and law.is_field for law in root.scope.parameters.values())
    is_inverted = has_field or bool(table.section("quantities").value)
    if (
        is_inverted
        and "discrepancy" in table
        and (isinstance(table["discrepancy"].value, dict) or table["discrepancy"].boolean())
    ):
        table["discrepancy"].fail(
            "cannot be told apart from a random field, nor found from readings of quantities. Remove it: the noise is "
            "widened if the readings scatter too much."
        )
    if not table.at_most_one("file", "data") and table.section("quantities").value:
        table.refuse(*table.value.keys() - {"quantities", "discrepancy"}, because="needs a `file` of sensors beside it")
        return None
    if "data" not in table:
        table.require("file")
    elif root.context.has_files and not isinstance(table["data"].value, SensorData):
        table["data"].expected("a data frame, or arrays by heading")
    is_plain = "time" not in root and not root.context.fields and not is_inverted
    known = {"quantities": None} | ({} if is_plain or "discrepancy" in table else {"discrepancy": None})
    measurements = table.read(Measurements, origin=root.context.dates.origin, **known)
    if root.context.fields and measurements.discrepancy:
        table["discrepancy"].fail(
            "with several fields, readings of one cannot tell which equation is at fault. Remove it, and make the "
            "doubtful data uncertain inputs."
        )
    return measurements


def check_readings(case: Case, root: Table) -> None:
    named = {join_key("measurements", "quantities", name): name for name in case.readings}
    named |= {"placement.target": case.placement.target} if case.placement and case.placement.target else {}
    for key, name in named.items():
        if name not in case.quantities:
            cure = suggest(name, case.quantities) if case.quantities else "Add it to [quantities]."
            raise InputError(f"{key}: there is no quantity '{name}'. {cure}")
    if not case.uncertain and (case.readings or case.placement):
        asking = root["placement"] if case.placement else root.section("measurements")["quantities"]
        asking.fail("no input is uncertain, so a reading has nothing to teach. Give the doubtful ones a distribution.")
