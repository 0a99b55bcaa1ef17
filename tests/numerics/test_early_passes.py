"""Lagged and single-precision passes change a fit's time, but not its solution."""

import numpy as np
import pytest

import spatialnp_py as sp
from spatialnp_py._numerics import early_passes, newton_correction
from spatialnp_py._numerics.accumulator import SumAccumulator
from spatialnp_py._numerics.equations import (
    apply_huber_weights,
    apply_t_weights,
    build_score_equation,
)
from spatialnp_py._numerics.kernels.pairs import accumulate_sums
from spatialnp_py._numerics.kernels.workspace import (
    KernelData,
    Whitening,
    allocate_singles,
    allocate_sums,
    to_padded_columns,
)
from tests.naive import assert_close
from tests.numerics.test_kernels import GENERATORS, draw_continuous

FITS = {
    "rank": lambda X, **options: sp.spatial_shape(X, score="rank", **options),
    "signrank": lambda X, **options: sp.spatial_shape(X, score="signrank", **options),
    "symmsign": lambda X, **options: sp.spatial_shape(X, score="symmsign", **options),
    "t": lambda X, **options: sp.t_scatter(X, symmetrized=True, **options),
}


def draw_ill_conditioned(rng, n, p):
    rotation, _ = np.linalg.qr(rng.standard_normal((p, p)))
    return rng.standard_normal((n, p)) * np.geomspace(1, 1e4, p) @ rotation


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("n", "p", "lags"), [(5, 2, 4), (531, 3, 530), (1100, 4, 70)])
@pytest.mark.parametrize(
    "score", ["rank", "signrank", "walsh", "symmsign", "t", "huber"]
)
def test_single_precision_sums_approximate_exact_sums(
    rng, score, n, p, lags, is_weighted
):
    source = "symmsign" if score in ("t", "huber") else score
    equation = build_score_equation(source, n, n_lags=lags)
    if score == "t":
        equation = apply_t_weights(equation, p, 3)
    elif score == "huber":
        equation = apply_huber_weights(equation, p, 0.8)
    weights = to_padded_columns(rng.uniform(0.5, 3, (n, 1)))
    columns = to_padded_columns(draw_continuous(rng, n, p))
    data = KernelData(columns, weights if is_weighted else np.zeros((1, 0)), n)
    whitening = Whitening(np.zeros((2, p)), np.tril(np.eye(p) + 0.3))
    expected, actual = (
        allocate_sums(equation, n, p, with_scatter=True, with_scores=True)
        for _ in range(2)
    )
    actual = actual._replace(singles=allocate_singles(n, p))
    for sums in (expected, actual):
        accumulate_sums(data, equation, whitening, sums, 1, n - 2)
    if source == "symmsign":
        assert_close(actual.scatter[:p, :p], expected.scatter[:p, :p], 1e-5)
    if score == "t":
        assert actual.scatter[p, p] == pytest.approx(expected.scatter[p, p], 1e-6)
    if score in ("rank", "signrank"):
        assert_close(actual.scores, expected.scores, 1e-5)
    if score in ("signrank", "walsh"):
        assert_close(actual.location, expected.location, 1e-5)


@pytest.mark.parametrize("draw_sample", [*GENERATORS, draw_ill_conditioned])
@pytest.mark.parametrize("name", FITS)
def test_early_passes_do_not_change_the_solution(monkeypatch, rng, draw_sample, name):
    X = draw_sample(rng, 1200, 4)
    monkeypatch.setattr(early_passes, "_MIN_LAGGED_START_PARTNERS", 0)
    actual = FITS[name](X)
    monkeypatch.setattr(early_passes, "_MIN_PARTNERS", np.inf)
    expected = FITS[name](X)
    assert actual.converged
    assert_close(actual.scatter, expected.scatter, 1e-7)


@pytest.fixture
def approximations(monkeypatch):
    """Record for each pass whether it is approximate."""
    flags = []
    accumulate = SumAccumulator.accumulate

    def record_pass(*arguments, is_approximate=False):
        flags.append(is_approximate)
        accumulate(*arguments, is_approximate=is_approximate)

    monkeypatch.setattr(SumAccumulator, "accumulate", record_pass)
    return flags


@pytest.mark.parametrize("name", FITS)
def test_newton_correction_saves_passes(monkeypatch, approximations, rng, name):
    X = rng.lognormal(size=(1000, 8))
    weights = rng.integers(1, 4, 1000)
    actual = FITS[name](X, weights=weights)
    corrected_count = sum(approximations)
    approximations.clear()
    monkeypatch.setattr(newton_correction, "_MIN_PARTNERS_PER_COLUMN", np.inf)
    expected = FITS[name](X, weights=weights)
    assert corrected_count < sum(approximations)
    assert_close(actual.scatter, expected.scatter, 1e-8)


@pytest.mark.parametrize("tol", [1e-2, 1e-8, 1e-13])
def test_the_last_pass_is_exact(approximations, rng, tol):
    X = draw_continuous(rng, 1200, 4)
    ranks = np.asarray(sp.spatial_ranks(X, tol=tol))
    assert any(approximations)
    assert not approximations[-1]
    scatter = ranks.T @ ranks
    assert np.abs(4 * scatter / scatter.trace() - np.eye(4)).max() < 10 * tol


def test_early_passes_do_not_depend_on_the_workers(rng):
    X = draw_continuous(rng, 3100, 3)
    serial, parallel = (FITS["t"](X, workers=count).scatter for count in (1, 3))
    assert (serial == parallel).all()
