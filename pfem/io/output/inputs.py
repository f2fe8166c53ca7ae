"""What the terminal says about uncertain inputs."""

from typing import Any

from pfem.io.output.digits import table

Summary = dict[str, Any]

_MOST_COLUMNS = 8  # of inputs, which fit a wide terminal
_TOO_RARE = 1e-3  # Too few draws meet a rarer condition to share it out, and its likeliest inputs say more.
_ROUGH = 0.05  # of the variance


def method_sentence(summary: Summary) -> str:
    propagation = summary["propagation"]
    how = (
        f"{propagation['method']} of order {propagation['order']}"
        if "order" in propagation
        else f"sampling in {propagation['replicates']} replicates"
    )
    how += f" over {propagation['strata']} branches" if "strata" in propagation and "order" not in propagation else ""
    ending = "settled to 0.1% of the spread" if propagation["settled"] else "see std_propagation for its error"
    runs, check_runs = propagation["runs"], propagation["check_runs"]
    return f"{how}, {runs:,} runs ({ending}), and {check_runs:,} more for the numerical error"


def leading_input(entry: dict[str, Any]) -> str | None:
    """Return the input with the largest total Sobol index of a quantity or the field, or None if it does not vary."""
    totals = {name: indices["total"] for name, indices in entry.get("sobol", {}).items() if indices["total"]}
    is_noise = "std_inputs" in entry and entry["std_inputs"] <= min(3 * entry["std_solver"], 1e-8 * abs(entry["mean"]))
    is_noise = entry["mean"] < _TOO_RARE and "failures" in entry if entry.get("probability") else is_noise
    return max(totals, key=totals.__getitem__) if totals and not is_noise else None


def failure_rows(summary: Summary) -> list[list[str]]:
    """Return a row for each way in which a rare condition comes to hold, the likeliest first."""
    rows = [
        [
            name,
            f"{way['reliability_index']:.2f}",
            ", ".join(f"{key} = {value:.4g}" for key, value in way["inputs"].items()) or "(those of a random field)",
        ]
        for name, entry in summary["quantities"].items()
        for way in entry.get("failures", ())
    ]
    return [["rare event", "reliability index", "likeliest inputs at which it happens"], *rows]


def input_lines(summary: Summary) -> list[str]:
    failures = failure_rows(summary)
    return _share_lines(summary) + ["", *table(failures)] * (len(failures) > 1)


def _share_lines(summary: Summary) -> list[str]:
    propagation = summary["propagation"]
    lines = ["", f"Uncertain inputs: {method_sentence(summary)}"]
    lines += [
        f"  The grid of the random field {name} loses {100 * entry['lost_variance']:.2g}% of its variance. "
        "The effect of that is counted in std_propagation."
        for name, entry in propagation["inputs"].items()
        if "lost_variance" in entry
    ]
    subjects = [(name, entry) for name, entry in summary["quantities"].items() if "sobol" in entry]
    subjects = [
        (name, entry) for name, entry in [*subjects, ("(the field)", propagation["field"])] if leading_input(entry)
    ]
    if not subjects:
        return lines
    names = list(subjects[0][1]["sobol"])
    weights = {name: max(entry["sobol"][name]["total"] for _, entry in subjects) for name in names}
    shown = [name for name in names if name in sorted(names, key=lambda name: -weights[name])[:_MOST_COLUMNS]]
    rows = [["", "95% between", "matters most", *shown]]
    for name, entry in subjects:
        shares = [f"{entry['sobol'][key]['first']:.0%} / {entry['sobol'][key]['total']:.0%}" for key in shown]
        rows.append([name, _between(entry), str(leading_input(entry)), *shares])
    lines += [*table(rows), "  Under each input is its share of the variance: alone / with its interactions."]
    lines += [f"  {len(names) - len(shown)} lesser inputs are in the summary."] * (len(names) > len(shown))
    if (unexplained := max(entry["sobol_unexplained"] for _, entry in subjects)) > _ROUGH:
        lines.append(
            f"  The shares are rough: they come from a fit that misses up to {unexplained:.0%} of the variance."
        )
    if "sensors" in summary:
        lines.append("  The shares are those before the measurements.")
    return lines


def _between(entry: dict[str, Any]) -> str:
    if "interval" not in entry:
        return ""
    low, high = entry["interval"]
    digits = next((count for count in range(3, 12) if high - low > 10.0 ** (3 - count) * max(abs(low), abs(high))), 12)
    return f"{low:.{digits}g} and {high:.{digits}g}"
