"""Running an R script, and replaying in Python its calls to the four packages."""

import os
import subprocess
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rbridge import _session
from rbridge._calls import Call
from rbridge._checks import extract_compared_fields
from rbridge._compare import fix_row_order, is_deterministic
from rbridge._comparison import Comparison
from rbridge._counterparts import list_comparable_functions
from rbridge._doctor import find_rscript
from rbridge._fields import Fields, are_all_within_tolerance
from rbridge._records import CannotReplayError, Record
from rbridge._replay import compare_results, replay_call
from rbridge._verdicts import Verdict
from spatialnp_py._formula.r_functions import FORMULA_NAMESPACE

_PACKAGE_DIRECTORY = Path(__file__).parent
R_DIRECTORY = _PACKAGE_DIRECTORY / "r"
DOCUMENT_SUFFIXES = {".rmd", ".qmd", ".rmarkdown"}
_STDERR_DESCRIPTOR = 2


@dataclass(frozen=True, kw_only=True, eq=False)
class AuditedCall:
    """One of the script's calls, with its verdict."""

    record: Record
    verdict: Verdict
    #: The call to write in Python, or None if it cannot be rebuilt.
    call: Call | None = None
    comparison: Comparison | None = None
    notes: Sequence[str] = ()

    @property
    def is_unchecked(self) -> bool:
        """Whether no independent value confirms or contradicts Python's."""
        if self.verdict is Verdict.ONLY_R_RAISES and self.comparison is not None:
            return not self.comparison.verification
        return self.verdict is Verdict.NOT_CHECKED

    def is_failure(self, *, strict: bool) -> bool:
        if self.verdict is Verdict.IGNORED_ARGUMENT and self.comparison is not None:
            intended_call = self.comparison.intended_call
            return strict or bool(intended_call and intended_call.differences)
        if self.is_unchecked:
            return strict
        return self.verdict in {Verdict.UNEXPLAINED, Verdict.UNVERIFIED}

    def format_findings(self) -> list[str]:
        """Return the lines that explain the verdict."""
        if self.comparison is None or self.call is None:
            return list(self.notes)
        r_codes = {name: origin.code for name, origin in self.record.origins.items()}
        first_name = next(iter(self.call.arguments))
        r_codes[first_name] = self.record.get_origin(self.call, first_name).code
        return [*self.comparison.format_findings(r_codes), *self.notes]

    @property
    def expected_fields(self) -> Fields | None:
        """The result that Python must keep returning; None if it must raise."""
        comparison = self.comparison
        if comparison is None:
            return {}
        if isinstance(comparison.python, Exception):
            if self.verdict is not Verdict.UNEXPLAINED:
                return None
        elif self.verdict is Verdict.ACCEPTED:
            return extract_compared_fields(comparison.call, comparison.python)
        return comparison.expected_fields


@dataclass(frozen=True)
class AuditResult:
    calls: list[AuditedCall]
    skipped_inner_call_count: int  # calls by other packages, without --inner
    script_error: str | None  # None if the script finished
    #: A message for each entry of the --accept file that matches no call.
    stale_acceptances: list[str] = field(default_factory=list)

    @property
    def incompleteness_reason(self) -> str | None:
        if self.script_error:
            return self.script_error
        if all(call.comparison is None for call in self.calls):
            return "Nothing was checked: the script made no call that can be compared."
        return None


def build_script_command(script: Path, arguments: Sequence[str]) -> list[str]:
    """Return Rscript's arguments for an R script, or an R Markdown or Quarto file."""
    command = [str(script.absolute()), *arguments]
    if script.suffix.lower() in DOCUMENT_SUFFIXES:
        return [str(R_DIRECTORY / "document.R"), *command]
    return command


def build_examples_command(package: str, help_pages: Sequence[str]) -> list[str]:
    """Return Rscript's arguments for the examples in a package's help pages."""
    return [str(R_DIRECTORY / "examples.R"), package, *help_pages]


