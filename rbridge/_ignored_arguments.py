"""Arguments that R silently ignores, and the call that their author probably meant."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from rbridge._calls import DATA_ARGUMENTS, Call
from rbridge._checks import check_result, extract_compared_fields
from rbridge._counterparts import convert_to_r_name
from rbridge._fields import FieldCheck, Fields, are_all_within_tolerance
from rbridge._packages.rules import REFERENCE_TIMEOUT
from rbridge._values import RFunction

# Any use of this value raises an error in R, even calling it on the data.
_UNUSABLE_VALUE = RFunction("base::emptyenv")
# The names that R's packages give to one concept.
_SYNONYMS = (
    ("mu", "nullvalue", "mu0", "mu_0", "null_value"),
    ("g", "group", "groups", "grouping"),
    ("Y", "y"),
    ("score", "scores"),
    ("stand", "estimate", "standardize"),
    ("test", "method"),
    ("n_simu", "n_perm", "cond_n", "nperm", "nsim", "permutations"),
)
_MIN_SPELLING_SIMILARITY = 0.75
_FUNCTIONS_WITH_GROUP_FORMULA = frozenset({"HotellingsT2", "rank.ctest"})
_BRACKETS_PATTERN = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")


class _RExpression(NamedTuple):
    """R code: the code of some of the original arguments, joined by an operator."""

    operands: tuple[str, ...]
    operator: str = ""


@dataclass(frozen=True)
class IntendedCall:
    """The probable meaning of a call in which R ignored an argument."""

    call: Call
    changed_arguments: Mapping[str, _RExpression]
    differences: list[FieldCheck]  # of Python's result for `call` from R's original

    def format_lines(self, r_code_by_argument: Mapping[str, str]) -> list[str]:
        """Return the call as R code, and how its result differs."""
        arguments: list[str] = []
        for name in self.call.arguments:
            if name in DATA_ARGUMENTS and not r_code_by_argument.get(name):
                continue
            expression = self.changed_arguments.get(name, _RExpression((name,)))
            code = _format_r_expression(expression, r_code_by_argument)
            arguments.append(
                f"{convert_to_r_name(name)} = {code}" if arguments else code
            )
        r_code = f"{self.call.function}({', '.join(arguments)})"
        return [f"Probably meant: {r_code}", self._format_effect()]

    def _format_effect(self) -> str:
        for check in self.differences:
            if check.name == "p.value":
                return f"That gives p = {check.python:.3g} in place of {check.r:.3g}."
        if self.differences:
            names = ", ".join(check.name for check in self.differences)
            return f"That changes these fields: {names}."
        return "That gives the same result."


def _format_r_expression(
    expression: _RExpression, r_code_by_argument: Mapping[str, str]
) -> str:
    operands = [
        r_code_by_argument.get(name) or convert_to_r_name(name)
        for name in expression.operands
    ]
    if len(operands) > 1:
        operands = [_parenthesize_operand(code) for code in operands]
    return f" {expression.operator} ".join(operands)


def _parenthesize_operand(code: str) -> str:
    """Add parentheses unless `code` is a name with any calls and subscripts."""
    outer_code = code
    while _BRACKETS_PATTERN.search(outer_code):
        outer_code = _BRACKETS_PATTERN.sub("", outer_code)
    return code if re.fullmatch(r"[\w.$@]*", outer_code) else f"({code})"


def find_ignored_arguments(call: Call, r_fields: Fields, rtol: float) -> list[str]:
    """Return the arguments whose value can be unusable without changing R's result."""
    ignored_names = []
    for name in list(call.arguments)[1:]:
        if name == "rng" or name in DATA_ARGUMENTS:
            continue
        override = {convert_to_r_name(name): _UNUSABLE_VALUE}
        r_result, _ = call.run_in_r(REFERENCE_TIMEOUT, **override)
        fields = extract_compared_fields(call, r_result)
        if are_all_within_tolerance(check_result(call, r_fields, fields, rtol)):
            ignored_names.append(name)
    return ignored_names


def infer_intended_call(
    call: Call, ignored_names: Sequence[str], r_fields: Fields, rtol: float
) -> IntendedCall | None:
    """Return what `call` probably meant; None if there is no valid guess."""
    intended = call.replace_arguments(**dict.fromkeys(ignored_names))
    changed_arguments: dict[str, _RExpression] = {}
    for name in ignored_names:
        parameter = _find_intended_parameter(name, intended)
        if parameter is not None:
            intended = intended.replace_arguments(**{parameter: call.get(name)})
            changed_arguments[parameter] = _RExpression((name,))
    if "paired" in ignored_names and call.get("paired") and "Y" in call.arguments:
        try:
            differences = np.asarray(call.get("X")) - np.asarray(call.get("Y"))
        except (TypeError, ValueError):  # from NumPy: other shapes, or not numbers
            return None
        intended = intended.replace_arguments(X=differences, Y=None)
        changed_arguments["X"] = _RExpression(("X", "Y"), "-")
    elif "g" in changed_arguments and call.function in _FUNCTIONS_WITH_GROUP_FORMULA:
        data = {"X": call.get("X"), "g": intended.get("g")}
        intended = intended.replace_arguments(X="X ~ g", g=None, data=data)
        operands = ("X", *changed_arguments.pop("g").operands)
        changed_arguments["X"] = _RExpression(operands, "~")
    if not changed_arguments:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            python_result = intended.run_in_python()
    except (TypeError, ValueError):  # the guess is not a valid call
        return None
    checks = check_result(intended, r_fields, python_result, rtol)
    differing_checks = [check for check in checks if not check.agrees]
    return IntendedCall(intended, changed_arguments, differing_checks)


def _find_intended_parameter(name: str, call: Call) -> str | None:
    """Return the unused parameter of which `name` is a synonym or a misspelling."""
    parameters = list(call.signature.parameters)
    if call.function in _FUNCTIONS_WITH_GROUP_FORMULA:
        parameters.append("g")
    elif name in parameters:  # R has this parameter, but does not use it here
        return None
    unused = [parameter for parameter in parameters if parameter not in call.arguments]
    for synonyms in _SYNONYMS:
        for parameter in unused:
            if name in synonyms and parameter in synonyms:
                return parameter
    matches = get_close_matches(name, unused, 1, _MIN_SPELLING_SIMILARITY)
    return next(iter(matches), None)
