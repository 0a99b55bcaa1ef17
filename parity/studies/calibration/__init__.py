"""The size and power of the default location tests, on designs drawn at random.

Develop with any seed but `REPORT_SEED`. Change that one whenever the tests change, so
that no method is fitted to the designs that judge it.
"""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from parity import pages
from parity.studies._report import StudyReport
from parity.studies.calibration import power, size, tables

REPORT_SEED = 581_533
RECORDS_DIRECTORY = Path(__file__).with_name("records")
PART_NAMES = (*(part.name for part in size.PARTS), "power")


def _get_record_path(part_name: str) -> Path:
    return RECORDS_DIRECTORY / f"{part_name.replace(' ', '-')}.csv"


def _measure_part(part_name: str, seed: int) -> pd.DataFrame:
    """Simulate one part, and print each design's record as it is finished."""
    records: Iterable[NamedTuple]
    if part_name == "power":
        records = (
            record
            for comparison in power.COMPARISONS
            for record in power.iterate_power_records(comparison, seed)
        )
    else:
        records = size.iterate_size_records(
            size.PARTS[PART_NAMES.index(part_name)], seed
        )
    rows = []
    for record in records:
        print(*record, sep=" | ", flush=True)
        rows.append(record._asdict())
    return pd.DataFrame(rows)


def read_size_records() -> pd.DataFrame:
    """Return the recorded counts of every design."""
    paths = [_get_record_path(part.name) for part in size.PARTS]
    return pd.concat(map(pd.read_csv, paths), ignore_index=True)


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m parity study calibration")
    parser.add_argument(
        "--only",
        nargs="*",
        choices=PART_NAMES,
        default=PART_NAMES,
        help="simulate these parts, and take the others from the records",
    )
    parser.add_argument(
        "--seed",
        type=int,
        default=REPORT_SEED,
        help="another seed prints, and saves nothing",
    )
    arguments = parser.parse_args(argv)
    for part_name in arguments.only:
        records = _measure_part(part_name, arguments.seed)
        if arguments.seed == REPORT_SEED:
            records.to_csv(_get_record_path(part_name), index=False)
    if arguments.seed != REPORT_SEED:
        return 0
    sizes = read_size_records()
    powers = pd.read_csv(_get_record_path("power"))
    tables.write_tables(StudyReport(pages.DOCS_DIRECTORY), sizes, powers)
    return int(tables.find_misses(sizes).to_numpy().any())