def run_audit(
    command: Sequence[str],
    *,
    timeout: float,
    rtol: float | None = None,
    include_inner_calls: bool = False,
) -> AuditResult:
    """Run Rscript with the arguments `command`, and replay the calls that it makes.

    With `include_inner_calls`, the calls that packages make are replayed too.
    """
    _session.versions()  # if R is unavailable, fail before a long script has run
    calls: list[AuditedCall] = []
    comparisons_by_id: dict[str, Comparison | None] = {}
    skipped_count = 0
    with tempfile.TemporaryDirectory(prefix="rbridge-audit-") as record_directory:
        script_error = _run_script(
            command, record_directory, timeout, include_inner_calls
        )
        for path in sorted(Path(record_directory).glob("*.rds")):
            record = Record.read(path)
            if not record.should_replay:
                skipped_count += 1
            elif not record.is_argument_error:
                calls.append(_replay_record(record, comparisons_by_id, rtol))
                comparisons_by_id[record.id] = calls[-1].comparison
    return AuditResult(calls, skipped_count, script_error)


def _run_script(
    command: Sequence[str],
    record_directory: str,
    timeout: float,
    include_inner_calls: bool,
) -> str | None:
    """Run Rscript under r/audit.R. Return an error message, or None on success."""
    rscript = find_rscript()
    if rscript is None:
        raise _session.RUnavailableError("Rscript is not on the PATH or under R_HOME.")
    environment = {
        **os.environ,
        "R_PROFILE_USER": str(R_DIRECTORY / "audit.R"),
        "RBRIDGE_AUDIT_RECORD_DIRECTORY": record_directory,
        "RBRIDGE_AUDIT_FORMULA_FUNCTIONS": " ".join(FORMULA_NAMESPACE),
        "RBRIDGE_AUDIT_PYTHON_FUNCTIONS": " ".join(list_comparable_functions()),
        "RBRIDGE_AUDIT_PACKAGE_DIRECTORY": str(_PACKAGE_DIRECTORY),
        "RBRIDGE_AUDIT_INCLUDE_INNER_CALLS": str(include_inner_calls),
        "RBRIDGE_AUDIT_USER_PROFILE": os.environ.get("R_PROFILE_USER", ""),
    }
    try:
        process = subprocess.run(
            [rscript, *command],
            env=environment,
            stdout=_STDERR_DESCRIPTOR,  # stdout is reserved for the report
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        return f"The script was stopped after {timeout:g} s, so the audit is partial."
    status = process.returncode
    if status:
        return f"The script failed with status {status}, so the audit is partial."
    return None


def _replay_record(
    record: Record, earlier_results: Mapping[str, Comparison | None], rtol: float | None
) -> AuditedCall:
    is_compared = is_deterministic(record.package, record.name)
    verdict = Verdict.NOT_CHECKED if is_compared else Verdict.NOT_DETERMINISTIC
    try:
        call = record.build_call(earlier_results)
    except CannotReplayError as error:
        notes = [str(error)] if is_compared else []
        return AuditedCall(record=record, verdict=verdict, notes=notes)
    if not is_compared:
        return AuditedCall(record=record, verdict=verdict, call=call)

    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        comparison = _compare_recorded_call(record, call, rtol)
    is_reproduced = are_all_within_tolerance(comparison.fields)
    if comparison.r_computed_arguments and not is_reproduced:
        names = " and ".join(comparison.r_computed_arguments)
        note = (
            f"Python lacks the function {names}, and R's value of it on the data gives "
            "another result: it may be random, or not affine equivariant."
        )
        return AuditedCall(record=record, verdict=verdict, notes=[note])
    notes = [f"Python warns: {warning.message}" for warning in caught_warnings]
    return AuditedCall(
        record=record,
        verdict=Verdict(comparison.verdict),
        call=call if record.row_order is not None else comparison.call,
        comparison=comparison,
        notes=list(dict.fromkeys(notes)),
    )


def _compare_recorded_call(
    record: Record, call: Call, rtol: float | None
) -> Comparison:
    if record.row_order is not None:
        call = fix_row_order(call, record.row_order)
    r_result = record.get_result(call)
    if record.r_computed_arguments:  # R cannot rerun this call, to explain a difference
        comparison = compare_results(call, r_result, rtol)
        return replace(comparison, r_computed_arguments=record.r_computed_arguments)
    comparison = replay_call(call, r_result, record.warnings, rtol=rtol)
    ignored_arguments = comparison.ignored_arguments + record.unread_arguments
    return replace(comparison, ignored_arguments=ignored_arguments)
