import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

from spatialnp_py import SpatialOutlierDetector, SphericalPCA, plot, simulate

X = pd.DataFrame(simulate.normal(40, 3, rng=0), columns=["a", "$b_^$", "c"])
X.index += 100
X.loc[107, "c"] = 30
MODEL = SphericalPCA(2).fit(X)


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), dpi=30)  # drawing parses every label


def get_text_labels(ax):
    return [text for text in ax.texts if text.get_text()]


def test_scores_draws_each_group_and_unlabelled_rows(ax):
    groups = np.resize(np.array(["_u", "$^$", None], dtype=object), 40)
    assert plot.scores(MODEL, X, groups=groups, components=(1, 0), ax=ax) is ax
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == [r"\$^\$", "_u", "missing"]
    assert_allclose(ax.collections[1].get_offsets(), MODEL.transform(X)[::3, ::-1])
    assert ax.get_xlabel().startswith("PC2")


def test_scree_draws_a_line_for_each_model(ax):
    classical = PCA().fit(X)
    plot.scree([MODEL, classical], raw=True, ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), MODEL.raw_variance_ratio_)
    assert_allclose(ax.lines[1].get_ydata(), classical.explained_variance_ratio_)


def test_biplot_arrows_are_parallel_to_loadings(ax):
    plot.biplot(MODEL, X, n_arrows=2, ax=ax)
    for text in get_text_labels(ax):
        column = X.columns.get_loc(text.get_text().replace("\\", ""))
        assert simulate.axis_angle(text.xy, MODEL.components_[:, column]) < 1e-6
    assert len(get_text_labels(ax)) == 2


def test_biplot_omits_incomplete_rows_and_keeps_arrows(ax):
    incomplete = X.assign(a=X.a.mask(X.index % 4 == 0), arm=np.repeat(["u", "v"], 20))
    model = SphericalPCA(2, nan_policy="omit").fit(incomplete.drop(columns="arm"))
    plot.biplot(model, incomplete, groups="arm", ax=ax)
    first, second, arrows = ax.collections
    assert len(first.get_offsets()) == len(second.get_offsets()) == 15
    assert np.hypot(arrows.U, arrows.V).min() > 0


def test_groups_are_matched_by_label(ax):
    plot.scores(MODEL, X, groups=(X.a > 0)[::-1], ax=ax)
    assert_allclose(ax.collections[1].get_offsets(), MODEL.transform(X[X.a > 0]))


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_legend_is_outside_axes_and_inside_figure(layout):
    ax = Figure(layout=layout).subplots()
    plot.scores(MODEL, X, groups=[f"treatment {k % 9}" for k in range(40)], ax=ax)
    ax.figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert ax.bbox.x1 < box.x0 < box.x1 < ax.figure.bbox.x1


def test_biplot_labels_do_not_overlap(ax):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(50, 1)) + 0.2 * rng.normal(size=(50, 10))
    frame = pd.DataFrame(rows).add_prefix("variable ")
    plot.biplot(SphericalPCA(2).fit(frame), frame, ax=ax)
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in get_text_labels(ax)]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 10


def test_outlier_map_labels_most_extreme_row_and_draws_cutoffs(ax):
    plot.outlier_map(MODEL, X, n_labels=1, ax=ax)
    diagnostics = MODEL.outlier_diagnostics(X)
    assert [text.get_text() for text in ax.texts] == ["107"]
    assert ax.lines[0].get_xdata()[0] == diagnostics.score_cutoff
    assert ax.lines[1].get_ydata()[0] == diagnostics.orthogonal_cutoff


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"components": (1, 2)}, "counting from zero"),
        ({"groups": [1, 2]}, "groups has 2"),
        ({"groups": (X["a"] > 0).rename({100: 0})}, "cannot be aligned"),
    ],
)
def test_scores_raises_for_invalid_options(options, message):
    with pytest.raises(ValueError, match=message):
        plot.scores(MODEL, X, **options)


@pytest.mark.parametrize(("value", "expected_scale"), [(6, "linear"), (600, "symlog")])
def test_outlier_map_compresses_only_extreme_distances(value, expected_scale):
    rows = np.random.default_rng(0).standard_normal((100, 3))
    rows[7, 1] = value
    detector = SpatialOutlierDetector(quantile=0.99).fit(rows)
    ax = plot.outlier_map(detector, rows)
    assert ax.get_yscale() == expected_scale
    assert ax.lines[0].get_ydata()[0] == detector.outlier_diagnostics(rows).score_cutoff
