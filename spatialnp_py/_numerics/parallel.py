"""Split work into tasks, run them on threads or any executor, and show progress."""

import math
import operator
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import cache, partial
from itertools import chain, islice, pairwise
from typing import Any, TypeAlias, TypeVar

from .._types import Workers
from .kernels import jit

Result = TypeVar("Result")
TaskArguments: TypeAlias = tuple[object, ...]

# Shorter jobs run in the calling thread, since dispatch costs more than it saves.
SERIAL_SECONDS = 4e-4
_MIN_TASK_SECONDS = 1e-3
_MAX_TASK_SECONDS = 0.2  # bounds the delay of Ctrl-C and of the progress bar
_MIN_UNCOMPILED_SLOWDOWN = 10
_MIN_THROTTLED_SECONDS = 0.05  # Linux enforces a CPU quota over periods of 0.1 s
_PROGRESS_DELAY_SECONDS = 2.0
_MAX_QUEUED_ON_EXECUTOR = 64
# Approximate costs of sending work to another process.
_SECONDS_PER_SUBMISSION = 0.02
_SECONDS_PER_BYTE = 4e-9


@cache
def _get_cpu_quota() -> int:
    """Return the CPUs that a container's quota allows. The import is slow."""
    import joblib

    return int(joblib.cpu_count())


def get_default_thread_count(estimated_seconds: float = math.inf) -> int:
    """Return the CPUs available, capped by OMP_NUM_THREADS and NUMBA_NUM_THREADS.

    A container's quota also caps it, unless the job is too short to be throttled.
    """
    cpus = os.sched_getaffinity(0) if sys.platform == "linux" else None
    thread_count = len(cpus) if cpus else os.cpu_count() or 1
    if estimated_seconds > _MIN_THROTTLED_SECONDS:
        thread_count = min(thread_count, _get_cpu_quota())
    for variable in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        limit = os.environ.get(variable, "").partition(",")[0]
        if limit.isdigit() and int(limit) > 0:
            thread_count = min(thread_count, int(limit))
    return thread_count


@cache
def _get_thread_pool(thread_count: int, process_id: int) -> Executor:
    """Return a shared pool, one per `process_id`, since a fork copies no threads."""
    return ThreadPoolExecutor(thread_count, thread_name_prefix="spatialnp_py")


