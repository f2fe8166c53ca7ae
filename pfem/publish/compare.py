"""The folder of results of a comparison of policies."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pfem.io.output.digits import table
from pfem.io.output.tables import plain, write_csv
from pfem.io.output.vtk_xml import write_pvd
from pfem.io.output.vtu import write_field
from pfem.plot import policies
from pfem.plot.frames import CURVE_UNITS, CurveFrames, MapFrames
from pfem.plot.layout import bands_of, stack
from pfem.plot.style import house_style, png, rendered
from pfem.pls import ERROR_MODELS
from pfem.publish import case_tables
from pfem.publish.pages import data_url, write_page
from pfem.studies.compare import Comparison, Step
from pfem.studies.result import Progress
from pfem.studies.spectrum import spectrum_of

Stage = Callable[[str], Path]

_MOST_FRAMES = 61  # This holds every step of a default run, in a page that can still be mailed.
_FEWEST_FILES = 6  # This many show a trend, however large the mesh.
_NODES_IN_FILES = 200_000  # This many for each policy make 20 to 60 MB of VTU files.


def comparison_names(comparison: Comparison) -> list[str]:
    series = [f"{policy}.pvd" for policy in comparison.policies]
    return ["compare.csv", "compare.html", "convergence.png", "spectrum.png", *series]


def write_comparison(stage: Stage, comparison: Comparison, progress: Progress) -> list[str]:
    """Take the steps and write them as they come. Return what the terminal should say."""
    model, shown = comparison.model, _some_steps(comparison.maxiter, _MOST_FRAMES)
    saved = _some_steps(comparison.maxiter, max(_NODES_IN_FILES // comparison.space.size, _FEWEST_FILES))
    frames: dict[str, list[dict[str, Any]]] = {}
    rows, player = [], None
    for policy in comparison.policies:
        progress(f"{policy}: finding its first action")
        series, frames[policy] = [], []
        for step in comparison.steps(policy):
            progress(f"{policy}: step {step.number} of at most {comparison.maxiter}")
            player = player or (CurveFrames if model.mesh.dim == 1 else MapFrames)(comparison, step)
            rows.append(step.row())
            if step.number in saved or step.is_last:
                series.append((step.number, _write_step(stage, comparison, step)))
            if step.number in shown or step.is_last:
                drawn = player.frame(step).items()
                frames[policy].append(rows[-1] | {k: data_url(v) if isinstance(v, bytes) else v for k, v in drawn})
        write_pvd(stage(f"{policy}.pvd"), series)
    write_csv(stage("compare.csv"), rows)
    assert player is not None
    progress("finding the spectrum")
    spectrum = spectrum_of(comparison.system.A, comparison.cycle)
    progress("drawing")
    with house_style():
        bands, backdrops = policies.convergence(rows), player.backdrops()
        page = rendered(stack(bands, model.case.title))
        eigenvalues = png(rendered(stack(policies.eigenvalues(spectrum))))
    stage("convergence.png").write_bytes(png(page))
    stage("spectrum.png").write_bytes(eigenvalues)
    pictures = {"convergence": data_url(png(bands_of(page, bands, len(bands)))), "spectrum": data_url(eigenvalues)}
    ends, notes = _end_rows([steps[-1] for steps in frames.values()]), _notes(comparison)
    write_page(
        stage("compare.html"),
        "compare.html",
        title=model.case.title,
        error_model=model.case.solver.error_model,
        first_policy=min(frames, key=lambda policy: (policy == "pcg", policy != model.case.solver.policy)),
        columns=player.columns,
        curve_units=CURVE_UNITS,
        data={
            "frames": plain(frames),
            "backdrops": {
                name: {"url": data_url(backdrop.picture), "hole": backdrop.hole} for name, backdrop in backdrops.items()
            },
            "stretches": player.stretches() if isinstance(player, CurveFrames) else None,
        },
        pictures=pictures,
        ends=ends,
        notes=notes,
        source=case_tables.source_of(model.case),
    )
    return [*notes, "", *table(ends), "", f"The condition number of A is {spectrum.condition_text}."]


def _some_steps(last: int, count: int) -> set[int]:
    """Choose all the steps if they are few. Otherwise the early ones lie closer, since most happens there."""
    spare = max(last + 1 - count, 0)
    return set((np.arange(count) + spare * np.linspace(0, 1, count) ** 3).round().astype(int).tolist())


def _write_step(stage: Stage, comparison: Comparison, step: Step) -> str:
    name, expand = f"steps/{step.policy}/step_{step.number:04d}.vtu", comparison.system.dofs.expand
    arrays = {"error": expand(step.error)} | {f"{model}_std": expand(std) for model, std in step.stds.items()}
    write_field(stage(name), comparison.model, step.fields[comparison.model.case.solver.error_model], arrays)
    return name


def _end_rows(ends: list[dict[str, Any]]) -> list[list[str]]:
    rows = [["policy", "steps", "residual", "true error", "look-ahead std (covers)", "conditioned std (covers)"]]
    for end in ends:
        claims = [f"{end[f'{name}_std']:.2e} ({end[f'{name}_coverage']:.0%})" for name in ERROR_MODELS]
        rows.append([end["policy"], str(end["step"]), f"{end['residual']:.2e}", f"{end['true_error']:.2e}", *claims])
    return rows


def _notes(comparison: Comparison) -> list[str]:
    case, unknowns = comparison.model.case, len(comparison.system.dofs.free)
    notes = [
        f"{unknowns:,} unknowns, the {case.solver.prior} prior, and at most {comparison.maxiter:,} steps.",
        "Errors are the solver's alone: root mean squares over the unknowns, against a converged solve on this mesh.",
    ]
    notes += ["The mesh is as given, and was not refined to the tolerances."] * case.has_tolerance
    notes += ["Uncertain inputs are held at their means."] * bool(case.uncertain)
    notes += ["The measurements are not used."] * bool(case.measurements)
    if error := comparison.start.sampling_error:
        notes.append(f"The conditioned variances are estimated from draws, to about {error:.0%} of the prior's.")
    return notes
