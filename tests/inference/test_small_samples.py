"""Small, tied and degenerate data get a p-value or an error that names the cause."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from spatialnp_py import independence_test, location_test, sphericity_test

ROWS = np.arange(12)
CAUSES = ("constant", "collinear", "needs", "nothing to compare")
TESTS = {
    "one sample": location_test,
    "groups": lambda X, **kw: location_test(X, groups=ROWS[: len(X)] % 3, **kw),
    "blocks": lambda X, **kw: location_test(
        X, groups=ROWS[: len(X)] % 3, blocks=ROWS[: len(X)] // 3, **kw
    ),
    "independence": lambda X, **kw: independence_test(X[:, 1:], X[:, 0], **kw),
    "sphericity": sphericity_test,
}
tables = arrays(
    float,
    st.tuples(st.sampled_from([3, 6, 12]), st.integers(2, 6)),
    elements=st.sampled_from([-2, -1, 0, 1, 1.5]),
    fill=st.nothing(),
)


@pytest.mark.parametrize("score", ["sign", "rank"])
@pytest.mark.parametrize("design", TESTS)
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(X=tables)
def test_result_is_valid_or_error_names_the_cause(design, score, X):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No solution exists for the inner")
        try:
            result = TESTS[design](X, score=score)
            message = ""
        except ValueError as error:
            result = None
            message = str(error)
    if result is None:
        assert any(cause in message for cause in CAUSES)
    else:
        assert 0 < result.pvalue <= 1
        assert np.isfinite(result.statistic)
