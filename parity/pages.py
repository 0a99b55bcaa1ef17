"""Templates and Markdown tables for the manual's generated pages."""

from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")


def render_page(page: str, content: str, command: str = "docs") -> str:
    """Insert `content` in the template `page`, and name the generating `command`."""
    template = (_TEMPLATE_DIRECTORY / page).read_text(encoding="utf-8")
    source = f"`python -m parity {command}` from parity/templates/{page}"
    notice = f"<!-- Written by {source}. -->"
    return f"{notice}\n\n{template.replace('{{ content }}', content.strip())}"


def format_markdown_table(
    header: Sequence[str], rows: Iterable[Sequence[object]]
) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
