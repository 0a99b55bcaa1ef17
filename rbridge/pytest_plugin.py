"""The ``requires_r`` marker, as an opt-in pytest plugin.

Put ``pytest_plugins = ["rbridge.pytest_plugin"]`` in the top ``conftest.py``.
"""

import os
from functools import cache

import pytest

import rbridge


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--require-r",
        action="store_true",
        default=os.environ.get("RBRIDGE_REQUIRE_R", "0") not in {"", "0"},
        help="fail, rather than skip, tests marked requires_r that lack R or a package",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "requires_r(*packages): needs R and these packages; "
        "SpatialNP if none is named, and 'base' for R alone",
    )


def pytest_runtest_setup(item: pytest.Item) -> None:
    for marker in item.iter_markers("requires_r"):
        skip_reason = _get_skip_reason(marker.args or ("SpatialNP",))
        if skip_reason is None:
            continue
        if item.config.getoption("--require-r"):
            pytest.fail(f"R is required. {skip_reason}", pytrace=False)
        pytest.skip(skip_reason)


@cache
def _get_skip_reason(packages: tuple[str, ...]) -> str | None:
    """Return None if R starts and loads all of `packages`."""
    try:
        versions = rbridge.versions(*packages)
    except rbridge.RUnavailableError as error:
        return str(error)
    missing_packages = [name for name, version in versions.items() if version is None]
    if missing_packages:
        return f"R packages not installed: {', '.join(missing_packages)}."
    return None
