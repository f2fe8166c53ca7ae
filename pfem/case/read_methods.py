"""`[solver]` and `[accuracy]`: how the answer is found."""

from dataclasses import replace

from pfem.case.entry import Table
from pfem.case.schema import Accuracy, SolverSpec


def read_solver(table: Table) -> SolverSpec:
    solver = table.read(SolverSpec)
    if solver.prior_scale != 1 and solver.error_model != "conditioned":
        table["prior_scale"].fail('has an effect only with error_model = "conditioned". Set that, or remove it.')
    return solver


def read_accuracy(table: Table, solver: SolverSpec, *answers: Table) -> Accuracy:
    accuracy, obstacle = table.read(Accuracy), None
    if solver.error_model == "conditioned":
        obstacle = 'solver.error_model = "conditioned", whose variance is not a measure of error'
        if "mesh_error" in table and accuracy.mesh_error:
            table["mesh_error"].fail(f"cannot be true with {obstacle}. Remove one of the two.")
    elif not accuracy.mesh_error:
        obstacle = "accuracy.mesh_error = false, which leaves out the error that refining reduces"
    for holder in (table, *(quantity for tables in answers for _, quantity in tables.named_tables())):
        for name in ("tolerance", "sensitivity_tolerance"):
            if obstacle and name in holder:
                holder[name].fail(f"cannot be checked with {obstacle}. Remove one of the two.")
    return replace(accuracy, mesh_error=obstacle is None)
