"""Properties of `compat.icsnp` and `compat.ics` that parity cases do not cover."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from spatialnp_py.compat import ics, icsnp

X = np.random.default_rng(0).standard_t(5, (40, 3))
G = np.resize([3, 1, 2, 1], 40)
ORDER = np.random.default_rng(1).permutation(40)


def test_submodules_are_imported_lazily():
    code = (
        "import sys; from spatialnp_py import compat; "
        "assert 'spatialnp_py.compat.icsnp' not in sys.modules; compat.icsnp.hl_loc"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("scores", ["sign", "rank", "normal"])
@pytest.mark.parametrize("data", [X, X.round(), 1.0 * (X > -0.5)])
def test_marginal_tests_are_invariant_to_order_and_units(scores, data):
    def compute_statistics(Z, g, first):
        groups = icsnp.rank_ctest("Z ~ g", scores=scores, data={"Z": Z, "g": g})
        return groups.statistic, icsnp.ind_ctest(Z, first, scores=scores).statistic

    transformed = data[ORDER, ::-1] * [1e-6, 1, 1e6] + [0, 5, 0]
    assert compute_statistics(transformed, G[ORDER], 3) == pytest.approx(
        compute_statistics(data, G, 1)
    )


@pytest.mark.parametrize("scores", ["sign", "rank", "normal"])
@pytest.mark.parametrize("n", [30, 33])
def test_ind_ictest_is_invariant_to_mixing_within_blocks(scores, n):
    Z = np.random.default_rng(n).standard_t(5, (n, 4))
    mixed = Z @ np.kron(np.eye(2), [[2, 1], [0.3, -7]]) + 0.1
    before, after = (icsnp.ind_ictest(A, [1, 2], scores=scores) for A in (Z, mixed))
    assert after.statistic == pytest.approx(before.statistic, rel=1e-9)


def test_sign_test_of_binary_columns_approximates_pearson_test():
    B = np.random.default_rng(2).binomial(1, 0.3, (300, 2))
    pearson = stats.chi2_contingency(pd.crosstab(*B.T), correction=False).pvalue
    assert icsnp.ind_ctest(B, 1, scores="s").p_value == pytest.approx(pearson, abs=0.01)


@pytest.mark.parametrize("unit", [1, -1, 0.1, 1e7])
def test_normal_scores_centre_of_tied_values_is_equivariant(unit):
    x = np.array([2.0, 2, 2, 3, 3, 4, 4, 7])
    assert icsnp.vdw_loc(x * unit) == pytest.approx(3.19379832 * unit)
    assert icsnp.vdw_loc([unit] * 3) == unit


@pytest.mark.parametrize("n", [40, 1500])
def test_integer_weights_equal_repeated_rows(n):
    rng = np.random.default_rng(n)
    Z = rng.standard_t(4, (n, 2)).round(1)
    weights = rng.integers(0, 3, n)
    copies = icsnp.duembgen_shape(Z.repeat(weights, axis=0), eps=1e-9)
    weighted = icsnp.duembgen_shape_wt(Z, weights * 1e-200, eps=1e-9)
    np.testing.assert_allclose(weighted, copies, atol=1e-7)


def test_tables_are_read_by_position():
    table = pd.DataFrame(X, columns=list("abc"))
    relabelled = table.iloc[20:].set_axis(list("cab"), axis=1)
    mu = pd.Series([0.1, 0.2, 0.3], list("bca"))
    actual = icsnp.HotellingsT2(table.iloc[:20], relabelled, mu)
    assert actual.statistic == icsnp.HotellingsT2(X[:20], X[20:], mu.tolist()).statistic


def test_first_level_is_the_first_sample():
    g = pd.Categorical(np.where(G == 1, "z", "a"), ["z", "a"])
    actual = icsnp.HotellingsT2("X ~ g", mu=[1, 0, 0], data={"X": X, "g": g})
    expected = icsnp.HotellingsT2(X[G == 1], X[G != 1], [1, 0, 0])
    assert actual.statistic == pytest.approx(expected.statistic)
    assert actual.data_name == "X by g"


@pytest.mark.parametrize("fit", [ics.ICS, ics.ics, ics.ics2])
def test_coordinates_round_trip_through_pickle(fit):
    assert str(pickle.loads(pickle.dumps(fit(X)))) == str(fit(X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("icsnp.HotellingsT2('X ~ G')", "data="),
        ("icsnp.HotellingsT2('X ~ G', data=dict(X=X, G=G))", "3 groups"),
        ("icsnp.HotellingsT2(X, X[:, :2])", "columns"),
        ("icsnp.HotellingsT2(X[:3])", "at least 4"),
        (
            "icsnp.rank_ctest('X ~ G', mu=[1, 0, 0], data=dict(X=X, G=G))",
            "mu must be None or zero",
        ),
        ("icsnp.rank_ctest('X ~ G', data=dict(X=X, G=['a'] * 40))", "one level"),
        ("icsnp.rank_ctest(X[:, [0, 0]])", "collinear"),
        ("icsnp.rank_ictest(X, index=1)", "components"),
        ("icsnp.ind_ctest(X, 0)", "1-based"),
        ("icsnp.ind_ctest(X, [1, 2], 2)", "different columns"),
        ("icsnp.ind_ctest(X, [1, 2, 3])", "at least one"),
        ("icsnp.HP_loc_test(X, angles='interdirections')", "tyler"),
        ("icsnp.symm_huber_wt(X, -np.ones(40))", "negative"),
        ("icsnp.hl_loc(X)", "vector"),
        ("icsnp.tyler_shape(X[:, 0])", "one column"),
        ("ics.ICS(X[:, [0, 1, 1]])", "collinear"),
        ("ics.ics2(X, ics.cov)", "location"),
        ("ics.mvnorm_kur_test(X, 's')", "method"),
    ],
)
def test_invalid_input_raises_descriptive_error(call, message):
    with pytest.raises(ValueError, match=message):
        eval(call)


@pytest.mark.parametrize("function", [ics.ICS, ics.ics, ics.ics2])
def test_coordinates_support_plot_and_screeplot(rng, function):
    import matplotlib.pyplot as plt

    result = function(rng.exponential(size=(60, 7)))
    kurtoses = result.gen_kurtosis if function is ics.ICS else result.gKurt
    bars = result.screeplot(index=[1, 7]).patches
    assert [bar.get_height() for bar in bars] == kurtoses[[0, 6]].tolist()
    for options, components in [({}, "123567"), ({"index": [2, 4]}, "24")]:
        names = [ax.get_xlabel() for ax in result.plot(**options).axes]
        assert [*filter(None, names)] == [f"IC.{k}" for k in components]
    plt.close("all")
