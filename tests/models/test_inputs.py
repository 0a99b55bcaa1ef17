"""Input handling shared by SpatialRegression, SpatialCCA and ICS."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from spatialnp_py import ICS, SpatialCCA, SpatialCovariance, SpatialRegression

pytestmark = pytest.mark.filterwarnings("ignore::spatialnp_py.CloseKurtosesWarning")

SUPERVISED = [SpatialRegression(), SpatialRegression(score_type="rank"), SpatialCCA()]
MODELS = [*SUPERVISED, ICS(), ICS(scatter1="symmsign", scatter2="symmhuber")]

_rng = np.random.default_rng(0)
X = pd.DataFrame(_rng.integers(0, 30, (50, 3)), columns=["a", "b", "c"], dtype=float)
Y = pd.DataFrame(_rng.integers(0, 30, (50, 2)), columns=["u", "v"], dtype=float)
X.index.name = Y.index.name = "subject"


def fit_and_apply(model, X_fit, y_fit, **parameters):
    model = clone(model).set_params(**parameters).fit(X_fit, y_fit)
    if hasattr(model, "coef_"):
        return model.predict(X)
    return model.transform(X)


def make_read_only(frame):
    values = frame.to_numpy(copy=True)
    values.flags.writeable = False
    return values


@parametrize_with_checks([*MODELS, SpatialRegression(score_type="identity")])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.to_numpy().tolist(),
        lambda frame: frame.astype(int),
        lambda frame: frame.astype("float32"),
        lambda frame: frame.astype("Int64"),
        lambda frame: frame.astype("double[pyarrow]"),
        lambda frame: np.ma.masked_array(frame.to_numpy()),
        lambda frame: np.asfortranarray(frame),
        make_read_only,
        pl.from_pandas,
    ],
)
def test_every_container_gives_the_same_result(model, convert):
    assert_allclose(
        fit_and_apply(model, convert(X), convert(Y)),
        fit_and_apply(model, X, Y),
        atol=1e-9,
    )


@pytest.mark.parametrize("model", SUPERVISED, ids=repr)
def test_rows_are_matched_by_position(model):
    expected = fit_and_apply(model, X, Y[::-1].to_numpy())
    for y in (Y[::-1], Y[::-1].set_axis(Y.index + 1)):
        assert_allclose(fit_and_apply(model, X, y), expected, atol=1e-9)


def test_new_columns_are_matched_by_name():
    shuffled_X = X[["c", "a", "b"]]
    shuffled_Y = Y[["v", "u"]]
    regression = SpatialRegression().fit(X, Y)
    cca = SpatialCCA().fit(X, Y)
    assert regression.score(shuffled_X, shuffled_Y) == pytest.approx(
        regression.score(X, Y)
    )
    assert_allclose(cca.transform(shuffled_X, shuffled_Y), cca.transform(X, Y))


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_missing_values_raise_or_are_omitted(model):
    incomplete = X.astype("Float64")
    incomplete.loc[4, "b"] = pd.NA
    with pytest.raises(ValueError, match="column 'b' of X, first in row 4"):
        clone(model).fit(incomplete, Y)
    omitted = fit_and_apply(model, incomplete, Y, nan_policy="omit")
    assert_allclose(omitted, fit_and_apply(model, X.drop(4), Y.drop(4)), atol=1e-9)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize(
    ("name", "column", "cause"),
    [
        ("d", "1,5", "decimal"),
        ("d", np.inf, "finite"),
        ("d", 0.1, "constant"),
        ("d", X.a - 0.1 * X.b, "collinear"),
    ],
)
def test_invalid_column_is_named_unless_the_model_drops_it(model, name, column, cause):
    if cause in ("constant", "collinear") and not isinstance(model, SpatialRegression):
        wider = X.assign(**{name: column})
        fitted = clone(model).fit(wider, Y)
        expected = np.abs(fit_and_apply(model, X, Y))
        assert_allclose(np.abs(fitted.transform(wider)), expected, atol=1e-5)
        return
    arguments_by_table = {"X": (X.assign(**{name: column}), Y)}
    if not isinstance(model, ICS):
        arguments_by_table["y"] = X, Y.assign(**{name: column})
    for table, arguments in arguments_by_table.items():
        with pytest.raises((TypeError, ValueError), match=cause) as caught:
            clone(model).fit(*arguments)
        assert f"column '{name}' of {table}" in str(caught.value)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_too_few_rows_raise_value_error(model):
    # A regression on two or more rows has a solution of minimum norm.
    row_count = 1 if isinstance(model, SpatialRegression) else 3
    with pytest.raises(ValueError, match=rf"{row_count} sample\(s\)"):
        clone(model).fit(X[:row_count], Y[:row_count])


def test_missing_value_error_names_the_constructor():
    rows = np.random.default_rng(0).normal(size=(30, 3))
    model = SpatialCovariance().fit(rows)
    with pytest.raises(ValueError, match=r'SpatialCovariance\(nan_policy="omit"\)'):
        model.outlier_diagnostics([[0, np.nan, 1]])
