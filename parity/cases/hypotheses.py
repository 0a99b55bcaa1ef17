"""SpatialNP's location, independence and sphericity tests."""

from parity.cases import R_STOPS, Case, build_cases, build_interface_cases
from parity.cases._data import FEW, ONE_COLUMN, REGULAR, WIDE

RESAMPLED = {**R_STOPS, "replications": 1000}
FRAME = ["savings_frame"]

CASES: list[Case] = [
    *build_interface_cases(
        FEW,
        "one-sign",
        "sr.loc.test(X)",
        'location_test(X, method="asymptotic")',
        guide=True,
        **R_STOPS,
    ),
    *build_interface_cases(
        [*REGULAR, "one_column_30", "one_column_21"],
        "one-sign-null",
        "sr.loc.test(X, nullvalue = mu)",
        'location_test(X, null_value=mu, method="asymptotic")',
        **R_STOPS,
    ),
    *build_cases(
        ["one_column_21"],
        "one-sign-exact",
        r="sr.loc.test(X, nullvalue = mu)$p.value",
        python="location_test(X, null_value=mu).pvalue",
        differs="For 21 signs R's chi-squared test rejects 7.8% of true nulls, so "
        "the default p-value is the exact binomial one.",
        reference="binom.test(sum(X > mu), sum(X != mu))$p.value",
    ),
    *build_interface_cases(
        FEW, "one-rank", 'sr.loc.test(X, score = "rank")', guide=True, **R_STOPS
    ),
    *build_interface_cases(
        REGULAR + ONE_COLUMN,
        "one-rank-null",
        'sr.loc.test(X, score = "rank", nullvalue = mu)',
        **R_STOPS,
    ),
    *build_interface_cases(
        FEW, "one-flips", "sr.loc.test(X, nullvalue = mu, cond = TRUE)", **RESAMPLED
    ),
    *build_interface_cases(
        FEW, "two-permuted", "sr.loc.test(X, Y, cond = TRUE)", **RESAMPLED
    ),
    *build_interface_cases(
        FEW,
        "groups-permuted",
        "sr.loc.test(X, g = g, cond = TRUE, cond.n = 500)",
        **R_STOPS,
        replications=500,
    ),
    *build_interface_cases(
        ["incomplete_30x3"],
        "two-omit",
        "sr.loc.test(X, Y, na.action = na.omit)",
        'location_test(X, Y, nan_policy="omit", method="asymptotic")',
        **R_STOPS,
    ),
    *build_interface_cases(
        ["one_column_30"], "two-sign-one-column", "sr.loc.test(X, Y)", **R_STOPS
    ),
]

for score in ("sign", "rank"):
    CASES += [
        *build_interface_cases(
            # Pooled, two judges tie: see the differences.
            [data for data in REGULAR if (score, data) != ("rank", "judges")],
            f"two-{score}",
            f'sr.loc.test(X, Y, score = "{score}")',
            f'location_test(X, Y, score="{score}", method="asymptotic")',
            guide=score == "rank",
            **R_STOPS,
        ),
        *build_interface_cases(
            REGULAR,
            f"groups-{score}",
            f'sr.loc.test(X, g = g, score = "{score}")',
            f'location_test(X, groups=g, score="{score}", method="asymptotic")',
            guide=score == "sign",
            **R_STOPS,
        ),
        *build_interface_cases(
            FEW,
            f"two-groups-{score}",
            f'sr.loc.test(X, g = g2, score = "{score}")',
            **R_STOPS,
        ),
    ]

for score in ("sign", "symmsign", "rank"):
    r = f'score = "{score}")'
    # The main interface refers the symmetrised statistic to its exact null variance.
    r_part, part = ("$statistic", ".statistic") if score == "symmsign" else ("", "")
    # In one_column_30 the median of Z is a row: see the differences.
    valid_data = REGULAR + (ONE_COLUMN[:1] if score == "sign" else ONE_COLUMN)
    CASES += [
        *build_interface_cases(
            valid_data,
            f"independence-{score}",
            f"sr.indep.test(X, Z, {r}",
            guide=score == "rank",
            **R_STOPS,
        ),
        *build_cases(
            valid_data,
            f"independence-{score}-main",
            r=f"sr.indep.test(X, Z, {r}{r_part}",
            python=f'independence_test(X, Z, score="{score}", '
            f'method="asymptotic"){part}',
            guide=score == "rank",
            **R_STOPS,
        ),
        *build_interface_cases(
            FRAME, f"indices-{score}", f"sr.indep.test(X, g = c(2, 3), {r}", **R_STOPS
        ),
        *build_interface_cases(
            FRAME,
            f"names-{score}",
            f'sr.indep.test(X, g = c("sr", "ddpi"), {r}',
            **R_STOPS,
        ),
        *build_interface_cases(
            FRAME,
            f"pattern-{score}",
            f'sr.indep.test(X, g = "^pop", regexp = TRUE, {r}',
            **R_STOPS,
        ),
        *build_interface_cases(
            FRAME,
            f"posix-class-{score}",
            f'sr.indep.test(X, g = "[[:digit:]]", regexp = TRUE, {r}',
            **R_STOPS,
        ),
        *build_interface_cases(
            FRAME, f"factor-{score}", f"sr.indep.test(X, g = blocks, {r}", **R_STOPS
        ),
        *build_cases(
            ["normal_24x2", "heavy_tails_60x3"],
            f"vector-{score}",
            r=f"sr.indep.test(X, Z[, 1], {r}",
            python=f'compat.sr_indep_test(X, Z[:, 0], score="{score}")',
            **R_STOPS,
        ),
    ]

CASES += [
    *build_interface_cases(
        FEW, "sign-permuted", "sr.indep.test(X, Z, cond = TRUE)", **RESAMPLED
    ),
    *build_interface_cases(
        FEW,
        "rank-permuted",
        'sr.indep.test(X, Z, score = "rank", cond = TRUE)',
        **RESAMPLED,
    ),
    *build_interface_cases(
        REGULAR + WIDE,
        "sphericity",
        "sr.sphere.test(X)",
        'sphericity_test(X, score="sign", center="origin")',
        guide=True,
    ),
    *build_interface_cases(
        REGULAR,
        "sphericity-shape",
        "sr.sphere.test(X, shape = V)",
        'sphericity_test(X, score="sign", center="origin", null_shape=V)',
    ),
    *build_interface_cases(
        ["incomplete_30x3"], "sphericity-omit", "sr.sphere.test(X, na.action = na.omit)"
    ),
]

# The Wald form needs more rows than degrees of freedom.
TALL = [name for name in REGULAR if name not in {"heavy_tails_45x10", "normal_60x20"}]
CASES += [
    *build_interface_cases(
        TALL, "wald", 'sr.sphere.test(X, score = "symmsign")', guide=True
    ),
    *build_interface_cases(
        TALL, "wald-shape", 'sr.sphere.test(X, score = "symmsign", shape = V)'
    ),
]
