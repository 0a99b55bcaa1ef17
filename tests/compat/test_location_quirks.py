"""Arguments that R's sr.loc.test accepts without using them. The values are R's."""

import math

import pytest

from spatialnp_py import compat


def test_single_group_gives_one_sample_test(iris):
    X = iris.iloc[:50, :4] - 4
    result = compat.sr_loc_test(X, g=["a"] * 50, nullvalue=[1, 0, -2, -4])
    assert result.statistic == pytest.approx(43.818, abs=1e-3)
    assert result.method.startswith("One sample")


@pytest.mark.parametrize(
    "ignored",
    [{"nullvalue": [1, 2, 3, 4]}, {"steps": 1}, {"init": 0}, {"maxiter": math.inf}],
)
def test_unused_arguments_do_not_change_three_group_statistic(iris, ignored):
    result = compat.sr_loc_test(iris.iloc[:, :4], g=iris.species, **ignored)
    assert result.statistic == pytest.approx(173.28, abs=1e-2)
