"""Running a ported script, and checking its results against R's."""

import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rbridge._calls import CallResults
from rbridge._checks import check_result, extract_compared_fields
from rbridge._comparison import Comparison
from rbridge._fields import (
    PRINTED_FIELD,
    Fields,
    are_all_within_tolerance,
    format_field_checks,
)
from rbridge._output_files import OutputError
from rbridge._packages.rules import REFERENCE_TIMEOUT
from rbridge._port.program import ArgumentPath, Step
from rbridge._port.script import Script
from rbridge._replay import replay_call
from rbridge._verdicts import Verdict

_ERROR_LINE_COUNT = 5
_CONFIRMING_VERDICTS = frozenset({Verdict.AGREES, Verdict.KNOWN_R_DEFECT})


@dataclass
class Verification:
    """The steps that the script reproduced, by the source of the expected value."""

    r_results: list[Step] = field(default_factory=list)
    reference_values: list[Step] = field(default_factory=list)
    #: R's result for the script's own earlier results, where those differ from R's.
    recomputed_results: list[Step] = field(default_factory=list)
    #: Python's result in the audit, where that was accepted or is unconfirmed.
    python_results: list[Step] = field(default_factory=list)


def verify_script(
    script: Script, steps: Sequence[Step], timeout: float
) -> Verification:
    """Run `script` in a new process. Raise OutputError if a result is wrong."""
    step_by_result = {
        step.audited_call.comparison: step
        for step in steps
        if step.variable and step.audited_call.comparison is not None
    }
    variables = [step.variable for step in step_by_result.values()]
    results = _run_script(script, variables, timeout)
    recomputer = _Recomputer(step_by_result)
    verification = Verification()
    for comparison, step in step_by_result.items():
        actual = results[step.variable]
        if comparison.function == "summary":
            actual = {PRINTED_FIELD: actual["value"]}
        audited_call = step.audited_call
        if audited_call.verdict is Verdict.ACCEPTED or _is_unconfirmed(comparison):
            expected = extract_compared_fields(comparison.call, comparison.python)
            category = verification.python_results
        else:
            expected = comparison.expected_fields
            category = verification.r_results
            if comparison.verification:
                category = verification.reference_values
        checks = check_result(comparison.call, expected, actual, comparison.rtol)
        if not are_all_within_tolerance(checks) and step.earlier_results:
            recomputed = recomputer.recompute_result(comparison)
            if recomputed.verdict in _CONFIRMING_VERDICTS:
                expected = recomputed.expected_fields
                checks = check_result(
                    recomputed.call, expected, actual, recomputed.rtol
                )
                category = verification.recomputed_results
        if not are_all_within_tolerance(checks):
            raise OutputError(
                f"The Python script does not reproduce {audited_call.record.code}:\n"
                f"{format_field_checks(checks)}"
            )
        category.append(step)
    return verification


def _is_unconfirmed(comparison: Comparison) -> bool:
    return not are_all_within_tolerance(comparison.verification or comparison.fields)


def _run_script(
    script: Script, variables: Sequence[str], timeout: float
) -> dict[str, Fields]:
    """Return the fields of `variables`, from a run in a temporary directory."""
    with tempfile.TemporaryDirectory(prefix="rbridge-port-") as directory_name:
        directory = Path(directory_name)
        data_directory = directory / script.data_directory_name
        data_directory.mkdir()
        for name, text in script.csv_by_file_name.items():
            (data_directory / name).write_text(text, "utf-8", newline="\n")
        script_path = directory / "port.py"
        script_path.write_text(script.format_source(), "utf-8")
        pickle_path = directory / "results.pickle"
        command = [sys.executable, "-m", "rbridge._port.runner"]
        try:
            process = subprocess.run(
                [*command, script_path, pickle_path],
                input="\n".join(variables).encode(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env={**os.environ, "MPLBACKEND": "agg", "PYTHONUTF8": "1"},
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise OutputError(
                f"The Python script did not finish within --timeout {timeout:g}."
            ) from None
        if process.returncode:
            error_lines = process.stderr.decode(errors="replace").splitlines()
            message = "\n".join(error_lines[-_ERROR_LINE_COUNT:])
            raise OutputError(f"The Python script fails:\n{message}")
        results: dict[str, Fields] = pickle.loads(pickle_path.read_bytes())
    return results


class _Recomputer:
    """Reruns calls in both languages, with Python's earlier results as arguments."""

    def __init__(self, step_by_result: Mapping[Any, Step]) -> None:
        self._step_by_result = step_by_result
        self._recomputed: dict[CallResults, Comparison] = {}

    def recompute_result(self, result: CallResults) -> Comparison:
        step = self._step_by_result[result]
        comparison = step.audited_call.comparison
        assert comparison is not None
        if result in self._recomputed:
            return self._recomputed[result]
        if not step.earlier_results:
            return comparison
        arguments = comparison.call.arguments
        for path, part in step.earlier_results.items():
            parent = self.recompute_result(part.comparison)
            value: object = parent
            if path[0] not in comparison.call.parents:
                value = np.asarray(part.extract(parent.python))[()]
            arguments = _replace_nested_value(arguments, path, value)
        call = comparison.call.replace_arguments(**arguments)
        r_result, r_warnings = call.run_in_r(REFERENCE_TIMEOUT)
        with warnings.catch_warnings(action="ignore"):
            recomputed = replay_call(call, r_result, r_warnings, rtol=comparison.rtol)
        self._recomputed[result] = recomputed
        return recomputed


def _replace_nested_value(
    values: dict[str, Any], path: ArgumentPath, value: object
) -> dict[str, Any]:
    key, *other_keys = path
    if other_keys:
        value = _replace_nested_value(values[key], tuple(other_keys), value)
    return values | {key: value}
