"""The rule for aligning the rows, or the columns, of two labelled tables.

Equal labels are matched by position, and so are unrelated labels. Labels that
correspond one to one are aligned. Every ambiguous case raises `ValueError`.
"""

import datetime
import re
import unicodedata
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias, TypeGuard, cast

import numpy as np

from .._types import AxisLabels, Integers

if TYPE_CHECKING:
    import pandas as pd

Axis: TypeAlias = Literal["row", "column"]


def find_label_order(
    labels: "AxisLabels | None",
    reference: "AxisLabels | None",
    axis: Axis,
    name: str,
    reference_name: str,
) -> Integers | None:
    """Return the indices that put `labels` in the order of `reference`.

    None means that the tables are matched by position. `axis`, `name` and
    `reference_name` are for error messages.
    """
    if labels is None or reference is None or are_labels_equal(labels, reference):
        return None
    labels, reference = _match_index_levels(labels, reference)
    keys, reference_keys = _build_comparison_keys(labels, reference)
    if keys == reference_keys:
        return None
    index_by_key = {key: index for index, key in enumerate(keys)}
    order = np.array([index_by_key.get(key, -1) for key in reference_keys])
    is_unmatched = order < 0
    remedy = "Give both the same unique labels"
    if is_unmatched.all():
        if not _are_stems_permuted(keys, reference_keys):
            return None  # unrelated labels, such as "before" and "after"
        reason = "they seem to name the same things in another order"
    elif is_unmatched.any():
        reason = f"{name} has no {axis} {reference.tolist()[order.argmin()]!r}"
    elif len(np.unique(order)) < len(labels):
        reason = "some are repeated"
    elif _is_default_index(labels) or _is_default_index(reference):
        reason, remedy = _describe_permuted_default_index(
            labels, reference, axis, name, reference_name
        )
    else:
        return order
    raise ValueError(
        f"{name} and {reference_name} cannot be aligned by their {axis} labels: "
        f"{reason}. {remedy}, or pass {name} as an array, {name}.to_numpy(), to match "
        "them by position."
    )


def are_labels_equal(first: AxisLabels, second: AxisLabels) -> bool:
    """Return True if two indexes, or arrays of labels, are equal."""
    if first is second:
        return True
    if type(first) is not type(second) or isinstance(first, np.ndarray):
        return bool(first.tolist() == second.tolist())
    if not first.equals(second):
        return False
    # MultiIndex.equals ignores names, so check that the levels are not permuted.
    if not (_is_multi_index(first) and _is_multi_index(second)):
        return True
    is_renamed = _get_level_names(first) != _get_level_names(second)
    return is_renamed or first.names == second.names


def normalize_label_text(text: str) -> str:
    """Apply NFC normalization, remove zero-width spaces and collapse whitespace."""
    if not text.isascii():
        text = re.sub("[\u200b\ufeff]", "", unicodedata.normalize("NFC", text))
    return " ".join(text.split())


def _is_default_index(labels: AxisLabels) -> bool:
    is_unnamed = getattr(labels, "name", None) is None
    return is_unnamed and labels.tolist() == list(range(len(labels)))


def _describe_permuted_default_index(
    labels: AxisLabels,
    reference: AxisLabels,
    axis: Axis,
    name: str,
    reference_name: str,
) -> tuple[str, str]:
    """Return why a default index and its permutation are ambiguous, and the remedy."""
    if _is_default_index(labels):
        default_name = name
        permuted_name = reference_name
    else:
        default_name = reference_name
        permuted_name = name
    reason = (
        f"those of {default_name} are the default labels 0 to {len(reference) - 1}, "
        f"and those of {permuted_name} are a permutation of them, so it is unclear "
        f"whether they identify the {axis}s"
    )
    sort_arguments = []
    if axis == "column":
        sort_arguments.append("axis=1")
    if isinstance(labels.tolist()[0], str) or isinstance(reference.tolist()[0], str):
        sort_arguments.append("key=lambda labels: labels.astype(int)")
    sort_call = f"{permuted_name}.sort_index({', '.join(sort_arguments)})"
    return reason, f"Pass {sort_call} to match them by label"


def _is_multi_index(labels: AxisLabels) -> "TypeGuard[pd.MultiIndex]":
    return getattr(labels, "nlevels", 1) > 1


def _get_level_names(labels: "pd.MultiIndex") -> set[Hashable]:
    """Return the level names; empty unless all are set and unique."""
    names = set(labels.names) - {None}
    return names if len(names) == labels.nlevels else set()


