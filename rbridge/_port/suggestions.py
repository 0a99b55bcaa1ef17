"""The call in the main interface, where that has a better default than R."""

from collections.abc import Mapping
from typing import NamedTuple

from rbridge._calls import Call
from rbridge._port.syntax import format_call, format_literal

_SCORES = ("identity", "sign", "rank", "symmsign")


class Suggestion(NamedTuple):
    advantage: str
    code: str


def suggest_main_call(call: Call, codes: Mapping[str, str]) -> Suggestion | None:
    """Return the better call, if any. `codes` has the Python code of each argument."""
    match call.function:
        case "sr.loc.test" | "mv.1sample.test" | "mv.Csample.test" | "HotellingsT2":
            return _suggest_location_test(call, codes)
        case "mv.2way.test":
            arguments = [codes["x"], f"groups={codes['treatment']}"]
            arguments.append(f"blocks={codes['block']}")
            advantage = "has a valid p-value with few blocks"
            return _build_suggestion(call, "location_test", arguments, advantage)
        case "sr.indep.test" | "mv.ind.test" if "g" not in codes and "Y" in codes:
            advantage = "has a valid p-value with few rows or ties"
            arguments = [codes["X"], codes["Y"]]
            return _build_suggestion(call, "independence_test", arguments, advantage)
        case "sr.sphere.test" | "mv.shape.test":
            return _suggest_sphericity_test(call, codes)
    return None


def _get_score(call: Call) -> str:
    default = "sign" if call.package == "SpatialNP" else "identity"
    return call.match_choice("score", default, *_SCORES)


def _build_suggestion(
    call: Call, function: str, arguments: list[str], advantage: str
) -> Suggestion:
    arguments = [*arguments, f"score={format_literal(_get_score(call))}"]
    if call.get("na_action") == "omit":
        arguments.append('nan_policy="omit"')
    return Suggestion(advantage, format_call(f"spatialnp_py.{function}", arguments))


def _suggest_location_test(call: Call, codes: Mapping[str, str]) -> Suggestion | None:
    if isinstance(call.get("X"), str):
        names = [name.strip() for name in call.get("X").split("~")]
        keys = [f"data.{name}" for name in names]
        if not all(key in codes for key in keys):
            return None  # a side of the formula is an expression
        codes = {**codes, "X": codes[keys[0]], "g": codes[keys[-1]]}
    arguments = [codes["X"]]
    if "Y" in codes:
        arguments.append(codes["Y"])
    elif "g" in codes:
        arguments.append(f"groups={codes['g']}")
    if len(arguments) > 1:
        advantage = "allows the groups to have unequal scatter"
    elif _get_score(call) == "rank":
        advantage = "fits the shape about the null value"
    elif call.function == "HotellingsT2":
        return None  # its F test is exact
    else:
        advantage = "has a valid p-value with few rows"
    for name in codes.keys() & {"mu", "nullvalue"}:
        arguments.append(f"null_value={codes[name]}")
    return _build_suggestion(call, "location_test", arguments, advantage)


def _suggest_sphericity_test(call: Call, codes: Mapping[str, str]) -> Suggestion | None:
    score = _get_score(call)
    if score == "symmsign":
        advantage = "rejects a true null hypothesis less often"
    elif call.function == "sr.sphere.test":
        advantage = "estimates the center, which R takes to be the origin"
    else:
        return None
    arguments = [codes["X"]]
    if "shape" in codes:
        arguments.append(f"null_shape={codes['shape']}")
    return _build_suggestion(call, "sphericity_test", arguments, advantage)
