"""Reports, labelled results, and the suggestions in error messages."""

import inspect
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

import spatialnp_py as sp
from spatialnp_py import compat
from tests.naive import assert_close


@pytest.fixture
def frame(X):
    return pd.DataFrame(X, columns=["<b>", "R&D", "âge"], index=range(100, 142))


@pytest.mark.parametrize(
    "estimator", [sp.spatial_location, sp.spatial_shape, sp.huber_scatter, sp.t_scatter]
)
def test_estimates_are_labelled_only_for_labelled_input(frame, estimator):
    fit = estimator(frame)
    array_fit = estimator(frame.to_numpy())
    for labels in (fit.location.index, fit.scatter.index, fit.scatter.columns):
        assert labels.equals(frame.columns)
    assert type(array_fit.location) is type(array_fit.scatter) is np.ndarray
    assert_close(fit.scatter, array_fit.scatter)


def test_matrices_are_labelled(frame):
    for matrix in (sp.score_covariance(frame), sp.to_shape(frame.cov())):
        assert matrix.index.equals(frame.columns)
        assert matrix.columns.equals(frame.columns)


def test_scores_keep_the_labels_of_complete_rows(frame):
    frame.iloc[3, 0] = np.nan
    signs = pickle.loads(pickle.dumps(sp.spatial_signs(frame, nan_policy="omit")))
    assert signs.to_frame().index.equals(frame.index.drop(103))
    assert signs.to_frame().columns.equals(frame.columns)
    assert signs.center.index.equals(frame.columns)
    assert type(signs[:5]) is np.ndarray
    assert sp.spatial_ranks(frame.dropna()).center is None


def test_reports_contain_title_estimates_and_pvalue(frame):
    text = str(sp.spatial_location(frame))
    assert text.startswith("Spatial median (n = 42)\nLocation:\n<b> ")
    assert text.endswith(", converged")
    assert "Location" not in repr(sp.spatial_shape(frame, score="rank"))
    result = sp.sphericity_test(frame, score="sign")
    for part in ("H0: the shape is spherical", "Center: (", f"{result.pvalue:.3g}"):
        assert part in str(result)


@pytest.mark.parametrize("container_type", [np.asarray, pd.DataFrame])
def test_reports_on_wide_data_are_truncated(rng, container_type):
    fit = sp.spatial_location(
        container_type(rng.standard_normal((5, 3000))), shape="identity"
    )
    assert len(str(fit)) < 5000
    assert len(fit._repr_html_()) < 20_000


def test_html_escapes_labels(frame):
    groups = ["<b>", "other"] * 21
    for result in (
        sp.spatial_shape(frame),
        sp.location_estimate(frame),
        sp.location_test(frame, groups=groups, null_value=1),
    ):
        assert "<b>" not in result._repr_html_()
        assert "&lt;b&gt;" in result._repr_html_()


def test_results_convert_to_dicts_and_data_frames(frame):
    assert sp.huber_scatter(frame).to_dict()["n_samples"] == 42
    assert sp.huber_scatter(frame).to_frame().converged.tolist() == [True]
    results = sp.sphericity_test(frame), sp.location_test(frame, rng=0)
    table = pd.concat([result.to_frame() for result in results])
    assert table.pvalue.tolist() == [result.pvalue for result in results]


@pytest.mark.parametrize(
    ("function", "options", "expected_hint"),
    [
        (sp.spatial_shape, {"score": "symsign"}, "mean 'symmsign'"),
        (sp.spatial_shape, {"score": "Rank"}, "mean 'rank'"),
        (sp.spatial_shape, {"score": "tyler"}, "mean 'sign'"),
        (sp.spatial_shape, {"normalize": "determ"}, "mean 'det'"),
        (sp.spatial_shape, {"nan_policy": "na.omit"}, "mean 'omit'"),
        (sp.spatial_shape, {"nan_policy": "fail"}, "mean 'raise'"),
        (sp.location_test, {"standardize": "i"}, "mean 'inner'"),
        (sp.location_test, {"method": "approximation"}, "mean 'asymptotic'"),
        (sp.spatial_signs, {"center": False}, "center='origin'"),
        (sp.spatial_signs, {"shape": True}, "shape='estimate'"),
        (compat.SCov, {"na_action": "na.omit"}, "mean 'omit'"),
    ],
)
def test_invalid_option_value_error_suggests_a_valid_value(
    X, function, options, expected_hint
):
    with pytest.raises(ValueError, match=expected_hint):
        function(X, **options)


