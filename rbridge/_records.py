"""The calls that r/audit.R records, and their conversion to `compat`'s arguments."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from rbridge import _session
from rbridge._calls import DATA_ARGUMENTS, Call, CallResults, convert_argument_from_r
from rbridge._counterparts import NoCounterpartError
from rbridge._values import RFunction
from spatialnp_py._types import Integers

_SUMMARY_TIMEOUT = 60


class CannotReplayError(Exception):
    """A recorded call cannot be rebuilt in Python. The message says why."""


@dataclass(frozen=True, eq=False)
class Origin:
    """How the R script computed an argument."""

    code: str = ""  # empty if it is unknown, as with do.call
    has_variables: bool = False
    labels: list[str] | None = None  # the names of a vector
    members: Mapping[str, "Origin"] = field(default_factory=dict)  # of a list
    #: For a formula's variables, their data frame, and those that are its columns.
    table: pd.DataFrame | None = None
    columns: frozenset[str] = frozenset()

    @classmethod
    def decode(cls, fields: Mapping[str, Any]) -> Self:
        members = dict(fields.get("members", {}))
        return cls(
            fields["code"],
            fields["has_variables"],
            list(fields["labels"]) if "labels" in fields else None,
            {name: cls.decode(member) for name, member in members.items()},
            fields.get("table"),
            frozenset(fields.get("columns", ())),
        )

    def get_member(self, name: str) -> "Origin":
        """Return the origin of a list's member, whose dots may be underscores."""
        for r_name in (name, name.replace("_", ".")):
            if r_name in self.members:
                return self.members[r_name]
        return Origin(self.code, self.has_variables)


@dataclass(frozen=True, kw_only=True, eq=False)
class Record:
    """One call, as R ran it. r/audit.R describes the fields."""

    id: str
    package: str
    name: str
    code: str
    help_page: str  # empty unless the call is in a help page's example
    calling_function: str  # empty unless a package's function made the call
    should_replay: bool
    origins: Mapping[str, Origin]  # by R's parameter name, with underscores for dots
    warnings: list[str]
    row_order: Integers | None  # from 0
    unread_arguments: list[str]  # those that R is known to have ignored
    r_computed_arguments: list[str]
    _fields: Mapping[str, Any]

    @classmethod
    def read(cls, path: Path) -> Self:
        fields = _session.call("base::readRDS", path)
        row_order = None
        if "row_order" in fields:
            row_order = np.ravel(fields["row_order"]) - 1
        return cls(
            id=fields["id"],
            package=fields["package"],
            name=fields["name"],
            code=fields["code"],
            help_page=fields["help_page"],
            calling_function=fields["calling_function"],
            should_replay=fields["should_replay"],
            origins={
                name.replace(".", "_"): Origin.decode(origin)
                for name, origin in dict(fields.get("origins", {})).items()
            },
            warnings=np.ravel(fields.get("warnings", [])).tolist(),
            row_order=row_order,
            unread_arguments=[
                *fields.get("unevaluable", ()),
                *fields.get("ignored", ()),
            ],
            r_computed_arguments=list(fields.get("r_computed", ())),
            _fields=fields,
        )

    @property
    def is_argument_error(self) -> bool:
        """Whether the call failed in the script's own code for an argument."""
        return "unevaluable" in self._fields and "value" not in self._fields

    def get_origin(self, call: Call, parameter: str) -> Origin:
        """Return the origin of the argument that `call` has as compat's `parameter`."""
        if parameter == next(iter(call.arguments)):  # R's methods name it differently
            return next(iter(self.origins.values()), Origin())
        for r_name, origin in self.origins.items():
            if r_name == parameter:
                return origin
        for r_name, origin in self.origins.items():  # abbreviated, in `...`
            if parameter.startswith(r_name) and r_name not in call.arguments:
                return origin
        return Origin()

    def build_call(self, earlier_results: Mapping[str, CallResults | None]) -> Call:
        """Return the call with `compat`'s arguments, or raise CannotReplayError."""
        if self._fields.get("interrupted"):
            raise CannotReplayError("It was interrupted, as by tryCatch(warning = ).")
        if "argument_error" in self._fields:
            raise CannotReplayError(
                f"Its arguments cannot be replayed: {self._fields['argument_error']}."
            )
        r_arguments = self._fields["arguments"]
        if r_arguments and not isinstance(r_arguments, dict):
            raise CannotReplayError("It passes an argument through ... without a name.")
        items = []
        for name, r_value in dict(r_arguments).items():
            value = _convert_recorded_argument(r_value, earlier_results)
            if isinstance(value, dict) and name not in DATA_ARGUMENTS:
                # A list of further arguments, such as S1args.
                value = {key.replace(".", "_"): item for key, item in value.items()}
            items.append((name, value))
        # The first argument is positional, because R's methods name it differently.
        args = tuple(value for _, value in items[:1])
        try:
            return Call.bind(f"{self.package}::{self.name}", args, dict(items[1:]))
        except NoCounterpartError as error:
            raise CannotReplayError(error.reason) from error
        except TypeError as error:  # the arguments do not match compat's signature
            raise CannotReplayError(str(error)) from error

    def get_result(self, call: Call) -> object:
        """Return the call's value in R, or an exception if it has none."""
        if "value" not in self._fields:
            if "error" in self._fields:
                return _session.RError(self._fields["error"])
            return TimeoutError("the call did not return")
        if call.function == "summary":  # compared as text, which is not recorded
            printed_result, _ = call.run_in_r(_SUMMARY_TIMEOUT)
            return printed_result
        value = self._fields["value"][0]
        if call.function == "ICS" and self.r_computed_arguments:
            value.pop("algorithm")  # for a matrix, there is only one
        return value


def _convert_recorded_argument(
    value: object, earlier_results: Mapping[str, CallResults | None]
) -> object:
    """Convert a value, resolving the references that r/portable.R substitutes."""
    match value:
        case {"rbridge.function": function_name}:
            return RFunction(function_name)
        case {"rbridge.result": call_id}:
            parent = earlier_results[call_id]
            if parent is None or isinstance(parent.python, Exception):
                raise CannotReplayError(
                    "Python has no result for the fit that it takes."
                )
            return parent
        case dict():
            return {
                key: _convert_recorded_argument(item, earlier_results)
                for key, item in value.items()
            }
    return convert_argument_from_r(value)
