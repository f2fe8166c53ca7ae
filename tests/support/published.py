"""The published benchmarks among the cases, and the values that they converge to."""

from pathlib import Path

import pfem

CASES = Path(__file__).parents[2] / "cases"

# Quantity: (converged value, its uncertainty, published value). The converged ones come from series, or from
# high-order solves on graded meshes by another program.
BENCHMARKS = {
    "nafems_t4": {"T_E": (18.2537565, 1e-7, 18.25), "Q": (10287.94916, 2e-5, None)},
    "nafems_axi_hollow": {"T_ref": (332.970514, 1e-6, 332.97)},
    "iso10211_case1": {
        "T_r1c1": (9.65818777, 1e-8, 9.7),
        "T_r1c4": (15.085379907, 1e-9, 15.1),
        "T_r3c2": (5.608999328, 1e-9, 5.6),
        "T_r7c1": (0.34181223, 1e-8, 0.3),
    },
    "iso10211_case2": {
        "T_A": (7.064168, 2e-6, 7.1),
        "T_B": (0.761294, 2e-6, 0.8),
        "T_C": (7.897187, 2e-6, 7.9),
        "T_D": (6.272291, 1e-5, 6.3),
        "T_E": (0.827499, 2e-6, 0.8),
        "T_F": (16.407862, 2e-6, 16.4),
        "T_G": (16.333557, 2e-6, 16.3),
        "T_H": (16.767171, 2e-6, 16.8),
        "T_I": (18.333665, 2e-6, 18.3),
        "Q": (9.491448, 2e-6, 9.5),
    },
    "iso10211_case4": {"Q": (0.539984, 2e-6, 0.54), "T_max": (0.804131, 3e-6, 0.805)},
    "sheet_pile": {"q": (0.5, 1e-9, 0.5)},
    "torsion_square": {"J": (0.140577014955154, 1e-14, 0.140577)},
    "motz": {"u_a": (330.75529, 3e-5, 330.7553), "u_b": (129.6826, 3e-4, 129.6826)},
}


def without_goals(name, **overrides):
    """The case with no tolerance and no `expect`, so that it is solved on the mesh as given."""
    case = pfem.load_case(CASES / f"{name}.toml")
    quantities = {
        quantity: {key: value for key, value in table.items() if key not in ("tolerance", "expect")}
        for quantity, table in case.written["quantities"].items()
    }
    changes = {key.replace("__", "."): value for key, value in overrides.items()}
    return pfem.load_case({**case.written, "quantities": quantities}, changes)


def errors_in_stds(name, degree, refine):
    """Of each quantity whose error is larger than the doubt in its converged value."""
    found = pfem.solve(without_goals(name, mesh__degree=degree, mesh__refine=refine)).quantities
    errors = {key: (abs(found[key].mean - truth), doubt) for key, (truth, doubt, _) in BENCHMARKS[name].items()}
    return [error / found[key].std for key, (error, doubt) in errors.items() if error > 5 * doubt]
