"""Weighted, counted and lagged sums over pairs, against their definitions."""

import numpy as np
import pytest

from spatialnp_py._input.options import SolverOptions
from spatialnp_py._numerics import pair_sums, pairing
from spatialnp_py._numerics.kernels import jit
from spatialnp_py._numerics.pair_sums import (
    compute_rank_scatter_influence,
    compute_ranks_by_group,
    compute_weighted_ranks,
    iterate_row_sign_scatters,
    sum_pairwise_sign_jacobians,
)
from spatialnp_py._numerics.pairing import select_pairs
from spatialnp_py._numerics.rows import normalize_rows


@pytest.fixture(autouse=True, params=["always", "never"])
def compile_mode(request, monkeypatch):
    monkeypatch.setattr(jit, "mode", request.param)
    monkeypatch.setattr(pair_sums, "SHORTCUT_ROWS", 200)
    monkeypatch.setattr(pairing, "SHORTCUT_ROWS", 200)


def build_band_mask(rows, options):
    """Return the mask of visited pairs, and the number of pairs batch represents."""
    n = len(rows)
    lags = options.n_lags
    if lags is None:
        return np.ones((n, n)), 1.0
    position = np.argsort(select_pairs(rows, options).order)
    differences = np.abs(position - position[:, None])
    return np.minimum(differences, n - differences) <= lags, (n - 1) / (2 * lags)


def compute_expected_ranks(rows, weights, paired=1.0):
    signs = normalize_rows(rows[..., :, None, :] - rows[..., None, :, :])
    return weights.T @ (signs * np.asarray(paired)[..., None]) / len(weights)


@pytest.mark.parametrize(
    "shape", [(7, 1), (70, 3), (300, 20, 2), (2, 130, 4), (300, 1), (2, 300, 2)]
)
@pytest.mark.parametrize("tied", [False, True])
def test_weighted_and_group_ranks_match_definition(rng, shape, tied):
    rows = rng.standard_t(3, shape).round(0 if tied else 15)
    weights = rng.standard_normal((shape[-2], 2))
    codes = np.arange(shape[-2]) % 3
    expected = compute_expected_ranks(rows, np.c_[weights, np.eye(3)[codes]])
    actual = (
        compute_weighted_ranks(rows, weights, SolverOptions()),
        compute_ranks_by_group(rows, codes, SolverOptions()),
    )
    np.testing.assert_allclose(np.concatenate(actual, axis=-2), expected, atol=1e-13)


@pytest.mark.parametrize("unit", [1e-250, 1e-20, 1e20, 1e250])
def test_group_ranks_are_scale_invariant(rng, unit):
    rows = rng.standard_normal((40, 3))
    codes = np.arange(40) % 2
    rows[1] = rows[0]
    expected = compute_ranks_by_group(rows, codes, SolverOptions())
    np.testing.assert_allclose(
        compute_ranks_by_group(rows * unit, codes, SolverOptions()),
        expected,
        atol=1e-14,
    )


@pytest.mark.parametrize(("n", "lags"), [(21, 3), (150, 70), (700, 90)])
def test_lagged_ranks_sum_over_a_cyclic_band(rng, n, lags):
    rows = rng.standard_normal((n, 3))
    codes = np.arange(n) % 2
    options = SolverOptions(n_lags=lags)
    paired = np.multiply(*build_band_mask(rows, options))
    np.testing.assert_allclose(
        compute_ranks_by_group(rows, codes, options),
        compute_expected_ranks(rows, np.eye(2)[codes], paired),
        atol=1e-13,
    )


@pytest.mark.parametrize("decimals", [0, 15])
def test_lagged_group_ranks_are_equivariant_to_row_and_column_order(rng, decimals):
    rows = rng.standard_t(3, (400, 3)).round(decimals)
    codes = np.arange(400) % 3
    order = rng.permutation(400)
    options = SolverOptions(n_lags=10)
    np.testing.assert_allclose(
        compute_ranks_by_group(rows[order, ::-1], codes[order], options),
        compute_ranks_by_group(rows, codes, options)[order, :, ::-1],
        atol=1e-13,
    )


