"""The outcomes as a summary, a Markdown report and JUnit XML; the migration guide."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from parity.cases import CONVERGED, EXACT, Case, Family, translate_to_compat
from parity.cases._runner import CaseOutcome
from parity.pages import format_markdown_table, render_page

_MAX_LISTED_FUNCTIONS = 8
_PORTED_PACKAGES = ("SpatialNP", "MNM", "ICSNP", "ICS")


def _count_by_source(
    outcomes: Sequence[CaseOutcome],
) -> list[tuple[str, str, str, int]]:
    counts = Counter(
        (
            f"{o.case.oracle} {o.versions.get(o.case.oracle, '')}".strip(),
            o.versions["R"],
            "live" if o.live else "recorded",
        )
        for o in outcomes
    )
    return [(*source, count) for source, count in sorted(counts.items())]


def _format_totals(outcomes: Sequence[CaseOutcome]) -> str:
    failed = sum(outcome.failure is not None for outcome in outcomes)
    differing = sum(bool(o.case.differs) and o.failure is None for o in outcomes)
    agreeing = len(outcomes) - failed - differing
    return (
        f"{len(outcomes):,} comparisons: {agreeing:,} agree, "
        f"{differing} differ for a stated reason, {failed} fail."
    )


def _format_failures(outcomes: Sequence[CaseOutcome]) -> Iterator[str]:
    for outcome in outcomes:
        if outcome.failure is not None:
            case = outcome.case
            yield (
                f"FAILED {outcome.family}/{case.id}\n"
                f"R:      {case.r}\nPython: {case.python}\n{outcome.failure}\n"
            )


def format_summary(outcomes: Sequence[CaseOutcome]) -> str:
    sources = [
        f"{mode:8}  {oracle} on R {r}: {count:,} comparisons"
        for oracle, r, mode, count in _count_by_source(outcomes)
    ]
    return "\n".join([*_format_failures(outcomes), *sources, _format_totals(outcomes)])


def _format_error_tables(outcomes: Sequence[CaseOutcome]) -> Iterator[str]:
    """Yield a heading and a table of each package's functions and largest errors."""
    groups: dict[str, dict[str, list[CaseOutcome]]] = defaultdict(dict)
    for outcome in outcomes:
        if not outcome.case.differs:
            package = outcome.case.oracle
            package = package if package in _PORTED_PACKAGES else "Other packages"
            groups[package].setdefault(outcome.case.function, []).append(outcome)
    for package in (*_PORTED_PACKAGES, "Other packages"):
        functions = sorted(groups[package].items(), key=lambda item: item[0].lower())
        rows = [
            [f"`{function}`", len(group), _format_largest_errors(group)]
            for function, group in functions
        ]
        if rows:
            yield f"### {package}"
            yield format_markdown_table(["Function", "Cases", "Largest errors"], rows)


def _format_largest_errors(outcomes: Sequence[CaseOutcome]) -> str:
    """Return the largest error in each tolerance class: exact, converged and looser."""
    classes: list[list[float]] = [[], [], []]
    for outcome in outcomes:
        index = bisect_left([EXACT, CONVERGED], outcome.case.rtol)
        classes[index].append(outcome.error)
    return "/".join(f"{max(errors):.0e}" if errors else "–" for errors in classes)


def _tabulate_by_reason(
    outcomes: Sequence[CaseOutcome], field: str
) -> Iterator[list[object]]:
    groups = defaultdict(list)
    for outcome in outcomes:
        if reason := getattr(outcome.case, field):
            groups[reason].append(outcome.case)
    for reason, cases in groups.items():
        names = sorted({f"`{case.function}`" for case in cases})
        functions = ", ".join(names)
        if len(names) > _MAX_LISTED_FUNCTIONS:
            functions = f"{len(names)} functions"
        row: list[object] = [reason, functions, len(cases)]
        if field == "reason":
            row.append(f"{max(case.rtol for case in cases):.0e}")
        yield row


