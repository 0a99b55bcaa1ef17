"""An audit's results as text, as JUnit XML and as an exit status."""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from rbridge._acceptances import format_acceptance
from rbridge._audit import AuditedCall, AuditResult
from rbridge._counterparts import MODULE_BY_PACKAGE, convert_to_r_name
from rbridge._fields import are_all_within_tolerance, format_field_checks
from rbridge._output_files import check_replaceable
from rbridge._port.program import Step
from rbridge._verdicts import Verdict

_INVALID_XML_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_DETAIL_INDENT = " " * len("Result:  ")
_SUITE_NAME = "rbridge audit"
_JUNIT_START_PATTERN = re.compile(rf'(<\?xml[^>]*>)?\s*<testsuite name="{_SUITE_NAME}"')


class Report:
    """An audit, with the Python statements for its calls."""

    def __init__(
        self, audit: AuditResult, steps: Sequence[Step], *, strict: bool
    ) -> None:
        self._audit = audit
        self._strict = strict
        self._step_by_call = {step.audited_call: step for step in steps}
        self._step_by_result: dict[object, Step] = {
            step.audited_call.comparison: step for step in steps
        }
        self._reused_results = {
            part.comparison for step in steps for part in step.earlier_results.values()
        }

    @property
    def failed_calls(self) -> list[AuditedCall]:
        return [
            call for call in self._audit.calls if call.is_failure(strict=self._strict)
        ]

    @property
    def exit_status(self) -> int:
        """1 if a call or an acceptance failed, 2 if the audit is incomplete, else 0."""
        if self.failed_calls or self._audit.stale_acceptances:
            return 1
        return 2 if self._audit.incompleteness_reason else 0

    def format_text(self, *, propose_acceptances: bool) -> str:
        """Return one entry for each line of R code, and then the totals."""
        sections = [self._format_entry(calls) for calls in _group_by_code(self._audit)]
        if propose_acceptances and self.failed_calls:
            sections.append(
                "To accept a difference, give its entry a reason and add it:"
            )
            sections += map(format_acceptance, self.failed_calls)
        return "\n\n".join([*sections, _format_summary(self._audit)])

    def _select_most_severe(self, calls: list[AuditedCall]) -> AuditedCall:
        verdicts_by_severity = list(Verdict)
        return min(
            calls,
            key=lambda call: (
                not call.is_failure(strict=self._strict),
                verdicts_by_severity.index(call.verdict),
                not _is_conclusion_changed(call),
                -_get_max_error(call),
            ),
        )

    def _format_entry(self, calls: list[AuditedCall]) -> str:
        """Format the calls of one source line, with the details of the most severe."""
        call = self._select_most_severe(calls)
        record = call.record
        lines = [f"R:       {record.code}"]
        if record.help_page:
            lines[0] += f"  # {record.help_page}"
        if record.calling_function:
            lines.append(f"Inside:  {record.calling_function}")
        elif call.comparison is not None:
            lines += self._format_python_lines(self._step_by_call[call])

        result = _format_verdict_counts(calls) if len(calls) > 1 else call.verdict.value
        if call.verdict is Verdict.AGREES:
            result += f" (largest error {_get_max_error(call):.1e})"
        lines.append(f"Result:  {result}")
        details = call.format_findings()
        checks = [] if call.comparison is None else call.comparison.fields
        if checks and not are_all_within_tolerance(checks):
            details.insert(0, format_field_checks(checks))
        lines += [textwrap.indent(text, _DETAIL_INDENT) for text in details]
        return "\n".join(lines)

    def _format_python_lines(self, step: Step) -> list[str]:
        """Return the statement, and the meaning of each name that is not R's own."""
        if step.obstacle:
            return [f"Python:  none. {step.obstacle}"]
        is_reused = step.audited_call.comparison in self._reused_results
        lines = [f"Python:  {step.format_statement(assign=is_reused)}"]
        r_code_by_variable = {item.variable: item.r_code for item in step.inputs}
        for part in step.earlier_results.values():
            parent = self._step_by_result[part.comparison]
            r_code_by_variable[parent.variable] = parent.audited_call.record.code
        for variable, r_code in r_code_by_variable.items():
            if variable != r_code:
                meaning = f"R's {r_code}" if r_code else "an unnamed value in R"
                lines.append(f"{_DETAIL_INDENT}where {variable} is {meaning}")
        return lines

    def format_junit(self) -> str:
        """Return XML with one test case for each line of R code."""
        suite = ElementTree.Element("testsuite", name=_SUITE_NAME)
        for calls in _group_by_code(self._audit):
            call = self._select_most_severe(calls)
            record = call.record
            scopes = [record.package, record.help_page, record.calling_function]
            _add_test_case(
                suite,
                class_name=".".join(filter(None, scopes)),
                name=record.code,
                tag=self._select_junit_tag(call),
                message=call.verdict.value,
                text=self._format_entry(calls),
            )
        for message in self._audit.stale_acceptances:
            _add_test_case(
                suite, class_name="accept", name=message, tag="failure", message=message
            )
        reason = self._audit.incompleteness_reason
        if reason:
            _add_test_case(
                suite,
                class_name="audit",
                name="the script",
                tag="error",
                message=reason,
            )
        suite.set("tests", str(len(suite)))
        suite.set("failures", str(len(suite.findall("testcase/failure"))))
        suite.set("errors", str(len(suite.findall("testcase/error"))))
        suite.set("skipped", str(len(suite.findall("testcase/skipped"))))
        document: bytes = ElementTree.tostring(suite, "utf-8", xml_declaration=True)
        return document.decode()

    def _select_junit_tag(self, call: AuditedCall) -> str:
        if call.is_failure(strict=self._strict):
            return "failure"
        if call.is_unchecked or call.verdict is Verdict.NOT_DETERMINISTIC:
            return "skipped"
        return "system-out"


