"""Regenerate docs/papers.md, docs/evidence/pca.md and the models' figures."""

from parity.studies._report import run_study_parts
from parity.studies.papers import (
    comparison,
    gallery,
    koch_data,
    koch_simulation,
    weeraratne,
    wide_timing,
)

PARTS = {
    "koch-data": koch_data.write_report,
    "koch-simulation": koch_simulation.write_report,
    "weeraratne": weeraratne.write_report,
    "comparison": comparison.write_report,
    "wide-timing": wide_timing.write_report,
    "gallery": gallery.write_report,
}


def main(argv: list[str]) -> None:
    run_study_parts("papers", PARTS, argv)
