"""Planning a study: the power of `location_test`, and its sample size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from .._input.options import (
    validate_choice,
    validate_float,
    validate_integer,
)
from .._input.sample import Sample
from .._input.tables import align_columns, read_numeric_table, read_sample
from .._input.validation import validate_vector
from .._report import Report
from .._types import (
    Floats,
    Integers,
    LabelsLike,
    NanPolicy,
    ReportSections,
    Seed,
    TableLike,
)
from .populations import (
    EllipticalPopulation,
    PilotPopulation,
    build_named_population,
    build_pilot_population,
    count_dimensions,
)
from .power_simulation import PowerEstimate, PowerEstimator, SimulatedStudy
from .pvalues.options import PValueOptions
from .pvalues.resampling import MAX_RESAMPLES

if TYPE_CHECKING:
    import pandas as pd

Layout = Literal["groups", "paired", "one-sample", "blocks"]

_MAX_GROUP_SIZE = 20_000
_FIRST_GROUP_SIZE = 16
_MAX_SIZE_RATIO = 4  # of consecutive sizes in the search
# The range in which a power determines a noncentrality: from this multiple of alpha.
_MIN_POWER_RATIO = 1.001
_MAX_MODELED_POWER = 0.9999
_Z_95 = 1.96
_UNSUPPORTED_KEYWORD_ADVICE = {
    "paired": 'Pass design="paired"',
    "groups": "For pilot data pass pilot_groups=, or else a shift for each group",
    "blocks": 'Pass design="blocks", and for pilot data pilot_blocks=',
    "clusters": "Take one summary of each cluster as a row",
    "null_value": "The shift is measured from it",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PowerAnalysis(Report):
    """What `location_power` and `location_sample_size` return.

    Attributes
    ----------
    n : int or ndarray
        Rows in the first group, or the number of pairs or blocks.
    power, standard_error : float or ndarray
        The estimated probability of rejection, and its Monte Carlo error.
    n_standard_error : float or None
        The Monte Carlo error of a sample size that was solved for.
    power_interval, n_interval : ndarray or None
        For pilot data, 95% confidence limits that include the pilot's sampling error:
        for the power at each `n`, and for a sample size that was solved for.
    curve : ndarray of shape (n_sizes, 3)
        The n, power and standard error of each size that was simulated.
    alpha : float
    title : str
    """

    # Scalars, or arrays if n was a sequence.
    n: Any
    power: Any
    standard_error: Any
    n_standard_error: float | None = None
    power_interval: Floats | None = None
    n_interval: Integers | None = None
    curve: Floats
    alpha: float
    title: str

    def to_frame(self) -> "pd.DataFrame":
        """The power curve."""
        import pandas as pd

        table = pd.DataFrame(self.curve, columns=["n", "power", "standard_error"])
        return table.astype({"n": int})

    def _build_sections(self) -> ReportSections:
        title = f"{self.title}, at the {100 * self.alpha:g}% level"
        if np.ndim(self.n):
            table = self.to_frame().set_index("n")
            if self.power_interval is not None:
                _, first_indices = np.unique(self.n, return_index=True)
                table[["lower", "upper"]] = self.power_interval[first_indices]
            return title, {"Power": table.round(3)}
        size_text = f"{self.n}"
        if self.n_standard_error is not None:
            size_text += f" (Monte Carlo error {self.n_standard_error:.2g})"
        entries = {
            "n": size_text,
            "Power": f"{self.power:.3f} (Monte Carlo error {self.standard_error:.3f})",
        }
        if self.power_interval is not None:
            limits = "power {:.2f} to {:.2f}".format(*self.power_interval)
            if self.n_interval is not None:
                limits += ", n {} to {}".format(*self.n_interval)
            entries["95% limits with the pilot's sampling error"] = limits
        return title, entries


def _read_variables(values: TableLike, name: str) -> Sample:
    """Return a one-row sample with a labelled column for each row of `values`."""
    if isinstance(values, dict):
        import pandas as pd

        values = pd.Series(values)
    table = read_numeric_table(values if count_dimensions(values) else [values], name)
    return Sample(table.values.T[:1], name, table.index)


def _build_group_centers(centers: Floats, layout: str) -> Floats:
    """Return a row for each group; one shift between groups gets a row of zeros."""
    if layout in ("groups", "blocks"):
        return centers if len(centers) > 1 else np.vstack([centers, 0 * centers])
    if len(centers) > 1:
        raise ValueError(
            f"design={layout!r} takes one shift, not a table of {len(centers)}."
        )
    return centers


def _read_group_values(name: str, values: TableLike, groups: Sample) -> Floats:
    """Return a positive value for each group; `groups` has a column for each."""
    if count_dimensions(values) == 1 and np.asarray(values).size != groups.p:
        raise ValueError(
            f"{name} has {np.asarray(values).size} entries, but there are {groups.p} "
            "group(s). For more than two, shift needs a row for each."
        )
    vector = validate_vector(values, groups, name, allow_scalar=True)
    if vector.min() <= 0:
        raise ValueError(f"{name} must be positive; got {vector.tolist()}.")
    return vector


def _read_allocation(allocation: TableLike, groups: Sample, layout: str) -> Floats:
    """Return the group sizes relative to that of the first group."""
    if np.isscalar(allocation) and allocation != 1:  # it would have no effect
        raise ValueError(
            f"allocation needs each group's size, as in [1, 2]; got {allocation!r}."
        )
    sizes = _read_group_values("allocation", allocation, groups)
    if layout == "blocks" and np.ptp(sizes):
        raise ValueError(
            f'allocation must be equal for design="blocks"; got {sizes.tolist()}.'
        )
    return np.asarray(sizes / sizes[0])


def _read_study(
    shift: TableLike,
    *,
    design: Layout = "groups",
    population: str | TableLike = "normal",
    scatter: TableLike | None = None,
    pilot_groups: LabelsLike | None = None,
    pilot_blocks: LabelsLike | None = None,
    allocation: TableLike = 1,
    spreads: TableLike = 1,
    dropout: float = 0.0,
    alpha: float = 0.05,
    rng: Seed = 0,
    nan_policy: NanPolicy = "raise",
    **test_options: object,
) -> SimulatedStudy:
    """Validate the `shift` and ``**study`` arguments of `location_power`."""
    validate_choice("design", design, ("groups", "paired", "one-sample", "blocks"))
    for name, advice in _UNSUPPORTED_KEYWORD_ADVICE.items():
        if name in test_options:
            raise TypeError(f"A simulated study takes no {name}=. {advice}.")
    is_table = count_dimensions(shift) == 2
    if is_table:
        shifts = read_sample(shift, name="shift")
    else:
        shifts = _read_variables(shift, "shift")

    errors: EllipticalPopulation | PilotPopulation
    if isinstance(population, str):
        if pilot_groups is not None or pilot_blocks is not None:
            raise ValueError(
                "pilot_groups and pilot_blocks need pilot data as population; got "
                f"population={population!r}."
            )
        variables = shifts
        if np.isscalar(shift) and scatter is not None:  # one shift for every variable
            variables = _read_variables(scatter, "scatter")
        errors = build_named_population(population.lower(), scatter, variables)
    elif scatter is not None:
        raise ValueError("scatter must be omitted if population is pilot data.")
    else:
        errors, variables = build_pilot_population(
            population, pilot_groups, pilot_blocks, nan_policy
        )

    if is_table:
        centers = align_columns(shifts, variables).values
    else:
        centers = validate_vector(shift, variables, "shift", allow_scalar=True)[None]
    centers = _build_group_centers(centers, design)
    group_labels = shifts.index if len(shifts.values) > 1 else None
    groups = Sample(centers.T, "the list of groups", group_labels)
    level = validate_float("alpha", alpha, 0, 0.5)
    method = test_options.get("method", "auto")
    is_max_type = test_options.get("statistic") == "max"
    if isinstance(method, str) and method == "auto" and not is_max_type:
        # Only the decision at this level is needed, which takes fewer permutations.
        # The max-type test also needs its columns' much smaller p-values.
        test_options["method"] = PValueOptions("auto", decision_level=level)
    return SimulatedStudy(
        centers=centers,
        layout=design,
        population=errors,
        allocation=_read_allocation(allocation, groups, design),
        spreads=_read_group_values("spreads", spreads, groups),
        dropout=validate_float("dropout", dropout, 0, 0.9, include_lower=True),
        alpha=level,
        test_options=test_options,
        rng=np.random.default_rng(rng),
    ).center_pilot()


def _validate_simulation_count(n_simulations: int) -> int:
    count = validate_integer("n_simulations", n_simulations, 1)
    if count > MAX_RESAMPLES:
        raise ValueError(
            f"n_simulations must be at most {MAX_RESAMPLES:,}; got {count:,}."
        )
    return count


class _NoncentralModel(NamedTuple):
    """The power of a χ² test whose noncentrality is proportional to the size."""

    df: int
    alpha: float

    def compute_noncentrality(self, power: float) -> float:
        """Return the noncentrality that gives `power`; small if that is below alpha."""
        power = min(max(power, _MIN_POWER_RATIO * self.alpha), _MAX_MODELED_POWER)
        critical_value = special.chdtri(self.df, self.alpha)
        return float(special.chndtrinc(critical_value, self.df, 1 - power))

    def compute_size_ratio(self, power: float, target: float) -> float:
        """Return the factor of the sample size that changes `power` to `target`."""
        return self.compute_noncentrality(target) / self.compute_noncentrality(power)

    def compute_limits(self, estimate: PowerEstimate, log_factors: Floats) -> Floats:
        """Return limits for the power, from (2,) limits for the log noncentrality."""
        noncentralities = self.compute_noncentrality(estimate.power) * np.exp(
            [0, *log_factors]
        )
        critical_value = special.chdtri(self.df, self.alpha)
        acceptances = special.chndtr(critical_value, self.df, noncentralities)
        widths = np.hypot(acceptances[1:] - acceptances[0], _Z_95 * estimate.error)
        return np.asarray(estimate.power + widths * [-1, 1]).clip(0, 1)


def location_power(
    shift: ArrayLike, n: int | Sequence[int], *, n_simulations: int = 2000, **study: Any
) -> PowerAnalysis:
    """Simulate the power of `location_test`.

    Parameters
    ----------
    shift : array-like of shape (n_features,) or (n_groups, n_features)
        The first group's centre minus the second's, or one sample's from its null
        value, in the data's units. For more groups, a row with each one's centre.
    n : int or sequence of int
        Rows in each group, or the number of pairs or blocks. Several give a curve,
        which `plot.power_curve` draws.
    n_simulations : int, default=2000
        Simulated studies for each n; at most 100,000,000.
    **study
        - ``design="groups"``, or "one-sample", "paired" or "blocks".
        - ``population="normal"``, "cauchy", a t such as "t3", or pilot data. These are
          the errors: for pairs those of the differences, for blocks those within one.
        - ``scatter``: a named population's matrix, which for normal data is the
          covariance, or its diagonal. The identity by default.
        - ``pilot_groups``, ``pilot_blocks``, ``nan_policy``: how to read pilot data,
          whose group and block effects are removed.
        - ``allocation``, ``spreads``: each group's relative size and spread. `n` is
          then the size of the first.
        - ``dropout=0``: the probability that a row is missing.
        - ``alpha=0.05`` and ``rng=0``.
        - Any other keyword goes to `location_test`, such as ``score="rank"``.

    Returns
    -------
    PowerAnalysis

    Examples
    --------
    >>> round(location_power([0.5, 0.5], 40, population="t3", score="rank").power, 1)
    0.6
    """
    specification = _read_study(shift, **study)
    simulation_count = _validate_simulation_count(n_simulations)
    sizes = [validate_integer("n", size, 2) for size in np.ravel(n).tolist()]
    if not sizes or max(sizes) > _MAX_GROUP_SIZE:
        raise ValueError(f"n must be from 2 to {_MAX_GROUP_SIZE:,}, not {n!r}.")
    estimator = PowerEstimator(specification)
    estimates = {
        size: estimator.estimate_power(size, simulation_count)
        for size in sorted(set(sizes))
    }
    curve = estimator.build_curve()
    _, powers, errors = curve[curve[:, 0].searchsorted(sizes)].T
    is_scalar = np.ndim(n) == 0
    power_interval = None
    if isinstance(specification.population, PilotPopulation):
        model = _NoncentralModel(specification.count_df(), specification.alpha)
        limits = {
            size: model.compute_limits(estimate, specification.bootstrap_pilot(size))
            for size, estimate in estimates.items()
        }
        intervals = np.array([limits[size] for size in sizes])
        power_interval = intervals[0] if is_scalar else intervals
    return PowerAnalysis(
        n=sizes[0] if is_scalar else np.array(sizes),
        power=float(powers[0]) if is_scalar else powers,
        standard_error=float(errors[0]) if is_scalar else errors,
        power_interval=power_interval,
        curve=curve,
        alpha=specification.alpha,
        title=specification.format_title(),
    )


def _search_sample_size(
    estimator: PowerEstimator, model: _NoncentralModel, target: float, count: int
) -> int:
    """Return a size whose power is within two standard errors of `target`.

    If the power jumps past that range, return the size after the jump. Each step
    extrapolates by the `model`, within the sizes that are not yet excluded. The result
    follows from `count` simulations, and is verified by as many, because the power of a
    discrete statistic is not monotone.
    """
    too_small = 1
    too_large = math.inf
    n = _FIRST_GROUP_SIZE
    is_precise = False
    while True:
        is_smallest = n == too_small + 1
        max_power = 1 if is_smallest else target
        estimate = estimator.estimate_power(n, count, (target, max_power))
        if estimate.power < target - 2 * estimate.error:
            if n == _MAX_GROUP_SIZE:
                raise ValueError(
                    f"Even {n:,} rows give too little power: shift is too small for "
                    f"power={target:g}."
                )
            too_small = n
            too_large = too_large if too_large > n else math.inf
        elif estimate.power > target + 2 * estimate.error and not is_smallest:
            too_large = n
        elif is_precise or is_smallest:
            return n
        is_precise = estimate.study_count >= count
        ratio = min(model.compute_size_ratio(estimate.power, target), _MAX_SIZE_RATIO)
        size = min(math.ceil(n * ratio), too_large - 1, _MAX_GROUP_SIZE)
        n = max(int(size), too_small + 1)


def location_sample_size(
    shift: ArrayLike, *, power: float = 0.8, n_simulations: int = 2000, **study: Any
) -> PowerAnalysis:
    """Find by simulation how many rows `location_test` needs to detect a shift.

    Parameters
    ----------
    shift, n_simulations, **study
        As in `location_power`.
    power : float, default=0.8
        The target probability of rejection.

    Returns
    -------
    PowerAnalysis
        `n` is for each group, or counts pairs or blocks, before any dropout.

    Examples
    --------
    >>> 62 <= location_sample_size([0.5], score="identity").n <= 66  # 64 for a t test
    True
    """
    specification = _read_study(shift, **study)
    simulation_count = _validate_simulation_count(n_simulations)
    target = validate_float("power", power, specification.alpha, 0.999)
    centers = specification.centers
    effects = centers - centers[0] if len(centers) > 1 else centers
    if not effects.any():
        raise ValueError("shift is zero, so no sample size can detect it.")
    estimator = PowerEstimator(specification)
    model = _NoncentralModel(specification.count_df(), specification.alpha)
    n = _search_sample_size(estimator, model, target, simulation_count)
    estimate = estimator.estimate_power(n, simulation_count)
    log_error = math.log(model.compute_size_ratio(target - estimate.error, target))
    power_interval = None
    n_interval = None
    if isinstance(specification.population, PilotPopulation):
        log_factors = specification.bootstrap_pilot(n)
        power_interval = model.compute_limits(estimate, log_factors)
        log_ratios = np.hypot(log_factors[::-1], _Z_95 * log_error) * [-1, 1]
        n_interval = np.ceil(n * np.exp(log_ratios)).astype(np.intp)
    return PowerAnalysis(
        n=n,
        power=estimate.power,
        standard_error=estimate.error,
        n_standard_error=n * log_error,
        power_interval=power_interval,
        n_interval=n_interval,
        curve=estimator.build_curve(),
        alpha=specification.alpha,
        title=specification.format_title(),
    )
