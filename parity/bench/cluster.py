"""Long calls on threads, and on the same number of local Dask processes."""

import os
import pickle
import warnings
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import TypeVar

from parity.bench.inputs import RunOptions
from parity.bench.jobs import Job, measure_call
from parity.bench.results import ClusterTiming

_Result = TypeVar("_Result")

_CLUSTER_JOBS = [
    Job(
        "Dümbgen's shape",
        'spatial_shape(X, score="symmsign", workers=workers)',
        40_000,
        10,
    ),
    Job(
        "a test with 100,000 permutations",
        "location_test(X, groups=g, method=stats.PermutationMethod(10 * len(X)), "
        "equal_scatter=True, workers=workers)",
        10_000,
        10,
    ),
]


class _ByteCountingExecutor(Executor):
    """Forwards tasks to another executor, and counts their pickled bytes."""

    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self.sent_bytes = 0

    def submit(
        self, task: Callable[..., _Result], /, *arguments: object, **keywords: object
    ) -> Future[_Result]:
        self.sent_bytes += len(pickle.dumps((task, arguments)))
        return self.executor.submit(task, *arguments, **keywords)


def _time_cluster_job(
    job: Job, thread_count: int, dask_executor: Executor, seed: int
) -> ClusterTiming:
    for workers in (thread_count, dask_executor):  # load the kernels in every process
        warmup_namespace = job.scale_size(0.25).draw_namespace(seed)
        measure_call(job, warmup_namespace | {"workers": workers})
    namespace = job.draw_namespace(seed)
    executor = _ByteCountingExecutor(dask_executor)
    thread_seconds = measure_call(job, namespace | {"workers": thread_count}).seconds
    dask_seconds = measure_call(job, namespace | {"workers": executor}).seconds
    return ClusterTiming(
        job.label, job.n, job.p, thread_seconds, dask_seconds, executor.sent_bytes
    )


def measure_cluster(options: RunOptions) -> list[ClusterTiming]:
    from dask.distributed import Client, LocalCluster

    # Explicit, because Dask sets OMP_NUM_THREADS=1 in this process too.
    thread_count = os.cpu_count() or 1
    with (
        LocalCluster(  # type: ignore[no-untyped-call]
            n_workers=thread_count,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            env={"SPATIALNP_PY_COMPILE": "always"},
        ) as cluster,
        Client(cluster) as client,  # type: ignore[no-untyped-call]
        warnings.catch_warnings(action="ignore"),
    ):
        jobs = [job.scale_size(options.scale) for job in _CLUSTER_JOBS]
        return [
            _time_cluster_job(job, thread_count, client.get_executor(), options.seed)
            for job in jobs
        ]
