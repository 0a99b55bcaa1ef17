"""Every Python block of the README and the manual prints its documented output."""

import re
import runpy
import shutil
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

import spatialnp_py

ROOT = Path(__file__).parents[1]
CODE_BLOCK_PATTERN = re.compile(
    r"^```python\n(.*?)^```(?:\n\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE
)
NUMBER_PATTERN = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)")
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if CODE_BLOCK_PATTERN.search(page.read_text(encoding="utf-8"))
]


def split_words_and_numbers(text):
    parts = NUMBER_PATTERN.split(text)
    words = [part.split() for part in parts[::2]]
    numbers = [float(part) for part in parts[1::2]]
    return words, numbers


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_code_prints_the_documented_output(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "docs/data", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    namespace = {}
    for block, expected_output in CODE_BLOCK_PATTERN.findall(
        page.read_text(encoding="utf-8")
    ):
        exec(compile(block, page.name, "exec"), namespace)
        actual_words, actual_numbers = split_words_and_numbers(capsys.readouterr().out)
        if expected_output:
            expected_words, expected_numbers = split_words_and_numbers(expected_output)
            assert actual_words == expected_words, block
            assert actual_numbers == pytest.approx(expected_numbers, rel=0.01, abs=0), (
                block
            )
    plt.close("all")
    assert len(namespace) > 1


def test_iris_example_runs_the_three_tests(capsys):
    runpy.run_path(str(ROOT / "docs/examples/iris.py"))
    printed = capsys.readouterr().out
    assert re.findall(r"Q2 = ([\d.]+)", printed) == ["73.64", "173.3", "130.3"]


def test_api_page_lists_every_public_name():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"::: spatialnp_py\.(\w+)", page))
    assert listed == {*spatialnp_py.__all__, "plot"}


@pytest.mark.parametrize("index_file", ["mkdocs.yml", "README.md"])
def test_index_lists_every_page(index_file):
    text = (ROOT / index_file).read_text(encoding="utf-8")
    docs_directory = ROOT / "docs"
    expected = {
        page.relative_to(docs_directory).as_posix()
        for page in docs_directory.rglob("*.md")
    }
    assert set(re.findall(r"(?:: |\(docs/)([\w/-]+\.md)", text)) == expected


def test_readme_quotes_the_parity_page():
    page = (ROOT / "docs/parity.md").read_text(encoding="utf-8")
    (summary,) = re.findall(r"^([\d,]+ comparisons: .* fail)\.$", page, re.MULTILINE)
    assert summary in (ROOT / "README.md").read_text(encoding="utf-8")