@pytest.mark.parametrize(
    ("function", "keyword", "expected_hint"),
    [
        (sp.spatial_shape, "eps", "it is tol="),
        (sp.spatial_shape, "maxiter", "it is max_iter="),
        (sp.spatial_shape, "fixed_loc", "it is center="),
        (sp.spatial_shape, "m", "it is n_lags="),
        (sp.spatial_signs, "na_action", "it is nan_policy="),
        (sp.spatial_signs, "na.action", "it is nan_policy="),
        (sp.huber_scatter, "qg", "it is quantile="),
        (sp.t_scatter, "nu", "it is df="),
        (sp.to_shape, "trace", 'it is normalize="trace"'),
        (sp.location_test, "g", "it is groups="),
        (sp.location_test, "nullvalue", "it is null_value="),
        (sp.location_test, "cond", 'it is method="permutation"'),
        (sp.independence_test, "g", "it is Y="),
        (sp.sphericity_test, "shape", "it is null_shape="),
        (sp.sphericity_test, "centre", "mean center="),
        (sp.location_test, "standardise", "mean standardize="),
        (sp.score_covariance, "eps", "It takes X, score, center"),
        (compat.spatial_signs, "max_iter", "mean maxiter="),
        (compat.spatial_signs, "nan_policy", "mean na_action="),
        (compat.sr_loc_test, "nan_policy", "mean na_action="),
        (compat.sr_loc_test, "groups", "mean g="),
        (compat.symmhuber, "quantile", "mean qg="),
        (sp.pdc_covariance, "na_action", "it is nan_policy="),
    ],
)
def test_unknown_keyword_error_suggests_a_valid_keyword(
    X, function, keyword, expected_hint
):
    with pytest.raises(TypeError, match=f"'{keyword}'.*{expected_hint}"):
        function(X, **{keyword: 1})


@pytest.mark.parametrize(
    ("model", "keyword", "expected_hint"),
    [
        (sp.SphericalPCA, "score", "it is score_type="),
        (sp.PairwiseDifferencePCA, "k", "it is n_components="),
        (sp.SpatialRegression, "scores", "it is score_type="),
        (sp.SpatialCovariance, "maxiter", "it is max_iter="),
        (sp.ICS, "S1", "it is scatter1="),
        (sp.SpatialCCA, "scater", "mean scatter="),
    ],
)
def test_estimator_unknown_keyword_error_suggests_a_valid_keyword(
    model, keyword, expected_hint
):
    with pytest.raises(
        TypeError, match=f"^{model.__name__}.*'{keyword}'.*{expected_hint}"
    ):
        model(**{keyword: 1})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: sp.sr_loc_test(X), "spatialnp_py.compat.sr_loc_test"),
        (
            lambda X: sp.posthoc_test(X, groups=X[:, 0] > 0, adjust="BH"),
            "mean 'fdr_bh'",
        ),
        (
            lambda X: sp.location_test(X).estimate(conf_level=0.9),
            "is confidence_level=",
        ),
        (lambda X: compat.sr_loc_test(X, nullvalue=[0, 0]), "^nullvalue has length 2"),
        (lambda X: compat.sr_loc_test(X, g=["a", "b"]), "but g has 2"),
        (lambda X: compat.sr_loc_test(X, g=range(42)), "^g has a different label"),
    ],
)
def test_messages_use_the_names_of_the_interface_called(X, call, message):
    with pytest.raises((AttributeError, TypeError, ValueError), match=message):
        call(X)


def test_shape_title_depends_on_center(X):
    assert sp.spatial_shape(X).title == "Hettmansperger-Randles shape"
    assert sp.spatial_shape(X, center="origin").title == "Tyler's shape"


def test_outlier_diagnostics_print_only_the_outliers(frame):
    frame.loc[107] = 500.0
    diagnostics = sp.SphericalPCA(2).fit(frame).outlier_diagnostics(frame)
    outlier_count = diagnostics.is_outlier.sum()
    assert repr(diagnostics).startswith(f"{outlier_count} of 42 rows are outliers")
    assert len(repr(diagnostics).splitlines()) == 5 + outlier_count
    assert "<th>107</th>" in diagnostics._repr_html_()
    assert diagnostics.to_frame().is_outlier.equals(diagnostics.is_outlier)


def test_series_indexed_by_feature_names_is_read_as_one_row(frame):
    row = frame.loc[107].iloc[::-1]
    for method in (
        sp.SphericalPCA(2).fit(frame).transform,
        sp.SpatialCovariance().fit(frame).mahalanobis,
    ):
        assert_close(method(row), method(frame.loc[[107]]))


def test_decorated_functions_keep_signature_docstring_and_picklability():
    assert "max_iter" in inspect.signature(sp.spatial_shape).parameters
    assert "max_iter : int" in sp.spatial_shape.__doc__
    assert pickle.loads(pickle.dumps(sp.spatial_shape)) is sp.spatial_shape


@pytest.mark.parametrize(
    "call",
    [
        lambda X: sp.spatial_shape(X, max_iter=1),
        lambda X: sp.huber_scatter(X, max_iter=1),
        lambda X: sp.regularized_tyler(X, max_iter=1),
        lambda X: sp.location_test(np.c_[X, np.arange(42) < 3], groups=X[:, 0] > 0),
        lambda X: sp.SpatialRegression(max_iter=1).fit(X[:, :1], X[:, 1:]),
        lambda X: sp.ICS().fit_transform(X),
        lambda X: make_pipeline(sp.ICS(), sp.SphericalPCA()).fit(X),
        lambda X: compat.ae_hl_estimate(X, maxiter=1),
        lambda X: compat.sr_sphere_test(X, "symmsign"),
    ],
)
def test_warnings_are_attributed_to_the_calling_file(X, call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(X)
    assert {warning.filename for warning in caught} == {__file__}
