"""A known defect of R passes only if Python's value matches the reference."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import rbridge
from rbridge._calls import Call
from rbridge._checks import extract_compared_fields
from rbridge._counterparts import list_r_function_names
from rbridge._fields import PRINTED_FIELD, flatten_result
from rbridge._packages import RULES_BY_PACKAGE
from rbridge._replay import replay_call

pytestmark = pytest.mark.filterwarnings("ignore")

TRIGGER_DIRECTORY = Path(__file__).with_name("triggers")
TRIGGERS = {
    package: runpy.run_path(TRIGGER_DIRECTORY / f"{package.lower()}.py")["TRIGGERS"]
    for package in RULES_BY_PACKAGE
}


@pytest.mark.parametrize("package", RULES_BY_PACKAGE)
def test_every_defect_has_a_trigger(package):
    covered_defects = {name for name, calls in TRIGGERS[package].items() if calls}
    if package == "SpatialNP":  # these have separate tests
        covered_defects |= {"integer overflow", "maxiter ignored"}
    assert covered_defects == {
        defect.name for defect in RULES_BY_PACKAGE[package].defects
    }


def generate_corrupted_results(comparison):
    """Yield Python's result with one verified field corrupted at a time."""
    fields = flatten_result(comparison.python)
    for check in comparison.verification:
        key = check.name if check.name in fields else check.name.replace("_", ".")
        if check.name == PRINTED_FIELD:
            yield {PRINTED_FIELD: fields[key] + " 7"}
        elif key.endswith("p.value"):
            yield {**fields, key: (fields[key] + 0.5) % 1}
        elif isinstance(check.python, np.ndarray):
            offset = 0.01 * (1 + np.nanmax(np.abs(fields[key])))
            yield {**fields, key: fields[key] + offset}


def assert_only_correct_value_is_verified(comparison, r_warnings, monkeypatch):
    assert comparison.verdict == "known R defect", comparison
    corrupted_results = list(generate_corrupted_results(comparison))
    if isinstance(comparison.python, Exception):  # the input is invalid
        corrupted_results = [999.0]
    elif isinstance(comparison.r, Exception):  # the reference must cover every field
        verified_names = {
            check.name.replace("_", ".") for check in comparison.verification
        }
        python_fields = extract_compared_fields(comparison.call, comparison.python)
        numeric_names = {
            name for name, value in python_fields.items() if not isinstance(value, str)
        }
        assert numeric_names - {"null.value"} <= verified_names
    assert corrupted_results
    for result in corrupted_results:
        monkeypatch.setattr(Call, "run_in_python", lambda call, result=result: result)
        corrupted_comparison = replay_call(comparison.call, comparison.r, r_warnings)
        assert corrupted_comparison.verdict in {"unverified", "UNEXPLAINED"}, (
            corrupted_comparison
        )


def compare_nested(function, args, kwargs):
    """An argument that is itself a (function, args, kwargs) is compared first."""

    def resolve_argument(value):
        return compare_nested(*value) if isinstance(value, tuple) else value

    resolved_kwargs = {name: resolve_argument(value) for name, value in kwargs.items()}
    return rbridge.compare(function, *map(resolve_argument, args), **resolved_kwargs)


@pytest.mark.parametrize(
    ("defect_name", "call"),
    [
        pytest.param(
            name, call, id=f"{name}-{call[0]}", marks=pytest.mark.requires_r(package)
        )
        for package, triggers in TRIGGERS.items()
        for name, calls in triggers.items()
        for call in calls
    ],
)
def test_defect_verifies_only_the_correct_value(
    defect_name, call, monkeypatch, recwarn
):
    comparison = compare_nested(*call)
    assert defect_name in [defect.name for defect in comparison.defects], comparison
    r_warnings = [str(warning.message) for warning in recwarn]
    assert_only_correct_value_is_verified(comparison, r_warnings, monkeypatch)


@pytest.mark.requires_r("base")
@pytest.mark.parametrize("function", sorted({*list_r_function_names()} - {"to.shape"}))
def test_reference_verifies_each_function_without_spatialnp(function, X, monkeypatch):
    X = X[[0, *range(15)]] * [1, 1e-7, 1] + [0.3, 0, 0]
    arguments_by_function = {
        "sr.indep.test": {"g": [1], "score": "rank"},
        "sr.sphere.test": {"score": "symmsign", "shape": np.diag([1, 1e-14, 1])},
    }
    arguments = arguments_by_function.get(function, {})
    if function.endswith(".inc"):
        arguments["permute"] = False
    call = Call.bind(function, (X,), arguments)
    error = rbridge.RError("missing value")

    def fail_on_the_original_data(rerun_call, timeout):
        return error if rerun_call.get("X") is X else {}, []

    monkeypatch.setattr(Call, "run_in_r", fail_on_the_original_data)
    comparison = replay_call(call, error, [])
    assert_only_correct_value_is_verified(comparison, [], monkeypatch)


@pytest.mark.requires_r("base")
def test_overflow_is_verified(monkeypatch):
    X = np.random.default_rng(0).standard_normal((1291, 2))
    call = Call.bind("sr.sphere.test", (X, "symmsign"), {})
    overflowed_result = {"statistic": -0.93, "p.value": 1.0}  # R itself takes minutes
    comparison = replay_call(call, overflowed_result, [])
    assert [defect.name for defect in comparison.defects] == ["integer overflow"]
    assert_only_correct_value_is_verified(comparison, [], monkeypatch)


@pytest.mark.requires_r("MNM")
def test_method_of_a_defective_result_is_verified(X, monkeypatch):
    estimate = rbridge.compare("mv.1sample.est", X + 3, "rank")
    comparison = rbridge.compare("summary", estimate)
    assert [defect.name for defect in comparison.defects] == ["faulty argument"]
    assert_only_correct_value_is_verified(comparison, [], monkeypatch)


@pytest.mark.requires_r
def test_unconverged_iteration_is_unverified(X):
    comparison = rbridge.compare("rank.shape", X, maxiter=2)
    assert comparison.verdict == "unverified"
    assert "Raise maxiter" in repr(comparison)


@pytest.mark.requires_r
@pytest.mark.parametrize("trigger", ["duplicate row", "tiny column"])
def test_allow_known_defects_rejects_a_wrong_python_value(X, trigger, monkeypatch):
    X = X[[0, *range(30)]] if trigger == "duplicate row" else X * [1, 1e-3, 1]
    rbridge.assert_matches_r("rank.shape", X, allow_known_defects=True)
    monkeypatch.setattr("spatialnp_py.compat.rank_shape", lambda X: 999 * np.eye(3))
    with pytest.raises(AssertionError, match="unverified"):
        rbridge.assert_matches_r("rank.shape", X, allow_known_defects=True)