def check_junit_path(path: Path) -> None:
    """Raise OutputError unless the JUnit file may be replaced."""
    check_replaceable(path, lambda text: bool(_JUNIT_START_PATTERN.match(text)))


def _is_conclusion_changed(call: AuditedCall) -> bool:
    return call.comparison is not None and call.comparison.changes_conclusion


def _get_max_error(call: AuditedCall) -> float:
    if call.comparison is None:
        return 0.0
    return max((check.error for check in call.comparison.fields), default=0.0)


def _format_verdict_counts(calls: list[AuditedCall]) -> str:
    counts = Counter(call.verdict for call in calls)
    return ", ".join(
        f"{verdict}: {counts[verdict]}" for verdict in Verdict if counts[verdict]
    )


def _group_by_code(audit: AuditResult) -> list[list[AuditedCall]]:
    """Group the calls by their R code. A line in a loop makes several calls."""
    groups: dict[tuple[str, str, str], list[AuditedCall]] = {}
    for call in audit.calls:
        key = (call.record.help_page, call.record.calling_function, call.record.code)
        groups.setdefault(key, []).append(call)
    return list(groups.values())


def _format_summary(audit: AuditResult) -> str:
    lines = []
    for package in MODULE_BY_PACKAGE:
        package_calls = [call for call in audit.calls if call.record.package == package]
        if package_calls:
            counts = _format_verdict_counts(package_calls)
            lines.append(f"{package} calls: {len(package_calls)} ({counts})")
    unchecked_count = sum(call.is_unchecked for call in audit.calls)
    lines.append(f"Deterministic calls not checked: {unchecked_count}")
    if audit.skipped_inner_call_count:
        lines.append(
            "Calls by other packages, checked only with --inner: "
            f"{audit.skipped_inner_call_count}"
        )
    warnings = []
    for call in audit.calls:
        code = call.record.code
        if _is_conclusion_changed(call):
            warnings.append(f"R's fault changes the conclusion at 5%: {code}")
        if call.verdict is Verdict.IGNORED_ARGUMENT and call.comparison is not None:
            for name in call.comparison.ignored_arguments:
                warnings.append(f"R ignored `{convert_to_r_name(name)}`: {code}")
    lines += dict.fromkeys(warnings)
    lines += audit.stale_acceptances
    if audit.incompleteness_reason:
        lines.append(audit.incompleteness_reason)
    return "\n".join(lines)


def _add_test_case(
    suite: ElementTree.Element,
    *,
    class_name: str,
    name: str,
    tag: str,
    message: str,
    text: str = "",
) -> None:
    name = _INVALID_XML_CHARACTERS.sub("?", name)
    case = ElementTree.SubElement(suite, "testcase", classname=class_name, name=name)
    child = ElementTree.SubElement(case, tag)
    child.text = _INVALID_XML_CHARACTERS.sub("?", text)
    if tag != "system-out":
        child.set("message", _INVALID_XML_CHARACTERS.sub("?", message))