def split_into_tasks(
    count: int,
    estimated_seconds: float,
    *,
    triangular: bool = False,
    multiple: int = 1,
    max_length: int | None = None,
) -> list[tuple[int, int]]:
    """Split ``range(count)`` into (start, stop) ranges with about equal work.

    The ranges do not depend on the number of workers, so neither do sums over them.
    If `triangular`, an item's work is proportional to the number of items after it.
    Each range starts at a multiple of `multiple`, and has about `max_length` items at
    most.
    """
    min_task_count = math.ceil(count / (max_length or math.inf))
    if estimated_seconds < SERIAL_SECONDS and min_task_count <= 1:
        return [(0, count)]
    # 2 to 16 tasks, a power of two, unless they would be too long.
    exponent = int(math.log2(estimated_seconds / _MIN_TASK_SECONDS))
    task_count = max(
        2 ** min(max(exponent, 1), 4),
        min_task_count,
        math.ceil(estimated_seconds / _MAX_TASK_SECONDS),
    )
    fractions = [k / task_count for k in range(task_count)]
    if triangular:
        fractions = [1 - math.sqrt(1 - fraction) for fraction in fractions]
    starts = {int(count * fraction) // multiple * multiple for fraction in fractions}
    return list(pairwise(sorted({*starts, count})))


def _count_array_bytes(argument: object) -> int:
    if isinstance(argument, tuple | list):
        return sum(map(_count_array_bytes, argument))
    return getattr(argument, "nbytes", 0)


def _run_batch(
    task: Callable[..., Result],
    shared_arguments: TaskArguments,
    estimated_seconds: float,
    batch: list[TaskArguments],
) -> list[Result]:
    # Another process has its own record of the expected run time.
    jit.record_expected_runtime(_MIN_UNCOMPILED_SLOWDOWN * estimated_seconds)
    return [task(*shared_arguments, *arguments) for arguments in batch]


def run_tasks(
    task: Callable[..., Result],
    task_arguments: Iterable[TaskArguments],
    workers: Workers,
    *,
    shared_arguments: TaskArguments = (),
    estimated_seconds: float = 0.0,
    task_count: int | None = None,
    title: str = "",
) -> Iterator[Result]:
    """Yield ``task(*shared_arguments, *arguments)`` for each of `task_arguments`.

    Results come in order, so their sums do not depend on `workers`.
    `estimated_seconds` is for the whole job. `task_count` is needed if
    `task_arguments` has no length. With a `title`, a long job shows a progress bar.
    """
    jit.record_expected_runtime(_MIN_UNCOMPILED_SLOWDOWN * estimated_seconds)
    task_count = task_count or operator.length_hint(task_arguments)
    if task_count == 1:
        return (task(*shared_arguments, *arguments) for arguments in task_arguments)
    remaining = iter(task_arguments)
    batch_size = 1
    if isinstance(workers, Executor) and estimated_seconds:
        first = next(remaining)
        remaining = chain([first], remaining)
        shared_seconds = _count_array_bytes(shared_arguments) * _SECONDS_PER_BYTE
        unshared_seconds = task_count * _count_array_bytes(first) * _SECONDS_PER_BYTE
        if estimated_seconds < shared_seconds + unshared_seconds:
            workers = None  # local threads finish before the data could be sent
        else:
            # Each batch sends the shared arguments once. This count balances that cost
            # against the wait for the last batch, for any number of workers.
            batch_count = math.sqrt(
                estimated_seconds / (_SECONDS_PER_SUBMISSION + shared_seconds)
            )
            even_batch_count = max(2 * round(batch_count / 2), 2)
            batch_size = math.ceil(task_count / even_batch_count)
    return _run_batches(
        partial(_run_batch, task, shared_arguments, estimated_seconds),
        iter(lambda: list(islice(remaining, batch_size)), []),
        workers,
        estimated_seconds,
        ProgressBar(title, task_count),
    )


def _run_batches(
    run_batch: Callable[[list[TaskArguments]], list[Result]],
    batches: Iterator[list[TaskArguments]],
    workers: Workers,
    estimated_seconds: float,
    progress: "ProgressBar",
) -> Iterator[Result]:
    """Yield results in order. A short queue bounds memory and the delay of Ctrl-C."""
    queue: deque[Future[list[Result]]] = deque()
    try:
        if isinstance(workers, Executor):
            executor = workers
            max_queued = _MAX_QUEUED_ON_EXECUTOR
        else:
            thread_count = workers or get_default_thread_count(estimated_seconds)
            if thread_count <= 1:
                for batch in batches:
                    yield from progress.track(run_batch(batch))
                return
            executor = _get_thread_pool(thread_count, os.getpid())
            max_queued = 2 * thread_count
        for batch in batches:
            queue.append(executor.submit(run_batch, batch))
            if len(queue) > max_queued:
                yield from progress.track(queue.popleft().result())
        while queue:
            yield from progress.track(queue.popleft().result())
    finally:
        progress.close()
        for future in queue:
            future.cancel()


class ProgressBar:
    """A progress bar that appears after a delay, on a terminal or in a notebook.

    An iteration has no known total, so it calls `start_pass` to count each pass from
    zero. With an empty `title` the bar never appears.
    """

    def __init__(self, title: str, task_count: int = 0) -> None:
        self._title = title
        self._task_count = task_count  # 0 if unknown
        self._completed_count = 0  # tasks completed in the current pass
        self._pass_count = 0  # calls of `start_pass`
        self._show_time = (
            time.monotonic() + _PROGRESS_DELAY_SECONDS if title else math.inf
        )
        self._bar: Any = None  # a tqdm, which is imported on first use

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def start_pass(self, task_count: int) -> None:
        """Start a numbered pass of `task_count` tasks."""
        self._task_count = task_count
        self._completed_count = 0
        self._pass_count += 1
        if self._bar is not None:
            self._bar.set_description(self._format_heading(), refresh=False)
            self._bar.reset(task_count)

    def _format_heading(self) -> str:
        if self._pass_count:
            return f"{self._title}, pass {self._pass_count}"
        return self._title

    def advance(self, count: int = 1) -> None:
        """Record `count` more completed tasks."""
        self._completed_count += count
        if self._bar is not None:
            self._bar.update(count)
        elif time.monotonic() > self._show_time:
            from tqdm import tqdm

            self._bar = tqdm(
                desc=self._format_heading(),
                total=self._task_count or None,
                initial=self._completed_count,
                leave=False,
                disable=False if "ipykernel" in sys.modules else None,
            )

    def track(self, results: Iterable[Result]) -> Iterator[Result]:
        """Yield `results`, and advance the bar for each."""
        for result in results:
            self.advance()
            yield result
