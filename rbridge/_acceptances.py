"""The reviewed differences of ``--accept``. docs/validation.md specifies the file."""

import hashlib
import json
import math
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from rbridge._audit import AuditedCall, AuditResult
from rbridge._checks import extract_compared_fields
from rbridge._comparison import Comparison
from rbridge._fields import FieldCheck, FieldValue
from rbridge._verdicts import Verdict

Acceptance: TypeAlias = dict[str, Any]  # one [[accept]] table
_Summary: TypeAlias = str | float | list[float]

_TEXT_KEYS = ("call", "verdict", "reason")
_MAX_TEXT_LENGTH = 80


class AcceptanceFileError(Exception):
    """The file of ``--accept`` cannot be read."""


def read_acceptances(path: Path) -> list[Acceptance]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8"))
    except FileNotFoundError:
        raise AcceptanceFileError(
            f"{path} does not exist. Create it empty, and the audit prints the entries "
            "that you can add."
        ) from None
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise AcceptanceFileError(f"Cannot read {path}: {error}") from None
    entries = document.pop("accept", [])
    if document or not isinstance(entries, list):
        raise AcceptanceFileError(f"{path} must hold only [[accept]] tables.")
    for number, entry in enumerate(entries, 1):
        problem = _find_entry_problem(entry)
        if problem:
            raise AcceptanceFileError(f"In {path}, entry {number} {problem}.")
    return entries


def _find_entry_problem(entry: object) -> str | None:
    if not isinstance(entry, dict):
        return "is not a table"
    for key in _TEXT_KEYS:
        if not (isinstance(entry.get(key), str) and entry[key].strip()):
            return f"needs a {key}, as text that is not empty"
    unknown_keys = entry.keys() - {*_TEXT_KEYS, "fields"}
    if unknown_keys:
        return f"has the unknown key {min(unknown_keys)!r}"
    if not isinstance(entry.get("fields", {}), dict):
        return "must have a table as its fields"
    return None


def apply_acceptances(audit: AuditResult, entries: Sequence[Acceptance]) -> AuditResult:
    """Accept one call for each entry, and list the entries that match none."""
    unused_entries = list(entries)
    calls = []
    for call in audit.calls:
        entry = next(
            (entry for entry in unused_entries if _matches_audited_call(entry, call)),
            None,
        )
        if entry is not None:
            unused_entries.remove(entry)
            note = f"Accepted in place of {call.verdict.value!r}: {entry['reason']}"
            call = replace(call, verdict=Verdict.ACCEPTED, notes=[*call.notes, note])
        calls.append(call)
    if audit.script_error:  # the other entries' calls may not have been reached
        return replace(audit, calls=calls)
    differing_codes = {call.record.code for call in calls if _is_acceptable(call)}
    messages = []
    for entry in unused_entries:
        outcome = "changed" if entry["call"] in differing_codes else "disappeared"
        messages.append(f"An accepted difference has {outcome}: {entry['call']}")
    return replace(audit, calls=calls, stale_acceptances=messages)


def format_acceptance(call: AuditedCall) -> str:
    """Return the entry that accepts `call`, once it is given a reason."""
    lines = [
        "[[accept]]",
        f"call = {_format_toml_value(call.record.code)}",
        f"verdict = {_format_toml_value(call.verdict.value)}",
    ]
    for check in _list_differences(call.comparison):
        key = _format_toml_value(check.name)
        r_text = _format_toml_value(_summarize_value(check.r))
        python_text = _format_toml_value(_summarize_value(check.python))
        lines.append(f"fields.{key} = {{ r = {r_text}, python = {python_text} }}")
    return "\n".join([*lines, 'reason = ""'])


def _is_acceptable(call: AuditedCall) -> bool:
    return call.is_failure(strict=True)


def _matches_audited_call(entry: Acceptance, call: AuditedCall) -> bool:
    if (entry["call"], entry["verdict"]) != (call.record.code, call.verdict):
        return False
    fields = entry.get("fields", {})
    checks = _list_differences(call.comparison)
    if not _is_acceptable(call) or fields.keys() != {check.name for check in checks}:
        return False
    return all(_matches_field(fields[check.name], check) for check in checks)


def _matches_field(recorded: object, check: FieldCheck) -> bool:
    if not isinstance(recorded, dict):
        return False
    min_scale = 1 if check.name.endswith("p.value") else 0  # as in check_fields
    return all(
        _is_close(
            recorded.get(key), _summarize_value(value), check.tolerance, min_scale
        )
        for key, value in {"r": check.r, "python": check.python}.items()
    )


def _is_close(
    recorded: object, summary: _Summary, rtol: float, min_scale: float
) -> bool:
    if isinstance(summary, str):
        return recorded == summary
    numbers = np.asarray(recorded)
    if numbers.dtype.kind not in "if" or numbers.shape != np.shape(summary):
        return False
    # An array's summary ends with its norm and its projection.
    scale = np.nan_to_num(np.abs(np.atleast_1d(summary)[-2:]), posinf=0).max()
    atol = rtol * max(scale, min_scale)
    return np.allclose(numbers, summary, rtol=0, atol=atol, equal_nan=True)


def _list_differences(comparison: Comparison | None) -> list[FieldCheck]:
    """Return the fields that differ; all of them, if one language raised an error."""
    if comparison is None:
        return []
    differences = [check for check in comparison.fields if not check.agrees]
    if comparison.intended_call is not None:
        differences += [
            replace(check, name=f"intended.{check.name}")
            for check in comparison.intended_call.differences
        ]
    if comparison.fields:
        return differences
    r_fields = extract_compared_fields(comparison.call, comparison.r)
    python_fields = extract_compared_fields(comparison.call, comparison.python)
    return [
        FieldCheck(
            name, r_fields.get(name), python_fields.get(name), math.inf, comparison.rtol
        )
        for name in r_fields | python_fields
    ]


def _summarize_value(value: FieldValue | None) -> _Summary:
    """Return a scalar itself, and a checksum of an array or of long text.

    An array's is its count of finite entries, their norm, and their projection on a
    fixed unit vector. Unlike a hash, that is insensitive to rounding error.
    """
    if value is None:
        return "absent"
    if isinstance(value, str):
        if len(value) <= _MAX_TEXT_LENGTH:
            return value
        return f"sha256 {hashlib.sha256(value.encode()).hexdigest()[:16]}"
    if value.ndim == 0:
        return float(value)
    is_finite = np.isfinite(value).ravel()
    entries = np.where(is_finite, value.ravel(), 0)
    direction = np.cos(np.arange(entries.size))
    projection = entries @ direction / (np.linalg.norm(direction) or 1)
    return [int(is_finite.sum()), float(np.linalg.norm(entries)), float(projection)]


def _format_toml_value(value: _Summary) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)  # JSON's escapes are valid in TOML
    return repr(value)
