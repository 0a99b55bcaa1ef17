"""A call of an R function that `compat` implements, runnable in each language."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rbridge import _counterparts, _session
from rbridge._fields import PRINTED_FIELD
from rbridge._values import (
    RFormula,
    RFunction,
    RObject,
    attach_attributes,
    get_attributes,
)

# Arguments that hold a formula's variables. Their keys are the user's own names.
DATA_ARGUMENTS = frozenset({"data", "newdata"})
_FACTOR_ARGUMENTS = frozenset({"g", "block", "treatment"})
_METHOD_CODE = "do.call(get(name, asNamespace(package)), c(list(object), arguments))"
_SUMMARY_CODE = f"""
    if (is.list(object) && !is.null(object$dname)) object$dname <- "X"
    lines <- utils::capture.output({_METHOD_CODE})
    list({PRINTED_FIELD} = paste(lines, collapse = "\\n"))
"""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CallResults:
    """A call and each language's result. It can be an argument of a later call."""

    call: "Call"
    r: Any
    python: Any


@dataclass(frozen=True)
class Call:
    """A function or method under R's name, with its arguments under compat's names.

    The first argument is the data, the formula or a method's object.
    """

    package: str
    function: str
    arguments: dict[str, Any]

    @classmethod
    def bind(
        cls, name: str, args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> "Call":
        """Match the arguments to the function `name`, or to a method of `args[0]`."""
        try:
            call = cls(*_counterparts.resolve_function_name(name), {})
        except _counterparts.NoCounterpartError:
            if not (args and isinstance(args[0], CallResults)):
                raise
            method_name = _counterparts.strip_package_prefix(name)
            r_method_name = _counterparts.convert_to_r_name(method_name)
            call = cls(args[0].call.package, r_method_name, {"object": args[0]})
            args = args[1:]
        arguments = _match_arguments(name, call.signature, args, kwargs)
        call = call.replace_arguments(**arguments)
        call._get_python_callable()  # raises if a field was given arguments
        return call

    def replace_arguments(self, **changes: object) -> "Call":
        """Return a copy with `changes` applied. A value of None removes an argument."""
        merged = {**self.arguments, **changes}
        arguments = {name: value for name, value in merged.items() if value is not None}
        return replace(self, arguments=arguments)

    def get(self, name: str, default: object = None) -> Any:
        """Return the argument `name`, or `default` if it was not passed."""
        return self.arguments.get(name, default)

    def has_any_argument(self, *names: str) -> bool:
        return any(name in self.arguments for name in names)

    def is_estimated(self, name: str) -> bool:
        """Return whether `center` or `shape` is TRUE, which is R's default.

        These arguments take TRUE (estimate it), FALSE (omit it) or a fixed value.
        """
        value = self.get(name, True)
        return isinstance(value, bool | np.bool_) and bool(value)

    def has_fixed_value(self, name: str) -> bool:
        """Return whether the argument `name` was passed, and is not a boolean."""
        return not isinstance(self.get(name, False), bool | np.bool_)

    def match_choice(self, name: str, *choices: str) -> str:
        """Expand an abbreviated argument like `match.arg`. The default is first."""
        abbreviation = str(np.ravel(self.get(name, choices[0]))[0])
        for choice in choices:
            if choice.startswith(abbreviation):
                return choice
        return abbreviation

    @property
    def is_method(self) -> bool:
        return self.function not in _counterparts.map_r_names_to_compat(self.package)

    @property
    def parents(self) -> dict[str, CallResults]:
        """The arguments that are results of earlier calls."""
        return {
            name: value
            for name, value in self.arguments.items()
            if isinstance(value, CallResults)
        }

    @property
    def root_call(self) -> "Call":
        """The function call that created a method's object; for a function, itself."""
        if not self.is_method:
            return self
        parent_call: Call = self.get("object").call
        return parent_call.root_call

    @property
    def signature(self) -> inspect.Signature:
        """The signature in `compat`, without a method's object."""
        return inspect.signature(self._get_python_callable())

    @property
    def r_callback_arguments(self) -> list[str]:
        """The arguments that are, or contain, a function that only R has."""
        return [name for name, value in self.arguments.items() if _requires_r(value)]

    def _get_python_callable(self) -> Callable[..., object]:
        if not self.is_method:
            return _counterparts.get_compat_function(self.package, self.function)
        member = getattr(self.get("object").python, self.function, None)
        if inspect.ismethod(member):
            return member
        if member is None or len(self.arguments) > 1:
            raise _counterparts.NoCounterpartError(
                f"{self.root_call.function}'s result has no method {self.function}."
            )
        return lambda: member  # a field, such as residuals

    def run_in_python(self) -> object:
        """Return compat's result."""
        function = self._get_python_callable()
        arguments = {
            name: _convert_for_python(value) for name, value in self.arguments.items()
        }
        if self.is_method:
            del arguments["object"]
        if "rng" in self.signature.parameters:
            arguments.setdefault("rng", 0)  # makes the verdict reproducible
        result = function(**arguments)
        if self.function == "summary":
            return {PRINTED_FIELD: str(result)}
        return result

    def build_r_arguments(self) -> dict[str, object]:
        """Return the arguments under R's names, in the containers that R requires."""
        arguments = {
            name: _convert_for_r(name, value)
            for name, value in self.arguments.items()
            if name != "rng"
        }
        if isinstance(arguments.get("na_action"), str):
            arguments["na_action"] = RFunction(f"stats::na.{arguments['na_action']}")
        if self.function != "sr.indep.test":  # there, g selects columns
            for name in arguments.keys() & _FACTOR_ARGUMENTS:
                arguments[name] = pd.Categorical(arguments[name])
        first_argument = next(iter(arguments.values()), None)
        if isinstance(first_argument, str):
            arguments = self._bind_formula_variables(arguments)
        return {
            _counterparts.convert_to_r_name(name): value
            for name, value in arguments.items()
        }

    def _bind_formula_variables(self, arguments: dict[str, Any]) -> dict[str, object]:
        """Move `data` and `subset` into the environment of the formula."""
        (_, formula_text), *other_items = arguments.items()
        other_arguments = dict(other_items)
        data = other_arguments.pop("data", {})
        variables = {
            str(name): _convert_for_r(name, value) for name, value in dict(data).items()
        }
        if "subset" in other_arguments:
            variables["subset"] = other_arguments["subset"]
        if self.function == "mv.l1lm" and isinstance(data, pd.DataFrame):
            other_arguments["data"] = data  # needed to expand a dot in the formula
        return {"formula": RFormula(formula_text, variables), **other_arguments}

    def run_in_r(
        self, timeout: float | None, **r_overrides: object
    ) -> tuple[object, list[str]]:
        """Return R's result or exception, and its warning messages.

        `r_overrides` replace arguments after their conversion, under R's names.
        """
        with warnings.catch_warnings(record=True) as caught_warnings:
            warnings.simplefilter("always")
            try:
                result = self._send_to_r(timeout, r_overrides)
            except (_session.RError, TimeoutError) as error:
                result = error
        return result, [str(warning.message) for warning in caught_warnings]

    def _send_to_r(self, timeout: float | None, overrides: dict[str, object]) -> object:
        items = list((self.build_r_arguments() | overrides).items())
        # The first argument is positional, because R's methods name it differently.
        positional = [value for _, value in items[:1]]
        keywords = dict(items[1:])
        if not self.is_method:
            name = f"{self.package}::{self.function}"
            return _session.call(name, *positional, timeout=timeout, **keywords)
        values = {
            "package": self.package,
            "name": self.function,
            "object": positional[0],
            "arguments": keywords,
        }
        code = _SUMMARY_CODE if self.function == "summary" else _METHOD_CODE
        return _session.evaluate(code, values, timeout=timeout)


def _match_arguments(
    function_name: str,
    signature: inspect.Signature,
    args: tuple[object, ...],
    kwargs: Mapping[str, object],
) -> dict[str, object]:
    """Return the arguments by full parameter name, with the first parameter first."""
    positional = signature.bind_partial(*args).arguments
    keywords = {
        _expand_parameter_name(name.replace(".", "_"), signature): value
        for name, value in kwargs.items()
    }
    duplicate_names = positional.keys() & keywords.keys()
    if duplicate_names:
        raise TypeError(
            f"{function_name} got multiple values for {min(duplicate_names)!r}."
        )
    arguments = {**positional, **keywords}
    first_name = next(iter(signature.parameters), None)
    if first_name is not None and first_name in arguments:
        return {first_name: arguments[first_name]} | arguments
    return arguments


def _expand_parameter_name(prefix: str, signature: inspect.Signature) -> str:
    """Apply R's partial matching: a unique prefix stands for a parameter's name."""
    matches = [name for name in signature.parameters if name.startswith(prefix)]
    return matches[0] if len(matches) == 1 else prefix


def _requires_r(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_requires_r, value.values()))
    if isinstance(value, RFunction):
        return _counterparts.find_python_function(value) is None
    return isinstance(value, RObject)


