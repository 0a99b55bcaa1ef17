"""When kernels are compiled and cached, and that results do not depend on it."""

import io
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import spatialnp_py as sp
from spatialnp_py._numerics.kernels import jit, permutations
from tests.naive import assert_close

HEADER = """
import sys, numpy as np, spatialnp_py as sp
X = np.random.default_rng(0).standard_normal((60, 4))
"""


def run_script(script, cwd=None, **variables):
    environment = os.environ | {"SPATIALNP_PY_COMPILE": "auto"} | variables
    command = [sys.executable, "-c", HEADER + script]
    process = subprocess.run(
        command, capture_output=True, text=True, env=environment, cwd=cwd, timeout=180
    )
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout.split()


def run_in_both_modes(monkeypatch, call):
    for mode in "always", "never":
        monkeypatch.setattr(jit, "mode", mode)
        yield call()


def test_first_small_calls_do_not_import_numba():
    script = """
groups = np.arange(60) % 3
sp.location_test(X, groups=groups), sp.spatial_shape(X, score="rank")
sp.independence_test(X[:, :2], X[:, 2:]), sp.sphericity_test(X)
sp.location_test(X, groups=groups, method="permutation")
sp.from_sign_eigenvalues([0.5, 0.3, 0.2])
print(*sys.modules)
"""
    assert not {"numba", "llvmlite", "pandas"}.intersection(run_script(script))


@pytest.mark.parametrize(
    "call",
    [
        lambda X: sp.spatial_shape(X, score="signrank").scatter,
        lambda X: sp.spatial_location(X, score="signrank", shape="identity").location,
        lambda X: sp.spatial_shape(X.round()).scatter,
        lambda X: sp.huber_scatter(X, symmetrized=True).scatter,
        lambda X: sp.t_scatter(X).location,
        lambda X: sp.independence_test(X[:, :1], X[:, 1:], score="symmsign").statistic,
        lambda X: sp.SphericalPCA().fit(X).explained_variance_,
        lambda X: (
            sp.location_test(
                X, groups=np.arange(42) % 4, method="permutation", rng=1
            ).null_distribution
        ),
        lambda X: (
            sp.independence_test(
                X[:, :1], X[:, 1:], method="permutation", rng=1
            ).null_distribution
        ),
    ],
)
def test_compiled_and_uncompiled_results_agree_to_rounding(monkeypatch, X, call):
    assert_close(*run_in_both_modes(monkeypatch, lambda: call(X)), 1e-12)


def test_kernel_options_disable_reference_counting():
    """`_nrt` is numba's own option. Without it small fits take much longer."""
    import numba

    with pytest.raises(numba.NumbaError, match="NRT"):
        numba.njit(lambda: np.zeros(3), **jit.OPTIONS)()


