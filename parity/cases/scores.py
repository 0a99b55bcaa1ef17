"""SpatialNP's signs and ranks."""

from parity.cases import CONVERGED, R_STOPS, build_interface_cases
from parity.cases._data import ONE_COLUMN, WIDE

TIGHT = "eps = 1e-12, maxiter = 5000"
PYTHON_TIGHT = "tol=1e-12, max_iter=5000"
# Scores are as large as the data, so these keep the recording small.
SMALL = ["heavy_tails_14x3", "normal_24x2", "cauchy_30x4", "judges"]
PAIRS = ["heavy_tails_14x3", "normal_24x2"]

CASES = [
    *build_interface_cases(
        SMALL, "signs", "spatial.signs(X)", "spatial_signs(X)", guide=True, **R_STOPS
    ),
    *build_interface_cases(
        [*SMALL, "heavy_tails_45x10"],
        "signs-converged",
        f"spatial.signs(X, {TIGHT})",
        f"spatial_signs(X, {PYTHON_TIGHT})",
        rtol=CONVERGED,
    ),
    *build_interface_cases(
        SMALL + WIDE + ONE_COLUMN,
        "signs-raw",
        "spatial.signs(X, center = FALSE, shape = FALSE)",
        'spatial_signs(X, center="origin", shape="identity")',
        guide=True,
    ),
    *build_interface_cases(
        SMALL,
        "signs-given",
        "spatial.signs(X, center = mu, shape = V)",
        "spatial_signs(X, center=mu, shape=V)",
    ),
    *build_interface_cases(
        SMALL,
        "signs-shape-only",
        f"spatial.signs(X, center = mu, {TIGHT})",
        f"spatial_signs(X, center=mu, {PYTHON_TIGHT})",
        rtol=CONVERGED,
    ),
    *build_interface_cases(
        SMALL + WIDE,
        "signs-centre-only",
        "spatial.signs(X, shape = FALSE)",
        'spatial_signs(X, shape="identity")',
        **R_STOPS,
    ),
    *build_interface_cases(
        SMALL, "signs-centre-under-shape", "spatial.signs(X, shape = V)", **R_STOPS
    ),
    *build_interface_cases(
        SMALL, "signs-at-mean", "spatial.signs(X, fixed.loc = TRUE, steps = 3)"
    ),
    *build_interface_cases(
        SMALL,
        "signs-at-location",
        "spatial.signs(X, fixed.loc = TRUE, location = mu, steps = 3)",
    ),
    *build_interface_cases(
        PAIRS, "signs-no-limit", "spatial.signs(X, maxiter = Inf)", **R_STOPS
    ),
    *build_interface_cases(
        PAIRS, "ranks-no-limit", "spatial.rank(X, maxiter = Inf)", **R_STOPS
    ),
    *build_interface_cases(SMALL, "signs-steps", "spatial.signs(X, steps = 2)"),
    *build_interface_cases(
        ONE_COLUMN, "signs-one-column", "spatial.signs(X)", "spatial_signs(X)"
    ),
    *build_interface_cases(
        SMALL + WIDE + ONE_COLUMN,
        "signrank-raw",
        "spatial.signrank(X, center = FALSE, shape = FALSE)",
        'signed_ranks(X, center="origin", shape="identity")',
        guide=True,
    ),
    *build_interface_cases(
        SMALL,
        "signrank-given-shape",
        "spatial.signrank(X, center = FALSE, shape = V)",
        'signed_ranks(X, center="origin", shape=V)',
    ),
    *build_interface_cases(
        SMALL, "ranks", "spatial.rank(X)", "spatial_ranks(X)", guide=True, **R_STOPS
    ),
    *build_interface_cases(
        [*SMALL, "heavy_tails_45x10"],
        "ranks-converged",
        f"spatial.rank(X, {TIGHT})",
        f"spatial_ranks(X, {PYTHON_TIGHT})",
        rtol=CONVERGED,
    ),
    *build_interface_cases(
        SMALL + WIDE + ONE_COLUMN,
        "ranks-raw",
        "spatial.rank(X, shape = FALSE)",
        'spatial_ranks(X, shape="identity")',
    ),
    *build_interface_cases(
        SMALL, "ranks-given", "spatial.rank(X, shape = V)", "spatial_ranks(X, shape=V)"
    ),
    *build_interface_cases(SMALL, "ranks-steps", "spatial.rank(X, steps = 2)"),
    *build_interface_cases(
        PAIRS, "ranks-stray-center", "spatial.rank(X, center = FALSE, shape = FALSE)"
    ),
    *build_interface_cases(
        ONE_COLUMN, "ranks-one-column", "spatial.rank(X)", "spatial_ranks(X)"
    ),
    *build_interface_cases(
        PAIRS,
        "symmsign",
        "spatial.symmsign(X)",
        "symmetrized_signs(X)",
        guide=True,
        **R_STOPS,
    ),
    *build_interface_cases(
        PAIRS,
        "symmsign-converged",
        f"spatial.symmsign(X, {TIGHT})",
        f"symmetrized_signs(X, {PYTHON_TIGHT})",
        rtol=CONVERGED,
    ),
    *build_interface_cases(
        PAIRS + WIDE + ONE_COLUMN,
        "symmsign-raw",
        "spatial.symmsign(X, shape = FALSE)",
        'symmetrized_signs(X, shape="identity")',
    ),
    *build_interface_cases(
        PAIRS,
        "symmsign-given",
        "spatial.symmsign(X, shape = V)",
        "symmetrized_signs(X, shape=V)",
    ),
    *build_interface_cases(PAIRS, "symmsign-steps", "spatial.symmsign(X, steps = 2)"),
    *build_interface_cases(
        ["incomplete_30x3"],
        "signs-omit",
        "spatial.signs(X, mu, V, na.action = na.omit)",
        'spatial_signs(X, center=mu, shape=V, nan_policy="omit")',
    ),
    *build_interface_cases(
        ["incomplete_30x3"], "ranks-omit", "spatial.rank(X, V, na.action = na.omit)"
    ),
    *build_interface_cases(
        ["incomplete_30x3"],
        "signrank-omit",
        "spatial.signrank(X, FALSE, V, na.action = na.omit)",
    ),
    *build_interface_cases(
        ["savings_frame"], "ranks-frame", "spatial.rank(X, shape = FALSE)"
    ),
]
