"""Call R from Python, and check spatialnp_py against SpatialNP, MNM, ICSNP and ICS.

Importing this package needs neither R nor rpy2.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rbridge._compare import assert_matches_r, compare
    from rbridge._comparison import Comparison
    from rbridge._saved import load_calls
    from rbridge._session import (
        RError,
        RUnavailableError,
        RWarning,
        available,
        call,
        evaluate,
        shutdown,
        versions,
    )
    from rbridge._values import RArray, RFunction, RList, RObject

__all__ = [
    "Comparison",
    "RArray",
    "RError",
    "RFunction",
    "RList",
    "RObject",
    "RUnavailableError",
    "RWarning",
    "assert_matches_r",
    "available",
    "call",
    "compare",
    "evaluate",
    "load_calls",
    "shutdown",
    "versions",
]


def __getattr__(name: str) -> object:
    # Lazy, because every pytest run may import this package through its plugin.
    if name in __all__:
        for module_name in ("_values", "_session", "_compare", "_saved"):
            module = import_module(f"rbridge.{module_name}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'rbridge' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
