"""Heuristics that detect data-preparation errors and suggest a correction.

They cover misread CSV files, identifiers and totals among the measurements, and
inconsistently spelled group labels.
"""

import difflib
import numbers
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import NoReturn

import numpy as np

from .._tolerances import COLUMN_TOTAL_RTOL
from .._types import Floats
from .alignment import normalize_label_text
from .containers import Label, list_labels
from .keywords import warn_at_caller
from .sample import Groups, Sample

# Column names that denote an identifier whenever the values are integers.
_IDENTIFIER_NAME = re.compile(
    r"(?i:id|unnamed: \d+|\.\.\.\d+|.*[_. ]id|id[_. ].*|u?subjid)|.*[a-z]I[Dd]"
    r"|__index_level_\d+__"  # a pandas index in Arrow or Parquet
)
# Names that can also denote a measurement, so the values must be unique as well.
_COUNTER_NAME = re.compile(
    r"(?i)(subject|subj|patient|participant|respondent|case|sample|record|obs|row)"
    r"([_. ]?(id|no|nr|num|number|names?))?|no\.?|nr\.?|index|level_0|#|"
)
# Counter names whose values repeat in long-format data.
_SUBJECT_NAME = re.compile(r"(?i)subj|patient|participant|respondent")
_R_ROW_NUMBER_NAMES = ("X", "X.1")  # assigned by read.csv to unnamed columns
# With fewer rows or values than this, a pattern can occur by chance.
_MIN_PATTERN_SIZE = 5

_MISSING_VALUE_STRINGS = ("nan", "NaN", "<NA>", "NaT", "NA")
# Whitespace, punctuation, markup and accents, which seldom distinguish two labels.
_INSIGNIFICANT_TEXT = re.compile(
    r"</?\w+>|\x1b\[[\d;]*m|[\s*_,;\u0300-\u036f]|\.(?!\d)"
)
_MIN_MISSPELLING_SIMILARITY = 0.8  # as measured by difflib

_DECIMAL_COMMA_NUMBER = re.compile(r"\s*[-+]?[\d. ]*,\d+\s*")
_THOUSANDS_COMMA_NUMBER = re.compile(r"\s*[-+]?\d+(,\d{3})+\.\d*\s*")
# A number with a typographic or accounting sign, a currency, a percent sign or spaces.
_FORMATTED_NUMBER = re.compile(r"[-+\u2212($\u20ac\xa3\s]*\d[\d.,'\s]*[-)%\u20ac\s]*")
# pandas.read_csv appends ".1" to a repeated name.
_NUMERIC_COLUMN_NAME = re.compile(r"\s*(-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)(\.\d+)?")
_UNSPLIT_FIELDS = re.compile(r"\d[;\t]|[;\t][-+]?\d")
_SEPARATOR_ADVICE = (
    "Read the file with its separator: sep=';' or sep='\\t', and decimal=',' if it has "
    "decimal commas."
)
_HEADER_ADVICE = "If the names are not on the first line, read the file with skiprows=."


class TextColumnError(TypeError):
    """A column that must be numeric contains strings."""


def is_real_number_type(value_type: type) -> bool:
    """Return True if instances of `value_type` are real numbers or booleans."""
    if issubclass(value_type, complex | np.complexfloating | np.timedelta64):
        return False
    return issubclass(value_type, numbers.Number | np.bool_)


def format_labels(labels: Sequence[Label], max_count: int) -> str:
    """List the first `max_count` labels, followed by an ellipsis if there are more."""
    text = ", ".join(map(repr, labels[:max_count]))
    if len(labels) > max_count:
        text += ", ..."
    return text


