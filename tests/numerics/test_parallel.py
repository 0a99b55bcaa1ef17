"""Results do not depend on the workers, or on concurrent callers."""

import multiprocessing
import os
import pickle
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from scipy import stats

import spatialnp_py as sp
from spatialnp_py._numerics import parallel
from spatialnp_py._numerics.kernels import jit
from spatialnp_py._numerics.parallel import (
    ProgressBar,
    get_default_thread_count,
    run_tasks,
)


def run_analyses(workers=None):
    """Work of each kind that is split into tasks: pairs, rows, resamples, stacks."""
    rng = np.random.default_rng(3)
    X = rng.standard_t(3, (1100, 8))
    tall = rng.standard_t(3, (60_000, 16))
    stack = rng.standard_normal((2500, 40, 3))
    method = stats.PermutationMethod(n_resamples=2999, rng=1)
    permuted = sp.location_test(X[:500], X[500:], method=method, workers=workers)
    parts = [
        sp.spatial_ranks(X, shape="identity", workers=workers),
        sp.spatial_shape(X, score="signrank", steps=1, workers=workers).scatter,
        sp.huber_scatter(tall, steps=1, workers=workers).scatter,
        sp.sphericity_test(X, score="symmsign", workers=workers).statistic,
        sp.location_test(stack, method="asymptotic", workers=workers).statistic,
        permuted.null_distribution,
    ]
    return np.concatenate([np.ravel(part) for part in parts])


@pytest.fixture(scope="module")
def expected():
    """Every process compiles, since uncompiled work differs in its last digits."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "mode", "always")
        patch.setenv("SPATIALNP_PY_COMPILE", "always")
        yield run_analyses(workers=1)


class CountingExecutor(ThreadPoolExecutor):
    def __init__(self):
        super().__init__(3)
        self.tasks = set()
        self.sent_bytes = 0

    def submit(self, task, *arguments):
        self.tasks.add(task.args[0])
        self.sent_bytes += len(pickle.dumps((task, arguments)))
        return super().submit(task, *arguments)


@pytest.mark.parametrize("workers", [None, -1, 2, 7])
def test_results_do_not_depend_on_thread_count(expected, workers):
    np.testing.assert_array_equal(run_analyses(workers), expected)


def test_an_executor_receives_every_kind_of_task(expected):
    with CountingExecutor() as executor:
        np.testing.assert_array_equal(run_analyses(executor), expected)
    assert len(executor.tasks) >= 4


def test_executor_receives_shared_arguments_once_per_batch():
    data = np.ones(200_000)
    tasks = [(k,) for k in range(500)]
    with CountingExecutor() as executor:
        actual = run_tasks(
            np.take, tasks, executor, shared_arguments=(data,), estimated_seconds=1.0
        )
        assert list(actual) == [1] * 500
    assert data.nbytes < executor.sent_bytes < 7 * data.nbytes


def test_passes_over_rows_are_not_sent_to_an_executor(rng):
    with CountingExecutor() as executor:
        sp.spatial_shape(rng.standard_normal((100_000, 10)), workers=executor)
    assert executor.sent_bytes == 0


def test_progress_bar_restarts_its_count_for_each_pass(monkeypatch, capsys):
    monkeypatch.setattr(parallel, "_PROGRESS_DELAY_SECONDS", -1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with ProgressBar("fit") as progress:
        for _ in range(3):
            progress.start_pass(4)
            list(progress.track(range(4)))
    assert "fit, pass 3:   0%" in capsys.readouterr().err


def test_process_pool_gives_identical_results(expected):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_array_equal(run_analyses(pool), expected)


def test_local_dask_cluster_gives_identical_results(expected, tmp_path):
    import dask
    from dask.distributed import Client, LocalCluster

    with (
        dask.config.set({"temporary-directory": str(tmp_path)}),
        LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        np.testing.assert_array_equal(run_analyses(client.get_executor()), expected)


def test_concurrent_callers_get_identical_results(expected, rng):
    samples = rng.standard_normal((200, 30, 3))

    def estimate_shape(X):
        return sp.spatial_shape(X, score="rank").scatter

    with ThreadPoolExecutor(4) as callers:
        large = [callers.submit(run_analyses, 2) for _ in range(2)]
        small = list(callers.map(estimate_shape, samples))
    np.testing.assert_array_equal(small, list(map(estimate_shape, samples)))
    for future in large:
        np.testing.assert_array_equal(future.result(), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork_after_threads_have_started_gives_identical_results(expected):
    run_analyses(2)
    assert any("spatialnp_py" in thread.name for thread in threading.enumerate())
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(
            pool.apply_async(run_analyses, [2]).get(60), expected
        )


@pytest.mark.parametrize("limit", ["1", "1,4"])
def test_the_default_honours_the_openmp_limit(monkeypatch, limit):
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert get_default_thread_count() == 1


def test_the_default_does_not_oversubscribe_inside_joblib(monkeypatch):
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    (threads,) = joblib.Parallel(n_jobs=2)([joblib.delayed(get_default_thread_count)()])
    assert threads <= max(joblib.cpu_count() // 2, 1)


def test_long_jobs_respect_the_cpu_quota(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)
    parallel._get_cpu_quota.cache_clear()
    try:
        assert parallel.get_default_thread_count(1.0) == 1
    finally:
        parallel._get_cpu_quota.cache_clear()
