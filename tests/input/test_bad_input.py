"""At every entry point, invalid input raises an error that names the cause."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import spatialnp_py as sp
from spatialnp_py import compat
from spatialnp_py._errors import DataError
from tests.entries import (
    ENTRIES,
    ESTIMATES_WITH_SHAPE,
    TESTS_WITH_SHAPE,
    WITHOUT_SHAPE,
    flatten_result,
    get_omit_option,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*R's test")


@pytest.fixture
def frame(X):
    return pd.DataFrame(X, columns=["height", "weight", "age"])


def replace_row_7_weight(frame, value):
    return frame.assign(weight=[*frame.weight[:7], value, *frame.weight[8:]])


def assert_raises_input_error(entry, data, match):
    with pytest.raises((ValueError, TypeError), match=match) as caught:
        entry(data)
    assert not isinstance(caught.value, np.linalg.LinAlgError)


@pytest.mark.parametrize("name", ENTRIES)
def test_error_names_the_invalid_column(name, frame):
    decimal_commas = frame.weight.map("{:.2f}".format).str.replace(".", ",")
    for data, match in [
        (replace_row_7_weight(frame, np.nan), "missing.*'weight'.*row 7.*omit"),
        (replace_row_7_weight(frame, pd.NA), "missing.*'weight'.*row 7"),
        (replace_row_7_weight(frame, -np.inf), "finite.*'weight'.*-inf in row 7"),
        (replace_row_7_weight(frame, "n/a"), "'weight'.*'n/a'.*na_values"),
        (replace_row_7_weight(frame, 1j), "(?i)complex"),
        (frame.assign(weight=decimal_commas), "'weight'.*decimal=','"),
        (frame.assign(weight=frame.weight.astype(str)), "'weight'.*to_numeric"),
        (frame.assign(site="north"), "'site'.*text"),
        (frame.assign(day=pd.Timestamp("2020-01-01")), "'day'.*Timestamp"),
        (frame.assign(unnamed=np.nan), "Every value.*'unnamed'.*Drop empty"),
        (
            replace_row_7_weight(frame, np.nan).add_prefix("s", axis=0),
            "missing.*row 's7'",
        ),
    ]:
        assert_raises_input_error(ENTRIES[name], data, match)


@pytest.mark.parametrize("name", ENTRIES)
def test_non_tabular_input_raises(name, X):
    for data, match in [
        (X[:0], "empty|0 sample"),
        (X[:, :0], "empty|0 feature"),
        ([[1, 2], [3], [4, 5]], "differ in length"),
        ("data.csv", "table of numbers"),
        (X.reshape(42, 1, 1, 3), "shape"),
    ]:
        assert_raises_input_error(ENTRIES[name], data, match)


@pytest.mark.parametrize("name", ENTRIES)
def test_infinity_is_not_dropped_as_missing(name, X):
    X[3, 1] = np.inf
    with pytest.raises(ValueError, match="finite"):
        ENTRIES[name](X, **get_omit_option(name))


RANK_DEFICIENT_MODELS = "ICS", "SpatialCCA"
ENTRIES_WITH_FALLBACK = (
    *("spatial_signs", "signed_ranks", "spatial_ranks", "symmetrized_signs"),
    *(f"spatial_location-{score}" for score in ("sign", "signrank", "identity")),
    "SpatialCovariance",
)


@pytest.mark.parametrize("name", ENTRIES_WITH_FALLBACK)
def test_fallback_warns_about_the_constant_or_collinear_column(name, frame):
    for extra in (0.1, frame.height + 0.3 * frame.age):
        with pytest.warns(UserWarning, match="'extra'"):
            result = ENTRIES[name](frame.assign(extra=extra))
        assert np.isfinite(flatten_result(result)).all()


@pytest.mark.filterwarnings("ignore::spatialnp_py.CloseKurtosesWarning")
@pytest.mark.parametrize("name", RANK_DEFICIENT_MODELS)
def test_rank_deficient_models_ignore_constant_and_collinear_columns(name, frame):
    for extra in (0.1, frame.height + 0.3 * frame.age):
        assert ENTRIES[name](frame.assign(extra=extra)) == pytest.approx(
            ENTRIES[name](frame)
        )


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in ESTIMATES_WITH_SHAPE | TESTS_WITH_SHAPE
        if name not in (*RANK_DEFICIENT_MODELS, *ENTRIES_WITH_FALLBACK)
    ],
)
def test_error_names_the_constant_or_collinear_column(name, frame):
    assert_raises_input_error(ENTRIES[name], frame.assign(dose=0.1), "'dose'.*constant")
    total = frame.assign(total=frame.height + 0.3 * frame.age)
    assert_raises_input_error(ENTRIES[name], total, "'total'.*collinear")


@pytest.mark.parametrize("name", ESTIMATES_WITH_SHAPE)
def test_shape_estimation_requires_more_rows_than_columns(name, X):
    assert_raises_input_error(ENTRIES[name], X[:6].reshape(3, 6), "row")
    assert_raises_input_error(ENTRIES[name], X[:3], "row")


@pytest.mark.parametrize("name", WITHOUT_SHAPE)
def test_methods_without_shape_accept_wide_and_collinear_data(name, X):
    for data in (X.reshape(9, 14), X[:, [0, 1, 0]]):
        assert np.isfinite(flatten_result(ENTRIES[name](data))).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ENTRIES)
def test_degenerate_samples_return_finite_results_or_raise_value_error(name, X):
    line = np.outer(np.arange(12.0), [1, 2])
    for data in (X[:1], X[:2], X[:4], X[:2, :1], np.ones((9, 2)), 0 * line, line):
        try:
            outcome = ENTRIES[name](data)
        except ValueError as error:
            outcome = error
        if isinstance(outcome, ValueError):
            assert type(outcome) is ValueError or isinstance(outcome, DataError)
            assert any(word in str(outcome) for word in ("X", "row", "group", "column"))
        else:
            assert np.isfinite(flatten_result(outcome)).all()


@pytest.mark.parametrize(
    ("call", "match"),
    [
        ("sp.spatial_signs(X, center=[0, 0])", "center has length 2"),
        ("sp.spatial_signs(X, center=[0, np.nan, 0])", "center must be finite"),
        ("sp.spatial_signs(X, center=None)", "'origin' or a vector"),
        ("sp.spatial_signs(X[:, 0], center=np.True_)", "center='estimate'"),
        ("sp.spatial_signs(X, shape=np.eye(2))", "must be 3 x 3"),
        ("sp.spatial_signs(X, shape=np.ones((3, 3)))", "positive definite"),
        ("sp.spatial_signs(X, shape=np.tri(3))", "symmetric"),
        ("sp.spatial_signs(X, shape=sp.spatial_shape(X))", "not Estimate"),
        ("sp.spatial_signs(sparse.csr_array(X))", "sparse"),
        ("sp.spatial_signs({'a': [1, 2], 'b': [1]})", "equally long"),
        ("sp.spatial_shape(X, score='rank', center='origin')", "no effect"),
        ("sp.spatial_shape(X, n_lags=3)", "n_lags applies"),
        ("sp.spatial_shape(X, score='symmsign', n_lags=0)", "n_lags must"),
        ("sp.spatial_shape(X, tol=0)", "tol must be above 0"),
        ("sp.spatial_shape(X, tol=np.nan)", "tol must be above 0"),
        ("sp.spatial_shape(X, max_iter=0)", "max_iter must"),
        ("sp.spatial_shape(X, steps=-1)", "steps must"),
        ("sp.spatial_shape(X, workers=0)", "workers must"),
        ("sp.spatial_shape(X * [1e-200, 1, 1e200])", "Change their units"),
        ("sp.spatial_shape(X * [1e-100, 1, 1e100], normalize='first')", "units"),
        ("sp.score_covariance(X * 1e200, score='identity')", "Change its units"),
        ("sp.huber_scatter(X * 1e200)", "Change its units"),
        ("sp.huber_scatter(X, quantile=90)", "at most 1"),
        ("sp.huber_scatter(X, symmetrized='no')", "True or False"),
        ("sp.t_scatter(X, df=0)", "df must be above 0"),
        ("sp.symmetrized_scatter(X, 2)", "must be a function"),
        ("sp.symmetrized_scatter(X, lambda t: -t)", "not negative"),
        ("sp.symmetrized_scatter(X, lambda t: 1 / t)", "with this weight"),
        ("sp.spatial_location(X, weights=-X[:, 0])", "must not be negative"),
        ("sp.spatial_location(X, weights=[1, 2])", "42 rows but weights has 2"),
        ("sp.to_shape(X)", "square"),
        ("sp.to_shape(np.ones((2, 2)))", "determinant"),
        ("sp.location_test(X, X[:, :2])", "3 columns but Y has 2"),
        ("sp.location_test(X, X[1:], paired=True)", "42 rows but Y has 41"),
        ("sp.location_test(X, groups=[1, 2])", "42 rows but groups has 2"),
        ("sp.location_test(X, groups=[1] * 42)", "only one level"),
        ("sp.independence_test(X, X[1:])", "42 rows but Y has 41"),
        ("sp.sphericity_test(X[:, 0])", "at least two"),
        ("compat.to_shape(np.eye(2), trace=0)", "trace must be above 0"),
        ("compat.signs_shape(X, eps=-1)", "eps must"),
        ("compat.symmhuber_inc(X, m=0)", "m must"),
        ("compat.spatial_symmsign(X[:, [0, 1, 0]], steps=1)", "column 2.*collinear"),
        ("compat.sr_indep_test(X)", "Give the second block"),
        ("compat.sr_loc_test(X, nullvalue=[0, 0])", "value has length 2"),
    ],
)
def test_invalid_arguments_raise(X, call, match):
    namespace = {"sp": sp, "compat": compat, "np": np, "sparse": sparse}
    assert_raises_input_error(lambda X: eval(call, namespace | {"X": X}), X, match)


@pytest.mark.parametrize(
    "estimator", [sp.spatial_shape, sp.t_scatter, sp.huber_scatter]
)
def test_concentration_in_a_subspace_raises_no_solution_error(X, estimator):
    X[2:, 2] = 0
    with pytest.raises(sp.NoSolutionError, match="subspace"):
        estimator(X)
