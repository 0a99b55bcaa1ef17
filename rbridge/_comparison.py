"""The result of running one call in both languages, and its verdict."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from rbridge import _session
from rbridge._calls import CallResults
from rbridge._checks import extract_compared_fields
from rbridge._counterparts import convert_to_r_name
from rbridge._fields import (
    FieldCheck,
    Fields,
    are_all_within_tolerance,
    format_field_checks,
)
from rbridge._ignored_arguments import IntendedCall
from rbridge._packages.rules import Defect
from rbridge._verdicts import Verdict

_SIGNIFICANCE_LEVEL = 0.05
_LINE_WIDTH = 80


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(CallResults):
    """The results of one call in R and in `spatialnp_py.compat`.

    It is true when they agree, and prints as a table.

    Attributes
    ----------
    function : str
        R's name for the function.
    r, python : object
        Each side's result, or the exception that it raised.
    fields : list
        For each field: `name`, `r`, `python`, `error`, `tolerance`, `agrees`.
    defects : list
        The known defects of R that apply to the call: `name`, `why`.
    verification : list
        As `fields`, with independently computed reference values in place of R's.
    ignored_arguments : list of str
        The arguments that R ignored. The other attributes describe the call without
        them.

    Examples
    --------
    >>> rbridge.compare("to.shape", np.eye(2) * 4).agrees
    True
    """

    fields: list[FieldCheck]
    rtol: float
    defects: list[Defect] = field(default_factory=list)
    references: list[object] = field(default_factory=list)  # results or exceptions
    verification: list[FieldCheck] = field(default_factory=list)
    ignored_arguments: list[str] = field(default_factory=list)
    intended_call: IntendedCall | None = None
    r_computed_arguments: list[str] = field(default_factory=list)

    @property
    def function(self) -> str:
        return self.call.function

    @property
    def agrees(self) -> bool:
        """Whether Python computed R's result by itself, within tolerance."""
        return self.verdict == Verdict.AGREES

    @property
    def verified(self) -> bool:
        """Whether a known defect of R applies, and Python matches the reference."""
        if not self.defects:
            return False
        if isinstance(self.python, Exception):
            return True  # each of the defects says that the input is invalid
        return are_all_within_tolerance(self.verification)

    @property
    def expected_fields(self) -> Fields:
        """The reference values if there are any, and otherwise R's."""
        if not self.verification:
            return extract_compared_fields(self.call, self.r)
        return {
            check.name: check.r for check in self.verification if check.r is not None
        }

    @property
    def changes_conclusion(self) -> bool:
        """Whether R's known defect moves a p-value across 5%."""
        return self.verified and any(map(_is_significance_changed, self.fields))

    @property
    def table(self) -> pd.DataFrame:
        """The error, tolerance and verdict of each field."""
        rows = {
            check.name: (check.error, check.tolerance, check.agrees)
            for check in self.fields
        }
        columns = ["error", "tolerance", "agrees"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns)

    @property
    def verdict(self) -> str:
        """One of the audit's verdicts, such as "agrees" or "known R defect"."""
        verdict = self._classify_results()
        if verdict in {Verdict.AGREES, Verdict.KNOWN_R_DEFECT}:
            if self.ignored_arguments:
                return Verdict.IGNORED_ARGUMENT.value
            if self.r_computed_arguments:
                return Verdict.NOT_CHECKED.value
        return verdict.value

    def _classify_results(self) -> Verdict:
        if are_all_within_tolerance(self.fields):
            return Verdict.AGREES
        if self.verified:
            return Verdict.KNOWN_R_DEFECT
        r_raised = isinstance(self.r, _session.RError)
        if r_raised and isinstance(self.python, Exception):
            return Verdict.BOTH_RAISE
        if self.defects:
            return Verdict.UNVERIFIED
        if r_raised and all(check.agrees for check in self.verification):
            return Verdict.ONLY_R_RAISES
        return Verdict.UNEXPLAINED

    def __bool__(self) -> bool:
        return self.agrees

    def __repr__(self) -> str:
        lines = [f"{self.function}: {self.verdict}"]
        if self.fields:
            lines.append(format_field_checks(self.fields))
        return "\n".join(lines + self.format_findings({}))

    def format_findings(self, r_code_by_argument: Mapping[str, str]) -> list[str]:
        """Return the lines that explain the verdict."""
        lines = []
        for language, result in {"R": self.r, "Python": self.python}.items():
            if isinstance(result, Exception):
                lines.append(f"{language} failed: {result}")
        for name in self.ignored_arguments:
            lines.append(f"R ignored `{convert_to_r_name(name)}`.")
        if self.intended_call is not None:
            lines += self.intended_call.format_lines(r_code_by_argument)
        if self.r_computed_arguments:
            names = " and ".join(self.r_computed_arguments)
            lines.append(f"R computed {names}, which Python cannot reproduce.")
        lines += [textwrap.fill(repr(defect), _LINE_WIDTH) for defect in self.defects]
        lines += self._format_verification()
        for reference in self.references:
            if isinstance(reference, Exception):
                lines.append(f"No reference value could be found: {reference}")
        if self.changes_conclusion:
            lines.append("R's fault CHANGES THE CONCLUSION at 5%.")
        return lines

    def _format_verification(self) -> list[str]:
        if not self.verification:
            if self.verdict == Verdict.ONLY_R_RAISES:
                return ["Python accepts this input. Its value could not be checked."]
            return []
        if self.defects:
            origin = "without the fault"
        else:
            origin = "from the same data as matrices and factors with no unused level"
        if are_all_within_tolerance(self.verification):
            return [f"Python's value is verified: it was found again {origin}."]
        return [
            f"Python's value is not the one found {origin}:",
            format_field_checks(self.verification, "reference"),
        ]


def _is_significance_changed(check: FieldCheck) -> bool:
    """Return whether `check` is a p-value that is significant in only one language."""
    if not (
        check.name.endswith("p.value")
        and isinstance(check.r, np.ndarray)
        and isinstance(check.python, np.ndarray)
        and np.isfinite(check.r)
    ):
        return False
    r_rejects = float(check.r) < _SIGNIFICANCE_LEVEL
    python_rejects = float(check.python) < _SIGNIFICANCE_LEVEL
    return r_rejects != python_rejects
