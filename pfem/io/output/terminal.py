"""What the terminal says about a model and its results. It reads the summary alone."""

from typing import Any

from pfem.base.expressions.syntax import SOLUTION
from pfem.field import Z95
from pfem.io.output.design import design_lines
from pfem.io.output.digits import bar, table
from pfem.io.output.matrices import entry_names, printed_rows
from pfem.io.output.wording import condition_words, parts_of, point_text, quantity_text

Summary = dict[str, Any]

_CURES = {
    "solver": "raise solver.maxiter or lower solver.rtol",
    "mesh": "give it a tolerance, or raise mesh.degree or mesh.refine",
    "shape": "give it a tolerance, which refines onto the smooth shape",
    "time": "give it a tolerance",
    "inputs": "know the inputs better",
    "propagation": "raise propagation.max_runs",
    "discrepancy": "add sensors nearby, or model what is missing",
    "design": "give it a tighter tolerance in [design]",
}
_CURES_AFTER_REFINEMENT = {
    "mesh": "give it a tighter tolerance",
    "shape": "give curved walls more facets, or cells of a higher order",
}
_MOST_ROWS = 40  # that fit on a screen
_MOST_UNUSED = 12  # boundaries without a condition
_AT_ZERO = 1e-4  # of the model: an extreme is not placed more finely
_NEGLIGIBLE = 1e-8  # of a value: nobody needs advice on shrinking a smaller bar


def by_field(summary: Summary) -> dict[str, Summary]:
    """Return the summary as each field would have it by itself, with the main one first."""
    further = {name: summary | own | {"field": own} for name, own in summary.get("fields", {}).items()}
    return {SOLUTION: summary, **further}


def measure_words(summary: Summary) -> tuple[str, str]:
    """Return what the measure of a region is called, and that of a boundary."""
    dim = summary["mesh"]["dimension"] + summary["mesh"]["axisymmetric"]
    return ("length", "area", "volume")[dim - 1], ("ends", "length", "area")[dim - 1]


def mesh_sentence(summary: Summary) -> str:
    mesh = summary["mesh"]
    shape = f"{mesh['dimension']}D" + ", axisymmetric" * mesh["axisymmetric"]
    extent = " x ".join(f"[{low:.6g}, {high:.6g}]" for low, high in mesh["bounds"])
    return (
        f"{mesh['cells']:,} {mesh['cell_type']} cells of degree {mesh['degree']} ({shape}) in {extent}, "
        f"{measure_words(summary)[0]} {mesh['measure']:.6g}"
    )


def insulation_sentence(summary: Summary) -> str:
    insulated, surface = summary["mesh"]["insulated"], summary["mesh"]["surface"]
    share = f"{100 * insulated / surface:.3g}%" if insulated else "none"
    return f"Insulated, for want of a condition: {share} of the surface ({insulated:.6g} of {surface:.6g})"


def boundaries_to_list(summary: Summary) -> tuple[Summary, str]:
    """Return the boundaries worth a row, and a sentence on the rest, since a CAD file names every face."""
    every = summary["boundaries"]
    with_condition = {name: one for name, one in every.items() if one["condition"]}
    if not with_condition or (others := len(every) - len(with_condition)) <= _MOST_UNUSED:
        return every, ""
    return with_condition, f"{others} more boundaries have no condition under their own names. summary.json lists them."


def model_lines(summary: Summary) -> list[str]:
    lines = [summary["title"]] * bool(summary["title"])
    for name, own in by_field(summary).items():
        lines += [f"Mesh: {mesh_sentence(own)}"] if name == SOLUTION else ["", f"Field {name}: {mesh_sentence(own)}"]
        lines += _group_lines(own)
    return lines


