import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.path import Path

from spatialnp_py import location_estimate, plot, spatial_ranks


@pytest.fixture(autouse=True)
def use_headless_backend():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture
def frame():
    X = np.random.default_rng(0).standard_t(3, (80, 3)) @ np.triu(np.ones((3, 3)))
    frame = pd.DataFrame(X, columns=["a", "$b$", "c"])
    return frame.assign(arm=np.repeat(["_u", "v"], 40), note="text")


def test_confidence_region_is_projection_of_ellipsoid(frame):
    estimate = location_estimate(frame.iloc[:, :3])
    ax = plot.confidence_region(estimate, frame.iloc[:, :3], variables=("c", 1))

    outline = ax.lines[0].get_xydata()
    limits = estimate.intervals("scheffe").iloc[[2, 1]]
    np.testing.assert_allclose(outline.min(axis=0), limits.lower, atol=1e-3)
    np.testing.assert_allclose(outline.max(axis=0), limits.upper, atol=1e-3)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", r"\$b\$")


def test_ellipses_draws_one_confidence_region_per_group(frame):
    ax = plot.ellipses(frame, groups="arm", variables=("c", "a"), score="rank")

    estimate = location_estimate(frame[40:][["c", "a"]], score="rank")
    offsets = ax.lines[2].get_xydata() - estimate.location.to_numpy()
    distances = (offsets @ np.linalg.inv(estimate.covariance) * offsets).sum(axis=1)
    np.testing.assert_allclose(distances, estimate.critical_value)
    assert [text.get_text() for text in ax.get_legend().texts] == ["_u", "v"]


def test_shape_ellipse_contains_requested_fraction_of_rows(frame):
    X = frame[["a", "c"]].to_numpy()
    outline = plot.ellipses(X, kind="shape", level=0.5).lines[0].get_xydata()
    assert Path(outline).contains_points(X).sum() == 40


def test_circle_shows_the_scores_and_their_group_means(frame):
    ax = plot.score_circle(frame, groups="arm", variables=("a", "c"), score="rank")

    ranks = np.asarray(spatial_ranks(frame[["a", "c"]]))
    points, _, arrow, _ = ax.collections
    np.testing.assert_allclose(points.get_offsets(), ranks[:40])
    np.testing.assert_allclose(np.r_[arrow.U, arrow.V], ranks[:40].mean(axis=0))


def test_signs_point_away_from_the_given_centre(frame):
    X = frame[["a", "c"]].to_numpy()
    ax = plot.score_circle(X, center=[1, 2], standardize="outer")
    expected = (X - [1, 2]) / np.linalg.norm(X - [1, 2], axis=1, keepdims=True)
    np.testing.assert_allclose(ax.collections[0].get_offsets(), expected)


@pytest.mark.parametrize("variables", [(0, 0), (0, 3), ("a", "d"), "a", (0, 1, 2)])
def test_invalid_variables_raise_before_figure_is_created(frame, variables):
    with pytest.raises(ValueError, match="two different columns"):
        plot.ellipses(frame.iloc[:, :3], variables=variables)
    assert not plt.get_fignums()


def test_error_names_group_with_too_few_rows(frame):
    with pytest.raises(ValueError, match=r"In group 'v': .* needs at least 3"):
        plot.ellipses(frame[:42], groups="arm", variables=("a", "c"))
