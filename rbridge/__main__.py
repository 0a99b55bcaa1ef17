"""The command line: ``python -m rbridge``."""

import argparse
import math
import sys
from collections.abc import Sequence
from pathlib import Path

from rbridge._doctor import diagnose_installation
from rbridge._session import RError

_AUDIT_EPILOG = (
    "Exit status: 0 if every checked call passes, 1 if one fails, 2 if R failed, "
    "nothing was checked or a file could not be written."
)
_SEPARATOR = "--"  # everything after it is for the script


class _StoreOnce(argparse.Action):
    """Stores a value, and rejects a second one, which would replace it silently."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) is not self.default:
            parser.error(f"{option_string} can be given only once")
        setattr(namespace, self.dest, values)


def _run_doctor(options: argparse.Namespace) -> int:
    diagnostics = list(diagnose_installation())
    print(*diagnostics, sep="\n")
    return int(any(diagnostic.fix_command for diagnostic in diagnostics))


def _run_audit(options: argparse.Namespace) -> int:
    from rbridge._audit_command import run_audit_command

    return run_audit_command(options)


def _print_plugin_path(options: argparse.Namespace) -> int:
    print(Path(__file__).with_name("spatialnppy"))
    return 0


def _parse_script_path(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text)


def _parse_python_path(text: str) -> Path:
    if Path(text).suffix != ".py":
        raise argparse.ArgumentTypeError(f"must be a .py file; got {text}")
    return Path(text)


def _parse_positive_number(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be positive and finite; got {text}")
    return float(text)


def _parse_tolerance(text: str) -> float:
    return 0.0 if float(text) == 0 else _parse_positive_number(text)


_AUDIT_FLAGS = {
    "--inner": "also check the calls that packages make",
    "--strict": "fail if a call could not be checked, or R ignored an argument",
}
_AUDIT_FILE_OPTIONS = {
    "--emit-python": (_parse_python_path, "write the calls as a Python script"),
    "--write": (_parse_python_path, "write tests that need no R"),
    "--junit": (Path, "write JUnit XML"),
    "--accept": (Path, "pass the reviewed differences in this TOML file"),
}
_AUDIT_OPTION_NAMES = [
    *_AUDIT_FLAGS,
    *_AUDIT_FILE_OPTIONS,
    "--timeout",
    "--rtol",
    "--help",
]


def _add_audit_options(parser: argparse.ArgumentParser) -> None:
    for name, (parse_path, help_text) in _AUDIT_FILE_OPTIONS.items():
        parser.add_argument(
            name, action=_StoreOnce, type=parse_path, metavar="FILE", help=help_text
        )
    for name, help_text in _AUDIT_FLAGS.items():
        parser.add_argument(name, action="store_true", help=help_text)
    parser.add_argument(
        "--timeout",
        action=_StoreOnce,
        type=_parse_positive_number,
        default=3600,
        help="seconds for the R code (3600)",
    )
    parser.add_argument(
        "--rtol",
        action=_StoreOnce,
        type=_parse_tolerance,
        help="one tolerance for every call",
    )
    parser.set_defaults(run_command=_run_audit)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m rbridge")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    doctor = commands.add_parser("doctor", help="check R, rpy2 and the R packages")
    doctor.set_defaults(run_command=_run_doctor)

    audit = commands.add_parser(
        "audit", help="run R code and replay its calls in Python", epilog=_AUDIT_EPILOG
    )
    _add_audit_options(audit)
    audit.add_argument(
        "script", type=_parse_script_path, help="an .R, .Rmd or .qmd file"
    )
    audit.add_argument(
        "arguments",
        nargs=argparse.REMAINDER,
        help="for the script; put -- before any that resemble the options above",
    )

    examples = commands.add_parser(
        "examples", help="audit the examples in a package's help", epilog=_AUDIT_EPILOG
    )
    _add_audit_options(examples)
    examples.set_defaults(script=None)
    examples.add_argument("package", help="an installed R package")
    examples.add_argument("pages", nargs="*", help="its help pages (all)")

    plugin_path = commands.add_parser(
        "plugin-path", help="print the R package's directory"
    )
    plugin_path.set_defaults(run_command=_print_plugin_path)
    return parser


def _parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = _build_parser()
    options = parser.parse_args(argv)
    if "arguments" not in options:
        return options
    # argparse may drop the separator, so read the script's arguments from argv.
    start = len(argv) - len(options.arguments)
    if argv[start - 1] == _SEPARATOR:
        start -= 1
    arguments = list(argv[start:])
    end = arguments.index(_SEPARATOR) if _SEPARATOR in arguments else len(arguments)
    for argument in arguments[:end]:
        prefix = argument.partition("=")[0]
        is_option = any(name.startswith(prefix) for name in _AUDIT_OPTION_NAMES)
        if is_option and len(prefix) > len(_SEPARATOR):
            parser.error(
                f"{prefix} comes after the script. Put it before the script for the "
                f"audit, or after {_SEPARATOR} to pass it to the script."
            )
    options.arguments = arguments[:end] + arguments[end + 1 :]
    return options


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse_arguments(sys.argv[1:] if argv is None else argv)
    try:
        return int(options.run_command(options))
    except RError as error:
        print(error, file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
