"""The case table. Each public module here is a family, with a recording of its own.

A family defines

- ``CASES``: a list of `Case`;
- ``DATA`` (optional): further data sets, as in `_data`;
- ``HELPERS`` (optional): a dict of further names for the Python expressions;
- ``R_HELPERS`` (optional): R code to run before each R expression.

After adding or changing one, run ``python -m parity record --only NAME``.
`_oracle` evaluates and records the R expressions, `_runner` compares the results, and
`_report` formats the outcomes.
"""

import pkgutil
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from parity.cases._data import DATA, Inputs

EXACT = 1e-10  # no iteration
CONVERGED = 1e-8  # both sides iterated to the fixed point

# Keywords for a case in which R cannot be, or is not, converged fully.
R_STOPS: dict[str, Any] = {
    "rtol": 1e-4,
    "reason": "R stops once a step is below 1e-6, short of the fixed point.",
}
_TOLERANCE_ARGUMENT = re.compile(r", (eps[\w.]*|delta|tol|max_?iter) ?= ?[\d.e-]+")


@dataclass(frozen=True, kw_only=True)
class Case:
    """Two expressions over the same named inputs.

    Every field of R's result is compared. A Python result from outside
    `compat` may leave some out: an array stands for R's array without its
    attributes, and a test result for the statistic, df and p-value. To compare
    several values, pair R's ``list(a = ...)`` with Python's ``dict(a=...)``.

    Attributes
    ----------
    id : str
        Unique within the family.
    data : str
        A key of `_data.DATA` or of the family's own `DATA`.
    r, python : str
        The expressions. Python sees `np`, `pd`, `stats`, `compat` and the
        package's public names.
    packages : tuple of str
        R packages to attach. The first is the oracle.
    function : str
        The R function under test. By default the first that `r` calls.
    rtol : float
        Relative to the largest entry of each field; absolute for p-values.
    reason : str
        Why `rtol` is looser than `CONVERGED`.
    replications : int, optional
        The number of resamples of a Monte Carlo p-value, which sets its tolerance.
    differs : str
        Why Python does not give R's answer. The difference is asserted.
    reference : str
        With `differs`: an R expression for the correct result, which Python must match.
    raises : str
        With `differs`: a pattern for the ValueError that Python must raise.
    timeout : float
        Seconds that R may take.
    guide : bool or (str, str)
        Whether the migration guide shows this pair, without its tolerances. Where
        the expressions use helpers, give the R and Python calls to show instead.
    """

    id: str
    data: str
    r: str
    python: str
    packages: tuple[str, ...] = ("SpatialNP",)
    function: str = ""
    rtol: float = EXACT
    reason: str = ""
    replications: int | None = None
    differs: str = ""
    reference: str = ""
    raises: str = ""
    timeout: float = 60
    guide: bool | tuple[str, str] = False

    def __post_init__(self) -> None:
        if self.rtol > CONVERGED and not self.reason:
            raise ValueError(f"{self.id}: rtol={self.rtol:g} needs a reason.")
        if (self.reference or self.raises) and not self.differs:
            raise ValueError(f"{self.id}: `reference` and `raises` require `differs`.")
        if self.differs and not (self.reference or self.raises):
            raise ValueError(f"{self.id}: `differs` requires `reference` or `raises`.")
        if not self.function:
            called_functions = re.findall(r"([A-Za-z][\w.]*)\(", self.r)
            object.__setattr__(
                self, "function", called_functions[0] if called_functions else self.r
            )

    @property
    def uses_compat(self) -> bool:
        return "compat." in self.python

    @property
    def oracle(self) -> str:
        return self.packages[0] if self.packages else "base R"

    @property
    def guide_calls(self) -> tuple[str, str]:
        """The R and Python calls as a reader would paste them."""
        if isinstance(self.guide, tuple):
            return self.guide
        return _TOLERANCE_ARGUMENT.sub("", self.r), _TOLERANCE_ARGUMENT.sub(
            "", self.python
        )


def translate_to_compat(r: str, package: str = "SpatialNP") -> str:
    """Translate a plain call of `package` to the equivalent call of `compat`."""
    text = re.sub(r"= na\.(\w+)", r'= "\1"', r)
    text = re.sub(r"(?<=\w)\.(?=[A-Za-z])", "_", text)
    text = re.sub(r"\bc\(([^()]*)\)", r"[\1]", text)
    text = text.replace("TRUE", "True").replace("FALSE", "False").replace(" = ", "=")
    text = text.replace("=Inf", "=np.inf")
    text = text.replace("cond=True", "cond=True, rng=1")  # R's side is seeded too
    module = "compat" if package == "SpatialNP" else f"compat.{package.lower()}"
    return f"{module}.{text.replace('$', '.')}"


def build_cases(data: Iterable[str], id: str, **fields: Any) -> Iterator[Case]:
    """Yield the same case on each data set."""
    for name in data:
        yield Case(id=f"{id}-{name}", data=name, **fields)


def build_interface_cases(
    data: Iterable[str], id: str, r: str, main: str | None = None, **fields: Any
) -> list[Case]:
    """Return an R call's cases for `compat` and, if given, for `main`."""
    python = translate_to_compat(r, *fields.get("packages", ())[:1])
    cases = list(build_cases(data, f"{id}-compat", r=r, python=python, **fields))
    if main:
        cases += build_cases(data, f"{id}-main", r=r, python=main, **fields)
    return cases


@dataclass(frozen=True)
class Family:
    name: str
    cases: Sequence[Case]
    data: dict[str, Callable[[], Inputs]] = field(default_factory=DATA.copy)
    helpers: dict[str, Any] = field(default_factory=dict)
    r_helpers: str = ""

    def __post_init__(self) -> None:
        counts = Counter(case.id for case in self.cases)
        repeated = [id for id, count in counts.items() if count > 1]
        if repeated:
            raise ValueError(f"Family {self.name} repeats the id {repeated[0]}.")


def list_family_names() -> list[str]:
    modules = pkgutil.iter_modules(__path__)
    return [module.name for module in modules if not module.name.startswith("_")]


def load_family(name: str) -> Family:
    module = import_module(f"{__name__}.{name}")
    return Family(
        name,
        module.CASES,
        {**DATA, **getattr(module, "DATA", {})},
        getattr(module, "HELPERS", {}),
        getattr(module, "R_HELPERS", ""),
    )


def load_families(only: Sequence[str] | None = None) -> list[Family]:
    return [load_family(name) for name in only or list_family_names()]
