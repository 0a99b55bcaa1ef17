"""The text of the ported script, and of its data files."""

import re
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

from rbridge._calls import Call
from rbridge._compare import PLOT_FUNCTIONS
from rbridge._port.program import Input, Step
from rbridge._port.suggestions import suggest_main_call
from rbridge._port.syntax import LINE_WIDTH, format_comment, format_literal
from rbridge._port.tables import READER_SOURCE
from rbridge._verdicts import Verdict

_DOCSTRING = '"""An R analysis in Python. Written by `python -m rbridge audit`."""'
_MAX_STATEMENT_LINE_COUNT = 8
# Windows cannot create files with these names.
_DEVICE_NAME_PATTERN = re.compile(r"(?i)aux|con|nul|prn|com\d|lpt\d")


@dataclass
class Script:
    """A ported script, whose data files are in a directory beside it."""

    data_directory_name: str
    blocks: list[list[str]] = field(default_factory=list)  # the lines of each step
    csv_by_file_name: dict[str, str] = field(default_factory=dict)
    #: A message for each deterministic call that the script does not make.
    omitted_calls: list[str] = field(default_factory=list)
    has_plots: bool = False
    _loaded_inputs: set[Input] = field(default_factory=set)
    _folded_file_stems: set[str] = field(default_factory=set)

    def add_step(self, step: Step) -> None:
        call = step.audited_call.call
        lines = _format_source_comment(step)
        obstacle = step.obstacle or _find_obstacle(step)
        if obstacle or call is None:
            self.blocks.append(lines + _format_note(f"Not ported. {obstacle}"))
            if step.audited_call.verdict not in {
                Verdict.NOT_DETERMINISTIC,
                Verdict.BOTH_RAISE,
            }:
                self.omitted_calls.append(
                    f"{step.audited_call.record.code}: {obstacle}"
                )
            return
        for saved_input in step.inputs:
            if saved_input not in self._loaded_inputs:
                self._add_input(saved_input)
        lines += _format_verdict_notes(step)
        lines.append(step.format_statement(assign=bool(step.variable), wrap=True))
        if step.variable:
            lines.append(f"print({step.variable})")
            lines += _format_suggestion(call, step)
        else:
            self.has_plots = True
        self.blocks.append(lines)

    def _add_input(self, saved_input: Input) -> None:
        stem = saved_input.variable
        # File systems may ignore case, and X and x are different variables.
        while (
            stem.casefold() in self._folded_file_stems
            or _DEVICE_NAME_PATTERN.fullmatch(stem)
        ):
            stem += "_"
        self._folded_file_stems.add(stem.casefold())
        self._loaded_inputs.add(saved_input)
        self.csv_by_file_name[f"{stem}.csv"] = saved_input.table.format_csv()
        comment = f"Prepared in R: {saved_input.r_code or 'an unnamed value'}"
        assignment = saved_input.table.format_assignment(saved_input.variable, stem)
        self.blocks.append([*format_comment(comment), assignment])

    def format_source(self) -> str:
        blocks = ["\n".join(lines) for lines in self.blocks]
        imports = ["import numpy as np", "import pandas as pd"]
        if self.has_plots:
            imports.insert(0, "import matplotlib.pyplot as plt")
            blocks.append("plt.show()")
        directory_code = format_literal(self.data_directory_name)
        header = [
            _DOCSTRING,
            "from collections import defaultdict\nfrom pathlib import Path",
            "\n".join(imports),
            "import spatialnp_py\nfrom spatialnp_py import compat",
            f"DATA_DIRECTORY = Path(__file__).resolve().with_name({directory_code})",
            f"\n{READER_SOURCE}",
        ]
        return "\n\n".join(header + blocks) + "\n"


def build_script(steps: Sequence[Step], data_directory_name: str) -> Script:
    script = Script(data_directory_name)
    for step in steps:
        script.add_step(step)
    return script


def _find_obstacle(step: Step) -> str:
    """Return why the script must not run the step's statement; empty if it can."""
    call = step.audited_call.call
    comparison = step.audited_call.comparison
    if step.variable or call is None:
        return ""
    if comparison is not None:
        languages = (
            "R and Python fail"
            if isinstance(comparison.r, Exception)
            else "Python fails"
        )
        return f"{languages}: {comparison.python}"
    if call.function in PLOT_FUNCTIONS:
        return _try_plot(call)
    return (
        f"{step.function_code} would draw other random numbers, so R's are saved "
        "where later calls use them."
    )


def _try_plot(call: Call) -> str:
    """Draw the plot off screen. Return the error's message, or an empty string."""
    try:
        import matplotlib.pyplot as plt

        plt.switch_backend("agg")
        with warnings.catch_warnings(action="ignore"):
            try:
                call.run_in_python()
            finally:
                plt.close("all")
    except Exception as error:  # R's graphical parameters can fail in any way
        return f"Python cannot draw it: {error}"
    return ""


def _format_source_comment(step: Step) -> list[str]:
    record = step.audited_call.record
    site = step.site
    if site is None:
        return format_comment(f"{record.help_page or 'R'}: {record.code}")
    statement = site.statement
    if statement.count("\n") >= _MAX_STATEMENT_LINE_COUNT:
        statement = record.code
    return format_comment(f"{site.file}, line {site.line}: {statement}")


def _format_note(text: str) -> list[str]:
    return format_comment(textwrap.fill(text, LINE_WIDTH - len("# ")))


def _format_verdict_notes(step: Step) -> list[str]:
    """Return the comments for any verdict that the script's reader must know."""
    audited_call = step.audited_call
    if audited_call.comparison is None or audited_call.verdict is Verdict.AGREES:
        return []
    findings = [f"Audit: {audited_call.verdict}.", *audited_call.format_findings()]
    return format_comment("\n".join(findings))


def _format_suggestion(call: Call, step: Step) -> list[str]:
    suggestion = suggest_main_call(call, step.code_by_argument)
    if suggestion is None:
        return []
    return format_comment(
        f"The main interface {suggestion.advantage}:\nprint({suggestion.code})"
    )
