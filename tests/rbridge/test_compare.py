"""`compare` against the stub of SpatialNP, which any R can install."""

import numpy as np
import pandas as pd
import pytest

import rbridge

pytestmark = [pytest.mark.requires_r("base"), pytest.mark.usefixtures("stub_spatialnp")]


def test_equal_results_agree(X):
    comparison = rbridge.assert_matches_r("SSCov", pd.DataFrame(X))
    assert comparison.agrees
    assert comparison.table.loc["value", "error"] < 1e-14


def test_missing_values_are_passed_to_both_languages(X):
    X[0, 0] = np.nan
    assert rbridge.compare("SSCov", X, na_action="omit").agrees


def test_unexplained_difference_raises_assertion_error(X):
    with pytest.raises(AssertionError, match=r"(?s)UNEXPLAINED.*DIFFERS"):
        rbridge.assert_matches_r("RCov", X, allow_known_defects=True)


def test_known_defect_is_reported_and_does_not_count_as_agreement(X):
    X[1] = X[0]
    with pytest.raises(AssertionError, match="duplicate rows"):
        rbridge.assert_matches_r("SSCov", X)
    assert not rbridge.assert_matches_r("SSCov", X, allow_known_defects=True)


def test_r_timeout_is_reported_as_unexplained(X):
    comparison = rbridge.compare("SCov", X, timeout=0.3)
    assert isinstance(comparison.r, TimeoutError)
    assert comparison.verdict == "UNEXPLAINED"


def test_python_error_is_raised_if_both_languages_fail(X):
    X[0, 0] = np.nan
    with pytest.raises(ValueError, match="missing"):
        rbridge.compare("SSCov", X)


def test_misspelled_function_name_gets_a_suggestion():
    with pytest.raises(ValueError, match=r"Did you mean 'rank\.shape'"):
        rbridge.compare("rank.shap", np.eye(2))
