"""The command line: ``python -m parity``."""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Sequence
from pathlib import Path

import rbridge
from parity import pages, studies
from parity.bench import SECTIONS as BENCH_SECTIONS
from parity.cases import Family, list_family_names, load_families
from parity.cases import _report as report
from parity.cases import _runner as runner
from parity.cases._oracle import (
    ParityError,
    Recording,
    list_r_packages,
    require_r_packages,
)


def _get_live_versions(
    options: argparse.Namespace, families: list[Family]
) -> dict[str, str] | None:
    if options.live is None:
        return None
    if not options.live:
        return require_r_packages(families)
    versions = rbridge.versions(*options.live, *list_r_packages(families))
    if missing := [name for name in options.live if not versions[name]]:
        raise ParityError(f"R lacks {', '.join(missing)}. Install from CRAN.")
    return {name: version for name, version in versions.items() if version}


def run_check(options: argparse.Namespace) -> int:
    families = load_families(options.only)
    live = _get_live_versions(options, families)
    outcomes = [
        o for family in families for o in runner.check_family(family, live=live)
    ]
    print(report.format_summary(outcomes))
    if options.report:
        _write_text(
            options.report, f"# Parity with R\n\n{report.format_markdown(outcomes)}"
        )
    if options.junit:
        _write_text(options.junit, report.format_junit(outcomes))
    return int(any(outcome.failure is not None for outcome in outcomes))


def run_record(options: argparse.Namespace) -> int:
    families = load_families(options.only)
    require_r_packages(families)
    for family in families:
        path = Recording.make(family).write(family.name)
        print(
            f"{family.name}: {len(family.cases)} cases, {path.stat().st_size:,} bytes"
        )
    return 0


def run_docs(options: argparse.Namespace) -> int:
    families = load_families()
    outcomes = [
        outcome for family in families for outcome in runner.check_family(family)
    ]
    print(report.format_summary(outcomes))
    results = report.format_markdown(outcomes, list_differences=False)
    _write_text(
        pages.DOCS_DIRECTORY / "parity.md", pages.render_page("parity.md", results)
    )
    _write_text(
        pages.DOCS_DIRECTORY / "migrating.md", report.format_migration_page(families)
    )
    return int(any(outcome.failure is not None for outcome in outcomes))


def run_bench(options: argparse.Namespace) -> int:
    from parity.bench import measure  # needs matplotlib and the Python peers

    return measure.main(options)


def run_study(options: argparse.Namespace) -> int:
    module = importlib.import_module(f"parity.studies.{options.name}")
    return int(module.main(options.arguments) or 0)


def _list_study_names() -> list[str]:
    modules = pkgutil.iter_modules(studies.__path__)
    return [module.name for module in modules if not module.name.startswith("_")]


def print_packages(options: argparse.Namespace) -> int:
    print(*list_r_packages(load_families()))
    return 0


def _write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m parity")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    only = argparse.ArgumentParser(add_help=False)
    only.add_argument(
        "--only", nargs="+", choices=list_family_names(), help="these families"
    )

    command = commands.add_parser("check", parents=[only], help="compare Python with R")
    command.add_argument(
        "--live",
        nargs="*",
        metavar="PACKAGE",
        help="run real R, and fail if a package is missing. With names, only those "
        "are required, and other missing packages are replayed from recordings",
    )
    command.add_argument("--report", type=Path, help="write a Markdown report here")
    command.add_argument("--junit", type=Path, help="write JUnit XML here")
    command.set_defaults(run=run_check)

    command = commands.add_parser("record", parents=[only], help="record R's answers")
    command.set_defaults(run=run_record)

    command = commands.add_parser("docs", help="write the parity and migration pages")
    command.set_defaults(run=run_docs)

    command = commands.add_parser("bench", help="time every feature beside R and peers")
    command.add_argument(
        "sections",
        nargs="*",
        choices=["all", "page", *BENCH_SECTIONS],
        default="all",
        help='rerun only these; "page" just rewrites the page from saved results',
    )
    command.add_argument(
        "--only", default="", help="time only the calls that contain this text"
    )
    command.add_argument("--seed", type=int, help="repeat a run's sizes and data")
    command.add_argument(
        "--trial", type=Path, help="use small sizes, and write to this directory"
    )
    command.set_defaults(run=run_bench)

    command = commands.add_parser("study", help="run a simulation study")
    command.add_argument("name", choices=_list_study_names())
    command.add_argument(
        "arguments", nargs=argparse.REMAINDER, help="passed to the study"
    )
    command.set_defaults(run=run_study)

    command = commands.add_parser("packages", help="list the R packages in use")
    command.set_defaults(run=print_packages)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    options = _build_parser().parse_args(argv)
    try:
        return int(options.run(options))
    except (ParityError, rbridge.RUnavailableError) as error:
        print(error, file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
