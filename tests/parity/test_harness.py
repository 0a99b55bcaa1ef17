"""The parity harness detects and reports mismatches."""

from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import rbridge
from parity import __main__ as command_line
from parity.cases import Case, Family, load_family
from parity.cases import _oracle as oracle
from parity.cases import _runner as runner
from rbridge._fields import check_fields


def build_modified_family(family, id, **changes):
    family = load_family(family)
    (case,) = (case for case in family.cases if case.id == id)
    return replace(family, cases=[replace(case, **changes)])


def get_failure(family, id, **changes):
    (outcome,) = runner.check_family(build_modified_family(family, id, **changes))
    return outcome.failure


@pytest.mark.parametrize(
    "python",
    [
        "compat.SSCov(X) * (1 + 1e-9)",
        "compat.SSCov(X) * np.nan",
        "compat.SSCov(X)[:1]",
        "compat.RCov(X)",
        "compat.SSCov(X[:0])",
        "{}",
        "dict(other=compat.SSCov(X))",
    ],
)
def test_incorrect_value_fails(python):
    assert not get_failure("covariances", "sscov-compat-wine")
    assert get_failure("covariances", "sscov-compat-wine", python=python)


def test_compat_result_without_r_attributes_fails():
    python = "compat.signs_shape(X, steps=3).view(np.ndarray)"
    assert "location" in get_failure("shapes", "sign-steps-compat-wine", python=python)


def test_known_difference_must_exist():
    changes = {"differs": "No such difference.", "reference": "SSCov(X)"}
    assert "R agrees" in get_failure("covariances", "sscov-compat-wine", **changes)


def test_known_difference_needs_an_expected_result():
    with pytest.raises(ValueError, match="requires `reference` or `raises`"):
        Case(id="a", data="wine", r="f(X)", python="f(X)", differs="Any result passes.")


def test_comparison_that_accepts_a_corrupted_result_fails():
    changes = {"rtol": 0.1, "reason": "Too loose."}
    assert "corrupted" in get_failure("covariances", "sscov-compat-wine", **changes)


def test_far_tail_pvalue_is_compared_relatively():
    case_id = "hotelling-two-samples-wine"  # p = 1.9e-9
    python = "compat.icsnp.HotellingsT2(X, Y).p_value * 1.02"
    assert "(relative)" in get_failure("icsnp_main", case_id, python=python)


def test_known_difference_must_match_its_reference():
    assert get_failure("differences", "sscov-compat-iris", python="compat.RCov(X)")


def test_changed_r_call_needs_a_new_recording():
    with pytest.raises(oracle.ParityError, match="record --only covariances"):
        get_failure("covariances", "sscov-compat-wine", r="SSCov(2 * X)")


def test_loose_tolerance_needs_a_reason():
    with pytest.raises(ValueError, match="reason"):
        Case(id="a", data="wine", r="f(X)", python="f(X)", rtol=1e-6)


@pytest.mark.parametrize(("python_pvalue", "agrees"), [(0.33, True), (0.45, False)])
def test_resampled_pvalue_tolerance_is_monte_carlo_error(python_pvalue, agrees):
    r = {"p.value": np.array(0.3)}
    python = {"p.value": np.array(python_pvalue)}
    (check,) = check_fields(r, python, rtol=1e-10, replications=1000)
    assert check.agrees == agrees


def test_failure_sets_exit_status_and_appears_in_both_reports(tmp_path, monkeypatch):
    family = build_modified_family(
        "covariances", "sscov-compat-wine", python="compat.RCov(X)"
    )
    monkeypatch.setattr(command_line, "load_families", lambda only: [family])
    report = tmp_path / "report.md"
    junit = tmp_path / "junit.xml"
    assert command_line.main(["check", f"--report={report}", f"--junit={junit}"]) == 1
    assert "FAILED covariances/sscov-compat-wine" in report.read_text()
    assert len(ElementTree.parse(junit).findall("testcase/failure")) == 1


@pytest.mark.parametrize("names", [[], ["SpatialNP"]])
def test_live_fails_without_the_package(monkeypatch, capsys, names):
    monkeypatch.setattr(rbridge, "versions", lambda *names: dict.fromkeys(names))
    assert command_line.main(["check", "--only", "shapes", "--live", *names]) == 2
    assert "R lacks SpatialNP" in capsys.readouterr().err


@pytest.mark.requires_r("base")
def test_record_then_check_and_live_ignores_the_recording(tmp_path, monkeypatch):
    monkeypatch.setattr(oracle, "RECORDINGS", tmp_path)
    case = Case(id="a", data="swiss", r="cov(X)", python="np.cov(X.T)", packages=())
    family = Family("new", [case])
    oracle.Recording.make(family).write("new")
    recording = oracle.Recording.read("new")
    assert recording.versions == rbridge.versions()
    assert next(runner.check_family(family)).failure is None

    recording.answers["swiss"]["cov(X)"]["value"] *= 2
    assert next(runner.check_family(family, recording=recording)).failure
    live = next(
        runner.check_family(family, recording=recording, live=rbridge.versions())
    )
    assert live.failure is None
