import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("options", "require_r", "expected_summary"),
    [
        ([], "0", "1 passed, 1 skipped"),
        (["--require-r"], "0", "1 passed, 1 error"),
        ([], "1", "1 passed, 1 error"),
    ],
)
def test_marker_skips_unless_r_is_required(
    tmp_path, options, require_r, expected_summary
):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["rbridge.pytest_plugin"]')
    (tmp_path / "test_user.py").write_text(
        "import pytest\n"
        "def test_plain(): pass\n"
        "@pytest.mark.requires_r('notapackage')\n"
        "def test_marked(): pass\n"
    )
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--strict-markers", *options],
        cwd=tmp_path,
        env={**os.environ, "RBRIDGE_REQUIRE_R": require_r},
        capture_output=True,
        text=True,
    )
    assert expected_summary in process.stdout


def test_importing_rbridge_does_not_register_the_plugin(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "def pytest_addoption(parser): parser.addoption('--require-r')"
    )
    (tmp_path / "test_user.py").write_text(
        "import pytest, rbridge\n@pytest.mark.requires_r('own')\ndef test_it(): pass"
    )
    command = [sys.executable, "-m", "pytest", "-q"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in process.stdout
