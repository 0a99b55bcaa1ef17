"""Check a study's results, and write its tables and figures into the manual."""

import argparse
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from parity import pages


def require(condition: object, description: str) -> None:
    """Exit with status 1 unless `condition` holds. Call it before writing a table."""
    if not condition:
        raise SystemExit(f"FAILED: {description}")


@dataclass(frozen=True)
class StudyReport:
    docs_directory: Path

    def write_table(
        self, page: str, name: str, header: Sequence[str], rows: Iterable[Sequence[str]]
    ) -> None:
        """Replace the text between the markers of table `name` in `page`."""
        text = pages.format_markdown_table(header, rows)
        start = f"<!-- table: {name} -->"
        end = "<!-- end of table -->"
        path = self.docs_directory / page
        before, remainder = path.read_text(encoding="utf-8").split(start)
        after = remainder.split(end, maxsplit=1)[1]
        path.write_text(f"{before}{start}\n\n{text}\n\n{end}{after}", encoding="utf-8")
        print(f"{name}\n{text}\n")

    def save_figure(self, name: str, figure: Figure) -> None:
        path = self.docs_directory / "images" / f"{name}.png"
        path.parent.mkdir(exist_ok=True)
        full_color_png = io.BytesIO()
        figure.savefig(full_color_png, dpi=90)
        # A palette reduces the file to a quarter of its size.
        image = Image.open(full_color_png).convert("RGB")
        image.quantize(128, Image.Quantize.FASTOCTREE).save(path, optimize=True)
        print(path)


def run_study_parts(
    study: str, parts: Mapping[str, Callable[[StudyReport], None]], argv: list[str]
) -> None:
    """Parse `argv`, and run the selected parts of a study."""
    parser = argparse.ArgumentParser(f"python -m parity study {study}")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument(
        "--docs", type=Path, default=pages.DOCS_DIRECTORY, help="output directory"
    )
    arguments = parser.parse_args(argv)
    for part in arguments.only:
        parts[part](StudyReport(arguments.docs))