def _convert_for_python(value: object) -> object:
    """Replace earlier results and R functions with their Python equivalents."""
    match value:
        case CallResults():
            return value.python
        case dict():
            return {key: _convert_for_python(item) for key, item in value.items()}
        case RFunction():
            counterpart = _counterparts.find_python_function(value)
            return counterpart or partial(_call_r_callback, value)
        case RObject():
            return partial(_call_r_callback, value)
    return value


def _call_r_callback(
    function: RFunction | RObject, /, X: ArrayLike, **options: object
) -> object:
    """Call a function that exists only in R, such as a user-defined scatter."""
    values = {"f": function, "X": np.asarray(X), "options": _convert_for_r("", options)}
    packages = [
        package
        for package in _counterparts.MODULE_BY_PACKAGE
        if _session.available(package)
    ]
    return _session.evaluate(
        "do.call(f, c(list(X), options))", values, packages=packages
    )


def _convert_for_r(name: str, value: Any) -> Any:
    """Convert the argument `name`. A numeric table becomes a matrix."""
    if isinstance(value, CallResults):
        return value.r
    if name in DATA_ARGUMENTS:
        return value
    if isinstance(value, dict):
        return {
            _counterparts.convert_to_r_name(key): _convert_for_r(key, item)
            for key, item in value.items()
        }
    if inspect.isroutine(value) and value.__module__.startswith("spatialnp_py.compat"):
        return RFunction(_counterparts.qualify_r_name(value.__name__))
    if np.ndim(value) != 2:
        return value

    frame = pd.DataFrame(value)
    attributes = {}
    if hasattr(value, "columns"):
        attributes["dimnames"] = (None, [str(column) for column in frame.columns])
    try:
        matrix = frame.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError):
        return value  # not numeric: each language raises its own error
    return attach_attributes(matrix, attributes)


def convert_argument_from_r(value: object) -> object:
    """Convert a decoded R value to the container that compat accepts."""
    if isinstance(value, np.ndarray):
        dimnames = get_attributes(value).get("dimnames")
        if not dimnames or value.ndim != 2:
            return np.asarray(value)
        if isinstance(dimnames, dict):
            dimnames = dimnames.values()
        row_names, column_names = (
            None if names is None else np.ravel(names).tolist() for names in dimnames
        )
        return pd.DataFrame(np.asarray(value), index=row_names, columns=column_names)
    if isinstance(value, dict):
        return {key: convert_argument_from_r(item) for key, item in value.items()}
    if isinstance(value, tuple) and not value:
        return {}  # list() has no names, so it is decoded as a tuple
    return value