def test_kernel_without_a_cache_compiles_after_enough_work(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    names = {}
    exec("def compiled(): return True", names)  # with no file, it has no cache
    is_compiled = jit.kernel_for(lambda: sum(range(10**4)) < 0)(names["compiled"])
    monkeypatch.setattr(jit, "mode", "auto")
    monkeypatch.setattr(jit, "_uncompiled_seconds", jit.LOAD_SECONDS)
    monkeypatch.setattr(jit, "UNCACHED_COMPILE_SECONDS", 0.05)
    monkeypatch.setattr(sys, "stderr", Terminal())
    jit._print_compile_notice.cache_clear()
    assert not is_compiled()
    assert not sys.stderr.getvalue()
    assert any(is_compiled() for _ in range(10**5))
    assert sys.stderr.getvalue().count("compiling") == 1


@pytest.mark.parametrize("compiles_quickly", [False, True])
def test_only_a_long_job_waits_for_a_short_compilation(monkeypatch, compiles_quickly):
    names = {}
    exec("def compiled(): return True", names)  # with no file, it has no cache
    decorate = jit.kernel_for(lambda: False, compiles_quickly=compiles_quickly)
    is_compiled = decorate(names["compiled"])
    monkeypatch.setattr(jit, "mode", "auto")
    monkeypatch.setattr(jit, "_uncompiled_seconds", jit.LOAD_SECONDS)
    monkeypatch.setattr(jit, "_CACHE_POLL_SECONDS", 0)
    jit.record_expected_runtime(jit.IMMEDIATE_COMPILE_SECONDS / 2)
    assert not is_compiled()
    jit.record_expected_runtime(jit.IMMEDIATE_COMPILE_SECONDS * 2)
    assert is_compiled() == compiles_quickly


def test_a_background_process_compiles_while_calls_continue(tmp_path):
    script = """
import time
from spatialnp_py._numerics.kernels import jit, permutations

jit.LOAD_SECONDS = jit.BACKGROUND_COMPILE_SECONDS = 0
draw = permutations.draw_partial_permutations
results = []
while not draw._uses_compiled:
    words = np.full((1, 3), 2**31, np.uint32)
    draw(words, np.arange(5))
    results.append(tuple(words[0]))
    time.sleep(0.05)
statistics = draw.get_dispatcher().stats
print(len(results) > 2, len(set(results)))
print(len(statistics.cache_hits), len(statistics.cache_misses))
"""
    printed = run_script(script, NUMBA_CACHE_DIR=str(tmp_path))
    assert printed == ["True", "1", "1", "0"]
    assert len([*tmp_path.rglob("*.started")]) == 1


def test_kernels_are_pickled_by_name():
    assert (
        pickle.loads(pickle.dumps(permutations.draw_partial_permutations))
        is permutations.draw_partial_permutations
    )


def test_truncated_cache_files_are_rebuilt(tmp_path):
    script = "print(sp.from_sign_eigenvalues([0.5, 0.3, 0.2]))"
    variables = {"SPATIALNP_PY_COMPILE": "always", "NUMBA_CACHE_DIR": str(tmp_path)}
    expected = run_script(script, **variables)
    for pattern, byte_count in ("*.nbi", 0), ("*.nbc", 500):
        files = [*tmp_path.rglob(pattern)]
        assert files
        for path in files:
            path.write_bytes(path.read_bytes()[:byte_count])
        assert run_script(script, **variables) == expected
        assert all(path.stat().st_size > byte_count for path in files)


def test_numba_disable_jit_overrides_compile_mode():
    script = (
        'print(sp.spatial_shape(X, score="rank").converged, "numba" in sys.modules)'
    )
    variables = {"NUMBA_DISABLE_JIT": "1", "SPATIALNP_PY_COMPILE": "always"}
    assert run_script(script, **variables) == ["True", "False"]


def test_numba_config_disable_jit_runs_kernels_uncompiled():
    script = """
import numba
numba.config.DISABLE_JIT = True
print(sp.spatial_shape(X, score="rank").converged)
"""
    assert run_script(script, SPATIALNP_PY_COMPILE="always") == ["True"]


def test_cache_of_another_numba_version_is_not_counted(monkeypatch):
    expected = jit._compute_source_checksum.__wrapped__()
    monkeypatch.setattr("numba.__version__", "0.1.0")
    assert jit._compute_source_checksum.__wrapped__() != expected


def test_package_runs_from_zip_archive(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(
        Path(sp.__file__).parent, tmp_path / "copy/spatialnp_py", ignore=ignored
    )
    archive = shutil.make_archive(tmp_path / "package", "zip", tmp_path / "copy")
    script = """
from spatialnp_py._numerics.kernels import jit
print(sp.__file__.startswith(sys.path[1]), sp.spatial_shape(X).converged)
jit.mode = "always"
print(sp.to_sign_eigenvalues([1.0, 1.0]).round(9).tolist() == [0.5, 0.5])
"""
    printed = run_script(
        script, tmp_path, PYTHONPATH=archive, XDG_CACHE_HOME=str(tmp_path)
    )
    assert printed == ["True"] * 3


@pytest.mark.parametrize(
    ("name", "is_compiled"),
    [("TIE_DISTANCE_RATIO", True), ("GRAM_PIVOT_RTOL", False)],
)
def test_cache_checksum_covers_the_tolerances_that_kernels_read(
    monkeypatch, name, is_compiled
):
    before = jit._compute_source_checksum.__wrapped__()
    monkeypatch.setattr(f"spatialnp_py._tolerances.{name}", 0.123)
    assert (jit._compute_source_checksum.__wrapped__() != before) == is_compiled
