"""The limits that the calibration study checks, and its tables in the manual."""

import numpy as np
import pandas as pd
from scipy import stats

from parity.studies._report import StudyReport
from parity.studies.calibration.size import TAIL_LEVEL

_PAGE = "calibration.md"
_WORST_COUNT = 5
_MIN_ANSWERED_FRACTION = 0.5
# A design misses a limit if its whole 99% Clopper-Pearson interval lies beyond it.
_CONFIDENCE_LEVEL = 0.99


def _compute_interval(count: int, total: int) -> tuple[float, float]:
    interval = stats.binomtest(int(count), max(int(total), 1)).proportion_ci(
        _CONFIDENCE_LEVEL
    )
    return interval.low, interval.high


def _compute_intervals(
    counts: "pd.Series[int]", totals: "pd.Series[int]"
) -> pd.DataFrame:
    intervals = list(map(_compute_interval, counts, totals))
    return pd.DataFrame(intervals, index=counts.index, columns=["low", "high"])


def find_misses(records: pd.DataFrame) -> pd.DataFrame:
    """Return, for each design, which limits it misses beyond Monte Carlo error."""
    size = _compute_intervals(records.rejection_count, records.answer_count)
    tail = _compute_intervals(records.tail_rejection_count, records.answer_count)
    # A familywise error rate is often conservative, and a discrete test must be.
    has_lower_limit = (
        (records.smallest_size >= 10)
        & ~records.is_discrete
        & ~records.part.isin(["post-hoc", "variables"])
    )
    return pd.DataFrame(
        {
            "too large": size.low > np.where(records.smallest_size >= 5, 0.07, 0.1),
            "too small": has_lower_limit & (size.high < 0.025),
            "tail too large": tail.low > 2 * TAIL_LEVEL,
            "few answers": records.answer_count
            < _MIN_ANSWERED_FRACTION * records.sample_count,
        }
    )


def _format_rate(count: int, total: int, digits: int = 1) -> str:
    """Return a percentage with its interval."""
    low, high = _compute_interval(count, total)
    rate = count / max(total, 1)
    return f"{100 * rate:.{digits}f} ({100 * low:.{digits}f}–{100 * high:.{digits}f})"


def _summarize_part(records: pd.DataFrame) -> list[str]:
    rates = 100 * records.rejection_count / records.answer_count
    total = records.answer_count.sum()
    return [
        records.part.iloc[0],
        f"{len(records)} × {records.sample_count.iloc[0]:,}",
        f"{rates.median():.1f}",
        f"{rates.max():.1f}",
        _format_rate(records.tail_rejection_count.sum(), total, 2),
        str(find_misses(records).any(axis=1).sum()),
    ]


def _list_worst_designs(records: pd.DataFrame) -> list[list[str]]:
    """Return every design that misses a limit, and those with the largest sizes."""
    misses = find_misses(records)
    rates = records.rejection_count / records.answer_count
    is_listed = misses.any(axis=1) | (
        rates.rank(ascending=False, method="first") <= _WORST_COUNT
    )
    return [
        [
            f"{record.part}, {record.score}",
            record.design,
            _format_rate(record.rejection_count, record.answer_count),
            _format_rate(record.tail_rejection_count, record.answer_count, 2),
            ", ".join(misses.columns[misses.loc[index]]),
        ]
        for index in rates[is_listed].sort_values(ascending=False).index
        for record in [records.loc[index]]
    ]


def _summarize_power(records: pd.DataFrame) -> list[str]:
    losses = 100 * (records.reference_power - records.default_power)
    worst = records.iloc[losses.to_numpy().argmax()]
    return [
        records.comparison.iloc[0],
        str(len(records)),
        f"{records.default_power.mean():.0%} / {records.reference_power.mean():.0%}",
        f"{losses.max():.1f}",
        f"{worst.score}, {worst.design}",
    ]


def write_tables(
    report: StudyReport, sizes: pd.DataFrame, powers: pd.DataFrame
) -> None:
    """Write the tables of the calibration page."""
    report.write_table(
        _PAGE,
        "size",
        [
            "Family",
            "Designs × samples",
            "Median size",
            "Largest size",
            "Size at 0.1%",
            "Misses",
        ],
        [_summarize_part(part) for _, part in sizes.groupby("part", sort=False)],
    )
    report.write_table(
        _PAGE,
        "worst",
        ["Test", "Design", "Size at 5%", "Size at 0.1%", "Miss"],
        _list_worst_designs(sizes),
    )
    report.write_table(
        _PAGE,
        "power",
        [
            "Reference",
            "Designs",
            "Mean power, default / reference",
            "Largest loss",
            "In",
        ],
        [
            _summarize_power(part)
            for _, part in powers.groupby("comparison", sort=False)
        ],
    )


def format_headline(records: pd.DataFrame) -> str:
    """Return the README's sentence on the error rates."""
    rates = records.rejection_count / records.answer_count
    tail_rate = records.tail_rejection_count.sum() / records.answer_count.sum()
    miss_count = find_misses(records).any(axis=1).sum()
    return (
        f"In {len(records)} random designs, default location tests at the 5% level "
        f"rejected a median of {rates.median():.1%} of true nulls, and at most "
        f"{rates.max():.1%}; at the 0.1% level, {tail_rate:.2%} overall. "
        f"Designs beyond the study's limits: {miss_count}"
    )
