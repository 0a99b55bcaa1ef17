"""The Python entry point of the R package spatialnppy, called through reticulate."""

import re
import warnings
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from rbridge._calls import Call, convert_argument_from_r
from rbridge._convert import Node, decode_value, encode_value
from rbridge._values import attach_attributes
from spatialnp_py.compat.results import HTest, LocationScatter

# A quoted string, an na_action argument, or a name with an optional "=" or "(".
_TOKEN_PATTERN = re.compile(r"""(?<!\w)'[^']*'|na_action="\w+"|[\w.]+(?:=(?=\S)|\()?""")
_R_TERM_BY_PYTHON_TERM = {
    "True": "TRUE",
    "False": "FALSE",
    "None": "NULL",
    "DataFrame": "data frame",
    "cond_n": "cond.n",
    "fixed_loc": "fixed.loc",
    "na_action": "na.action",
}


@dataclass(frozen=True)
class _Reply:
    value: object
    error: str | None
    warnings: list[str]


def run_function(
    name: str, encoded_arguments: Node, list_defects: bool = False
) -> object:
    """Run compat's function `name`. Return its encoded value or error, and warnings.

    With `list_defects`, also return the defects of SpatialNP that the call triggers.
    """
    arguments = {
        parameter: convert_argument_from_r(value)
        for parameter, value in dict(decode_value(encoded_arguments)).items()
    }
    call = Call.bind(f"SpatialNP::{name}", (), arguments)
    reply = _run_call(call)
    # Labelling is slow, and matters only to messages, which may show an index.
    if reply.error is not None or reply.warnings:
        reply = _run_call(_add_one_based_labels(call))

    fields: dict[str, object] = {}
    if reply.error is None:
        fields["value"] = reply.value
        if list_defects:
            from rbridge._packages.spatialnp import predict_defects

            fields["defects"] = [repr(defect) for defect in predict_defects(call)]
    else:
        fields["error"] = _translate_message(reply.error)
    fields["warnings"] = [_translate_message(message) for message in reply.warnings]
    return _convert_to_bytearrays(encode_value(fields))


def _run_call(call: Call) -> _Reply:
    value = None
    error_message = None
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        try:
            value = _convert_result(call.run_in_python())
        except (TypeError, ValueError) as error:  # invalid arguments, or invalid data
            error_message = str(error)
    warning_messages = [str(warning.message) for warning in caught_warnings]
    return _Reply(value, error_message, warning_messages)


def _add_one_based_labels(call: Call) -> Call:
    """Label rows and unnamed columns from 1, so that messages show R's indices."""
    labelled_arguments: dict[str, object] = {}
    for name, value in call.arguments.items():
        if name in {"X", "Y"} and np.ndim(value) in {1, 2}:
            table = pd.DataFrame(value).reset_index(drop=True)
            if isinstance(table.columns, pd.RangeIndex):
                table.columns += 1
            labelled_arguments[name] = table.set_axis(table.index + 1)
        elif name == "g" and call.function == "sr.loc.test":
            row_labels = range(1, np.size(value) + 1)
            labelled_arguments[name] = pd.Series(value, index=row_labels)
    return call.replace_arguments(**labelled_arguments)


def _translate_message(message: str) -> str:
    """Replace Python's argument names and constants in `message` with R's."""
    message = message.replace("missing (NaN)", "missing (NA)")
    return _TOKEN_PATTERN.sub(lambda match: _translate_token(match[0]), message)


def _translate_token(token: str) -> str:
    if token.startswith("na_action="):
        return "na.action = na." + token.split('"')[1]
    if token.endswith("(") or token.startswith("'"):
        return token  # a Python function, or a string from the user
    word = token.removesuffix("=")
    term = word.rstrip(".")
    punctuation = word[len(term) :]
    translation = _R_TERM_BY_PYTHON_TERM.get(term, term) + punctuation
    if token.endswith("="):
        return f"{translation} = "
    return translation


def _convert_result(result: object) -> object:
    """Give compat's result the list structure of SpatialNP's."""
    if isinstance(result, LocationScatter):
        return asdict(result)
    if isinstance(result, HTest):
        return _convert_htest(result)
    return result


def _convert_htest(result: HTest) -> object:
    fields = {
        "statistic": _build_named_scalar("Q.2", result.statistic),
        "parameter": _build_named_scalar(result.parameter_name, result.parameter),
        "p.value": result.p_value,
        "null.value": _build_named_scalar(result.null_name, result.null_value),
        "alternative": result.alternative,
        "method": result.method,
        "data.name": result.data_name,
    }
    return attach_attributes(fields, {"class": "htest"})


def _build_named_scalar(name: object, value: object) -> object:
    """Return R's ``c(name = value)``, as a string or a double."""
    if not isinstance(value, str):
        value = float(np.asarray(value))
    return attach_attributes(value, {"names": name})


def _convert_to_bytearrays(node: Node | bytes) -> object:
    """Convert the leaves: reticulate maps bytearray, but not bytes, to a raw vector."""
    if isinstance(node, list):
        return [_convert_to_bytearrays(child) for child in node]
    return bytearray(node)