def _group_lines(summary: Summary) -> list[str]:
    lines, (inside, around) = [], measure_words(summary)
    regions = [[name, f"{region['measure']:.6g}"] for name, region in summary["regions"].items()]
    listed, others = boundaries_to_list(summary)
    boundaries = [[name, f"{one['measure']:.6g}", condition_words(one)] for name, one in listed.items()]
    for head, rows in ((["region", inside], regions), (["boundary", around, "condition"], boundaries)):
        if rows:
            lines += ["", *table([head, *rows[:_MOST_ROWS]])]
            lines += [f"  and {len(rows) - _MOST_ROWS} more, listed in the summary"] * (len(rows) > _MOST_ROWS)
    return [*lines, *[f"  {others}"] * bool(others), "", insulation_sentence(summary)]


def solver_sentence(summary: Summary) -> str:
    solver = summary["solver"]
    if "time" in summary:
        way = "a reduced model" if summary["time"]["method"] == "modes" else "steps of order 4"
        return f"{summary['unknowns']:,} unknowns; through time by {way}, in {solver['iterations']:,} solves"
    if solver.get("nonlinear_steps") and solver["status"] == "converged" and not solver["iterations"]:
        return f"{summary['unknowns']:,} unknowns; converged after {solver['nonlinear_steps']} nonlinear steps"
    ending = {"converged": "converged in", "maxiter": "was stopped by maxiter after", "stagnated": "stagnated after"}
    steps = f"{solver['iterations']:,} step{'s' * (solver['iterations'] != 1)}"
    before = f"after {solver['nonlinear_steps']} nonlinear steps, " if "nonlinear_steps" in solver else ""
    return f"{summary['unknowns']:,} unknowns; {before}{solver['policy']} {ending[solver['status']]} {steps}"


def _when(summary: Summary) -> str:
    return f" at t = {summary['time']['fields'][-1]:g}" if "time" in summary else ""


def result_lines(summary: Summary) -> list[str]:
    lines = []
    if "refinement" in summary:
        lines += ["", "Refinement", *table(refinement_rows(summary))]
    fields = {f" {name}" * ("fields" in summary): own for name, own in by_field(summary).items()}
    lines += ["", f"Solved: {solver_sentence(summary)}"]
    lines += [
        f"Field{name}{_when(summary)}: from {own['field']['min']:.6g} to {own['field']['max']:.6g}, "
        f"{bar(Z95 * own['field']['std'])} (95%, rms over the mesh)"
        for name, own in fields.items()
    ]
    if summary["quantities"]:
        rows = quantity_rows(summary)
        lines += ["", *table(rows)] * (len(rows) > 1)
        for matrix in summary.get("matrices", ()):
            lines += ["", *table(printed_rows(summary, matrix))]
        lines += budget_lines(summary)
    lines += design_lines(summary) if "design" in summary else []
    if "propagation" in summary:
        from pfem.io.output.inputs import input_lines

        lines += input_lines(summary)
    if "sensors" in summary or "placement" in summary:
        from pfem.io.output.sensors import placement_lines, sensor_lines

        lines += sensor_lines(summary) + placement_lines(summary)
    for name, own in fields.items():
        heading = f"Flows{name and f' of{name}'} into the body{_when(summary)}"
        lines += ["", f"{heading} (of the mean; make one a quantity for its bar)", *table(flow_rows(own))]
    remarks = [f"Note: {note}" for note in summary["notes"]] + [f"Not met: {unmet}" for unmet in summary["unmet"]]
    return lines + [""] * bool(remarks) + remarks


def quantity_rows(summary: Summary) -> list[list[str]]:
    in_matrices = entry_names(summary)
    entries = {name: entry for name, entry in summary["quantities"].items() if name not in in_matrices}
    parts = list(dict.fromkeys(part for entry in entries.values() for part in parts_of(entry)))
    rows = [["quantity", "value ± 95%", *(f"from {part}" for part in parts)]]
    for name, entry in entries.items():
        # The spread that a probability sums up is no part of its error.
        stds = {part: std for part, std in parts_of(entry).items() if std or not entry.get("probability")}
        shares = [bar(Z95 * stds[part]) if stds.get(part) is not None else "" for part in parts]
        rows.append([name, f"{quantity_text(entry)} {entry.get('unit', '') * bool(stds)}".strip(), *shares])
    return rows


