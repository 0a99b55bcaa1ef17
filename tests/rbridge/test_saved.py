"""Files written by ``audit --write`` must remain loadable. These tests need no R."""

import json
import runpy
from pathlib import Path

import pytest

import rbridge
from rbridge import _saved, _session

VERSION_1_PATH = Path(__file__).with_name("calls_version_1.json")  # do not regenerate
# Written by release 416abbc from four_packages.R. Do not edit or regenerate it.
GENERATED_TEST_PATH = Path(__file__).parent / "generated" / "test_four_packages.py"


def test_file_generated_by_the_release_passes_without_r(monkeypatch):
    def fail_on_r_request(*args):
        pytest.fail("A saved call sent a request to R.")

    monkeypatch.setattr(_session, "_run_action", fail_on_r_request)
    namespace = runpy.run_path(GENERATED_TEST_PATH)
    saved_calls = namespace["CALLS"]
    assert len(saved_calls) == 14
    packages = {saved_call.call.package for saved_call in saved_calls}
    assert packages == {"SpatialNP", "MNM", "ICSNP", "ICS"}
    for saved_call in saved_calls:
        namespace["test_matches_r"](saved_call)


def test_generated_source_is_the_same_as_in_the_release():
    assert GENERATED_TEST_PATH.read_text() == _saved._TEST_FILE_SOURCE


def test_version_1_loads_and_passes():
    calls = rbridge.load_calls(VERSION_1_PATH)
    assert len(calls) == 10
    for call in calls:
        call.check()


@pytest.mark.parametrize(
    "call_index", [1, 3]
)  # a verified value, and an expected error
def test_wrong_result_raises_assertion_error(call_index, monkeypatch):
    monkeypatch.setattr("spatialnp_py.compat.SSCov", lambda X: [[1, 0], [0, 1]])
    with pytest.raises(AssertionError, match="SSCov"):
        rbridge.load_calls(VERSION_1_PATH)[call_index].check()


@pytest.mark.parametrize(
    ("change", "message"), [({"version": 2}, "Upgrade"), ({"format": 1}, "not written")]
)
def test_unknown_format_or_version_raises_value_error(change, message, tmp_path):
    path = tmp_path / "calls.json"
    path.write_text(json.dumps(json.loads(VERSION_1_PATH.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        rbridge.load_calls(path)


HEADER = '{"format": "rbridge-calls", "version": 1, "calls": '


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not valid JSON"),
        (HEADER + '[{"te', "is not valid JSON"),
        (HEADER + "[]}", "holds no calls"),
        (HEADER + '[{"text": "SCov(X)"}]}', "is damaged"),
    ],
)
def test_damaged_or_empty_file_raises_an_error_with_its_path(text, message, tmp_path):
    path = tmp_path / "calls.json"
    path.write_text(text)
    with pytest.raises(ValueError, match=f"calls.json {message}"):
        rbridge.load_calls(path)
