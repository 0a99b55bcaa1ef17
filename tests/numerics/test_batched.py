"""The batched NumPy solver gives the solutions of the driver."""

import numpy as np
import pytest

from spatialnp_py._errors import NoSolutionError, RankDeficientError
from spatialnp_py._input.options import SolverOptions
from spatialnp_py._input.sample import Sample
from spatialnp_py._numerics.equations import build_score_equation
from spatialnp_py._numerics.kernels import jit, stacks
from spatialnp_py._numerics.solve import solve_equation

GENERATORS = {
    "normal": lambda rng, shape: rng.standard_normal(shape) + 1,
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape) * 1e-5,
    "tied": lambda rng, shape: np.round(4 * rng.standard_normal(shape)) + 1e6,
}


def solve_in_mode(monkeypatch, mode, stack, score, fit_location, fit_shape):
    monkeypatch.setattr(jit, "mode", mode)
    _, n, p = stack.shape
    equation = build_score_equation(
        score, n, fit_location=fit_location, fit_shape=fit_shape
    )
    is_centered = score in ("sign", "signrank") and not fit_location
    return solve_equation(
        Sample(stack),
        equation,
        SolverOptions(),
        center=np.full(p, np.median(stack)) if is_centered else None,
        return_scores=score not in ("symmsign", "walsh"),
        return_score_scatter=score == "symmsign",
    )


def check_solutions(monkeypatch, stack, *equation):
    actual = solve_in_mode(monkeypatch, "never", stack, *equation)
    expected = solve_in_mode(monkeypatch, "always", stack, *equation)
    np.testing.assert_allclose(actual.scores, expected.scores, atol=2e-6)
    np.testing.assert_allclose(actual.score_scatter, expected.score_scatter, atol=1e-7)
    np.testing.assert_allclose(
        actual.factor / actual.factor[:, :1, :1],
        expected.factor / expected.factor[:, :1, :1],
        rtol=1e-6,
        atol=1e-6,
    )
    if equation[1]:
        scale = np.median(np.abs(stack - np.median(stack)))
        np.testing.assert_allclose(
            actual.location, expected.location, rtol=0, atol=1e-6 * scale
        )
        is_on_row = (stack == expected.location[:, None]).all(axis=2).any(axis=1)
        if equation[0] == "sign":
            assert (actual.location == expected.location)[is_on_row].all()


@pytest.mark.parametrize("distribution", GENERATORS)
@pytest.mark.parametrize(
    "equation",
    [
        ("sign", True, True),
        ("sign", True, False),
        ("sign", False, True),
        ("rank", False, True),
        ("rank", False, False),
        ("symmsign", False, True),
        ("signrank", True, True),
        ("signrank", False, True),
        ("walsh", True, False),
    ],
    ids=str,
)
def test_stacks_match_the_driver(monkeypatch, rng, distribution, equation):
    stack = GENERATORS[distribution](rng, (12, 24, 2 + len(distribution) % 2))
    check_solutions(monkeypatch, stack, *equation)


@pytest.mark.parametrize("distribution", GENERATORS)
@pytest.mark.parametrize(("n", "p"), [(3, 2), (4, 2), (3, 4), (5, 40)])
def test_medians_of_small_blocks_match_the_driver(monkeypatch, rng, distribution, n, p):
    stack = GENERATORS[distribution](rng, (20, n, p))
    stack[0] = np.arange(n)[:, None]  # collinear, so the median may be a segment
    stack[1, 1] = stack[1, 0]
    check_solutions(monkeypatch, stack, "sign", True, False)


@pytest.mark.parametrize("score", ["sign", "rank", "signrank"])
def test_regular_samples_do_not_call_the_driver(monkeypatch, rng, score):
    monkeypatch.setattr(stacks, "advance_solver", pytest.fail)
    stack = rng.standard_normal((10, 30, 4))
    solution = solve_in_mode(monkeypatch, "never", stack, score, score != "rank", True)
    assert solution.converged.all()


@pytest.mark.parametrize(
    ("tied_count", "error"), [(30, RankDeficientError), (27, NoSolutionError)]
)
def test_one_degenerate_sample_raises_its_error(monkeypatch, rng, tied_count, error):
    stack = rng.standard_normal((10, 30, 3))
    stack[4, :tied_count, 1] = 0
    with pytest.raises(error):
        solve_in_mode(monkeypatch, "never", stack, "sign", True, True)
