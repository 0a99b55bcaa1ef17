"""The commands `audit` and `examples`: running, reporting and writing files."""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rbridge import _acceptances, _audit, _saved
from rbridge._output_files import OutputError, replace_files
from rbridge._port import files
from rbridge._port.call_sites import locate_calls
from rbridge._port.program import Step, translate_calls
from rbridge._port.script import build_script
from rbridge._port.verification import Verification, verify_script
from rbridge._reports import Report, check_junit_path


def run_audit_command(options: argparse.Namespace) -> int:
    """Return the exit status."""
    try:
        return _audit_and_write(options)
    except (OutputError, _acceptances.AcceptanceFileError) as error:
        print(error, file=sys.stderr)
        return 2


def _audit_and_write(options: argparse.Namespace) -> int:
    _check_output_paths(options)  # before a long script has run
    acceptances = (
        _acceptances.read_acceptances(options.accept) if options.accept else []
    )
    if options.script:
        command = _audit.build_script_command(options.script, options.arguments)
    else:
        command = _audit.build_examples_command(options.package, options.pages)
    audit = _audit.run_audit(
        command,
        timeout=options.timeout,
        rtol=options.rtol,
        include_inner_calls=options.inner,
    )
    audit = _acceptances.apply_acceptances(audit, acceptances)
    sites = {}
    if options.script and audit.calls:
        sites = locate_calls(options.script, audit.calls)
    steps = translate_calls(audit.calls, sites)
    report = Report(audit, steps, strict=options.strict)
    print(report.format_text(propose_acceptances=bool(options.accept)), flush=True)

    _check_output_paths(options)  # the script may have created one of them
    # Written even if the script failed: an earlier report would show that it passed.
    if options.junit:
        replace_files({options.junit: report.format_junit()})
    if not audit.incompleteness_reason:
        _write_tests_and_port(options, audit, steps)
    else:
        for path in filter(None, [options.write, options.emit_python]):
            print(f"{path} was not written, because the audit is incomplete.")
    return report.exit_status


def _check_output_paths(options: argparse.Namespace) -> None:
    paths = [options.script, options.accept, options.junit]
    paths += [options.write, options.emit_python]
    if options.write:
        paths.append(options.write.with_suffix(".json"))
    for path, count in Counter(path.resolve() for path in paths if path).items():
        if count > 1:
            raise OutputError(
                f"{path} is given for two purposes; each needs its own file."
            )
    if options.junit:
        check_junit_path(options.junit)
    if options.write:
        _saved.check_test_paths(options.write)
    if options.emit_python:
        files.check_port_paths(options.emit_python)


def _write_tests_and_port(
    options: argparse.Namespace, audit: _audit.AuditResult, steps: Sequence[Step]
) -> None:
    text_by_path: dict[Path, str | None] = {}
    messages = []
    if options.write:
        test_files, omitted_calls = _saved.build_test_files(audit, options.write)
        _print_omissions(options.write, omitted_calls)
        if not test_files:
            raise OutputError(f"{options.write} was not written: no call can be saved.")
        text_by_path |= test_files
    path = options.emit_python
    if path:
        script = build_script(steps, files.get_data_directory(path).name)
        _print_omissions(path, script.omitted_calls)
        if not any(step.variable for step in steps):
            raise OutputError(f"{path} was not written: no call can be ported.")
        verification = verify_script(script, steps, options.timeout)
        text_by_path |= files.build_port_files(script, path)
        messages = _format_verification(path, verification)
    replace_files(text_by_path)
    for message in messages:
        print(message)


def _print_omissions(path: Path, omitted_calls: Sequence[str]) -> None:
    for omitted_call in dict.fromkeys(omitted_calls):
        print(f"Left out of {path}: {omitted_call}")


def _format_verification(path: Path, verification: Verification) -> list[str]:
    categories = [
        (verification.r_results, "equal to R's"),
        (verification.reference_values, "verified, where R is wrong or fails"),
        (verification.recomputed_results, "equal to R's on Python's earlier results"),
        (verification.python_results, "NOT confirmed by R"),
    ]
    lines = [
        f"  {len(steps)} {description}" for steps, description in categories if steps
    ]
    return [f"Wrote {path} and ran it without R. Its results:", *lines]
