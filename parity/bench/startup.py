"""Waiting in a new process: whole scripts, and first calls with an empty cache."""

import math
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from parity.bench.features import list_default_calls
from parity.bench.inputs import RunOptions, Setting, build_namespace
from parity.bench.jobs import RANK_TEST, Job, measure_call, measure_in_process
from parity.bench.results import ResourceUsage, Wait
from parity.cases._data import Inputs
from spatialnp_py._numerics.kernels import jit

_PYTHON_SCRIPT = """
import numpy as np, spatialnp_py as snp
X = np.random.default_rng(1).standard_t(5, (60, 4))
print(snp.location_test(X[:30], X[30:], score="rank"))
print(snp.spatial_location(X))
print(snp.spatial_shape(X, score="symmsign"))
print(snp.independence_test(X[:, :2], X[:, 2:]))
"""
_R_SCRIPT = """
library(SpatialNP)
set.seed(1); X <- matrix(rt(240, 5), 60)
print(sr.loc.test(X[1:30, ], X[31:60, ], score = "rank"))
print(ae.spatial.median(X))
print(symmsign.shape(X))
print(sr.indep.test(X[, 1:2], X[, 3:4]))
"""
_SCRIPT_REPETITIONS = 6
_SCRIPT_TIMEOUT = 60.0  # seconds
# Dependencies that the package imports on first use.
_LAZY_IMPORTS = ("formulaic", "scipy.spatial", "statsmodels.stats.multitest")

_BLOCKED_TEST = "location_test(X, groups=g, blocks=block)"
_WAIT_JOBS = [
    Job("Three blocked sign tests", f"[{_BLOCKED_TEST} for _ in range(3)]", 60, 4, 3),
    Job(
        "Blocked sign test, rare binary column",
        _BLOCKED_TEST.replace("X", "rare_binary"),
        60,
        6,
        3,
    ),
    Job("`location_power`, 40 rows a group", "location_power([0.5, 0.5], 40)", 80, 2),
    Job("`scatter_test`", "scatter_test(X, groups=g)", 150, 2000),
    Job("Rank test", RANK_TEST, 5000, 5),
    Job("Dümbgen's shape", 'spatial_shape(X, score="symmsign")', 30_000, 10),
    Job("Tyler's shape", "spatial_shape(X)", 1_000_000, 10),
]


def measure_scripts() -> dict[str, float]:
    """Return the best seconds from start to exit, with an empty kernel cache."""
    commands = {
        "Python": [sys.executable, "-c", _PYTHON_SCRIPT],
        "R": ["Rscript", "-e", _R_SCRIPT.strip().replace("\n", "; ")],
        "NumPy": [sys.executable, "-c", "import numpy"],
    }
    min_seconds = dict.fromkeys(commands, math.inf)
    with tempfile.TemporaryDirectory() as directory:
        # The first repetition writes the bytecode that pip would have installed.
        environment = os.environ | {
            "PYTHONPYCACHEPREFIX": directory,
            "PYTHONDONTWRITEBYTECODE": "",
            "SPATIALNP_PY_COMPILE": "auto",
        }
        for repetition in range(_SCRIPT_REPETITIONS):
            environment["NUMBA_CACHE_DIR"] = f"{directory}/kernels{repetition}"
            for name, command in commands.items():
                start = time.perf_counter()
                subprocess.run(
                    command,
                    env=environment,
                    capture_output=True,
                    timeout=_SCRIPT_TIMEOUT,
                    check=True,
                )
                min_seconds[name] = min(min_seconds[name], time.perf_counter() - start)
    return min_seconds


def _stop_background_compilers() -> None:
    """Kill this process's children, which would slow the next measurement."""
    for path in Path("/proc/self/task").glob("*/children"):
        for process_id in path.read_text().split():
            os.kill(int(process_id), signal.SIGKILL)


def _run_first_call(
    job: Job, draw_namespace: Callable[[], Inputs], mode: str, has_empty_cache: bool
) -> ResourceUsage:
    assert "numba" not in sys.modules, "numba reads NUMBA_CACHE_DIR on import"
    jit.mode = mode
    with tempfile.TemporaryDirectory() as cache_directory:
        if has_empty_cache:
            os.environ["NUMBA_CACHE_DIR"] = cache_directory
        try:
            return measure_call(job, draw_namespace())
        finally:
            _stop_background_compilers()


def _measure_first_call(
    job: Job,
    draw_namespace: Callable[[], Inputs],
    *,
    mode: str = "auto",
    has_empty_cache: bool = True,
) -> ResourceUsage:
    """Measure `job` in a new process that has already imported the package."""
    public_values = build_namespace({}).values()
    modules = {value.__module__ for value in public_values if callable(value)}
    multiprocessing.set_forkserver_preload([__name__, *modules, *_LAZY_IMPORTS])
    arguments = (draw_namespace, mode, has_empty_cache)
    return measure_in_process("forkserver", _run_first_call, job, *arguments)


def _draw_feature_namespace(options: RunOptions, setting: Setting) -> Inputs:
    return build_namespace(options.draw_inputs(setting))


def measure_first_calls(options: RunOptions) -> list[ResourceUsage]:
    """Measure each feature on 200 x 4 as a first call, with an empty cache."""
    setting = Setting("small", 200, 4)
    draw_namespace = partial(_draw_feature_namespace, options, setting)
    return [
        _measure_first_call(Job(call, call, setting.n, setting.p), draw_namespace)
        for call in list_default_calls()
    ]


def measure_waits(options: RunOptions) -> list[Wait]:
    """Measure calls that use the kernels heavily, with an empty and a filled cache."""
    waits = []
    for nominal_job in _WAIT_JOBS:
        job = nominal_job.scale_size(options.scale)
        measure = partial(
            _measure_first_call, job, partial(job.draw_namespace, options.seed)
        )
        empty_cache = measure()
        measure(mode="always", has_empty_cache=False)  # fills the cache
        waits.append(Wait(empty_cache, measure(has_empty_cache=False)))
    return waits
