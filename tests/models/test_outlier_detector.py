import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from spatialnp_py import ICS, SpatialCovariance, SpatialOutlierDetector, SphericalPCA

X = np.random.default_rng(0).standard_t(5, (120, 5))
X[7, 2] = 40
FRAME = pd.DataFrame(X, range(200, 80, -1), list("abcde"))


@pytest.mark.parametrize("nan_policy", ["raise", "marginalize"])
def test_detector_passes_scikit_learn_checks(nan_policy):
    results = check_estimator(
        SpatialOutlierDetector(nan_policy=nan_policy), on_skip=None
    )
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("model", [None, SphericalPCA(2), ICS(2)], ids=repr)
@pytest.mark.parametrize(
    "options", [{}, {"quantile": 0.9, "cutoff": "normal"}], ids=str
)
def test_predictions_equal_the_diagnostics_of_the_model(model, options):
    detector = SpatialOutlierDetector(model, **options).fit(FRAME)
    fitted = SpatialCovariance().fit(X) if model is None else detector.estimator_
    expected = fitted.outlier_diagnostics(X, **options).is_outlier
    assert_array_equal(detector.predict(FRAME.iloc[:, ::-1]), np.where(expected, -1, 1))
    assert detector.outlier_diagnostics(FRAME).score_distance.index.equals(FRAME.index)
    assert detector.score_samples(FRAME).argmin() == 7
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize("p", [5, 300])
def test_pipeline_with_a_scaler_gives_the_same_scores(p):
    rows = np.random.default_rng(1).standard_normal((40, p))
    rows[3] *= 4
    pipeline = make_pipeline(StandardScaler(), SpatialOutlierDetector())
    assert pipeline.fit_predict(pd.DataFrame(rows))[3] == -1
    expected = SpatialOutlierDetector().fit(rows).decision_function(rows)
    assert_allclose(pipeline.decision_function(pd.DataFrame(rows)), expected, atol=1e-7)


def test_incomplete_rows_follow_nan_policy():
    rows = X.copy()
    rows[[7, 8], 0] = np.nan
    rows[9] = np.nan
    omitting = SpatialOutlierDetector(nan_policy="omit")
    marginalizing = SpatialOutlierDetector(nan_policy="marginalize")
    assert omitting.fit_predict(rows)[7:10].tolist() == [0, 0, 0]
    assert marginalizing.fit_predict(rows)[7:10].tolist() == [-1, 1, 0]
    with pytest.raises(ValueError, match=r"SpatialOutlierDetector\(nan_policy"):
        SpatialOutlierDetector().fit(rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": PCA()}, "estimator must be"),
        ({"estimator": ICS(), "nan_policy": "marginalize"}, "ICS needs complete rows"),
        ({"cutoff": "chi2"}, "cutoff must be"),
        ({"quantile": 97.5}, "quantile must be"),
    ],
)
def test_invalid_options_raise_in_fit(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        SpatialOutlierDetector(**options).fit(X)
