"""Planning a study by simulation."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from spatialnp_py import location_power, location_sample_size, location_test, plot
from spatialnp_py.inference.power_screening import ApproximateTest

COVARIANCE = np.array([[4, 1.2], [1.2, 1]])
SHIFT = np.array([1.0, 0.2])


def compute_noncentral_f_power(n, design):
    distance = SHIFT @ np.linalg.solve(COVARIANCE, SHIFT)
    effect, df = (n / 2, 2 * n - 3) if design == "groups" else (n, n - 2)
    return stats.ncf.sf(stats.f.isf(0.05, 2, df), 2, df, effect * distance)


@pytest.mark.parametrize("design", ["groups", "paired"])
def test_identity_scores_agree_with_the_noncentral_f(design):
    options = {"design": design, "scatter": COVARIANCE, "score": "identity"}
    curve = location_power(SHIFT, [40, 10], **options)
    expected = compute_noncentral_f_power(np.array([40, 10]), design)
    assert (abs(curve.power - expected) < 3 * curve.standard_error).all()
    size = location_sample_size(SHIFT, power=0.9, **options)
    exact = np.argmax(compute_noncentral_f_power(np.arange(3, 200), design) >= 0.9) + 3
    assert abs(size.n - exact) <= 3 * size.n_standard_error + 1


def test_a_pilot_gives_the_power_of_its_population(rng):
    arm = np.arange(400) % 2
    rows = rng.multivariate_normal([0, 0], COVARIANCE, 400) + 30 * arm[:, None]
    pilot = pd.DataFrame(rows, columns=["a", "b"]).assign(arm=arm)
    actual = location_power(
        {"b": 0.2, "a": 1}, 50, population=pilot, pilot_groups="arm"
    )
    expected = location_power(SHIFT, 50, scatter=COVARIANCE)
    assert actual.power == pytest.approx(expected.power, abs=0.08)


@pytest.mark.parametrize(
    ("sizes", "spreads", "p", "score"),
    [((5, 15), (3, 1), 2, "rank"), ((8, 8), (1, 1), 12, "sign")],
)
def test_power_equals_that_of_a_direct_simulation(rng, sizes, spreads, p, score):
    shift = np.full(p, 2.2 * spreads[0] / (sizes[0] * p**0.5) ** 0.5)
    X, Y = (
        spread * rng.standard_normal((400, size, p))
        for size, spread in zip(sizes, spreads, strict=True)
    )
    expected = (location_test(X + shift, Y, score=score).pvalue <= 0.05).mean()
    options = {"allocation": sizes, "spreads": spreads, "score": score}
    actual = location_power(shift, sizes[0], n_simulations=1000, **options)
    assert actual.power == pytest.approx(expected, abs=0.08)


def test_power_is_unbiased_for_a_useless_approximation(rng, monkeypatch):
    monkeypatch.setattr(
        ApproximateTest,
        "compute_statistics",
        lambda self, X, observed: rng.chisquare(2, len(X)),
    )
    options = {"scatter": COVARIANCE, "score": "identity", "n_simulations": 8000}
    actual = location_power(SHIFT, 40, **options)
    expected = compute_noncentral_f_power(40, "groups")
    assert abs(actual.power - expected) < 3 * actual.standard_error < 0.035


def test_the_max_type_test_has_its_power():
    options = {"statistic": "max", "n_simulations": 16}
    assert location_power([5] + [0] * 24, 10, **options).power > 0.8


def test_a_certain_decision_gives_an_exact_power():
    assert location_power([9, 9], [2, 30], n_simulations=200).power.tolist() == [0, 1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("design", ["groups", "paired", "blocks"])
def test_studies_without_rows_do_not_reject(design):
    options = {"design": design, "dropout": 0.9, "n_simulations": 60}
    assert location_power([1, 1], 3, **options).power == 0


def test_limits_from_small_skewed_pilots_cover_the_power(rng):
    options = {"design": "one-sample", "n_simulations": 100}
    # The sign test of one column is binomial; the median of the errors is 1.
    positive_probability = stats.lognorm.sf(1 - 0.4, 1)
    expected = stats.binom.sf(32, 50, positive_probability)
    pilots = rng.lognormal(size=(20, 30, 1))
    plans = [location_power(0.4, 50, population=rows, **options) for rows in pilots]
    lower, upper = np.transpose([plan.power_interval for plan in plans])
    assert ((lower < expected) & (expected < upper)).sum() >= 17


def test_dropout_and_heavy_tails_reduce_power():
    options = {"design": "blocks", "score": "rank", "n_simulations": 300}
    full, with_dropout, heavy_tailed = (
        location_power([[0], [0.4], [0.8]], 30, **options, **overrides).power
        for overrides in ({}, {"dropout": 0.4}, {"population": "cauchy"})
    )
    assert full > max(with_dropout, heavy_tailed) + 0.15


def test_zero_shift_gives_the_nominal_level_with_unequal_groups():
    actual = location_power([0, 0], 15, allocation=[1, 3], spreads=[4, 1], score="rank")
    assert actual.power == pytest.approx(0.05, abs=0.02)


def test_the_curve_is_printed_and_drawn():
    curve = location_power(0.8, [10, 30], n_simulations=100)
    assert "standard_error" in str(curve)
    ax = plot.power_curve(curve, label="signs")
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), curve.to_frame().power)
    plt.close("all")


@pytest.mark.parametrize(
    ("shift", "options", "message"),
    [
        ([0, 0], {}, "shift is zero"),
        ([1e-5], {}, "Even 20,000 rows"),
        ([1, 1], {"population": "gaussian"}, "population must be one of"),
        ([1, 1], {"scatter": [1, 2, 3]}, "scatter has length 3"),
        ([[1], [2], [3]], {"design": "paired"}, "takes one shift"),
        ([1], {"allocation": 2}, r"each group's size, as in \[1, 2\]"),
        ([1, 0, 0], {"spreads": [1, 2, 1]}, "shift needs a row for each"),
    ],
)
def test_invalid_input_raises(shift, options, message):
    with pytest.raises(ValueError, match=message):
        location_sample_size(shift, **options)


@pytest.mark.parametrize("name", ["paired", "groups", "clusters", "null_value"])
def test_design_keywords_of_location_test_raise(name):
    with pytest.raises(TypeError, match=f"takes no {name}="):
        location_power([1, 1], 12, **{name: True})


def test_scalar_shift_is_broadcast_to_the_scatter():
    options = {"n": 12, "scatter": [1, 2, 3], "n_simulations": 100}
    assert (
        location_power(1, **options).power == location_power([1] * 3, **options).power
    )


def test_monte_carlo_error_is_accurate_with_dropout():
    options = {"design": "paired", "dropout": 0.4, "score": "identity"}
    runs = [
        location_power(1, 9, n_simulations=100, rng=k, **options) for k in range(15)
    ]
    spread = np.std([run.power for run in runs], ddof=1)
    assert spread < 1.5 * runs[0].standard_error


def test_labelled_shifts_scatters_and_spreads_are_matched_by_name():
    def simulate_power(shift, **options):
        return location_power(shift, 30, n_simulations=200, **options).power

    expected = simulate_power([2, 0], scatter=[4, 16])
    for container in (dict, pd.Series):
        assert (
            simulate_power(container({"b": 2, "a": 0}), scatter={"a": 16, "b": 4})
            == expected
        )
    centers = pd.DataFrame([[1, 0], [0, 0], [0, 0]], index=["u", "v", "w"])
    by_name = simulate_power(centers, spreads={"w": 1, "v": 1, "u": 4})
    assert by_name == simulate_power(centers, spreads=[4, 1, 1])
    assert simulate_power(1, scatter={"a": 16, "b": 4}) == simulate_power(
        [1, 1], scatter=[16, 4]
    )


def test_a_skewed_pilot_gives_the_power_of_its_population(rng):
    X, Y = rng.lognormal(size=(2, 1500, 60, 1))
    expected = (location_test(X + 0.5, Y).pvalue <= 0.05).mean()
    pilot = stats.lognorm.ppf((np.arange(1000) + 0.5) / 1000, 1)[:, None]
    actual = location_power([0.5], 60, population=pilot, n_simulations=1500)
    assert actual.power == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("score", ["sign", "rank", "identity"])
def test_a_skewed_pilot_is_centered_at_the_tested_location(rng, score):
    pilot = rng.gamma(3, size=(300, 2))
    options = {"design": "one-sample", "score": score, "n_simulations": 200}
    assert location_power([0, 0], 60, population=pilot, **options).power < 0.11


def test_limits_reflect_the_size_of_the_pilot(rng):
    options = {"score": "identity", "n_simulations": 1000}
    small, large = (
        location_sample_size([1], population=rng.normal(size=(m, 1)), **options)
        for m in (12, 2000)
    )
    for plan in (small, large):
        assert plan.n_interval[0] < plan.n < plan.n_interval[1]
        assert plan.power_interval[0] < plan.power < plan.power_interval[1]
    assert np.ptp(small.power_interval) > 2 * np.ptp(large.power_interval)
    assert f"n {small.n_interval[0]} to {small.n_interval[1]}" in str(small)
    pilot = rng.normal(size=(30, 1))
    curve = location_power([1], [20, 10], population=pilot, **options)
    assert curve.power_interval[0, 0] > curve.power_interval[1, 0]
    assert "lower" in str(curve)
    assert location_power([1], 10, **options).power_interval is None


@pytest.mark.parametrize("function", [location_power, location_sample_size])
def test_too_many_simulations_raise(function):
    arguments = ([1], 10) if function is location_power else ([1],)
    with pytest.raises(ValueError, match="n_simulations must be at most 100,000,000"):
        function(*arguments, n_simulations=10**10)