def budget_lines(summary: Summary) -> list[str]:
    """Return what would shrink each bar, and why a quantity has none."""
    by_cure: dict[tuple[str, str], list[str]] = {}
    cures = _CURES | (_CURES_AFTER_REFINEMENT if "refinement" in summary else {})
    cures |= {"inputs": "take more readings, which [placement] can site"} if "fitted_fields" in summary else {}
    lines = []
    for name, entry in summary["quantities"].items():
        parts = parts_of(entry)
        if "location" in entry:
            pairs = zip(entry["location"], summary["mesh"]["bounds"], strict=False)
            place = [x if abs(x) > _AT_ZERO * (high - low) else 0 for x, (low, high) in pairs]
            lines.append(f"  {name} lies at {point_text(place, 4)}.")
        if entry["mean"] is None:
            lines.append(f"  {name} diverges: {entry['cause']}.")
        elif entry.get("probability"):
            lines.append(_probability_line(name, entry, cures))
        elif entry["std"] > _NEGLIGIBLE * abs(entry["mean"]) and summary["solver"]["error_model"] == "lookahead":
            part = max(parts, key=lambda part: parts[part] or 0)
            is_varied = "design" in parts and part != "propagation"  # Such a name takes no tolerance of its own.
            by_cure.setdefault((part, cures["design" if is_varied else part]), []).append(name)
    for (part, cure), names in by_cure.items():
        listed = ", ".join(names[:8]) + f" and {len(names) - 8} more" * (len(names) > 8)
        which = "every bar" if len(names) == len(summary["quantities"]) > 1 else f"the bar of {listed}"
        lines.append(f"  Most of {which} is from the {part}. To shrink one, {cure}.")
    return lines


def _probability_line(name: str, entry: dict[str, Any], cures: dict[str, str]) -> str:
    parts, (low, high) = parts_of(entry), entry["interval"]
    part = max(parts, key=parts.__getitem__)
    cure = {"mesh": "give the quantities that it compares a tighter tolerance"}.get(part, cures[part])
    cure = entry.get("cure", cure) if part == "propagation" else cure
    return f"  {name} is a probability, between {low:.4g} and {high:.4g}. To narrow that, {cure}."


def refinement_rows(summary: Summary) -> list[list[str]]:
    """Return a row for each level. Its values are left out under uncertain inputs, where they are not the answer."""
    names, has_values = summary["goals"][:4], "propagation" not in summary and "sensors" not in summary
    rows = [["level", "unknowns", "field ± 95%", *(name + " (numerical error)" * (not has_values) for name in names)]]
    for number, level in enumerate(summary["refinement"]):
        entries = [level["quantities"][name] for name in names]
        values = [quantity_text(one) if has_values or one["std"] is None else bar(Z95 * one["std"]) for one in entries]
        rows.append([str(number), f"{level['unknowns']:,}", bar(Z95 * level["field"]["std"]), *values])
    degrees = [level.get("degree") for level in summary["refinement"]]
    for row, degree in zip(rows, ["degree", *degrees], strict=True) if len(set(degrees)) > 1 else ():
        row.insert(1, str(degree))
    return rows


def flow_rows(summary: Summary) -> list[list[str]]:
    balance = summary["balance"]
    rows = [
        [name, "diverges" if boundary.get("status") else f"{boundary['inflow']: .6g}"]
        for name, boundary in summary["boundaries"].items()
        if boundary["condition"] and "inflow" in boundary
    ]
    rows += [
        [f"({name})", f"{balance[name]: .6g}"]
        for name in balance
        if name not in ("boundaries", "imbalance") and balance[name]
    ]
    return [*rows, ["(imbalance)", f"{balance['imbalance']: .2g}"]]
