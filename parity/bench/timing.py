"""Time one expression, by the same rule in Python and inside R."""

import math
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

from threadpoolctl import threadpool_limits

import rbridge
from parity.cases._data import Inputs

# The time is the minimum over batches of the mean per call, after one warm-up call.
# A slow call is measured once, and in R without a warm-up.
_BATCH_COUNT = 5
_BATCH_SECONDS = 0.01
_SLOW_CALL_SECONDS = 0.2
_PYTHON_TIMEOUT = 90  # seconds, which include compiling the kernels

_R_TIMER = f"""
time_batch <- function(call_count) {{
  start <- as.numeric(Sys.time())
  for (i in seq_len(call_count)) timed_function()
  (as.numeric(Sys.time()) - start) / call_count
}}
time_function <- function() {{
  first_seconds <- time_batch(1)
  if (first_seconds > {_SLOW_CALL_SECONDS}) return(first_seconds)
  call_count <- ceiling({_BATCH_SECONDS} / max(time_batch(1), 1e-6))
  min(replicate({_BATCH_COUNT}, time_batch(call_count)))
}}
capture.output(seconds <- time_function(), file = nullfile(), type = "message")
seconds
"""


class RTiming(NamedTuple):
    seconds: float  # NaN if R raised an error
    timed_out: bool = False  # if so, `seconds` is a lower bound


def time_function(
    timed_function: Callable[[], object], batch_count: int = _BATCH_COUNT
) -> float:
    """Return the seconds per call of `timed_function`."""

    def time_batch(call_count: int) -> float:
        start = time.perf_counter()
        for _ in range(call_count):
            timed_function()
        return (time.perf_counter() - start) / call_count

    with warnings.catch_warnings(action="ignore"):
        timed_function()
        first_seconds = time_batch(1)
        if first_seconds > _SLOW_CALL_SECONDS:
            return first_seconds
        call_count = math.ceil(_BATCH_SECONDS / first_seconds)
        return min(time_batch(call_count) for _ in range(batch_count))


def _raise_timeout(*_: object) -> None:
    raise TimeoutError(f"The call exceeded {_PYTHON_TIMEOUT} s.")


def time_python_expression(
    expression: str, globals_: Inputs, batch_count: int = _BATCH_COUNT
) -> float:
    """Return the seconds per evaluation. On any error, print it and return NaN."""
    previous_handler = signal.signal(signal.SIGALRM, _raise_timeout)
    signal.alarm(_PYTHON_TIMEOUT)
    try:
        return time_function(eval(f"lambda: {expression}", globals_), batch_count)
    except Exception as error:
        print_failure(expression, error)
        return math.nan
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous_handler)


def print_failure(subject: str, error: Exception) -> None:
    print(f"FAILED {subject}: {error!r}", file=sys.stderr)


def time_r_expression(
    expression: str, package: str, inputs: Inputs, timeout: float
) -> RTiming:
    """Return the seconds per call, measured inside R."""
    code = f"timed_function <- function() {expression}\n{_R_TIMER}"
    rbridge.evaluate("0", packages=package)  # keep a worker restart out of the timeout
    try:
        with warnings.catch_warnings(action="ignore"):
            seconds = rbridge.evaluate(code, inputs, packages=package, timeout=timeout)
    except TimeoutError:
        return RTiming(timeout, timed_out=True)
    except rbridge.RUnavailableError:
        raise
    except rbridge.RError:
        return RTiming(math.nan)
    return RTiming(float(seconds))


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    with threadpool_limits(1), mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
        yield
