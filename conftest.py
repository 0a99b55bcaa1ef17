import os

import numpy as np
import pytest

import spatialnp_py

pytest_plugins = ["rbridge.pytest_plugin"]

# "auto" compiles depending on elapsed time, but bitwise comparisons need a fixed mode.
os.environ.setdefault("SPATIALNP_PY_COMPILE", "always")


@pytest.fixture(scope="session", autouse=True)
def _populate_doctest_namespace(doctest_namespace):
    doctest_namespace.update(
        np=np, compat=spatialnp_py.compat, t_scatter=spatialnp_py.t_scatter
    )
