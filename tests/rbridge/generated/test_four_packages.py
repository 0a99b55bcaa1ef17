"""spatialnp_py against R's answers. Written by `python -m rbridge audit`."""

from pathlib import Path

import pytest

import rbridge

CALLS = rbridge.load_calls(Path(__file__).with_suffix(".json"))


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_matches_r(call):
    call.check()
