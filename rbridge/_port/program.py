"""Translation of an audit's calls to Python statements over named variables."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from rbridge._audit import AuditedCall
from rbridge._calls import Call, CallResults
from rbridge._counterparts import (
    MODULE_BY_PACKAGE,
    map_r_names_to_compat,
    resolve_function_name,
    strip_package_prefix,
)
from rbridge._packages import RULES_BY_PACKAGE
from rbridge._port.call_sites import CallSite
from rbridge._port.result_parts import ResultIndex, ResultPart
from rbridge._port.syntax import (
    NameAllocator,
    format_call,
    format_keyword_argument,
    format_literal,
    is_r_name,
)
from rbridge._port.tables import Table
from rbridge._records import Origin
from rbridge._values import RFunction

_BASE_R_FUNCTION_CODE = {
    "colMeans": "lambda X: np.mean(X, axis=0)",
    "cov": "compat.ics.cov",
}
_MAX_LIST_LITERAL_LENGTH = 9
# These can select columns by name, which the arrays that compat returns do not have.
_COLUMN_SELECTING_FUNCTIONS = frozenset({"sr.indep.test", "ind.ctest", "ind.ictest"})

ArgumentPath = tuple[str, ...]  # a parameter, followed by the keys of nested dicts


@dataclass(frozen=True, eq=False)
class Input:
    """A value that other R code prepared."""

    variable: str
    r_code: str
    table: Table


@dataclass(eq=False)
class Step:
    """The Python statement for one call."""

    audited_call: AuditedCall
    site: CallSite | None
    #: Why there is no statement; empty if there is one.
    obstacle: str = ""
    #: The result's variable; empty if later code cannot use the result.
    variable: str = ""
    function_code: str = ""
    argument_codes: list[str] | None = None  # None for a field, which is not called
    #: The code of each argument, and under "data.name" of each formula variable.
    code_by_argument: dict[str, str] = field(default_factory=dict)
    inputs: list[Input] = field(default_factory=list)
    earlier_results: dict[ArgumentPath, ResultPart] = field(default_factory=dict)

    def format_statement(self, *, assign: bool, wrap: bool = False) -> str:
        start = self.function_code
        if assign:
            start = f"{self.variable} = {start}"
        if self.argument_codes is None:
            return start
        return format_call(start, self.argument_codes, wrap=wrap)


def translate_calls(
    calls: Sequence[AuditedCall], sites: Mapping[AuditedCall, CallSite]
) -> list[Step]:
    """Return one step for each call that the script itself made, in order."""
    script_calls = [call for call in calls if not call.record.calling_function]
    translator = _Translator(script_calls, sites)
    return [translator.translate_call(call) for call in script_calls]


def _iterate_r_names(origins: Mapping[str, Origin]) -> Iterator[str]:
    for origin in origins.values():
        if origin.has_variables and is_r_name(origin.code):
            yield origin.code
        yield from _iterate_r_names(origin.members)


def _iterate_named_values(
    value: object, origin: Origin
) -> Iterator[tuple[object, Origin]]:
    """Yield the parts of an argument that the R script passed as variables."""
    if isinstance(value, dict):
        for key, item in value.items():
            if key in origin.members and key not in origin.columns:
                yield from _iterate_named_values(item, origin.members[key])
    elif is_r_name(origin.code):
        yield value, origin


def _find_script_names(calls: Sequence[AuditedCall]) -> dict[CallResults | bytes, str]:
    """Return the first R variable that held each fit, or each table by fingerprint."""
    names: dict[CallResults | bytes, str] = {}
    for audited_call in calls:
        call = audited_call.call
        if call is None:
            continue
        for parameter, argument in call.arguments.items():
            argument_origin = audited_call.record.get_origin(call, parameter)
            for value, origin in _iterate_named_values(argument, argument_origin):
                if isinstance(value, CallResults):
                    names.setdefault(value, origin.code)
                    continue
                with suppress(TypeError):  # a scalar or a function
                    table = Table.from_value(value, origin.labels)
                    names.setdefault(table.fingerprint, origin.code)
    return names


class _Translator:
    """Tracks the variables that the statements so far have defined."""

    def __init__(
        self, calls: Sequence[AuditedCall], sites: Mapping[AuditedCall, CallSite]
    ) -> None:
        self._sites = sites
        self._script_names = _find_script_names(calls)
        r_names = [site.variable for site in sites.values()]
        for call in calls:
            r_names += _iterate_r_names(call.record.origins)
        self._names = NameAllocator(dict.fromkeys(r_names))
        self._input_by_fingerprint: dict[bytes, Input] = {}
        self._variable_by_result: dict[CallResults, str] = {}
        self._results = ResultIndex()

    def translate_call(self, audited_call: AuditedCall) -> Step:
        site = self._sites.get(audited_call)
        step = Step(audited_call, site)
        call = audited_call.call
        if call is None:
            step.obstacle = " ".join(audited_call.notes) or "It cannot be rebuilt."
            return step
        try:
            self._translate_arguments(step, call)
        except TypeError as error:
            return Step(
                audited_call, site, f"Its arguments have no Python form: {error}."
            )

        comparison = audited_call.comparison
        if comparison is not None and not isinstance(comparison.python, Exception):
            r_name = site.variable if site else ""
            step.variable = self._names.allocate_name(
                r_name or self._script_names.get(comparison, ""),
                f"{call.function}_result",
            )
            self._variable_by_result[comparison] = step.variable
            self._results.add_result(comparison)
        return step

    def _translate_arguments(self, step: Step, call: Call) -> None:
        record = step.audited_call.record
        codes = {
            name: self._translate_value(
                step, (name,), value, record.get_origin(call, name)
            )
            for name, value in call.arguments.items()
        }
        if record.row_order is not None:
            origin = Origin(
                f"sample(n) - 1, as drawn by {record.code}", has_variables=True
            )
            row_order = self._save_input(step, record.row_order, origin, "row_order")
            codes["X"] = f"pd.DataFrame({codes['X']}).dropna().iloc[{row_order}]"
            codes["permute"] = "False"
        rules = RULES_BY_PACKAGE[call.package]
        if step.audited_call.comparison is not None and rules.get_replication_count(
            call
        ):
            codes["rng"] = "0"
        step.code_by_argument |= codes

        (first_name, first_code), *other_items = codes.items()
        keywords = [format_keyword_argument(name, code) for name, code in other_items]
        if not call.is_method:
            step.function_code = _format_function_name(call.package, call.function)
            if first_name != next(iter(call.signature.parameters)):
                first_code = format_keyword_argument(first_name, first_code)
            step.argument_codes = [first_code, *keywords]
            return
        step.function_code = f"{first_code}.{call.function}"
        if inspect.ismethod(getattr(call.get("object").python, call.function)):
            step.argument_codes = keywords

    def _translate_value(
        self, step: Step, path: ArgumentPath, value: object, origin: Origin
    ) -> str:
        """Return the code for an argument, and note in `step` what that code uses."""
        if isinstance(value, CallResults):
            if value not in self._variable_by_result:
                raise TypeError("one is the result of a call that has none")
            step.earlier_results[path] = ResultPart(value)
            return self._variable_by_result[value]
        if isinstance(value, RFunction):
            return _format_function_argument(value)
        if isinstance(value, dict):
            return self._translate_dict(step, path, value, origin)

        part = self._find_earlier_result(step, value, origin)
        if part is not None:
            step.earlier_results[path] = part
            return self._variable_by_result[part.comparison] + part.suffix
        if not isinstance(
            value, np.ndarray | pd.DataFrame | pd.api.extensions.ExtensionArray
        ):
            return format_literal(value)
        is_short_vector = value.ndim == 1 and len(value) <= _MAX_LIST_LITERAL_LENGTH
        if (
            isinstance(value, np.ndarray)
            and is_short_vector
            and not origin.has_variables
        ):
            return format_literal(value.tolist())
        return self._save_input(step, value, origin, path[-1])

    def _translate_dict(
        self, step: Step, path: ArgumentPath, values: dict[str, object], origin: Origin
    ) -> str:
        table_variable = ""
        if origin.table is not None:
            table_variable = self._save_input(step, origin.table, origin, path[-1])
        items = []
        for key, value in values.items():
            if key in origin.columns:
                code = f"{table_variable}[{format_literal(key)}]"
            else:
                member_origin = origin.get_member(key)
                code = self._translate_value(step, (*path, key), value, member_origin)
            step.code_by_argument[".".join((*path, key))] = code
            items.append(f"{format_literal(key)}: {code}")
        if table_variable and values.keys() <= origin.columns:
            return table_variable
        return f"{{{', '.join(items)}}}"

    def _find_earlier_result(
        self, step: Step, value: object, origin: Origin
    ) -> ResultPart | None:
        record = step.audited_call.record
        is_literal = isinstance(value, float) and not origin.has_variables
        if is_literal or record.row_order is not None:
            return None
        if record.name in _COLUMN_SELECTING_FUNCTIONS and isinstance(
            value, pd.DataFrame
        ):
            return None
        part = self._results.find_part(value)
        if part is None or isinstance(value, float):
            return part
        # A result can repeat one of its own arguments, as the slot S1 of ics does.
        fingerprint = Table.from_value(value, origin.labels).fingerprint
        return None if fingerprint in self._input_by_fingerprint else part

    def _save_input(
        self, step: Step, value: object, origin: Origin, fallback_name: str
    ) -> str:
        """Return the variable that holds `value`. Equal values share one."""
        table = Table.from_value(value, origin.labels)
        if table.fingerprint not in self._input_by_fingerprint:
            r_code = self._script_names.get(table.fingerprint, origin.code)
            variable = self._names.allocate_name(r_code, fallback_name)
            self._input_by_fingerprint[table.fingerprint] = Input(
                variable, r_code, table
            )
        saved_input = self._input_by_fingerprint[table.fingerprint]
        if saved_input not in step.inputs:
            step.inputs.append(saved_input)
        return saved_input.variable


def _format_function_name(package: str, r_name: str) -> str:
    return f"{MODULE_BY_PACKAGE[package]}.{map_r_names_to_compat(package)[r_name]}"


def _format_function_argument(function: RFunction) -> str:
    name = strip_package_prefix(function.name)
    if name in _BASE_R_FUNCTION_CODE:
        return _BASE_R_FUNCTION_CODE[name]
    return _format_function_name(*resolve_function_name(name))
