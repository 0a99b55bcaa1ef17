"""The types that describe how an R package's results are compared."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from rbridge import _session
from rbridge._calls import Call
from rbridge._eigenvectors import EigenFields
from rbridge._fields import Fields

# Without iteration, the languages differ only by rounding error.
CLOSED_FORM_RTOL = 1e-10
# R stops at a step size of 1e-6, which can be 100 times smaller than its error.
ITERATIVE_RTOL = 1e-4
DEFAULT_REPLICATION_COUNT = 1000
ANY_ERROR = ""  # the error pattern of a defect whose predicate alone identifies it
REFERENCE_TIMEOUT = 120


@cache
def read_reference_source() -> str:
    """Return the R code that defines the reference implementations, in base R."""
    paths = sorted(Path(__file__).parent.glob("*.R"))
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


@dataclass(frozen=True, eq=False)
class Discrepancy:
    """A call on which the languages disagree.

    It omits Python's result, so that no reference value can depend on it.
    """

    call: Call
    r_result: Any  # or R's exception
    r_fields: Fields  # empty if R failed
    r_warnings: list[str]
    errors: dict[str, float]  # of the fields that differ

    @property
    def r_failed(self) -> bool:
        return isinstance(self.r_result, Exception)

    def has_errors_only_in(self, field_name: str) -> bool:
        return set(self.errors) == {field_name}

    def rerun_in_r(self, **changes: object) -> object:
        """Return R's result with `changes` to the arguments that avoid the defect."""
        result, _ = self.call.replace_arguments(**changes).run_in_r(REFERENCE_TIMEOUT)
        if isinstance(result, Exception):
            raise result
        return result

    def evaluate_in_r(self, code: str, **values: object) -> Any:
        """Evaluate `code` with `values` and the functions of this directory's R files.

        It also sees `name` (the function), `args` (its arguments) and `r_result`.
        """
        scope = {
            "name": self.call.function,
            "args": self.call.build_r_arguments(),
            "r_result": None if self.r_failed else self.r_result,
            **values,
        }
        source = f"{read_reference_source()}\n{code}"
        return _session.evaluate(source, scope, timeout=REFERENCE_TIMEOUT)


@dataclass(frozen=True)
class Defect:
    """A known defect of an R package. `name` and `why` are shown to users.

    `applies` returns whether the call triggers the defect. `compute_reference` returns
    the correct result without using compat: the fields that R gets wrong, or every
    field if R failed. It is None if the input is invalid.
    """

    name: str
    why: str
    applies: Callable[[Discrepancy], bool]
    compute_reference: Callable[[Discrepancy], object] | None
    _: KW_ONLY
    #: Returns a similar call without the trigger. A difference that persists in that
    #: call has another cause.
    remove_trigger: Callable[[Call], Call] | None = None
    #: Matches the errors that identify this defect. With neither this nor
    #: `remove_trigger`, the defect explains no error of R's.
    error_pattern: str | None = None
    #: The last components of the names of the fields that it alters; empty for any.
    affected_fields: tuple[str, ...] = ()
    #: Whether it applies only to the errors that no other defect explains.
    is_fallback: bool = False

    def affects_field(self, name: str) -> bool:
        return not self.affected_fields or name.endswith(self.affected_fields)

    def matches_error(self, error: Exception) -> bool:
        if self.error_pattern is None:
            return False
        return bool(re.search(self.error_pattern, f"{type(error).__name__}: {error}"))

    @property
    def requires_error(self) -> bool:
        """Whether the correct behaviour is to raise an error."""
        return self.compute_reference is None

    def __repr__(self) -> str:
        return f"{self.name}: {self.why}"


def _get_replication_count(call: Call) -> int | None:
    if call.get("cond"):
        return int(call.get("cond_n", DEFAULT_REPLICATION_COUNT))
    resampling_methods = ("permutation", "signchange", "simulation")
    method = call.match_choice("method", "approximation", *resampling_methods)
    if method in resampling_methods:
        return int(call.get("n_simu", call.get("n_perm", DEFAULT_REPLICATION_COUNT)))
    return None


@dataclass(frozen=True, kw_only=True)
class PackageRules:
    """How one R package's results are compared."""

    #: In order of precedence, if several give a reference value for one field.
    defects: Sequence[Defect] = ()
    #: The default tolerance of a function call, and of the methods of its result.
    get_rtol: Callable[[Call], float] = lambda call: ITERATIVE_RTOL
    #: The number of random draws behind a call's p-value, or None.
    get_replication_count: Callable[[Call], int | None] = _get_replication_count
    #: Fields that are not compared, such as iteration counts.
    ignored_fields: frozenset[str] = frozenset()
    #: By function, the fields that hold an eigendecomposition.
    eigen_fields: Mapping[str, EigenFields] = field(default_factory=dict)
    #: By function, the methods of its result whose columns have arbitrary signs.
    sign_ambiguous_methods: Mapping[str, Sequence[str]] = field(default_factory=dict)
    random_generators: frozenset[str] = frozenset()
