"""Behaviour that needs a separate process: imports, limits, SIGINT and terminals."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import spatialnp_py as sp

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux calls")
HEADER = """
import sys
import numpy as np
import spatialnp_py as sp
X = np.random.default_rng(0).standard_normal((100, 3))
"""


def build_command(script):
    return [sys.executable, "-c", HEADER + textwrap.dedent(script)]


def run_script(script, **options):
    process = subprocess.run(
        build_command(script), capture_output=True, text=True, timeout=180, **options
    )
    assert process.returncode == 0, process.stderr
    return process


def test_first_sphericity_test_imports_no_heavy_modules():
    environment = os.environ | {"SPATIALNP_PY_COMPILE": "auto"}
    script = "print(sp.sphericity_test(X), *sys.modules)"
    loaded = run_script(script, env=environment).stdout.split()
    heavy = {"numba", "sklearn", "statsmodels", "scipy.stats", "pandas"}
    assert "spatialnp_py" in loaded
    assert not heavy.intersection(loaded)


def test_matplotlib_is_imported_only_on_first_use_of_plot():
    script = """
        import inspect
        from spatialnp_py import *
        inspect.getmembers(sp)
        print("matplotlib" in sys.modules, sp.plot.scores.__name__)
    """
    assert run_script(script).stdout.split() == ["False", "scores"]


@linux_only
def test_results_that_exceed_the_memory_limit_raise_value_error():
    script = """
        import resource
        from spatialnp_py import compat

        tall = np.random.default_rng(0).standard_normal((200_000, 3))
        wide = tall.reshape(6, 100_000)
        sp.spatial_ranks(X), sp.SpatialCovariance
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, used + 2**29))

        for call, data in [
            (sp.symmetrized_signs, tall),
            (compat.spatial_symmsign, tall),
            (sp.score_covariance, wide),
            (compat.SSCov, wide),
            (sp.pdc_covariance, wide),
        ]:
            try:
                call(data)
            except ValueError as error:
                print(error)

        # What the messages suggest, and other work on these sizes, fits.
        sp.SphericalPCA(2, workers=1).fit(wide)
        sp.SpatialCovariance(score_type="regularized", workers=1).fit(wide)
        sp.score_covariance(tall[:20_000], score="symmsign", workers=1)
        sp.spatial_signs(wide, shape="identity", workers=1)
        sp.sphericity_test(wide, workers=1)
    """
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    messages = run_script(script, env=environment).stdout.splitlines()
    assert len(messages) == 5
    assert all("GiB" in message for message in messages)
    assert all("score_covariance" in message for message in messages[:2])
    assert all("SphericalPCA" in message for message in messages[2:])


@linux_only
def test_sigint_interrupts_long_calls_and_the_next_call_succeeds():
    script = """
        import signal
        from scipy.stats import PermutationMethod

        signal.signal(signal.SIGINT, signal.default_int_handler)
        many = PermutationMethod(n_resamples=10**7)
        tall = np.random.default_rng(0).standard_normal((500_000, 4))
        before = sp.spatial_ranks(tall[:2000])
        sp.location_test(X, X + 1, method="permutation")
        for work in [
            lambda: sp.spatial_shape(tall, score="rank", workers=1),
            lambda: sp.spatial_shape(tall, score="symmsign", workers=2),
            lambda: sp.symmetrized_scatter(tall[:50_000], lambda t: 5 / (1 + t)),
            lambda: sp.location_test(tall[:5000], tall[-5000:], method=many),
        ]:
            try:
                print("started", flush=True)
                work()
            except KeyboardInterrupt:
                print("stopped", flush=True)
        assert (sp.spatial_ranks(tall[:2000]) == before).all()
    """
    with subprocess.Popen(
        build_command(script), stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            for _ in range(4):
                assert child.stdout.readline() == "started\n"
                time.sleep(0.4)
                child.send_signal(signal.SIGINT)
                sent = time.monotonic()
                assert child.stdout.readline() == "stopped\n"
                assert time.monotonic() - sent < 10  # the work would take minutes
            assert child.wait(30) == 0
        finally:
            child.kill()


@linux_only
def test_kernels_compile_without_a_writable_cache_directory(tmp_path):
    package = shutil.copytree(
        Path(sp.__file__).parent,
        tmp_path / "spatialnp_py",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    # Files in place of the cache directories stop even root from writing there.
    for module in package.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    (tmp_path / "home").touch()
    home = str(tmp_path / "home")
    unwritable = {"HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": home}
    before = sorted(tmp_path.rglob("*"))
    script = """
        eigenvalues = sp.from_sign_eigenvalues([0.5, 0.5]).round(9)
        print(sp.__file__, *eigenvalues, "numba" in sys.modules)
    """
    environment = os.environ | unwritable | {"SPATIALNP_PY_COMPILE": "always"}
    printed = run_script(script, cwd=tmp_path, env=environment).stdout.split()
    assert printed == [str(package / "__init__.py"), "0.5", "0.5", "True"]
    assert sorted(tmp_path.rglob("*")) == before


@linux_only
def test_the_default_thread_count_honours_affinity():
    script = """
        import os
        from spatialnp_py._numerics.parallel import get_default_thread_count

        all_cpus = os.sched_getaffinity(0)
        assert get_default_thread_count() == len(all_cpus)
        os.sched_setaffinity(0, {min(all_cpus)})
        print(get_default_thread_count())
    """
    environment = {k: v for k, v in os.environ.items() if "NUM_THREADS" not in k}
    assert run_script(script, env=environment).stdout == "1\n"


@linux_only
def test_progress_bar_appears_only_on_a_terminal(monkeypatch, capfd, rng):
    import pty
    import select
    import termios

    monkeypatch.setattr("spatialnp_py._numerics.parallel._PROGRESS_DELAY_SECONDS", 0)
    X = rng.standard_normal((2000, 3))
    sp.spatial_shape(X, score="rank")
    assert capfd.readouterr() == ("", "")

    reader_descriptor, terminal_descriptor = pty.openpty()
    termios.tcsetwinsize(terminal_descriptor, (24, 80))
    with (
        open(reader_descriptor, "rb", 0) as reader,
        open(terminal_descriptor, "w") as terminal,
    ):
        monkeypatch.setattr(sys, "stderr", terminal)
        sp.spatial_shape(X, score="rank")
        assert select.select([reader], [], [], 10)[0]
        assert b"iteration" in reader.read(4096)
