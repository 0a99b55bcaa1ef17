"""The time and memory of calls on large or unusually shaped data."""

import math
import multiprocessing
import re
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from parity.bench.inputs import (
    RunOptions,
    build_namespace,
    draw_student_t,
    remove_cells,
)
from parity.bench.results import ResourceUsage
from parity.bench.timing import print_failure
from parity.cases._data import Inputs

_JOB_TIMEOUT = 30.0  # seconds


class Job(NamedTuple):
    """A call on n x p data, with k groups or covariates. Blocks have k rows."""

    label: str
    call: str
    n: int
    p: int
    k: int = 2

    @property
    def is_wide(self) -> bool:
        return self.p > 1000

    def draw_namespace(self, seed: int) -> Inputs:
        rng = np.random.default_rng(seed)
        row_indices = np.arange(self.n)
        X = draw_student_t(rng, self.n, self.p)
        inputs: Inputs = {
            "X": X,
            "g": row_indices % self.k,
            "block": row_indices // self.k,
        }
        if "rare_binary" in self.call:
            inputs["rare_binary"] = np.column_stack([X[:, 1:], row_indices % 20 == 0])
        if "Xm" in self.call:
            inputs["Xm"] = remove_cells(rng, X)
        return build_namespace(inputs)

    def scale_size(self, scale: float) -> "Job":
        """Scale the column count of a wide job, and the row count of any other."""
        if self.is_wide:
            return self._replace(p=max(int(self.p * scale), 200))
        min_row_count = max(4 * self.p, 8 * self.k, 400)
        row_count = min(self.n, max(int(self.n * scale), min_row_count))
        return self._replace(n=row_count // self.k * self.k)


RANK_TEST = 'location_test(X, groups=g, score="rank")'
_SIGN_TEST = "location_test(X, groups=g)"
_CLUSTERED_TEST = "location_test(X, groups=g, clusters=block)"
# The page formats each label with k, and shows the last job that has the label.
_JOBS = [
    Job("Default test, 4 groups", _SIGN_TEST, 200, 4, 4),
    Job("Sign test, 2 groups", _SIGN_TEST, 1_000_000, 10),
    Job("Rank test, 2 groups", RANK_TEST, 1_000_000, 10),
    Job("Dümbgen's shape", 'spatial_shape(X, score="symmsign")', 1_000_000, 10),
    Job("Blocks of 3", "location_test(X, groups=g, blocks=block)", 1_800_000, 4, 3),
    *(
        Job("Clusters spanning {k} groups", _CLUSTERED_TEST, 20_000, 4, k)
        for k in (200, 400)
    ),
    *(
        Job("Regression, {k:,} levels", "fit_formula(X, g)", 3 * k, 3, k)
        for k in (100, 300, 1000)
    ),
    Job("`posthoc_test`, 40 groups", "posthoc_test(X, groups=g)", 400, 4, 40),
    Job("`posthoc()`, 3 groups", f"{_SIGN_TEST}.posthoc()", 87, 20_460, 3),
    Job("`variables()`, 4 groups", f"{_SIGN_TEST}.variables()", 150, 2000, 4),
    Job("`scatter_test`, 4 groups", "scatter_test(X, groups=g)", 8000, 40, 4),
    Job(
        "Tyler's shape, 9% missing",
        'spatial_shape(Xm, nan_policy="marginalize")',
        100_000,
        10,
    ),
    Job("Outlier detector", "SpatialOutlierDetector().fit_predict(X)", 100_000, 10),
    Job(
        "Discriminant analysis", "SpatialDiscriminantAnalysis().fit(X, g)", 100_000, 10
    ),
]


def _read_peak_resident_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\D*(\d+)", status)[0])


def measure_call(job: Job, namespace: Inputs) -> ResourceUsage:
    """Evaluate the job's call once."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak resident set size
    baseline_bytes = _read_peak_resident_bytes()
    with warnings.catch_warnings(action="ignore"):
        start = time.perf_counter()
        eval(job.call, namespace)
        seconds = time.perf_counter() - start
    added_bytes = _read_peak_resident_bytes() - baseline_bytes
    return ResourceUsage(job.label, job.n, job.p, job.k, seconds, added_bytes)


def measure_in_process(
    start_method: str,
    measure: Callable[..., ResourceUsage],
    job: Job,
    *arguments: object,
) -> ResourceUsage:
    """Return ``measure(job, *arguments)`` from another process; NaN if it fails."""
    usage = ResourceUsage(job.label, job.n, job.p, job.k, math.nan, math.nan)
    with multiprocessing.get_context(start_method).Pool(1) as pool:
        try:
            usage = pool.apply_async(measure, (job, *arguments)).get(_JOB_TIMEOUT)
        except multiprocessing.TimeoutError:
            usage = usage._replace(seconds=_JOB_TIMEOUT, timed_out=True)
        except Exception as error:
            print_failure(job.call, error)
    print(usage, file=sys.stderr)
    return usage


def _run_after_warmup(job: Job, seed: int) -> ResourceUsage:
    """Measure `job` after a small call has loaded its modules and kernels."""
    warmup_job = job._replace(k=min(job.k, 4))
    if not job.is_wide:
        warmup_job = warmup_job._replace(p=min(job.p, 10))
    warmup_job = warmup_job.scale_size(0.002)
    measure_call(warmup_job, warmup_job.draw_namespace(seed))
    return measure_call(job, job.draw_namespace(seed))


def measure_jobs(options: RunOptions) -> list[ResourceUsage]:
    jobs = [job.scale_size(options.scale) for job in _JOBS]
    return [
        measure_in_process("fork", _run_after_warmup, job, options.seed) for job in jobs
    ]
