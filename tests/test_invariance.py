"""Invariance of results to the representation of small, tied samples."""

import numpy as np
import pytest

from parity.studies.invariance import ENTRIES, check_entry, check_sample, main
from spatialnp_py._errors import NoSolutionError


@pytest.mark.parametrize("name", ENTRIES)
def test_result_is_invariant_to_order_container_precision_and_units(name):
    assert check_entry(name, range(8)).failures == []


@pytest.mark.parametrize("seed", [157, 1142, 4662])
def test_nonunique_shift_is_invariant_to_column_order(seed):
    assert check_sample("shift-sign", seed).violation is None


@pytest.mark.parametrize("seed", [3210, 12682])
def test_blocks_with_tied_terms_are_resampled_in_canonical_order(seed):
    assert check_sample("replicates-sign", seed).violation is None


@pytest.mark.parametrize("seed", [3293, 8981])
def test_center_equal_to_most_rows_is_stable_under_rounding(seed):
    assert check_sample("variables-rank", seed).violation is None


def test_tied_residual_norms_are_stable_under_solver_error():
    assert check_sample("regression-sign", 320).violation is None


def test_region_form_is_stable_at_integer_degrees_of_freedom():
    assert check_sample("shift-rank", 5326).violation is None


def build_raising_entry(error):
    def run_entry(data):
        raise error

    return run_entry


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (build_raising_entry(ValueError("bug")), "which is not a DataError"),
        (build_raising_entry(NoSolutionError()), "0 of 8 samples gave an answer"),
        (lambda data: {}, "0 of 8 samples gave an answer"),
        (lambda data: {"pvalue": np.nan}, "0 of 8 samples gave an answer"),
        (lambda data: {"pvalue": 1.0}, "1 distinct value"),
        (lambda data: {"location": np.asarray(data.X)[0]}, "location changes by"),
        (lambda data: {"statistic": np.asarray(data.X).std()}, "statistic changes by"),
    ],
)
def test_study_fails_for_a_corrupted_entry(entry, expected, monkeypatch, capsys):
    monkeypatch.setitem(ENTRIES, "ICS", entry)
    assert main(["--only", "ICS", "--samples", "8"]) == 1
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "seed"),
    [("blocks-rank", 3880), ("scatter", 7444), ("ICS dimension", 1637)],
    ids=["zero score", "arbitrary whitened axes", "row at the mean"],
)
def test_degenerate_sample_gives_the_same_answer(name, seed):
    outcome = check_sample(name, seed)
    assert outcome.answer is not None
    assert outcome.violation is None
