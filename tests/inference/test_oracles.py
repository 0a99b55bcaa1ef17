"""One column against SciPy, and the classical scores against statsmodels."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.multivariate.cancorr import CanCorr
from statsmodels.multivariate.manova import MANOVA
from statsmodels.stats import multivariate

from spatialnp_py import independence_test, location_test


@pytest.fixture(params=["untied", "tied"])
def columns(request):
    x, y = np.random.default_rng(0).standard_t(3, size=(2, 60)) + 0.3
    y = y + 0.3 * x
    return (x, y) if request.param == "untied" else (x.round(), y.round())


def test_one_column_of_signs_is_the_sign_test(columns):
    x = columns[0]
    positive = (x > 0).sum()
    negative = (x < 0).sum()
    expected = stats.chisquare([positive, negative])
    result = location_test(x, method="asymptotic")
    assert result.statistic == pytest.approx(expected.statistic)
    assert result.pvalue == pytest.approx(expected.pvalue)


def test_one_column_of_signed_ranks_is_wilcoxons_test(columns):
    x = columns[0][columns[0] != 0]
    # A row's rank among the rows and their mirror images counts itself as a half.
    ranks = np.sign(x) * (stats.rankdata(abs(x)) - 0.5)
    result = location_test(x, score="rank")
    assert result.statistic == pytest.approx(ranks.sum() ** 2 / (ranks @ ranks))
    z = stats.wilcoxon(x, method="asymptotic").zstatistic
    assert result.statistic == pytest.approx(z**2, rel=0.02)


def test_one_column_of_ranks_is_kruskal_wallis(columns):
    x = columns[0]
    groups = np.arange(60) % 7 % 3
    expected = stats.kruskal(*(x[groups == g] for g in range(3))).statistic
    result = location_test(x, groups=groups, score="rank")
    assert result.statistic * 59 / 60 == pytest.approx(expected)


def test_one_column_of_signs_in_groups_is_moods_test():
    x = np.random.default_rng(1).standard_normal(60)
    groups = np.arange(60) % 3
    expected = stats.median_test(*(x[groups == g] for g in range(3))).statistic
    assert location_test(x, groups=groups).statistic == pytest.approx(expected)


def test_one_column_of_ranks_in_blocks_is_friedmans_test(columns):
    blocks, groups = np.divmod(np.arange(60), 4)
    expected = stats.friedmanchisquare(*columns[0].reshape(15, 4).T)
    result = location_test(
        columns[0], groups=groups, blocks=blocks, score="rank", method="asymptotic"
    )
    assert result.statistic == pytest.approx(expected.statistic)
    assert result.pvalue == pytest.approx(expected.pvalue)


def test_two_columns_of_ranks_give_spearmans_correlation(columns):
    rho = stats.spearmanr(*columns).statistic
    result = independence_test(*columns, score="rank")
    assert result.statistic == pytest.approx(60 * (rho * (1 - 1 / 60**2)) ** 2)


def test_two_columns_of_symmetrized_signs_give_kendalls_test():
    x, y = np.random.default_rng(2).standard_normal((2, 60))
    expected = stats.kendalltau(x, x + 4 * y, method="asymptotic").pvalue
    result = independence_test(x, x + 4 * y, score="symmsign")
    assert result.pvalue == pytest.approx(expected)


@pytest.fixture
def table():
    return np.random.default_rng(3).standard_normal((36, 5)) + 0.2


def test_hotellings_tests(table):
    X = table[:20]
    Y = table[20:]
    for actual, expected in [
        (location_test(X, score="identity"), multivariate.test_mvmean(X)),
        (location_test(X, Y, score="identity"), multivariate.test_mvmean_2indep(X, Y)),
    ]:
        assert actual.statistic == pytest.approx(expected.t2)
        assert actual.pvalue == pytest.approx(expected.pvalue)


@pytest.mark.parametrize("blocked", [False, True])
def test_manova(table, blocked):
    frame = pd.DataFrame(table[:, :3], columns=[*"xyz"])
    frame["block"], frame["group"] = np.divmod(np.arange(36), 4)
    model = MANOVA.from_formula("x + y + z ~ C(group)" + " + C(block)" * blocked, frame)
    expected = model.mv_test()["C(group)"]["stat"].loc["Pillai's trace"]
    blocks = frame.pop("block")
    result = location_test(
        frame, groups="group", blocks=blocks if blocked else None, score="identity"
    )
    assert result.statistic == pytest.approx(expected["Value"])
    assert result.pvalue == pytest.approx(expected["Pr > F"])


def test_wilks_test(table):
    X = table[:, :2]
    Y = table[:, 2:]
    expected = CanCorr(X, Y).corr_test().stats_mv.loc["Wilks' lambda"]
    result = independence_test(X, Y, score="identity")
    assert result.statistic == pytest.approx(expected["Value"])
    assert result.pvalue == pytest.approx(expected["Pr > F"])
