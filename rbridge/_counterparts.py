"""Lookup of the `compat` function that corresponds to an R function."""

import inspect
from collections.abc import Callable
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from types import ModuleType

import numpy as np

from rbridge._values import RFunction

MODULE_BY_PACKAGE = {
    "SpatialNP": "compat",
    "MNM": "compat.mnm",
    "ICSNP": "compat.icsnp",
    "ICS": "compat.ics",
}
_BASE_R_FUNCTIONS: dict[str, Callable[..., object]] = {
    "colMeans": lambda X: np.mean(np.asarray(X), axis=0),
    "cov": lambda X: np.cov(X, rowvar=False),
}
# compat.ics also has these scatters of the package ICSClust.
_ICSCLUST_FUNCTIONS = frozenset({"ICS_tcov", "ICS_mcd_raw", "ICS_mcd_rwt"})
# The MCD's random subsets differ from R's, so its value is not comparable.
_RANDOMIZED_SCATTERS = frozenset({"ICS_mcd_raw", "ICS_mcd_rwt"})
# R's names have dots where compat's have underscores, except in ICS's newer functions.
_UNDERSCORE_PREFIXES = ("ICS_", "S1_", "S2_", "fix_signs", "gen_kurtosis")


class NoCounterpartError(ValueError):
    """`compat` has no such function or method.

    `reason` is the message without the suggested spelling.
    """

    def __init__(self, reason: str, suggestion: str | None = None) -> None:
        self.reason = reason
        if suggestion is None:
            super().__init__(reason)
        else:
            super().__init__(f"{reason} Did you mean {suggestion!r}?")


def convert_to_r_name(name: str) -> str:
    """Return R's name for one of compat's functions or arguments."""
    if name.startswith(_UNDERSCORE_PREFIXES):
        return name
    return name.replace("_", ".")


def strip_package_prefix(name: str) -> str:
    """Return ``"name"`` for ``"package::name"`` or ``"name"``."""
    return name.rpartition("::")[2]


def _import_compat_module(package: str) -> ModuleType:
    return import_module(f"spatialnp_py.{MODULE_BY_PACKAGE[package]}")


@cache
def map_r_names_to_compat(package: str) -> dict[str, str]:
    """Return compat's name for each function of `package` that it implements."""
    module = _import_compat_module(package)
    return {
        convert_to_r_name(name): name
        for name in module.__all__
        if inspect.isroutine(getattr(module, name))
    }


def list_r_function_names(package: str = "SpatialNP") -> list[str]:
    """Return R's names for the functions of `package` that compat implements."""
    return list(map_r_names_to_compat(package))


def resolve_function_name(name: str) -> tuple[str, str]:
    """Return the package and R's name of a function.

    `name` may be spelled as in R or as in compat, with or without ``package::``.
    """
    requested_package, _, unqualified_name = name.rpartition("::")
    package_by_function = {
        function: package
        for package in MODULE_BY_PACKAGE
        if requested_package in {"", package}
        for function in map_r_names_to_compat(package)
    }
    r_name = convert_to_r_name(unqualified_name.replace(".", "_"))
    if r_name not in package_by_function:
        suggestion = next(iter(get_close_matches(r_name, package_by_function)), None)
        raise NoCounterpartError(f"compat has no counterpart of {name!r}.", suggestion)
    return package_by_function[r_name], r_name


def get_compat_function(package: str, r_name: str) -> Callable[..., object]:
    """Return compat's implementation of ``package::r_name``."""
    module = _import_compat_module(package)
    compat_name = map_r_names_to_compat(package)[r_name]
    function: Callable[..., object] = getattr(module, compat_name)
    return function


def qualify_r_name(name: str) -> str:
    """Return ``"package::name"`` in R for one of compat's functions."""
    package, r_name = resolve_function_name(name)
    if r_name in _ICSCLUST_FUNCTIONS:
        package = "ICSClust"
    return f"{package}::{r_name}"


def list_comparable_functions() -> list[str]:
    """Return the qualified R functions that Python can replace as an argument."""
    names = [
        qualify_r_name(name)
        for package in MODULE_BY_PACKAGE
        for name in list_r_function_names(package)
        if name not in _RANDOMIZED_SCATTERS
    ]
    return [*names, "stats::cov", "base::colMeans"]


def find_python_function(function: RFunction) -> Callable[..., object] | None:
    """Return the Python counterpart of an R function, or None if it has none."""
    name = function.name.removeprefix("ICSClust::")
    if name in _RANDOMIZED_SCATTERS:
        return None
    try:
        return get_compat_function(*resolve_function_name(name))
    except NoCounterpartError:
        return _BASE_R_FUNCTIONS.get(strip_package_prefix(function.name))