def _match_index_levels(
    labels: AxisLabels, reference: AxisLabels
) -> tuple[AxisLabels, AxisLabels]:
    """Return both indexes with the same levels in the same order, where possible."""
    labels = _select_matching_level(labels, reference)
    reference = _select_matching_level(reference, labels)
    if _is_multi_index(labels) and _is_multi_index(reference):
        level_names = _get_level_names(labels)
        if level_names and level_names == _get_level_names(reference):
            return labels.reorder_levels(reference.names), reference
    return labels, reference


def _select_matching_level(labels: AxisLabels, other: AxisLabels) -> AxisLabels:
    """Reduce a MultiIndex to the level with the values of the flat index `other`.

    ``groupby.apply`` adds such extra levels. Other indexes are returned unchanged.
    """
    if _is_multi_index(labels) and not _is_multi_index(other):
        for level_number in range(labels.nlevels):
            level = labels.get_level_values(level_number)
            if set(level.tolist()) == set(other.tolist()):
                return level
    return labels


def _build_comparison_keys(
    first: AxisLabels, second: AxisLabels
) -> tuple[Sequence[Hashable], Sequence[Hashable]]:
    """Return both indexes as lists, normalized if they have no label in common."""
    first_keys = first.tolist()
    second_keys = second.tolist()
    if set(first_keys) & set(second_keys):
        return first_keys, second_keys
    first_keys = _convert_to_periods(first, second).tolist()
    second_keys = _convert_to_periods(second, first).tolist()
    if _is_date(first_keys[0]) or _is_date(second_keys[0]):
        return _parse_dates(first_keys), _parse_dates(second_keys)
    return _normalize_labels(first_keys), _normalize_labels(second_keys)


def _convert_to_periods(labels: AxisLabels, other: AxisLabels) -> AxisLabels:
    """Convert a DatetimeIndex to the frequency of `other`, if that is a PeriodIndex."""
    if hasattr(labels, "to_period") and hasattr(other, "to_timestamp"):
        dates = cast("pd.DatetimeIndex", labels).tz_localize(None)
        return dates.to_period(cast("pd.PeriodIndex", other).freqstr)
    return labels


def _is_date(label: Hashable) -> bool:
    return isinstance(label, datetime.date) or hasattr(label, "to_timestamp")


def _parse_dates(labels: Sequence[Hashable]) -> Sequence[Hashable]:
    """Convert labels to timestamps without a time zone, if all of them are dates."""
    if not (isinstance(labels[0], str) or _is_date(labels[0])):
        return labels
    import pandas as pd

    utc_offset = re.compile(r"(?<=:\d\d)(Z|[-+]\d\d:\d\d)$")
    texts = [utc_offset.sub("", str(label)) for label in labels]
    timestamps = pd.to_datetime(texts, format="mixed", errors="coerce")
    return labels if timestamps.hasnans else timestamps.tolist()


def _normalize_labels(labels: Sequence[Hashable]) -> list[str]:
    return [_normalize_label(label) for label in labels]


def _normalize_label(label: Hashable) -> str:
    """Map 7 and "007" to one string, and likewise "Sepal.Length" and "sepal_length"."""
    if isinstance(label, tuple):
        return "|".join(sorted(_normalize_labels(label)))  # levels may be swapped
    text = normalize_label_text(str(label)).casefold().removesuffix(" 00:00:00")
    number = re.fullmatch(r"0*(?P<integer>\d+)(\.0*)?|(?P<decimal>-?\d+\.\d+)", text)
    if number:
        return number["integer"] or number["decimal"]
    return re.sub(r"[ ._]", "", text)


def _are_stems_permuted(first: Sequence[Hashable], second: Sequence[Hashable]) -> bool:
    """Return True for labels such as (a_1, b_1) and (b_2, a_2)."""
    first_stems = _extract_stems(first)
    second_stems = _extract_stems(second)
    return first_stems != second_stems and set(first_stems) == set(second_stems)


def _extract_stems(labels: Sequence[Hashable]) -> list[str]:
    """Return the normalized labels without their common prefix and common suffix."""
    texts = [str(label) for label in labels]
    prefix = _find_common_prefix(texts)
    texts = [text.removeprefix(prefix) for text in texts]
    suffix = _find_common_prefix([text[::-1] for text in texts])[::-1]
    return [_normalize_label(text.removesuffix(suffix)) for text in texts]


def _find_common_prefix(texts: list[str]) -> str:
    # A prefix of the first and the last in sorted order is a prefix of all.
    prefix = min(texts)
    last = max(texts)
    while not last.startswith(prefix):
        prefix = prefix[:-1]
    return prefix
