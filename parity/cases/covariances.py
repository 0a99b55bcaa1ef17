"""SpatialNP's score covariances and `to.shape`."""

from parity.cases import R_STOPS, build_interface_cases
from parity.cases._data import FEW, ONE_COLUMN, REGULAR, WIDE

ALL = REGULAR + WIDE

CASES = [
    *build_interface_cases(
        ALL, "scov", "SCov(X)", "score_covariance(X)", guide=True, **R_STOPS
    ),
    *build_interface_cases(
        ALL + ONE_COLUMN,
        "scov-location",
        "SCov(X, location = mu)",
        "score_covariance(X, center=mu)",
    ),
    *build_interface_cases(
        ALL + ONE_COLUMN,
        "sscov",
        "SSCov(X)",
        'score_covariance(X, score="symmsign")',
        guide=True,
    ),
    *build_interface_cases(
        ALL + ONE_COLUMN,
        "rcov",
        "RCov(X)",
        'score_covariance(X, score="rank")',
        guide=True,
    ),
    *build_interface_cases(
        ALL,
        "srcov",
        "SRCov(X)",
        'score_covariance(X, score="signrank")',
        guide=True,
        **R_STOPS,
    ),
    *build_interface_cases(
        ALL,
        "srcov-location",
        "SRCov(X, location = mu)",
        'score_covariance(X, score="signrank", center=mu)',
    ),
    *build_interface_cases(
        ["incomplete_30x3"],
        "sscov-omit",
        "SSCov(X, na.action = na.omit)",
        'score_covariance(X, score="symmsign", nan_policy="omit")',
    ),
    *build_interface_cases(
        ["incomplete_30x3"], "rcov-omit", "RCov(X, na.action = na.omit)"
    ),
    *build_interface_cases(
        ["incomplete_30x3"], "scov-omit", "SCov(X, mu, na.action = na.omit)"
    ),
    *build_interface_cases(
        ["incomplete_30x3"], "srcov-omit", "SRCov(X, mu, na.action = na.omit)"
    ),
    *build_interface_cases(
        REGULAR + ONE_COLUMN, "to-shape", "to.shape(V)", "to_shape(V)", guide=True
    ),
    *build_interface_cases(FEW, "to-shape-determinant", "to.shape(V, determ = 2)"),
    *build_interface_cases(FEW, "to-shape-trace", "to.shape(V, trace = 5)"),
    *build_interface_cases(FEW, "to-shape-first", "to.shape(V, first = 3)"),
    *build_interface_cases(
        FEW, "to-shape-priority", "to.shape(V, trace = 5, first = 3)"
    ),
]
