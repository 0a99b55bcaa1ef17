"""The two charts of the performance page."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from parity.bench.results import Comparison, Results, ScalingPoint, read_comparisons


def save_charts(results: Results, image_directory: Path) -> None:
    image_directory.mkdir(exist_ok=True)
    _save_speedup_chart(
        read_comparisons(results, "large"),
        read_comparisons(results, "small"),
        image_directory / "speedups.png",
    )
    _save_scaling_chart(
        [ScalingPoint(*row) for row in results["scaling"]["rows"]],
        [ScalingPoint(*row) for row in results["scaling"]["columns"]],
        image_directory / "growth.png",
    )


def _save_speedup_chart(
    large: Sequence[Comparison], small: Sequence[Comparison], path: Path
) -> None:
    """Plot each call's speedup over SpatialNP, sorted by that on the large input."""
    figure = Figure(figsize=(9, 8), layout="constrained")
    axes = figure.subplots()
    large = sorted(large, key=lambda timing: timing.speedup)
    r_calls = [timing.reference_call for timing in large]
    for timings, marker in ((large, "o"), (small, "x")):
        shown = [timing for timing in timings if timing.reference_call in r_calls]
        speedups = [timing.speedup for timing in shown]
        y_positions = [r_calls.index(timing.reference_call) for timing in shown]
        axes.plot(speedups, y_positions, marker, label=f"{shown[0].n:,} × {shown[0].p}")
    for index, timing in enumerate(large):
        if timing.reference_timed_out:
            axes.text(timing.speedup, index, "  or more", verticalalignment="center")
    axes.set_yticks(range(len(large)), [call.replace("$", r"\$") for call in r_calls])
    axes.set(xscale="log", xlabel="Times faster than SpatialNP")
    axes.margins(x=0.2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=90)


def _save_scaling_chart(
    by_rows: Sequence[ScalingPoint], by_columns: Sequence[ScalingPoint], path: Path
) -> None:
    """Plot time and memory against the numbers of rows and of columns."""
    figure = Figure(figsize=(9, 6), layout="constrained")
    grid = figure.subplots(2, 2, sharex="col")
    _draw_scaling_curves(grid[0, 0], grid[1, 0], by_rows, "n")
    _draw_scaling_curves(grid[0, 1], grid[1, 1], by_columns, "p")
    for axes in grid.flat:
        axes.grid(alpha=0.3)
    grid[1, 0].set_xlabel("Rows, with 10 columns")
    grid[1, 1].set_xlabel("Columns, with 2,000 rows")
    grid[0, 0].set_ylabel("Milliseconds on one thread")
    grid[1, 0].set_ylabel("Peak MB allocated")
    grid[0, 0].legend()
    figure.savefig(path, dpi=90)


def _draw_scaling_curves(
    time_axes: Axes, memory_axes: Axes, points: Sequence[ScalingPoint], size_field: str
) -> None:
    for name in dict.fromkeys(point.name for point in points):
        curve = [point for point in points if point.name == name]
        sizes = [getattr(point, size_field) for point in curve]
        milliseconds = [1e3 * point.seconds for point in curve]
        megabytes = [point.peak_bytes / 1e6 for point in curve]
        time_axes.loglog(sizes, milliseconds, "o-", label=name)
        memory_axes.loglog(sizes, megabytes, "o-")
