"""Python identifiers, literals and comments for text and values from R."""

import builtins
import keyword
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

LINE_WIDTH = 88
# The globals that every generated script defines.
_SCRIPT_GLOBALS = (
    "DATA_DIRECTORY",
    "Path",
    "compat",
    "defaultdict",
    "np",
    "pd",
    "plt",
    "read_table",
    "spatialnp_py",
)
_RESERVED_NAMES = frozenset([*keyword.kwlist, *dir(builtins), *_SCRIPT_GLOBALS])
_MAX_DERIVED_NAME_LENGTH = 30
_MAX_EXACT_INTEGER = 2**53


def convert_to_identifier(r_code: str) -> str:
    """Return an identifier that resembles `r_code`; empty if there is none."""
    # Python normalizes identifiers, so names that differ only in form would collide.
    words = re.findall(r"\w+", unicodedata.normalize("NFKC", r_code))
    name = "_".join(words).lstrip("_")
    if name in _RESERVED_NAMES:
        name += "_"
    is_too_long = len(name) > _MAX_DERIVED_NAME_LENGTH and not is_r_name(r_code)
    return name if name.isidentifier() and not is_too_long else ""


def is_r_name(r_code: str) -> bool:
    return bool(re.fullmatch(r"[^\W\d][\w.]*|\.[\w.]+", r_code))


class NameAllocator:
    """Gives each variable a distinct name, and the R script's own names priority."""

    def __init__(self, r_names: Iterable[str]) -> None:
        self._owner_by_name: dict[str, str] = {}
        # A name that needs no conversion wins: my_x keeps its name beside my.x.
        for r_name in sorted(r_names, key=lambda name: "." in name):
            self._owner_by_name.setdefault(convert_to_identifier(r_name), r_name)
        self._used_names: set[str] = set()
        self._suffixes: Counter[str] = Counter()

    def allocate_name(self, r_code: str, fallback: str) -> str:
        """Return a new name that resembles `r_code`, or else `fallback`."""
        base = convert_to_identifier(r_code)
        owner = r_code
        if not base:
            base = convert_to_identifier(fallback) or "value"
            owner = ""
        name = base
        while name in self._used_names or self._owner_by_name.get(name, owner) != owner:
            self._suffixes[base] += 1
            name = f"{base}_{self._suffixes[base] + 1}"
        self._used_names.add(name)
        return name


def format_literal(value: object) -> str:
    """Return a scalar, or a list of them, as a literal. Raise TypeError otherwise."""
    if isinstance(value, np.generic):
        value = value.item()
    match value:
        case list():
            return f"[{', '.join(map(format_literal, value))}]"
        case str():
            text = repr(str(value))
            return text if '"' in value or "'" in value else f'"{text[1:-1]}"'
        case None | bool():
            return repr(value)
        case int():
            return repr(int(value))
        case float() if not math.isfinite(value):
            return repr(float(value)).replace("inf", "np.inf").replace("nan", "np.nan")
        case float() if value.is_integer() and abs(value) < _MAX_EXACT_INTEGER:
            return repr(int(value))  # in R, 3 is a double
        case float():
            return repr(float(value))
    raise TypeError(f"a value of type {type(value).__name__} has no Python form")


def format_comment(text: str) -> list[str]:
    """Return `text` as comment lines, with its control characters escaped."""
    lines = []
    for line in text.expandtabs(4).split("\n"):
        characters = (
            character if character.isprintable() else ascii(character)[1:-1]
            for character in line
        )
        lines.append(f"# {''.join(characters)}".rstrip())
    return lines


def format_keyword_argument(name: str, value_code: str) -> str:
    if name.isidentifier() and not keyword.iskeyword(name):
        return f"{name}={value_code}"
    return f"**{{{format_literal(name)}: {value_code}}}"


def format_call(start: str, arguments: Sequence[str], *, wrap: bool = False) -> str:
    """Return ``start(arguments)``. With `wrap`, a long call has a line for each."""
    code = f"{start}({', '.join(arguments)})"
    if not wrap or len(code) <= LINE_WIDTH:
        return code
    return "\n".join([f"{start}(", *(f"    {item}," for item in arguments), ")"])
