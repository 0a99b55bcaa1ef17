"""Render saved benchmark results as the manual's performance page."""

import math
from collections.abc import Iterable
from statistics import median

from parity.bench.results import (
    ClusterTiming,
    Comparison,
    ResourceUsage,
    Results,
    compute_mean_speedup,
    read_comparisons,
)
from parity.pages import format_markdown_table, render_page

_INTERFACE_FIELDS = {
    "Arrays": "main_seconds",
    "DataFrames": "frame_seconds",
    "`compat`": "compat_seconds",
    "One thread": "one_thread_seconds",
    "Default p-values": "default_seconds",
}
_FIRST_CALL_SECONDS = 1.0  # the page names each first call that takes longer


def format_performance_page(results: Results) -> str:
    scripts = results["scripts"]
    replacements = {
        "conditions": f"Seed {results['seed']}, on {results['machine']} with "
        f"{results['vector unit']}. {results['versions']}.",
        "difficult": _describe_difficult_data(read_comparisons(results, "difficult")),
        "peers": _describe_peers(read_comparisons(results, "peers")),
        "scripts": f"{scripts['Python']:.2f} s from start to exit, of which starting "
        f"Python with NumPy is {scripts['NumPy']:.2f} s. `Rscript` takes "
        f"{scripts['R']:.2f} s",
        "first calls": _describe_first_calls(results),
        "waits": _format_wait_table(results),
        "tenfold": _describe_tenfold(results["tenfold"]),
        "jobs": _format_job_table(map(ResourceUsage._make, results["jobs"])),
        "stacks": _describe_stacks(results["scaling"]["stacks"]),
        "cluster": _describe_cluster(map(ClusterTiming._make, results["cluster"])),
    }
    page = render_page("performance.md", _format_speedup_table(results), "bench")
    for placeholder, text in replacements.items():
        page = page.replace("{{ " + placeholder + " }}", text)
    return page


def _format_seconds(usage: ResourceUsage) -> str:
    if usage.timed_out:
        return f"over {usage.seconds:.0f}"
    if math.isnan(usage.seconds):
        return "fails"
    return f"{usage.seconds:.2g}"


def _format_size(record: Comparison | ResourceUsage | ClusterTiming) -> str:
    return f"{record.n:,}×{record.p:,}"


def _format_mean_speedup(
    comparisons: list[Comparison], field: str = "main_seconds"
) -> str:
    is_bound = any(row.reference_timed_out for row in comparisons)
    return f"{'≥' if is_bound else ''}{compute_mean_speedup(comparisons, field):.0f}"


def _format_speedup_table(results: Results) -> str:
    rows = []
    for section in ("small", "large"):
        comparisons = read_comparisons(results, section)
        speedups = [
            _format_mean_speedup(comparisons, field)
            for field in _INTERFACE_FIELDS.values()
        ]
        rows.append([_format_size(comparisons[0]), len(comparisons), *speedups])
    return format_markdown_table(["Data", "Calls", *_INTERFACE_FIELDS], rows)


def _describe_difficult_data(comparisons: list[Comparison]) -> str:
    phrases = []
    for setting in dict.fromkeys(row.setting for row in comparisons):
        rows = [row for row in comparisons if row.setting == setting]
        phrases.append(
            f"{_format_mean_speedup(rows)} ({setting}, {_format_size(rows[0])})"
        )
    return ", ".join(phrases)


def _describe_peers(comparisons: list[Comparison]) -> str:
    faster_count = sum(row.speedup > 1 for row in comparisons)
    worst = max(comparisons, key=lambda row: row.main_seconds - row.reference_seconds)
    return (
        f"this package is faster in {faster_count} of {len(comparisons)} comparisons, "
        f"with a median speedup of {median(row.speedup for row in comparisons):.0f}. "
        f"Its largest deficit is `{worst.call}` on {_format_size(worst)}: "
        f"{1e3 * worst.main_seconds:.2g} ms, against "
        f"{1e3 * worst.reference_seconds:.2g} ms in {worst.reference_package}"
    )


def _describe_first_calls(results: Results) -> str:
    usages = [ResourceUsage(*row) for row in results["first-calls"]]
    fast_usages = [usage for usage in usages if usage.seconds < _FIRST_CALL_SECONDS]
    text = (
        f"{len(fast_usages)} of {len(usages)} features take under "
        f"{_FIRST_CALL_SECONDS:.0f} s as a process's first call, with a median of "
        f"{1e3 * median(usage.seconds for usage in fast_usages):.0f} ms"
    )
    exceptions = [
        f"`{usage.label}` ({_format_seconds(usage)} s)"
        for usage in usages
        if usage not in fast_usages
    ]
    return f"{text}. Slower: {', '.join(exceptions)}" if exceptions else text


def _format_wait_table(results: Results) -> str:
    rows = []
    for wait in results["waits"]:
        usages = [ResourceUsage(*row) for row in wait]
        rows.append(
            [usages[0].label, _format_size(usages[0]), *map(_format_seconds, usages)]
        )
    header = ["First call", "Data", "Empty cache, s", "Filled cache, s"]
    return format_markdown_table(header, rows)


def _describe_tenfold(seconds_by_call: dict[str, dict[str, float]]) -> str:
    phrases = []
    for dimension in ("rows", "columns", "groups"):
        ratios = [
            seconds.get(dimension, math.nan) / seconds["usual"]
            for seconds in seconds_by_call.values()
        ]
        ratios = list(filter(math.isfinite, ratios))
        phrases.append(
            f"{median(ratios):.1f} for {dimension} (at most {max(ratios):.0f})"
        )
    return ", ".join(phrases)


def _format_job_table(usages: Iterable[ResourceUsage]) -> str:
    usages = {usage.label: usage for usage in usages}.values()
    rows = [
        (
            usage.label.format(k=usage.k),
            _format_size(usage),
            _format_seconds(usage),
            "" if math.isnan(usage.added_bytes) else f"{usage.added_bytes / 1e6:,.0f}",
        )
        for usage in usages
    ]
    return format_markdown_table(["Call", "Data", "Seconds", "Added MB"], rows)


def _describe_stacks(seconds_by_call: dict[str, list[float]]) -> str:
    return ", and ".join(
        f"`{call}` takes {1e6 * stacked:,.0f} µs ({1e6 * looped:,.0f} in a loop)"
        for call, (stacked, looped) in seconds_by_call.items()
    )


def _describe_cluster(timings: Iterable[ClusterTiming]) -> str:
    return ", and ".join(
        f"{timing.label} on {_format_size(timing)} takes {timing.dask_seconds:.1f} s "
        f"({timing.thread_seconds:.1f} s on threads)"
        for timing in timings
    )
