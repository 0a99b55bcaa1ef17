"""scikit-learn's conventions, and the supported input containers."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler
from sklearn.utils import estimator_checks

from spatialnp_py import PairwiseDifferencePCA, SpatialCovariance, SphericalPCA

MODELS = [SphericalPCA(2), PairwiseDifferencePCA(2), SpatialCovariance()]
parametrize_models = pytest.mark.parametrize("model", MODELS, ids=repr)
VALUES = np.random.default_rng(0).integers(0, 50, (30, 3)).astype(float)
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "c"])


def apply_model(model, X):
    return model.transform(X) if hasattr(model, "transform") else model.mahalanobis(X)


def fit_and_apply(model, X):
    return apply_model(clone(model).fit(X), X)


@pytest.mark.parametrize(
    "model",
    [
        SphericalPCA(),
        SphericalPCA(score_type="sign", nan_policy="marginalize"),
        SphericalPCA(score_type="rank", whiten=True),
        PairwiseDifferencePCA(),
        PairwiseDifferencePCA(kind="lspdc"),
        SpatialCovariance(),
        SpatialCovariance(score_type="t", nan_policy="marginalize"),
        SpatialCovariance(score_type="regularized"),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore:.*Falling back")
def test_models_pass_scikit_learn_checks(model):
    results = estimator_checks.check_estimator(model, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 30


@pytest.mark.parametrize("model", MODELS[:2], ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_get_feature_names_out_error,
    ],
)
def test_output_feature_names_follow_scikit_learn(model, check):
    check(type(model).__name__, model)


def test_pca_works_in_a_pickled_grid_search_pipeline():
    X, y = load_wine(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(RobustScaler(), SphericalPCA(), LogisticRegression())
    search = GridSearchCV(
        pipeline.set_output(transform="pandas"),
        {"sphericalpca__n_components": [1, 0.8]},
    ).fit(X, y)
    assert search.best_score_ > 0.9
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


@pytest.mark.parametrize("model", MODELS[:2], ids=repr)
def test_signs_do_not_depend_on_row_order(model):
    rng = np.random.default_rng(0)
    for X in (VALUES, VALUES[:, :2], VALUES.T):  # two scaled columns have tied loadings
        first = clone(model).fit(X).components_
        for _ in range(10):
            assert_allclose(
                clone(model).fit(rng.permutation(X)).components_, first, 1e-6
            )


@parametrize_models
def test_every_container_gives_the_same_answer(model):
    read_only = VALUES.copy()
    read_only.flags.writeable = False
    expected = fit_and_apply(model, VALUES)
    for X in (
        VALUES.tolist(),
        VALUES.astype(np.uint8),
        VALUES.astype(np.float32),
        np.asfortranarray(VALUES),
        np.ma.masked_array(VALUES),
        read_only,
        FRAME.astype("Int64"),
        FRAME.astype("double[pyarrow]"),
        pl.from_pandas(FRAME),
        pa.Table.from_pandas(FRAME),
    ):
        assert_allclose(fit_and_apply(model, X), expected, rtol=1e-9)
    assert_array_equal(FRAME, VALUES)


@pytest.mark.parametrize(
    "model",
    [
        SphericalPCA(),
        PairwiseDifferencePCA(),
        SpatialCovariance(score_type="regularized"),
    ],
    ids=repr,
)
def test_series_and_boolean_input_equal_float_arrays(model):
    assert_allclose(
        fit_and_apply(model, FRAME["a"]), fit_and_apply(model, VALUES[:, :1])
    )
    assert_allclose(
        fit_and_apply(model, FRAME > 20), fit_and_apply(model, 1.0 * (VALUES > 20))
    )


@parametrize_models
@pytest.mark.parametrize(
    "frame", [FRAME, pd.DataFrame(VALUES)], ids=["text", "numbers"]
)
def test_columns_are_matched_by_name(model, frame):
    fitted = clone(model).fit(frame)
    assert_allclose(
        apply_model(fitted, frame.iloc[:, ::-1]), apply_model(fitted, frame)
    )
    with pytest.raises(ValueError, match=r"Unseen at fit time: \['z'\]"):
        apply_model(fitted, frame.rename(columns={frame.columns[0]: "z"}))


def test_scores_are_matched_by_name():
    pca = SphericalPCA().set_output(transform="pandas")
    scores = pca.fit_transform(FRAME)
    assert_allclose(pca.inverse_transform(scores.iloc[:, ::-1]), VALUES, atol=1e-10)


@parametrize_models
def test_missing_values_raise_or_are_omitted(model):
    incomplete = FRAME.astype("Float64")
    incomplete.loc[4, "b"] = pd.NA
    with pytest.raises(ValueError, match="column 'b' of X, first in row 4"):
        clone(model).fit(incomplete)

    actual = fit_and_apply(clone(model).set_params(nan_policy="omit"), incomplete)

    assert np.isnan(actual[4]).all()
    assert_allclose(np.delete(actual, 4, 0), fit_and_apply(model, FRAME.drop(4)))


@parametrize_models
@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"site": "north"}, "'site'"),
        ({"dose": "1,5"}, "'dose'.*decimal"),
    ],
)
def test_error_names_the_non_numeric_column(model, extra, message):
    with pytest.raises((TypeError, ValueError), match=message):
        clone(model).fit(FRAME.assign(**extra))
