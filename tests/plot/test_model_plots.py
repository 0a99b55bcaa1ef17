import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler

from spatialnp_py import (
    ICS,
    SpatialDiscriminantAnalysis,
    SpatialOutlierDetector,
    SpatialRegression,
    plot,
)

IRIS = load_iris(as_frame=True)


@pytest.mark.filterwarnings("ignore::spatialnp_py.CloseKurtosesWarning")
def test_first_and_last_coordinates_are_shown_by_group():
    model = ICS().fit(IRIS.data)
    ax = plot.invariant_coordinates(
        model, IRIS.data, groups=IRIS.target, ax=Figure().subplots()
    )
    actual = np.vstack([points.get_offsets() for points in ax.collections])
    assert len(ax.collections) == 3
    assert_allclose(actual, model.transform(IRIS.data)[:, [0, 3]])
    assert ax.get_ylabel() == f"IC4 (kurtosis {model.kurtosis_[3]:.3g})"


def test_single_variate_is_plotted_against_the_rows():
    X = IRIS.data[50:]
    model = SpatialDiscriminantAnalysis().fit(X, IRIS.target[50:])
    ax = plot.scores(model, X, ax=Figure().subplots())
    expected = np.column_stack([np.arange(100), model.transform(X)])
    assert_allclose(ax.collections[0].get_offsets(), expected)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Row", "Canonical variate 1")


def test_outlier_map_of_a_pipeline_keeps_the_row_labels():
    X = IRIS.data[50:100].copy()
    X.loc[57] *= 5
    screen = make_pipeline(RobustScaler(), SpatialOutlierDetector()).fit(X)
    ax = plot.outlier_map(screen, X, ax=Figure().subplots())
    assert ax.texts[0].get_text() == "57"


@pytest.mark.parametrize("labelled", [True, False])
def test_the_largest_residual_keeps_its_label_after_rows_are_dropped(labelled):
    X, y = np.random.default_rng(0).standard_normal((2, 40, 2))
    X[2, 0] = np.nan
    y[9, 1] = 30
    if labelled:
        y = pd.DataFrame(y, index=range(100, 140), columns=["y0", "y1"])
    model = SpatialRegression(nan_policy="omit").fit(X, y)
    ax = plot.residuals(model, "y1", ax=Figure().subplots())

    assert ax.texts[0].get_text() == ("109" if labelled else "9")
    assert_allclose(ax.collections[0].get_offsets()[:, 1], model.residuals_[:, 1])
    with pytest.raises(ValueError, match="'y0', 'y1'"):
        plot.residuals(model, 2)
