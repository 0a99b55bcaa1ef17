"""The benchmark's bookkeeping, and the figures that the manual takes from it."""

import math
import sys

import pytest

from parity.bench import measure, timing
from parity.bench.inputs import RunOptions
from parity.bench.page import format_performance_page
from parity.bench.results import Comparison, format_headline, load_results
from parity.pages import DOCS_DIRECTORY


def test_readme_quotes_saved_results():
    readme = (DOCS_DIRECTORY.parent / "README.md").read_text(encoding="utf-8")

    assert format_headline(load_results()) in " ".join(readme.split())


def test_performance_page_matches_saved_results():
    page = (DOCS_DIRECTORY / "performance.md").read_text(encoding="utf-8")

    assert page == format_performance_page(load_results())


@pytest.mark.parametrize(("timed_out", "prefix"), [(False, ""), (True, "at least ")])
def test_headline_is_a_bound_only_after_a_timeout(timed_out, prefix):
    row = Comparison("f(X)", "large", 2000, 10, "SpatialNP", "f(X)", 30.0, timed_out, 3)
    failed_row = row._replace(main_seconds=math.nan)
    rows = [row, row._replace(main_seconds=0.03), failed_row]
    results = load_results() | {"large": rows}

    assert f"is {prefix}100 times at 2,000 × 10" in format_headline(results)


def test_seed_zero_is_used():
    assert measure.select_seed(0, {}) == 0
    assert measure.select_seed(5, {"seed": 0}) == 0


def test_failing_section_does_not_discard_other_sections(monkeypatch, tmp_path):
    functions = {"large": lambda _: 1 / 0, "small": lambda options: options.seed}
    monkeypatch.setattr(measure, "_SECTION_FUNCTIONS", functions)
    path = tmp_path / "results.json"

    failed_sections = measure._run_sections(list(functions), RunOptions(7), {}, path)

    assert failed_sections == ["large"]
    assert load_results(path) == {"small": 7}


@pytest.mark.skipif(sys.platform == "win32", reason="the timeout uses SIGALRM")
def test_failing_call_is_reported_as_nan(capsys):
    assert math.isnan(timing.time_python_expression("1 / 0", {}))
    assert "ZeroDivisionError" in capsys.readouterr().err
