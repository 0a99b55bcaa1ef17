"""Which p-value a default call gives, where the chi-squared one fails."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from spatialnp_py import independence_test, location_test, sphericity_test

LARGE_PERMUTATION_METHOD = stats.PermutationMethod(40_000, rng=0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_ordinary_data_keep_the_chi_squared_pvalue(rng):
    X, Y = rng.standard_t(3, (2, 100, 3))
    for result in (
        location_test(X),
        location_test(X, Y, equal_scatter=True),
        independence_test(X, Y),
    ):
        assert result.pvalue == pytest.approx(
            stats.chi2.sf(result.statistic, result.df)
        )


def test_sign_test_is_exact_where_chi_squared_is_liberal():
    result = location_test([1] * 15 + [-2] * 6 + [0] * 3)
    assert result.pvalue == pytest.approx(stats.binomtest(15, 21).pvalue)
    assert result.method == "exact binomial distribution"


def test_two_dichotomies_get_fishers_test():
    x = np.repeat([0, 1], 50)
    y = np.repeat([0, 1, 0, 1], [30, 20, 20, 30])
    expected = pytest.approx(stats.fisher_exact([[30, 20], [20, 30]]).pvalue)
    assert independence_test(x, y).pvalue == expected
    assert location_test(y, groups=x, equal_scatter=True).pvalue == expected


def test_a_group_of_one_is_compared_with_every_row(rng):
    x = np.append(9, rng.standard_normal(99))
    result = location_test(x[:1], x[1:], score="rank", equal_scatter=True)
    assert result.pvalue == pytest.approx(2 / 100)


def test_shift_is_detected_with_few_residual_degrees_of_freedom(rng):
    X = rng.standard_normal((16, 11)) + 3
    assert location_test(X, score="rank", method="asymptotic").pvalue > 0.1
    assert location_test(X, score="rank").pvalue < 0.001


@pytest.mark.parametrize("score", ["sign", "rank"])
@pytest.mark.parametrize("p", [26, 300])
def test_beta_approximation_agrees_with_resampling(rng, score, p):
    shape = (2, 120, 36)  # enough samples that one has a p-value near 5%
    X, Y = rng.standard_t(3, (*shape, p)) + rng.standard_normal((*shape, 1))
    blocks, groups = np.divmod(np.arange(36), 3)
    for test, data, options in [
        (location_test, [X], {}),
        (location_test, [X], {"groups": groups, "equal_scatter": True}),
        (
            location_test,
            [X],
            {"groups": groups, "blocks": blocks, "equal_scatter": True},
        ),
        (independence_test, [X, Y], {}),
    ]:
        options["standardize"] = "diagonal"  # "auto" would add a second test
        result = test(*data, score=score, **options)
        nearest = abs(result.pvalue - 0.05).argmin()
        one = (stack[nearest] for stack in data)
        expected = test(
            *one, score=score, method=LARGE_PERMUTATION_METHOD, **options
        ).pvalue
        assert result.method.startswith("beta approximation")
        assert result.pvalue[nearest] == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("score", ["sign", "rank"])
def test_a_very_wide_table_is_tested_exactly(rng, score):
    X = rng.standard_t(3, (10, 2663))
    one = location_test(X + 1, score=score)
    two = location_test(X[:5] + 1, X[5:], score=score)
    assert (one.pvalue, one.method) == (2 / 1024, "all 1,024 sign flips")
    assert two.pvalue == 2 / 252
    assert two.method == "all 252 permutations of the studentized statistic"
    assert "wide data" in one.title
    assert one.df is None


def test_classical_tests_raise_on_wide_data(rng):
    X = rng.standard_normal((10, 12))
    with pytest.raises(ValueError, match='score="sign" takes wide data'):
        location_test(X, score="identity")
    with pytest.raises(ValueError, match='score="sign" takes wide data'):
        independence_test(X[:, :5], X[:, 5:10], score="identity")


@pytest.mark.parametrize("score", ["sign", "symmsign", "rank"])
def test_dependence_on_a_wide_block_is_detected(rng, score):
    y = rng.integers(5, size=25)
    X = y[:, None] + rng.standard_t(3, (25, 100))
    assert independence_test(X, y, score=score).pvalue < 0.002


def test_default_resampling_is_reproducible(rng):
    X = rng.standard_normal((100, 3))
    groups = np.arange(100) < 3
    first = location_test(X, groups=groups)
    second = location_test(X, groups=groups)
    assert first.method.startswith("up to 2,499 random permutations")
    assert first.pvalue == second.pvalue


@pytest.mark.parametrize("radii", ["t3", "two scales"])
def test_wide_sphericity_allows_for_the_estimated_centre(rng, radii):
    scales = {
        "t3": rng.chisquare(3, (300, 10, 1)) ** -0.5,
        "two scales": rng.choice([1, 10], p=[0.2, 0.8], size=(300, 10, 1)),
    }
    X = rng.standard_normal((300, 10, 1000)) * scales[radii]
    assert (
        sphericity_test(X, score="sign", method="asymptotic").pvalue < 0.05
    ).mean() > 0.25
    assert (sphericity_test(X, score="sign").pvalue < 0.05).mean() < 0.09


def simulate_data_without_inner_fit(rng):
    X = rng.standard_normal((40, 2))
    X[:32, 1] = 0
    return X


@pytest.mark.parametrize(
    "test",
    [
        location_test,
        lambda X, **options: location_test(X, groups=np.arange(40) % 2, **options),
        lambda X, **options: independence_test(X, np.cos(X[..., :1]), **options),
    ],
)
def test_inner_standardization_falls_back_to_diagonal(rng, test):
    X = simulate_data_without_inner_fit(rng)
    ordinary = rng.standard_normal((40, 2))
    with pytest.warns(UserWarning, match="No solution exists.*of X"):
        result = test(X)
    assert result.to_dict() == test(X, standardize="diagonal").to_dict()

    with pytest.warns(UserWarning, match="1 of the 2 samples"):
        both = test(np.array([ordinary, X]))
    assert both.pvalue == pytest.approx([test(ordinary).pvalue, result.pvalue])


def test_result_copies_its_data_and_can_be_pickled(rng):
    X = rng.standard_normal((60, 2))
    groups = np.arange(60) % 3
    result = location_test(X, groups=groups)
    estimate = result.estimate(pair=(0, 1))
    table = result.posthoc()
    X[:] = 0
    groups[:] = 0
    restored = pickle.loads(pickle.dumps(result))
    assert np.array_equal(restored.estimate(pair=(0, 1)).location, estimate.location)
    assert restored.posthoc().equals(table)
    with pytest.raises(ValueError, match="follows a location_test"):
        location_test(rng.standard_normal((3, 20, 2))).estimate()


def test_default_sphericity_test_imports_no_slow_dependency():
    script = (
        "import os; del os.environ['SPATIALNP_PY_COMPILE']\n"
        "import sys, numpy as np, spatialnp_py as sp\n"
        "for p in (3, 300): sp.sphericity_test(np.random.standard_cauchy((30, p)))\n"
        "print({'numba', 'sklearn', 'statsmodels', 'scipy.stats'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"set()"


def test_a_conservative_chi_squared_test_is_not_kept(rng):
    X = rng.standard_normal((1000, 20, 5))
    assert (location_test(X, method="asymptotic").pvalue < 0.05).mean() < 0.035
    assert 0.035 < (location_test(X).pvalue < 0.05).mean() < 0.07


def test_enumeration_is_used_up_to_the_default_resample_count(rng):
    assert location_test(rng.standard_normal((13, 3))).method == "all 8,192 sign flips"


def test_zero_differences_are_not_flipped_in_any_row_order():
    D = np.array(
        [[0, 0]] * 4 + [[4, 0], [1, 4], [0, 3], [0, 4], [0, 5], [0, 0], [2, 0], [0, 0]]
    )
    forward, backward = (location_test(rows, score="rank") for rows in (D, D[::-1]))
    assert forward.method == backward.method == "all 64 sign flips"
    assert forward.pvalue == backward.pvalue == 2 / 64
