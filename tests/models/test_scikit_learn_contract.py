"""Every public estimator gives the same result for pandas objects as for arrays."""

import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import exceptions
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    cross_val_score,
    permutation_test_score,
)
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import RobustScaler

import spatialnp_py as snp

pytestmark = pytest.mark.filterwarnings("ignore::spatialnp_py.CloseKurtosesWarning")

_rng = np.random.default_rng(0)
ROW_COUNT = 60
# The labels are shuffled, so that aligning by them differs from matching by position.
INDEX = pd.Index(_rng.permutation(ROW_COUNT) + 100, name="subject")
X = pd.DataFrame(_rng.standard_t(5, (ROW_COUNT, 3)), INDEX, ["x", "z", "w"])
Y = pd.DataFrame(_rng.standard_normal((ROW_COUNT, 2)), INDEX, ["u", "v"])
Y += 3 * X[["x"]].to_numpy()
LABELS = pd.Series(np.where(Y["u"] > 0, "high", "low"), INDEX)
GROUPS = np.arange(ROW_COUNT) % 4

_PUBLIC_OBJECTS = [getattr(snp, name) for name in snp.__all__]
ESTIMATORS = {
    item.__name__: item()
    for item in _PUBLIC_OBJECTS
    if isinstance(item, type) and issubclass(item, BaseEstimator)
}
FORMULA_MODEL = snp.SpatialRegression.from_formula("cbind(u, v) ~ x + z + w", X.join(Y))


def select_targets(model):
    return LABELS if is_classifier(model) else Y


def compute_score(model, X_test, y_test):
    """Return a number that depends on the fit, and on the pairing of `X_test` and y."""
    final = model[-1] if isinstance(model, Pipeline) else model
    if hasattr(final, "score"):
        return model.score(X_test, y_test)
    if hasattr(final, "score_samples"):
        return np.mean(model.score_samples(X_test))
    leading_scores = np.asarray(model.transform(X_test))[:, 0]
    return abs(np.corrcoef(leading_scores, np.asarray(y_test)[:, 0])[0, 1])


def run_clone(model, X, y):
    return compute_score(clone(model).fit(X, y), X, y)


def run_pipeline(model, X, y):
    scaler = RobustScaler()
    if isinstance(X, pd.DataFrame):
        scaler.set_output(transform="pandas")
    return run_clone(make_pipeline(scaler, model), X, y)


def run_grid_search(model, X, y):
    folds = KFold(2, shuffle=True, random_state=0)
    grid = {"nan_policy": ["raise", "omit"]}
    search = GridSearchCV(model, grid, scoring=compute_score, cv=folds).fit(X, y)
    return [*search.cv_results_["mean_test_score"], search.score(X, y)]


def run_cross_validation(model, X, y):
    folds = KFold(3, shuffle=True, random_state=0)
    return cross_val_score(model, X, y, scoring=compute_score, cv=folds)


def run_permutation_test(model, X, y, groups=None):
    score, permutation_scores, pvalue = permutation_test_score(
        model,
        X,
        y,
        groups=groups,
        scoring=compute_score,
        cv=2 if groups is None else GroupKFold(2),
        n_permutations=2,
    )
    return [score, *permutation_scores, pvalue]


def run_grouped_permutation_test(model, X, y):
    return run_permutation_test(model, X, y, GROUPS)


def test_introspection_finds_the_estimators():
    assert {"ICS", "SpatialCCA", "SpatialRegression", "SphericalPCA"} < set(ESTIMATORS)


@pytest.mark.parametrize("name", [*ESTIMATORS, "formula"])
@pytest.mark.parametrize(
    "run",
    [
        run_clone,
        run_pipeline,
        run_grid_search,
        run_cross_validation,
        run_permutation_test,
        run_grouped_permutation_test,
    ],
)
def test_pandas_and_arrays_give_the_same_result(name, run):
    array_model = ESTIMATORS.get(name, snp.SpatialRegression())
    y = select_targets(array_model)
    expected = run(array_model, X.to_numpy(), y.to_numpy())

    # The formula must ignore the other columns, which here include the responses.
    actual = (
        run(FORMULA_MODEL, X.join(Y), y)
        if name == "formula"
        else run(array_model, X, y)
    )

    assert np.isfinite(expected).all()
    assert_allclose(actual, expected, rtol=1e-6)


def test_permutation_test_detects_a_strong_effect():
    pvalue = permutation_test_score(
        snp.SpatialRegression(),
        X,
        Y,
        groups=GROUPS,
        cv=GroupKFold(2),
        n_permutations=19,
    )[2]
    assert pvalue == 0.05


@pytest.mark.parametrize(
    "name", [name for name in ESTIMATORS if "workers" in ESTIMATORS[name].get_params()]
)
def test_executor_is_shared_by_clones_and_dropped_by_pickle(name):
    y = select_targets(ESTIMATORS[name])
    with ThreadPoolExecutor(1) as executor:
        model = clone(ESTIMATORS[name]).set_params(workers=executor)
        assert clone(make_pipeline(model))[0].workers is executor
        fitted = clone(model).fit(X, y)
        restored = pickle.loads(pickle.dumps(fitted))
        assert fitted.workers is executor
        assert restored.workers is None
        assert compute_score(restored, X, y) == compute_score(fitted, X, y)


@pytest.mark.parametrize(
    "category", [exceptions.ConvergenceWarning, snp.ConvergenceWarning]
)
@pytest.mark.parametrize(
    "name", ["SpatialCovariance", "SphericalPCA", "SpatialRegression"]
)
def test_either_filter_matches_the_convergence_warning(name, category):
    model = clone(ESTIMATORS[name]).set_params(max_iter=1)
    with warnings.catch_warnings():
        warnings.simplefilter("error", category)
        with pytest.raises(category):
            model.fit(X, Y)


def test_plain_functions_warn_without_importing_scikit_learn(monkeypatch):
    monkeypatch.setenv("SPATIALNP_PY_COMPILE", "never")
    script = (
        "import sys, numpy, spatialnp_py;"
        "spatialnp_py.spatial_shape(numpy.random.rand(20, 2), max_iter=1);"
        "assert 'sklearn' not in sys.modules"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "ConvergenceWarning" in process.stderr
