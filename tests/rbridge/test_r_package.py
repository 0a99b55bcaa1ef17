"""The R package, in real R, computing through reticulate."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.requires_r("reticulate")
TEST_DIRECTORY = Path(__file__).parent


def test_every_function_runs_without_spatialnp(run_r_script):
    assert run_r_script(TEST_DIRECTORY / "r_package_standalone.R") == "26 functions ran"


def test_redirection_and_masking_warnings(run_r_script, install_r_package):
    library = install_r_package(
        TEST_DIRECTORY / "stub_spatialnp", TEST_DIRECTORY / "importer"
    )
    assert run_r_script(TEST_DIRECTORY / "r_package_redirect.R", library) == "done"


@pytest.mark.requires_r
def test_every_function_matches_spatialnp(run_r_script):
    assert (
        run_r_script(TEST_DIRECTORY / "r_package_matches_spatialnp.R")
        == "26 functions match"
    )


@pytest.mark.requires_r("MNM")
def test_mnm_runs_on_redirected_functions(run_r_script):
    assert run_r_script(TEST_DIRECTORY / "r_package_with_mnm.R") == "done"
