"""Inputs on which R fails or loses precision, compared with reference values.

`rtol` is relative to the largest expected entry.
"""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

import spatialnp_py as sp
from tests.naive import assert_close

FIXTURE_PATH = Path(__file__).parent / "data" / "hard-inputs.json.gz"
FIXTURE = json.loads(gzip.decompress(FIXTURE_PATH.read_bytes()))


def test_fixture_contains_all_cases():
    assert len(FIXTURE["cases"]) == 40


@pytest.mark.filterwarnings("ignore:.*R's test")
@pytest.mark.filterwarnings("error::spatialnp_py.ConvergenceWarning")
@pytest.mark.parametrize(
    "case", FIXTURE["cases"], ids=lambda case: f"{case['data']}: {case['python']}"
)
def test_result_matches_reference_value(case):
    functions = {
        name: getattr(sp, name) for name in sp.__all__ if name in case["python"]
    }
    dataset = FIXTURE["data"][case["data"]]
    inputs = {name: np.array(values) for name, values in dataset.items()}
    actual = eval(case["python"], functions | inputs)

    match case["expected"]:
        case {"array": expected}:
            assert_close(actual, expected, case["rtol"])
        case {"fields": expected}:
            assert_close(actual.statistic, expected["statistic"], case["rtol"])
        case unknown:
            pytest.fail(f"Unknown format of the expected value: {unknown!r}")
