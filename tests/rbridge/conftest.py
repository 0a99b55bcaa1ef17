import os
import subprocess
import sys
import textwrap
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import rbridge
from rbridge.__main__ import main
from rbridge._doctor import find_rscript


@pytest.fixture
def X():
    return np.random.default_rng(0).standard_t(5, size=(30, 3))


@pytest.fixture(scope="session")
def install_r_package(tmp_path_factory):
    @cache
    def install_sources(*sources):
        library = tmp_path_factory.mktemp("library")
        r_executable = find_rscript().removesuffix("script")
        command = [
            r_executable,
            "CMD",
            "INSTALL",
            "--no-byte-compile",
            "-l",
            library,
            *sources,
        ]
        subprocess.run(command, check=True, capture_output=True, timeout=60)
        return library

    return install_sources


@pytest.fixture(scope="module")
def stub_spatialnp(request, install_r_package):
    """Put a stub of SpatialNP, with deliberate defects, first on R's library path."""
    library = install_r_package(request.path.with_name("stub_spatialnp"))
    with pytest.MonkeyPatch.context() as monkeypatch_context:
        monkeypatch_context.setenv("R_LIBS", str(library))
        rbridge.shutdown()
        yield
    rbridge.shutdown()


@pytest.fixture
def run_audit(tmp_path, capfd, monkeypatch):
    def audit_code(code, *arguments, options=(), suffix=".R"):
        monkeypatch.chdir(tmp_path)
        script = tmp_path / f"my analysis{suffix}"
        code = textwrap.dedent(code)
        if suffix == ".R":
            code = "set.seed(1); my.x <- matrix(rnorm(30), 10)\n" + code
        script.write_text(code, "utf-8")
        status = main(["audit", *options, script.name, *arguments])
        return status, *capfd.readouterr()

    return audit_code


@pytest.fixture(scope="session")
def run_r_script(install_r_package):
    """Run an R script that can use the R package, and return what it prints."""
    library = install_r_package(Path(rbridge.__file__).with_name("spatialnppy"))

    def run_script(script, *libraries):
        library_path = os.pathsep.join(map(str, [*libraries, library]))
        env = {
            **os.environ,
            "R_LIBS": library_path,
            "RETICULATE_PYTHON": sys.executable,
        }
        command = [find_rscript(), script]
        process = subprocess.run(
            command, cwd=library, env=env, capture_output=True, text=True, timeout=300
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run_script
