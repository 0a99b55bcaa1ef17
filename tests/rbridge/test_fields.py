"""What counts as equal: printed numbers, NaN and eigenvectors. These need no R."""

import numpy as np
import pytest

from rbridge._calls import Call
from rbridge._checks import check_result
from rbridge._fields import are_all_within_tolerance, check_fields
from rbridge._printed import compute_printed_error

LOADINGS = "Loadings:\n  Comp.1 Comp.2\na {:6.3f} {:6.3f}\nb {:6.3f} {:6.3f}"


@pytest.mark.parametrize(
    ("expected", "actual", "is_equal"),
    [
        ("a 1.25 b -3.50", "a 3.50 b -1.25", False),
        ("a 1.25 b -3.50", "a 1.25 b 3.50", False),
        ("a 1.25 b -3.50", "a -3.50 b 1.25", False),
        ("a 1.25 b -3.50", "a  1.251 b  -3.499", True),
        ("1.0 2.0\n3.0 4.0", "1.0 3.0\n2.0 4.0", False),
        ("x y\n1.0 2.0\n3.0 4.0", "x\n1.0\n3.0\ny\n2.0\n4.0", True),  # wrapped
        ("[1] 1.0 2.0\n[3] 3.0", "[1] 1.0\n[2] 2.0 3.0", True),
        (
            LOADINGS.format(0.6, 0.8, 0.8, -0.6),
            LOADINGS.format(-0.6, 0.8, -0.8, -0.6),
            True,
        ),
        (
            LOADINGS.format(0.6, 0.8, 0.8, -0.6),
            LOADINGS.format(-0.6, 0.8, 0.8, -0.6),
            False,
        ),
    ],
)
def test_printed_numbers_are_compared_by_sign_and_position(expected, actual, is_equal):
    assert (compute_printed_error(expected, actual) <= 0) == is_equal


@pytest.mark.parametrize(
    ("expected", "actual", "agrees"),
    [
        ([np.nan, np.nan], [np.nan, np.nan], True),
        ([np.inf, 1], [np.inf, 1], True),
        ([np.inf, 1], [-np.inf, 1], False),
        ([np.nan, 1], [1, 1], False),
    ],
)
def test_non_finite_entries_must_match(expected, actual, agrees):
    (check,) = check_fields({"x": np.array(expected)}, {"x": np.array(actual)}, rtol=0)
    assert check.agrees == agrees


def rotate_components(fields, first, second):
    rotation = np.eye(3)
    rotation[np.ix_([first, second], [first, second])] = [[0.6, -0.8], [0.8, 0.6]]
    return fields | {
        "W": rotation.T @ fields["W"],
        "scores": fields["scores"] @ rotation,
    }


def test_only_tied_eigenvectors_may_rotate(X):
    W = np.random.default_rng(1).standard_normal((3, 3))
    expected = {"gen_kurtosis": np.array([2, 1e-16, -1e-16]), "W": W, "scores": X @ W.T}

    def agrees(actual):
        checks = check_result(Call("ICS", "ICS", {"X": X}), expected, actual, 1e-7)
        return are_all_within_tolerance(checks)

    assert agrees(rotate_components(expected, 1, 2))
    assert not agrees(rotate_components(expected, 0, 1))
    for factors in ([-1, 1, 1], [1, 1, 2]):  # the first sign is fixed by the skewness
        scaled_W = W * np.array(factors)[:, None]
        assert not agrees(expected | {"W": scaled_W, "scores": X @ scaled_W.T})
