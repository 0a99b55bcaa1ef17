"""Every case, against the recorded answers. Needs no R."""

import re

import pytest

from parity import pages
from parity.cases import _report as report
from parity.cases import _runner as runner
from parity.cases import list_family_names, load_families, load_family
from parity.cases._oracle import Recording
from rbridge._counterparts import list_r_function_names


@pytest.mark.usefixtures("either_mode")
@pytest.mark.parametrize("name", list_family_names())
def test_family_matches_its_recording(name):
    outcomes = list(runner.check_family(load_family(name)))
    assert outcomes
    assert not any(outcome.failure for outcome in outcomes), report.format_summary(
        outcomes
    )


def load_all_cases():
    return [case for family in load_families() for case in family.cases]


def test_spatialnp_exports_have_a_case_and_a_guide_entry():
    answers = Recording.read("exports").answers["nothing"]
    exports = set(next(iter(answers.values()))["value"].split())
    cases = load_all_cases()
    assert len(exports) == 26
    assert len(cases) >= 1000
    for uses_compat in (True, False):
        interface_cases = [case for case in cases if case.uses_compat == uses_compat]
        assert exports <= {
            case.function for case in interface_cases if not case.differs
        }
        assert exports <= {case.function for case in interface_cases if case.guide}


@pytest.mark.parametrize("package", ["MNM", "ICSNP", "ICS"])
def test_related_package_exports_have_a_case_and_a_guide_entry(package):
    exports = set(list_r_function_names(package))
    oracles = {package, "ICSClust"}  # `compat.ics` has three scatters of ICSClust
    cases = [
        case for case in load_all_cases() if case.uses_compat and case.oracle in oracles
    ]
    assert len(exports) >= 11
    assert exports <= {case.function for case in cases if not case.differs}
    assert exports <= {case.function for case in cases if case.guide}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", list_family_names())
def test_guide_entries_run_without_helpers(name):
    family = load_family(name)
    recording = Recording.read(name)
    r_helpers = re.findall(r"(?m)^([\w.]+) <- function", family.r_helpers)
    for case in {
        case.guide_calls: case for case in family.cases if case.guide
    }.values():
        r, python = case.guide_calls
        assert not set(r_helpers) & set(re.findall(r"([\w.]+)\(", r)), r
        assert not re.search(r"\b(eps|tol|max_?iter)\b", r + python), python
        eval(python, runner.build_public_namespace() | recording.inputs[case.data])


def test_migration_guide_is_current():
    page = (pages.DOCS_DIRECTORY / "migrating.md").read_text(encoding="utf-8")
    assert page == report.format_migration_page(load_families()), (
        "Run: python -m parity docs"
    )
