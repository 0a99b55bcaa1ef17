"""Scaling with rows, columns and groups, and stacked calls."""

import re
import sys
import tracemalloc

import numpy as np

from parity.bench.features import list_default_calls
from parity.bench.inputs import RunOptions, Setting, build_namespace, draw_student_t
from parity.bench.results import ScalingPoint
from parity.bench.timing import (
    limit_to_one_thread,
    time_function,
    time_python_expression,
)

SCALING_CALLS = {
    "Tyler": "spatial_shape(X)",
    "Dümbgen, 10 lags": 'spatial_shape(X, score="symmsign", n_lags=10)',
    "Dümbgen": 'spatial_shape(X, score="symmsign")',
    "Two-sample rank test": 'location_test(X[::2], X[1::2], score="rank")',
}
_STACKED_CALLS = ["location_test(X)", "location_test(X, Y)"]
_TENFOLD_SETTINGS = [
    Setting("usual", 400, 4),
    Setting("rows", 4000, 4),
    Setting("columns", 400, 40),
    Setting("groups", 400, 4, 40),
]


def _measure_scaling_point(
    rng: np.random.Generator, name: str, n: int, p: int
) -> ScalingPoint:
    """Measure the time on one thread, and the peak of the traced allocations."""
    namespace = build_namespace({"X": draw_student_t(rng, n, p)})
    function = eval(f"lambda: {SCALING_CALLS[name]}", namespace)
    with limit_to_one_thread():
        seconds = time_function(function, batch_count=2)
        tracemalloc.start()
        function()
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return ScalingPoint(name, n, p, seconds, peak_bytes)


def _time_stack_and_loop(rng: np.random.Generator, call: str) -> tuple[float, float]:
    """Return the seconds per test of a 30 x 3 sample, in a stack and in a loop."""
    stack_size = 1000
    loop_size = 20
    X, Y = rng.standard_normal((2, stack_size, 30, 3))
    test = eval(f"lambda X, Y: {call}", build_namespace({}))
    stack_seconds = time_function(lambda: test(X, Y))
    loop_seconds = time_function(lambda: list(map(test, X[:loop_size], Y[:loop_size])))
    return stack_seconds / stack_size, loop_seconds / loop_size


def measure_scaling(options: RunOptions) -> dict[str, object]:
    rng = np.random.default_rng(options.seed)
    row_counts = [options.scale_row_count(n) for n in (100, 316, 1000, 3162, 10_000)]
    fixed_row_count = options.scale_row_count(2000, minimum=400)
    return {
        "stacks": {call: _time_stack_and_loop(rng, call) for call in _STACKED_CALLS},
        "rows": [
            _measure_scaling_point(rng, name, n, 10)
            for name in SCALING_CALLS
            for n in row_counts
        ],
        "columns": [
            _measure_scaling_point(rng, name, fixed_row_count, p)
            for name in SCALING_CALLS
            for p in (3, 10, 30, 100)
        ],
    }


def measure_tenfold(options: RunOptions) -> dict[str, dict[str, float]]:
    """Time each call at a usual size, and at tenfold rows, columns or groups."""
    namespaces = {
        setting.name: build_namespace(
            options.draw_inputs(
                setting._replace(n=options.scale_row_count(setting.n, 400))
            )
        )
        for setting in _TENFOLD_SETTINGS
    }
    seconds_by_call = {}
    for call in list_default_calls():
        if not re.search(r"\bXm?\b", call):
            continue
        has_groups = re.search(r"\bg\b", call) and "blocks=" not in call
        seconds_by_call[call] = {
            name: time_python_expression(call, namespace, batch_count=1)
            for name, namespace in namespaces.items()
            if name != "groups" or has_groups
        }
        print(call, seconds_by_call[call], file=sys.stderr)
    return seconds_by_call
