"""Run sections of the benchmark, save their results, and write the page."""

import argparse
import os
import platform
import secrets
import sys
import time
import traceback
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import rbridge
from parity import pages
from parity.bench import (
    SECTIONS,
    charts,
    cluster,
    comparison,
    jobs,
    page,
    scaling,
    startup,
)
from parity.bench.inputs import RunOptions
from parity.bench.results import RESULTS_PATH, Results, load_results, save_results
from spatialnp_py._numerics.kernels import jit

_R_PACKAGES = ("SpatialNP", "fastM", "ICS", "ICSNP", "MNM", "pcaPP", "rrcov", "sscor")
_PYTHON_PACKAGES = (
    "numpy",
    "numba",
    "statsmodels",
    "scikit-learn",
    "pyriemann",
    "icspylab",
)

_VECTOR_UNITS = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}  # by CPU flag
_TRIAL_SCALE = 0.06

_SECTION_FUNCTIONS: dict[str, Callable[[RunOptions], object]] = {
    "large": lambda options: comparison.compare_with_spatialnp(options, "large"),
    "small": lambda options: comparison.compare_with_spatialnp(options, "small"),
    "scripts": lambda _: startup.measure_scripts(),
    "waits": startup.measure_waits,
    "first-calls": startup.measure_first_calls,
    "jobs": jobs.measure_jobs,
    "scaling": scaling.measure_scaling,
    "tenfold": scaling.measure_tenfold,
    "peers": comparison.compare_with_peers,
    "cluster": cluster.measure_cluster,
    "difficult": comparison.compare_on_difficult_data,
}


def _describe_environment() -> dict[str, str]:
    """Return the processor, its vector unit and the package versions."""
    r_versions = rbridge.versions(*_R_PACKAGES)
    missing_packages = [name for name in _R_PACKAGES if not r_versions[name]]
    if missing_packages:
        raise rbridge.RUnavailableError(
            f"Missing R packages: {', '.join(missing_packages)}. Install from CRAN."
        )
    cpu_info = Path("/proc/cpuinfo").read_text()
    model_names = (
        line.partition(":")[2] for line in cpu_info.splitlines() if "model name" in line
    )
    processor = next(model_names, platform.machine()).strip()
    vector_units = (unit for flag, unit in _VECTOR_UNITS.items() if flag in cpu_info)
    python_text = ", ".join(f"{name} {version(name)}" for name in _PYTHON_PACKAGES)
    r_text = ", ".join(f"{name} {number}" for name, number in r_versions.items())
    return {
        "machine": f"{os.cpu_count()} cores of an {processor}",
        "vector unit": next(vector_units, "SSE"),
        "versions": f"Python {platform.python_version()} with {python_text}; {r_text}",
    }


def select_seed(requested_seed: int | None, saved_results: Results) -> int:
    """Return the saved sections' seed, or else `requested_seed`, or a random one."""
    if requested_seed is None:
        requested_seed = secrets.randbelow(10**6)
    return int(saved_results.get("seed", requested_seed))


def _run_sections(
    sections: list[str], options: RunOptions, results: Results, results_path: Path
) -> list[str]:
    """Run and save each section in turn. Return the names of those that failed."""
    failed_sections = []
    for section in sections:
        start = time.perf_counter()
        try:
            results[section] = _SECTION_FUNCTIONS[section](options)
        except Exception:
            traceback.print_exc()
            failed_sections.append(section)
        save_results(results, results_path)
        print(f"{section}: {time.perf_counter() - start:.0f} s", file=sys.stderr)
    return failed_sections


def main(arguments: argparse.Namespace) -> int:
    """Run the requested sections. With ``--only``, print timings and save nothing."""
    results_path = RESULTS_PATH
    scale = 1.0
    if arguments.trial:
        results_path = arguments.trial / RESULTS_PATH.name
        scale = _TRIAL_SCALE
    results: Results = {}
    sections = list(SECTIONS)
    if "all" not in arguments.sections:
        sections = [section for section in SECTIONS if section in arguments.sections]
        if results_path.exists():
            results = load_results(results_path)
    results["seed"] = select_seed(arguments.seed, results)
    options = RunOptions(results["seed"], scale, arguments.only)
    jit.mode = "always"  # the steady state; `startup` measures the other mode
    if arguments.only:
        for section in ("small", "large", "peers"):
            _SECTION_FUNCTIONS[section](options)
        return 0

    if sections:
        results.update(_describe_environment())
    failed_sections = _run_sections(sections, options, results, results_path)
    missing_sections = [
        section
        for section in SECTIONS
        if section not in results or section in failed_sections
    ]
    if missing_sections:
        print(
            f"The page needs these sections: {' '.join(missing_sections)}",
            file=sys.stderr,
        )
        return 1
    results = load_results(results_path)
    output_directory = arguments.trial or pages.DOCS_DIRECTORY
    charts.save_charts(results, output_directory / "images")
    page_text = page.format_performance_page(results)
    (output_directory / "performance.md").write_text(page_text, encoding="utf-8")
    return 0
