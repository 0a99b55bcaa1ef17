"""The records that results.json stores, and the figures derived from them.

Times are in seconds. NaN marks a call that does not exist, or that failed.
"""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple, TypeAlias

RESULTS_PATH = Path(__file__).with_name("results.json")

# The contents of results.json, by section. A record is an array of its fields.
Results: TypeAlias = dict[str, Any]


class Comparison(NamedTuple):
    """The times of one feature on one input, here and in a reference package."""

    call: str
    setting: str
    n: int
    p: int
    reference_package: str
    reference_call: str
    reference_seconds: float
    reference_timed_out: bool  # if so, `reference_seconds` is a lower bound
    main_seconds: float
    default_seconds: float = math.nan  # with the default p-value method
    one_thread_seconds: float = math.nan
    frame_seconds: float = math.nan  # with DataFrame inputs
    compat_seconds: float = math.nan

    @property
    def speedup(self) -> float:
        """The speedup of the main interface over the reference."""
        return self.reference_seconds / self.main_seconds


class ResourceUsage(NamedTuple):
    """The time and memory of a call on n x p data, with k groups or covariates."""

    label: str
    n: int
    p: int
    k: int
    seconds: float
    added_bytes: float  # the increase of the peak resident set size
    timed_out: bool = False


class Wait(NamedTuple):
    """The usage of a process's first call, with an empty and a filled kernel cache."""

    empty_cache: ResourceUsage
    filled_cache: ResourceUsage


class ClusterTiming(NamedTuple):
    """The time of a call on n x p data, on threads and on Dask."""

    label: str
    n: int
    p: int
    thread_seconds: float
    dask_seconds: float
    sent_bytes: int


class ScalingPoint(NamedTuple):
    name: str
    n: int
    p: int
    seconds: float
    peak_bytes: int


def load_results(path: Path = RESULTS_PATH) -> Results:
    return dict(json.loads(path.read_text(encoding="utf-8")))


def save_results(results: Results, path: Path) -> None:
    """Replace `path` atomically, so that an interrupted run keeps earlier sections."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".tmp")
    temporary_path.write_text(json.dumps(results, indent=0) + "\n", encoding="utf-8")
    temporary_path.replace(path)


def read_comparisons(results: Results, section: str) -> list[Comparison]:
    """Return the section's comparisons in which neither call failed."""
    comparisons = map(Comparison._make, results[section])
    return [row for row in comparisons if math.isfinite(row.speedup)]


def compute_mean_speedup(
    comparisons: Sequence[Comparison], field: str = "main_seconds"
) -> float:
    """Return the geometric mean of the reference's time divided by `field`."""
    return geometric_mean(
        row.reference_seconds / getattr(row, field) for row in comparisons
    )


def format_headline(results: Results) -> str:
    """Return the README's sentences on speed."""
    phrases = []
    for section in ("large", "small"):
        comparisons = read_comparisons(results, section)
        is_bound = any(row.reference_timed_out for row in comparisons)
        phrases.append(
            f"{'at least ' if is_bound else ''}{compute_mean_speedup(comparisons):.0f} "
            f"times at {comparisons[0].n:,} × {comparisons[0].p}"
        )
    scripts = results["scripts"]
    return (
        f"The speedup over SpatialNP is {' and '.join(phrases)} (geometric means). "
        f"A whole small script takes {scripts['Python']:.2f} s, "
        f"against {scripts['R']:.2f} s in R"
    )