def raise_non_numeric_column_error(
    description: str, entries: Collection[object]
) -> NoReturn:
    """Raise `TypeError` for a column whose `entries` are not all real numbers."""
    import pandas as pd

    non_numbers = [entry for entry in entries if not is_real_number_type(type(entry))]
    first_non_number = non_numbers[0]
    if not isinstance(first_non_number, str):
        raise TypeError(
            f"Only real numbers can be analysed, but {description} holds "
            f"{type(first_non_number).__name__} values such as {first_non_number}."
        )
    series = pd.Series(non_numbers, dtype=object)
    is_unparsable = pd.to_numeric(series, errors="coerce").isna()
    unparsable = [str(entry) for entry in series[is_unparsable]]
    comma_numbers = list(filter(_DECIMAL_COMMA_NUMBER.fullmatch, unparsable))
    example = (comma_numbers or unparsable or [str(first_non_number)])[0]
    advice = _select_text_column_advice(example, unparsable, len(entries))
    raise TextColumnError(
        f"Only numbers can be analysed, but {description} holds text such as "
        f"{example!r}. {advice}"
    )


def _select_text_column_advice(
    example: str, unparsable: list[str], entry_count: int
) -> str:
    """Return advice for a text column, given the entries that are not numerals."""
    if _UNSPLIT_FIELDS.search(example):
        return _SEPARATOR_ADVICE
    if _THOUSANDS_COMMA_NUMBER.fullmatch(example):
        return "Read the file with thousands=','."
    if _DECIMAL_COMMA_NUMBER.fullmatch(example):
        return (
            "Read the file with decimal=',' if that is a decimal comma, or with "
            "thousands=',' if it separates thousands."
        )
    if not unparsable:
        return "Convert it with pandas.to_numeric."
    if _FORMATTED_NUMBER.fullmatch(example):
        return (
            "Rewrite such entries as plain numbers, such as -1234.5, and convert the "
            "column with pandas.to_numeric."
        )
    if len(unparsable) < entry_count:
        return "If that marks a missing value, read the file with na_values=[...]."
    if len(set(unparsable)) == len(unparsable):
        return "Drop it, or if it names the rows read the file with index_col=0."
    return "Drop it, or in a location test pass it as groups."


def raise_missing_column_error(
    label: str, column_names: list[Label], table_name: str
) -> NoReturn:
    """Raise `ValueError` because the table has no column named `label`."""
    message = (
        f"{table_name} has no column named {label!r}. Its columns are "
        f"{format_labels(column_names, 20)}."
    )
    if any(label in re.split(r"[;\t|,]", str(name)) for name in column_names):
        message += f" {_SEPARATOR_ADVICE}"
    elif sum(str(name).startswith("Unnamed: ") for name in column_names) > 1:
        message += f" {_HEADER_ADVICE}"
    raise ValueError(message)


def check_csv_separator(sample: Sample) -> None:
    """Raise `ValueError` if a one-column table is a CSV file split at decimal commas.

    `pandas.read_csv` parses the line "1,5;2,25" as index (1, "5;2") and value 25.
    """
    columns = sample.columns
    index = sample.index
    if columns is None or index is None or sample.p > 1 or index.dtype.kind != "O":
        return
    if ";" in str(columns[0]) and ";" in str(index[:20].tolist()):
        raise ValueError(
            f"The only column of {sample.name} is {columns[0]!r}. {_SEPARATOR_ADVICE}"
        )


def warn_if_identifier_column(sample: Sample) -> None:
    """Warn about the first column that appears to hold row numbers or subject IDs."""
    if sample.columns is None:
        return
    first_row = sample.values[0].tolist()
    # The comparison is False for NaN, so a missing first value excludes no column.
    candidates = [index for index, value in enumerate(first_row) if not value % 1 > 0]
    if not candidates:
        return
    names = list_labels(sample.columns)
    for column in candidates:
        if _is_identifier(str(names[column]), sample.values[:, column], sample.p):
            description = sample.describe_column(column)
            warn_at_caller(
                f"{description[0].upper()}{description[1:]} seems to identify rows, "
                "but is analysed as a measurement. If it is an identifier, drop it, "
                "make it the index, or pass its name as blocks or clusters."
            )
            return


