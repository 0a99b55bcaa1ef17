"""Every public entry point that analyses a table, wrapped as a function of X."""

from functools import partial

import numpy as np

import spatialnp_py as sp
from spatialnp_py import compat


def _make_group_labels(X, group_count):
    return np.arange(len(X)) % group_count


def _make_second_table(X):
    """Return two more variables, which depend only on the number of rows of X."""
    return np.random.default_rng(5).standard_normal((len(X), 2))


def _wrap_estimator(class_name, attribute, needs_y=False):
    def fit_estimator(X, **options):
        estimator = getattr(sp, class_name)(**options)
        if needs_y:
            estimator.fit(X, _make_second_table(X))
        else:
            estimator.fit(X)
        return getattr(estimator, attribute)

    return fit_estimator


def _bind_second_table(test, **fixed_options):
    return lambda X, **options: test(
        X, _make_second_table(X), **fixed_options, **options
    )


def _bind_groups(test, keyword, group_count, **fixed_options):
    return lambda X, **options: test(
        X, **{keyword: _make_group_labels(X, group_count)}, **fixed_options, **options
    )


def _build_score_entries(function, scores, **fixed_options):
    name = "-".join([function.__name__, *map(str, fixed_options.values())])
    return {
        f"{name}-{score}": partial(function, score=score, **fixed_options)
        for score in scores.split()
    }


_SPATIAL_SCORES = "sign symmsign rank signrank"

# These fit a shape, so they need more rows than columns, and no collinear column.
ESTIMATES_WITH_SHAPE = {
    "spatial_signs": sp.spatial_signs,
    "signed_ranks": sp.signed_ranks,
    "spatial_ranks": sp.spatial_ranks,
    "symmetrized_signs": sp.symmetrized_signs,
    **_build_score_entries(sp.spatial_location, "sign signrank identity"),
    **_build_score_entries(sp.spatial_shape, f"{_SPATIAL_SCORES} identity"),
    "huber_scatter": sp.huber_scatter,
    "huber_scatter-lags": partial(sp.huber_scatter, symmetrized=True, n_lags=5),
    "t_scatter": sp.t_scatter,
    "t_scatter-symmetrized": partial(sp.t_scatter, symmetrized=True),
    "symmetrized_scatter": partial(
        sp.symmetrized_scatter, weight=lambda t: 9 / (2 + t)
    ),
    "location_estimate": sp.location_estimate,
    "ICS": _wrap_estimator("ICS", "kurtosis_"),
    **{
        f"compat.{name}": getattr(compat, name)
        for name in compat.__all__
        if not name.endswith(("Cov", "_test", "_inc", "to_shape"))
    },
    **{
        f"compat.{name}": partial(getattr(compat, name), rng=0)
        for name in compat.__all__
        if name.endswith("_inc")
    },
    "compat.sr_loc_test": compat.sr_loc_test,
    "compat.sr_loc_test-rank": partial(compat.sr_loc_test, score="rank"),
    "compat.sr_loc_test-groups": _bind_groups(compat.sr_loc_test, "g", 3),
    "compat.sr_indep_test": _bind_second_table(compat.sr_indep_test),
}

# These also fit a shape, but have a fallback for wide data.
TESTS_WITH_SHAPE = {
    "location_test": partial(sp.location_test, rng=0),
    "location_test-groups": _bind_groups(
        sp.location_test, "groups", 3, score="rank", rng=0
    ),
    "posthoc_test": _bind_groups(sp.posthoc_test, "groups", 3, rng=0),
    "independence_test": _bind_second_table(sp.independence_test, rng=0),
    "independence_test-symmsign": _bind_second_table(
        sp.independence_test, score="symmsign", rng=0
    ),
    "SpatialCovariance": _wrap_estimator("SpatialCovariance", "covariance_"),
    "SpatialCCA": _wrap_estimator("SpatialCCA", "correlations_", needs_y=True),
    "SpatialRegression": _wrap_estimator("SpatialRegression", "coef_", needs_y=True),
}

WITHOUT_SHAPE = {
    **_build_score_entries(sp.score_covariance, f"{_SPATIAL_SCORES} spearman identity"),
    **_build_score_entries(sp.spatial_location, "sign signrank", shape="identity"),
    **_build_score_entries(sp.sphericity_test, _SPATIAL_SCORES, rng=0),
    "pdc_covariance": sp.pdc_covariance,
    "regularized_tyler": sp.regularized_tyler,
    "SphericalPCA": _wrap_estimator("SphericalPCA", "explained_variance_"),
    "PairwiseDifferencePCA": _wrap_estimator(
        "PairwiseDifferencePCA", "explained_variance_"
    ),
    **{
        f"compat.{name}": getattr(compat, name)
        for name in ("SCov", "SSCov", "RCov", "SRCov", "sr_sphere_test")
    },
}

ENTRIES = ESTIMATES_WITH_SHAPE | TESTS_WITH_SHAPE | WITHOUT_SHAPE


def get_omit_option(name):
    """Return the keyword argument that makes the entry `name` drop incomplete rows."""
    if name.startswith("compat"):
        return {"na_action": "omit"}
    return {"nan_policy": "omit"}


def flatten_result(result):
    """Concatenate the numeric fields of a result into one vector."""
    fields = "statistic", "pvalue", "p_value", "location", "scatter", "covariance"
    parts = [getattr(result, name, None) for name in fields]
    if isinstance(result, np.ndarray) or all(part is None for part in parts):
        parts = [result]
    return np.concatenate(
        [np.asarray(part, float).ravel() for part in parts if part is not None]
    )