def format_markdown(
    outcomes: Sequence[CaseOutcome], *, list_differences: bool = True
) -> str:
    sections = [
        _format_totals(outcomes),
        format_markdown_table(
            ["Oracle", "R", "Answers", "Comparisons"], _count_by_source(outcomes)
        ),
        "## Largest error for each function",
        "An error is relative to the largest entry of R's result. Each function has "
        f"three: without iteration (tolerance {EXACT:.0e}), converged "
        f"({CONVERGED:.0e}), and with a looser tolerance. A p-value's error is "
        "absolute, and must also be under 1% of it. Resampled p-values must agree "
        "within 4.5 Monte Carlo standard errors, and are not tabulated.",
        *_format_error_tables(outcomes),
        "## Looser tolerances",
        format_markdown_table(
            ["Reason", "Functions", "Cases", "Tolerance"],
            _tabulate_by_reason(outcomes, "reason"),
        ),
        "## Known differences",
        "Each such case asserts that Python differs from R, and either matches a "
        "reference computed in R from the definition or raises a specified error.",
    ]
    if list_differences:
        rows = _tabulate_by_reason(outcomes, "differs")
        sections.append(
            format_markdown_table(["Difference", "Functions", "Cases"], rows)
        )
    if failures := list(_format_failures(outcomes)):
        sections += ["## Failures", *(f"```text\n{text}```" for text in failures)]
    return "\n\n".join(sections) + "\n"


def format_junit(outcomes: Sequence[CaseOutcome]) -> str:
    suite = ElementTree.Element(
        "testsuite",
        name="parity",
        tests=str(len(outcomes)),
        failures=str(sum(outcome.failure is not None for outcome in outcomes)),
    )
    for outcome in outcomes:
        mode = "live" if outcome.live else "recorded"
        element = ElementTree.SubElement(
            suite,
            "testcase",
            classname=f"parity.{mode}.{outcome.family}",
            name=outcome.case.id,
            time=f"{outcome.seconds:.3f}",
        )
        if outcome.failure is not None:
            ElementTree.SubElement(element, "failure").text = outcome.failure
    ElementTree.indent(suite)
    return ElementTree.tostring(suite, encoding="unicode", xml_declaration=True)


def format_migration_page(families: Sequence[Family]) -> str:
    by_package: dict[str, list[Case]] = {package: [] for package in _PORTED_PACKAGES}
    for family in families:
        for case in family.cases:
            if case.guide:
                by_package.setdefault(case.oracle, []).append(case)
    sections = [
        f"## {package}\n\n{_format_package_guide(package, cases)}"
        for package, cases in by_package.items()
    ]
    return render_page("migrating.md", "\n\n".join(sections))


class _GuideEntry(NamedTuple):
    r: str
    compat: Case | None
    main: Case | None


def _build_guide_entries(cases: Sequence[Case]) -> list[_GuideEntry]:
    """Pair the first `compat` case and the first main case of each R call."""
    by_call: dict[str, dict[bool, Case]] = defaultdict(dict)
    for case in sorted(cases, key=lambda case: case.function.lower()):
        by_call[case.guide_calls[0]].setdefault(case.uses_compat, case)
    return [
        _GuideEntry(r, pair.get(True), pair.get(False)) for r, pair in by_call.items()
    ]


def _format_code(call: str) -> str:
    return f"`{' '.join(call.split())}`"


def _format_python_cell(case: Case | None) -> str:
    if case is None:
        return ""
    note = f"<br>Differs: {case.differs}" if case.differs else ""
    return _format_code(case.guide_calls[1]) + note


def _is_literal_translation(package: str, entry: _GuideEntry) -> bool:
    """Return whether the entry has only a `compat` call, which the rules give."""
    if entry.main or not entry.compat or entry.compat.differs:
        return False
    return entry.compat.guide_calls[1] == translate_to_compat(entry.r, package)


def _format_package_guide(package: str, cases: Sequence[Case]) -> str:
    entries = _build_guide_entries(cases)
    literal_calls = []
    rows = []
    for entry in entries:
        if _is_literal_translation(package, entry):
            literal_calls.append(_format_code(entry.r))
        else:
            cells = map(_format_python_cell, (entry.compat, entry.main))
            rows.append([_format_code(entry.r), *cells])
    if any(entry.compat for entry in entries):
        text = format_markdown_table(["R", "`compat`", "Main interface"], rows)
    else:
        text = format_markdown_table(["R", "Python"], (row[::2] for row in rows))
    if literal_calls:
        module = f"`compat.{package.lower()}`"
        text += f"\n\nAlso in {module}, by the rules above: {', '.join(literal_calls)}."
    return text
