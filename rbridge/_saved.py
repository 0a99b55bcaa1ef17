"""An audit's calls as a pytest file that runs without R.

docs/validation.md specifies the JSON file that holds the data.
"""

import json
import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from rbridge._audit import AuditedCall, AuditResult
from rbridge._calls import Call, CallResults
from rbridge._checks import check_result
from rbridge._comparison import Comparison
from rbridge._fields import Fields, are_all_within_tolerance, format_field_checks
from rbridge._output_files import check_replaceable
from rbridge._saved_values import decode_json_fields, encode_json_fields
from rbridge._verdicts import Verdict

_FORMAT_NAME = "rbridge-calls"
_FORMAT_VERSION = 1
_DOCUMENT_START = f'{{"format": "{_FORMAT_NAME}", "version": {_FORMAT_VERSION}, '
_REPAIR_HINT = "Restore it, or run `python -m rbridge audit --write` again."
# A constant, so that text from the audited script can never be executed as code.
_TEST_FILE_SOURCE = '''\
"""spatialnp_py against R's answers. Written by `python -m rbridge audit`."""

from pathlib import Path

import pytest

import rbridge

CALLS = rbridge.load_calls(Path(__file__).with_suffix(".json"))


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_matches_r(call):
    call.check()
'''


@dataclass(frozen=True, eq=False, repr=False)
class SavedCall:
    """A call from an audit, with the result that `compat` must return."""

    text: str
    call: Call
    expected: Fields | None  # None if the call must raise an error
    rtol: float

    def __repr__(self) -> str:
        return self.text

    def run(self) -> object:
        """Return compat's result, first running the calls that it depends on."""
        parents = {
            name: CallResults(call=parent.call, r=None, python=parent.run())
            for name, parent in self.call.arguments.items()
            if isinstance(parent, SavedCall)
        }
        with warnings.catch_warnings(action="ignore"):  # the audit reported them
            return self.call.replace_arguments(**parents).run_in_python()

    def check(self) -> None:
        """Raise AssertionError unless `compat` returns the saved result."""
        __tracebackhide__ = True
        if self.expected is None:
            try:
                self.run()
            except (TypeError, ValueError):
                return
            raise AssertionError(f"{self.text} did not raise TypeError or ValueError.")
        checks = check_result(self.call, self.expected, self.run(), self.rtol)
        if not are_all_within_tolerance(checks):
            raise AssertionError(f"{self.text}\n{format_field_checks(checks, 'saved')}")


def load_calls(path: str | PathLike[str]) -> list[SavedCall]:
    """Read the calls that ``python -m rbridge audit --write`` saved.

    Parameters
    ----------
    path : str or path
        The JSON file.

    Returns
    -------
    list
        Each call's ``check()`` raises AssertionError unless `compat` still returns
        the saved result. It needs no R.

    Raises
    ------
    ValueError
        If the file is damaged, has another format, or holds no call.
    """
    try:
        document = json.loads(Path(path).read_text(encoding="utf-8"))
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}. {_REPAIR_HINT}") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT_NAME:
        raise ValueError(
            f"{path} was not written by `python -m rbridge audit --write`: "
            f"its format is not {_FORMAT_NAME!r}."
        )
    version = document.get("version")
    if version != _FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, but this release reads version "
            f"{_FORMAT_VERSION}. Upgrade spatialnp_py, or run the audit again."
        )
    try:
        calls = _decode_calls(document["calls"])
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error!r}. {_REPAIR_HINT}") from error
    if not calls:
        raise ValueError(f"{path} holds no calls, so it tests nothing. {_REPAIR_HINT}")
    return calls


def _decode_calls(entries: list[dict[str, Any]]) -> list[SavedCall]:
    calls: list[SavedCall] = []
    for entry in entries:
        arguments = decode_json_fields(entry["arguments"], calls)
        expected = None
        if entry["expected"] is not None:
            expected = decode_json_fields(entry["expected"], calls)
        call = Call(entry["package"], entry["function"], arguments)
        calls.append(SavedCall(entry["text"], call, expected, entry["rtol"]))
    return calls


def check_test_paths(path: Path) -> None:
    """Raise OutputError unless the pytest file and its data may be replaced."""
    check_replaceable(path, lambda text: text == _TEST_FILE_SOURCE)
    check_replaceable(path.with_suffix(".json"), _is_saved_document)


def _is_saved_document(text: str) -> bool:
    try:
        document = json.loads(text)
    except json.JSONDecodeError:
        return text.startswith(_DOCUMENT_START)  # truncated
    return (
        isinstance(document, dict)
        and document.get("format") == _FORMAT_NAME
        and document.get("version") == _FORMAT_VERSION
    )


def build_test_files(
    audit: AuditResult, path: Path
) -> tuple[dict[Path, str], list[str]]:
    """Return the text of the pytest file and its data, and the calls left out.

    There are no files if no call can be saved.
    """
    entries: list[dict[str, object]] = []
    call_indices: dict[CallResults, int] = {}
    omitted_calls = []
    for audited_call in audit.calls:
        comparison = audited_call.comparison
        if audited_call.verdict is Verdict.NOT_DETERMINISTIC:
            continue
        if comparison is None or audited_call.is_unchecked:
            omitted_calls.append(f"{audited_call.record.code}: it was not checked")
            continue
        try:
            entry = _encode_call(audited_call, comparison, call_indices)
        except TypeError as error:
            omitted_calls.append(f"{audited_call.record.code}: {error}")
        else:
            call_indices[comparison] = len(entries)
            entries.append(entry)
    if not entries:
        return {}, omitted_calls
    body = ",\n".join(json.dumps(entry, allow_nan=False) for entry in entries)
    document = f'{_DOCUMENT_START}"calls": [\n{body}\n]}}\n'
    return {path.with_suffix(".json"): document, path: _TEST_FILE_SOURCE}, omitted_calls


def _encode_call(
    audited_call: AuditedCall,
    comparison: Comparison,
    call_indices: dict[CallResults, int],
) -> dict[str, object]:
    expected = audited_call.expected_fields
    return {
        "text": audited_call.record.code,
        "package": comparison.call.package,
        "function": comparison.call.function,
        "verdict": audited_call.verdict.value,
        "rtol": comparison.rtol,
        "arguments": encode_json_fields(comparison.call.arguments, call_indices),
        "expected": expected and encode_json_fields(expected, call_indices),
    }
