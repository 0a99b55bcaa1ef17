"""The manual's R examples run wherever their packages are installed."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
R_BLOCK_PATTERN = re.compile(r"^```r\n(.*?)^```", re.DOTALL | re.MULTILINE)
PACKAGE_PATTERN = re.compile(r"(?<=library\()[\w.]+|[\w.]+(?=::)")


def collect_r_scripts():
    """A block that attaches a package starts a script, and the others continue it."""
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        scripts = []
        for block in R_BLOCK_PATTERN.findall(page.read_text(encoding="utf-8")):
            if "library(" in block or not scripts:
                scripts.append(block)
            else:
                scripts[-1] += block
        for number, code in enumerate(scripts, 1):
            packages = PACKAGE_PATTERN.findall(
                code.replace("spatialnppy", "reticulate")
            )
            marks = pytest.mark.requires_r("base", *sorted(set(packages)))
            yield pytest.param(code, marks=marks, id=f"{page.name}-{number}")


@pytest.mark.parametrize("code", list(collect_r_scripts()))
def test_r_example_runs(code, run_r_script, tmp_path):
    script = tmp_path / "example.R"
    script.write_text(f'{code}\ncat("finished")', "utf-8")
    assert run_r_script(script).endswith("finished")
