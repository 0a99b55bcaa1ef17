"""R's answers, live or from a recording."""

import gzip
import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

import rbridge
from parity.cases import Case, Family
from parity.cases._data import Inputs
from rbridge._fields import Fields, flatten_result

RECORDINGS = Path(__file__).with_name("recordings")
_RECORDED_DIGITS = 13  # a thousand times finer than the tightest tolerance
TIMEOUT_MESSAGE = "no answer in time"

RResult = Fields | str  # the result's fields, or R's error message


class ParityError(Exception):
    """The cases cannot be run with the requested options."""


def evaluate_in_r(
    family: Family, case: Case, expression: str, inputs: Inputs
) -> RResult:
    """Evaluate `expression` with a fixed seed, after the family's R helpers."""
    code = f"{family.r_helpers}\nset.seed(1)\n{expression}"
    try:
        with warnings.catch_warnings(action="ignore", category=rbridge.RWarning):
            result = rbridge.evaluate(
                code, inputs, packages=case.packages, timeout=case.timeout
            )
    except TimeoutError:
        return TIMEOUT_MESSAGE
    except rbridge.RUnavailableError:
        raise
    except rbridge.RError as error:
        return str(error)
    return flatten_result(result)


def require_r_packages(families: list[Family]) -> dict[str, str]:
    """Return the versions of R and the families' packages, all of which must load."""
    versions = rbridge.versions(*list_r_packages(families))
    if missing := [name for name, version in versions.items() if not version]:
        raise ParityError(f"R lacks {', '.join(missing)}. Install from CRAN.")
    return {name: str(version) for name, version in versions.items()}


def list_r_packages(families: list[Family]) -> list[str]:
    return sorted(
        {name for family in families for case in family.cases for name in case.packages}
    )


@dataclass(frozen=True)
class Recording:
    """A family's inputs and answers, and the versions that gave them."""

    versions: dict[str, str]
    inputs: dict[str, Inputs]
    answers: dict[str, dict[str, RResult]]  # by data set, then by R expression

    @classmethod
    def make(cls, family: Family) -> Self:
        recording = cls(require_r_packages([family]), {}, {})
        for case in family.cases:
            if case.data not in recording.inputs:
                # Round-trip through JSON, so that R gets exactly the recorded inputs.
                stored = _encode_json(family.data[case.data]())
                recording.inputs[case.data] = _decode_json(stored)
            answers = recording.answers.setdefault(case.data, {})
            for expression in filter(None, [case.r, case.reference]):
                if expression not in answers:
                    inputs = recording.inputs[case.data]
                    answers[expression] = evaluate_in_r(
                        family, case, expression, inputs
                    )
        return recording

    @classmethod
    def read(cls, name: str) -> Self:
        path = RECORDINGS / f"{name}.json.gz"
        if not path.exists():
            raise ParityError(
                f"No recording. Run: python -m parity record --only {name}"
            )
        return cls(**_decode_json(json.loads(gzip.decompress(path.read_bytes()))))

    def write(self, name: str) -> Path:
        stored = {
            "versions": self.versions,
            "inputs": _encode_json(self.inputs),
            "answers": _encode_json(self.answers, rounded=True),
        }
        path = RECORDINGS / f"{name}.json.gz"
        text = json.dumps(stored, separators=(",", ":"))
        path.write_bytes(gzip.compress(text.encode(), mtime=0))
        return path


def _encode_json(value: Any, *, rounded: bool = False) -> Any:
    match value:
        case dict():
            return {
                key: _encode_json(item, rounded=rounded) for key, item in value.items()
            }
        case pd.DataFrame():
            return {"@frame": {name: _encode_json(value[name]) for name in value}}
        case pd.Series():
            return _encode_json(
                value.array if value.dtype == "category" else value.to_numpy()
            )
        case pd.Categorical():
            return {
                "@factor": value.codes.tolist(),
                "levels": value.categories.tolist(),
            }
        case np.ndarray() if rounded:
            rounded_cells = [
                float(f"{cell:.{_RECORDED_DIGITS}g}") for cell in value.flat
            ]
            return _encode_json(np.reshape(rounded_cells, value.shape))
        case np.ndarray():
            return {"@array": value.tolist()}
        case np.generic():
            return value.item()
    return value


def _decode_json(value: Any) -> Any:
    match value:
        case {"@array": cells}:
            return np.array(cells)
        case {"@factor": codes, "levels": levels}:
            return pd.Categorical.from_codes(codes, levels)
        case {"@frame": columns}:
            return pd.DataFrame(_decode_json(columns))
        case dict():
            return {key: _decode_json(item) for key, item in value.items()}
    return value