def _is_identifier(name: str, values: Floats, column_count: int) -> bool:
    """Return True if the name and the (n,) values of a column suggest an identifier."""
    if _IDENTIFIER_NAME.fullmatch(name):
        return _are_integers(values)
    if column_count == 1 or len(values) < _MIN_PATTERN_SIZE:
        return False
    if _COUNTER_NAME.fullmatch(name):
        if _SUBJECT_NAME.match(name):
            min_unique_count = _MIN_PATTERN_SIZE  # fewer suggests an indicator
        else:
            min_unique_count = len(values)
        return len(np.unique(values)) >= min_unique_count and _are_integers(values)
    if name in _R_ROW_NUMBER_NAMES:
        # The rows may have been reordered, or filtered, after they were numbered.
        if _are_consecutive(np.sort(values)):
            return True
        return bool(np.diff(values).min() >= 1) and _are_integers(values)
    return bool(
        values[0] in (0, 1)
        and values[-1] - values[0] == len(values) - 1
        and _are_consecutive(values)
    )


def _are_integers(values: Floats) -> bool:
    return not (values % 1 > 0).any()


def _are_consecutive(values: Floats) -> bool:
    return bool((np.diff(values) == 1).all())


def warn_if_header_is_observation(sample: Sample) -> None:
    """Warn if every column name is the text of a number that is typical of its column.

    `pandas.read_csv` takes the first row of a file without a header for the names.
    """
    if sample.columns is None or sample.values.ndim > 2:
        return
    numbers = []
    for name in list_labels(sample.columns):
        match = isinstance(name, str) and _NUMERIC_COLUMN_NAME.fullmatch(name)
        if not match:
            return
        numbers.append(float(match[1]))
    header = np.array(numbers)
    # Names such as item numbers, times and wavelengths increase in equal steps.
    steps = np.diff(header)
    is_counter = header[0] in (0, 1) and (steps == 1).all()
    if is_counter or (sample.p > 2 and steps[0] > 0 and np.allclose(steps, steps[0])):
        return
    lowest = np.fmin.reduce(sample.values)
    highest = np.fmax.reduce(sample.values)
    if (np.abs(header - np.clip(header, lowest, highest)) <= highest - lowest).all():
        warn_at_caller(
            f"The column names of {sample.name} look like an observation, which is not "
            "analysed. If the file has no header, read it with header=None."
        )


def warn_if_distance_matrix(sample: Sample) -> None:
    """Warn if the sample is symmetric and non-negative, with a zero diagonal."""
    values = sample.values
    if values.ndim > 2 or sample.n != sample.p or sample.p <= 2:
        return
    if any(values.diagonal().tolist()):
        return
    if values.min() == 0 and values.max() > 0 and np.allclose(values, values.T, atol=0):
        warn_at_caller(
            f"{sample.name} looks like a matrix of distances, but is analysed as "
            f"{sample.p} variables. Pass the measurements that the distances came "
            "from, or their principal coordinates."
        )


def warn_if_totals_row(sample: Sample) -> None:
    """Warn if the last row of a labelled table is the sum of the other rows."""
    values = sample.values
    if sample.columns is None or len(values) < _MIN_PATTERN_SIZE:
        return
    # The first column alone excludes almost every table, at a fraction of the cost.
    first_total = values.item(-1, 0)
    first_sum = float(np.add.reduce(values[:-1, 0]))
    if abs(first_sum - first_total) > COLUMN_TOTAL_RTOL * abs(first_total):
        return
    last_row = values[-1]
    other_rows = values[:-1]
    exceeds_other_rows = (last_row > other_rows.max(axis=0) + 1).any()
    if exceeds_other_rows and np.allclose(last_row, other_rows.sum(axis=0), atol=0):
        warn_at_caller(
            f"The last row of {sample.name} is the sum of the others, but is analysed "
            "as an observation. Drop it, or read the file with skipfooter=1."
        )