@pytest.mark.parametrize(("decimals", "lags"), [(15, None), (0, None), (15, 70)])
def test_sign_scatters_and_rank_influence_match_definitions(rng, decimals, lags):
    rows = rng.standard_normal((260, 3)).round(decimals)
    options = SolverOptions(n_lags=lags)
    paired, scale = build_band_mask(rows, options)
    signs = normalize_rows(rows[:, None] - rows) * paired[..., None]
    scatters = np.concatenate(
        [
            np.repeat(batch, counts.astype(int), axis=0)
            for batch, counts in iterate_row_sign_scatters(rows, np.eye(3), options)
        ]
    )
    np.testing.assert_allclose(
        np.sort(scatters, axis=0), np.sort(signs.mT @ signs, axis=0), atol=1e-10
    )
    ranks = normalize_rows(rows[:, None] - rows).mean(axis=1)
    terms = np.vecdot(signs, ranks[:, None]) * (ranks @ ranks.T)
    terms -= np.vecdot(signs, ranks) * np.vecdot(ranks, ranks)[:, None] / 5
    np.testing.assert_allclose(
        compute_rank_scatter_influence(rows, ranks, 130, 5, options),
        scale * terms.sum(axis=1)[:130],
        atol=1e-10,
    )


@pytest.mark.parametrize("above_diagonal", [False, True])
def test_pairwise_sign_jacobians_match_definition(rng, above_diagonal):
    first, second = rng.standard_normal((2, 70, 3)).round()
    differences = (first[:, None] - second)[
        np.triu_indices(70, 1 if above_diagonal else -70)
    ]
    weights = differences.any(axis=1) / np.sqrt(
        np.vecdot(differences, differences) + 0.25
    )
    np.testing.assert_allclose(
        sum_pairwise_sign_jacobians(
            first, second, 1, above_diagonal=above_diagonal, bandwidth=0.5
        ),
        weights.sum() * np.eye(3) - (differences.T * weights**3) @ differences,
        atol=1e-9,
    )


@pytest.mark.parametrize("n", [30, 250])
def test_group_ranks_whiten_each_sample(rng, n):
    rows = rng.standard_normal((2, n, 3))
    codes = np.arange(n) % 2
    factors = np.tril(rng.uniform(1, 2, (2, 3, 3)))
    np.testing.assert_allclose(
        compute_ranks_by_group(
            rows @ factors.mT + 100, codes, SolverOptions(), factors
        ),
        compute_expected_ranks(rows, np.eye(2)[codes]),
        atol=1e-11,
    )


@pytest.mark.parametrize("group_sizes", [(700,), (1, 700, 0, 403), (355, 346)])
def test_ranks_over_large_cells_match_the_definition(rng, group_sizes):
    codes = rng.permutation(np.repeat(np.arange(len(group_sizes)), group_sizes))
    n = len(codes)
    rows = rng.standard_t(3, (n, 3)) + 1e3
    rows[:50] = rows[-50:]
    factor = np.tril(np.eye(3) + 0.4)
    differences = (rows[:, None] - rows) @ np.linalg.inv(factor).T
    signs = (
        differences / np.maximum(np.linalg.norm(differences, axis=2), 1e-300)[..., None]
    )
    indicators = np.eye(len(group_sizes))[codes]
    contrasts = indicators @ rng.standard_normal((len(group_sizes), 2))
    options = SolverOptions()
    by_group = pair_sums.compute_ranks_by_group(rows[None], codes, options, factor)
    weighted = pair_sums.compute_weighted_ranks(rows, contrasts, options, factor)
    np.testing.assert_allclose(by_group[0], indicators.T @ signs / n, atol=1e-12)
    np.testing.assert_allclose(weighted, contrasts.T @ signs / n, atol=1e-12)
