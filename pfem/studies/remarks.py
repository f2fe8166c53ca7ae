"""What a run has to say besides its numbers."""

from pfem.model.model import Model
from pfem.studies.result import Result


def model_notes(model: Model) -> list[str]:
    case, notes = model.case, list(model.mesh.notes)
    notes += [note for table in case.tables.values() for note in table.notes]
    if (pieces := model.main.space.pieces.number) > 1:
        but = " but radiation" * bool(model.problem.enclosures())
        notes.append(f"The mesh has {pieces:,} separate pieces, and nothing{but} flows between them.")
    if case.solver.error_model == "conditioned":
        notes.append(
            "The bars are those of the conditioned prior. They do not measure the error, and leave out the mesh's."
        )
    elif not case.accuracy.mesh_error:
        notes.append("The bars leave out the mesh error, which is usually far larger than the solver's.")
    if (shape := model.mesh.shape) is not None:
        if shape.is_followed:
            effect = "The cells were bent onto that shape."
        elif case.accuracy.mesh_error:
            effect = "The values are for the cells as given, and the bars cover those on the smooth shape."
        else:
            effect = "The values are for the cells as given, and the bars leave out the difference."
        notes.append(
            f"Taken as curved: {shape.description}. {effect} "
            'If the cells are the true shape, set mesh.shape = "faceted".'
        )
    return notes


def unmet_expectations(result: Result) -> list[str]:
    unmet = []
    if result.solver.status == "stagnated":
        unmet.append("The solver stagnated before it reached solver.rtol. Its bar shows the error that is left.")
    for name, quantity in result.quantities.items():
        spec, interval = result.case.quantities[name], quantity.interval
        if interval is None:
            if spec.tolerance or spec.expect:
                unmet.append(
                    f"{name} has no finite value, so it cannot meet its {'`expect`' if spec.expect else 'tolerance'}."
                )
        elif spec.expect and not spec.expect[0] <= interval[0] <= interval[1] <= spec.expect[1]:
            unmet.append(
                f"{name} is expected in [{spec.expect[0]:g}, {spec.expect[1]:g}], "
                f"but its 95% interval is [{interval[0]:.7g}, {interval[1]:.7g}]."
            )
    return unmet