def check_label_spellings(groups: Groups) -> None:
    """Check for two spellings of one label, which would define two groups.

    Blank labels and labels that print identically raise `ValueError`. Other similar
    labels only warn, because they can be distinct, as the genotypes AA and Aa are.
    """
    for levels in groups.factor_levels or [groups.levels]:
        if not isinstance(levels[-1], str):  # strings are sorted last
            continue
        _warn_if_missing_value_string(levels, groups.name)
        pair = _find_similar_levels(levels, groups.name)
        if pair is None and not groups.factor_levels:
            pair = _find_misspelled_singleton(groups)
        if pair is not None:
            warn_at_caller(
                f"{groups.name} has both {pair[0]!r} and {pair[1]!r}, which are taken "
                "as two groups. If they are one group, use one spelling."
            )


def _find_similar_levels(
    levels: Sequence[Label], name: str
) -> tuple[Label, Label] | None:
    """Return two levels that differ only in spelling, or None."""
    texts = list(map(str, levels))
    joined = "".join(texts)
    # The spelling of such labels can vary only in case, which is faster to check.
    are_alphanumeric = joined.isascii() and joined.isalnum() and all(texts)
    if are_alphanumeric and len(set(map(str.lower, texts))) == len(texts):
        return None
    texts = list(map(normalize_label_text, texts))
    _check_labels_distinguishable(texts, levels, name)
    return _find_duplicate_levels(list(map(_normalize_spelling, texts)), levels)


def _warn_if_missing_value_string(levels: Sequence[Label], name: str) -> None:
    for text in _MISSING_VALUE_STRINGS:
        if text in levels:
            warn_at_caller(
                f"{name} has the text {text!r}, which is taken as a group. If it "
                "marks a missing label, replace it with a missing value."
            )
            return


def _check_labels_distinguishable(
    texts: list[str], levels: Sequence[Label], name: str
) -> None:
    """Raise `ValueError` if the normalized `texts` of `levels` are blank or repeat."""
    if "" in texts:
        raise ValueError(
            f"{name} has the blank label {levels[texts.index('')]!r}. Replace it with "
            "a missing value, or name that group."
        )
    pair = _find_duplicate_levels(texts, levels)
    if pair is not None:
        raise ValueError(
            f"{name} has both {pair[0]!a} and {pair[1]!a}, which look alike but would "
            "be two groups. Normalize the labels, for example with "
            '.astype(str).str.strip().str.normalize("NFC").'
        )


def _normalize_spelling(text: str) -> str:
    """Remove case, accents, whitespace, punctuation and markup."""
    return _INSIGNIFICANT_TEXT.sub("", unicodedata.normalize("NFKD", text).casefold())


def _find_duplicate_levels(
    keys: list[str], levels: Sequence[Label]
) -> tuple[Label, Label] | None:
    """Return the first two levels that have the same key, or None."""
    level_by_key: dict[str, Label] = {}
    for key, level in zip(keys, levels, strict=True):
        if key in level_by_key:
            return level_by_key[key], level
        level_by_key[key] = level
    return None


def _find_misspelled_singleton(groups: Groups) -> tuple[str, str] | None:
    """Return a frequent label and a similar label that occurs once, or None.

    Applies only if exactly one label occurs once and every other label is frequent.
    """
    counts = np.bincount(groups.codes).tolist()
    if counts.count(1) != 1 or len(counts) == 1:
        return None
    if sorted(counts)[1] < _MIN_PATTERN_SIZE:
        return None
    other_labels = [str(level) for level in groups.levels]
    singleton = other_labels.pop(counts.index(1))
    if re.search(r"\d", singleton):  # numbered labels are always similar
        return None
    matches = difflib.get_close_matches(
        singleton, other_labels, n=1, cutoff=_MIN_MISSPELLING_SIMILARITY
    )
    words = re.findall(r"\w+", singleton)
    matches += [label for label in other_labels if label in words]
    if not matches:
        return None
    return matches[0], singleton
