"""Estimates of a location or a shift, with confidence regions."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike

from .._errors import InsufficientDataError
from .._input.data_checks import format_labels
from .._input.design import (
    MIN_BLOCKS_AS_UNITS,
    Design,
    read_design,
    select_shift_design,
)
from .._input.keywords import document_shared_keywords, warn_at_caller
from .._input.options import (
    STANDARDIZATIONS,
    LagCount,
    SolverOptions,
    validate_bool,
    validate_choice,
    validate_float,
    validate_location_score,
    validate_solver_options,
    validate_standardize,
)
from .._input.sample import Groups, Sample
from .._input.validation import validate_vector
from .._numerics.linalg import whiten_rows
from .._numerics.pairing import resolve_score_lag_count
from .._numerics.rows import compute_row_norms
from .._report import Report
from .._tolerances import INTERVAL_LIMIT_RTOL
from .._types import Booleans, Floats, Labelled, NanPolicy, ReportSections, Workers
from ..linear.regression import RegressionFit
from ..linear.sandwich import JointCovariance, compute_hotelling_quantile
from .intervals import (
    MarginalEstimates,
    check_within_group_rank,
    estimate_marginals,
    estimate_stacked_limits,
    fit_location_regression,
    reduce_to_cluster_levels,
)

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LocationEstimate(Report):
    """A location or a shift, with its uncertainty; labelled if the data were.

    The confidence region holds the points whose squared Mahalanobis distance from
    `location`, under `covariance`, is at most `critical_value`. For the signs or
    ranks of one column it is the interval of `intervals`, which may be asymmetric.

    Attributes
    ----------
    location, standard_errors : ndarray or Series of shape (n_features,)
    covariance : ndarray or DataFrame of shape (n_features, n_features)
        Of the estimate, not of the data.
    confidence_level, critical_value : float
    df : float
        Degrees of freedom of `covariance`; infinite for the asymptotic method.
    n_samples : int
        Rows used, after dropping incomplete ones.
    title, method : str

    Examples
    --------
    >>> from spatialnp_py import location_estimate
    >>> X = np.random.default_rng(0).standard_t(3, size=(60, 2)) + [1, 5]
    >>> estimate = location_estimate(X)
    >>> estimate.contains([1, 5]), estimate.contains(0)
    (True, False)
    """

    location: Labelled
    covariance: Labelled
    standard_errors: Labelled
    confidence_level: float
    critical_value: float
    df: float
    n_samples: int
    title: str
    method: str
    _variables: Sample  # with the estimate as its only row
    _covariance_factor: Floats  # Cholesky factor
    _marginals: MarginalEstimates
    _standardization: str  # after any fallback

    def contains(self, point: ArrayLike) -> bool:
        """Whether the confidence region holds a point.

        Parameters
        ----------
        point : float or array-like of shape (n_features,)
            One number stands for all variables. A Series is matched by label.
        """
        vector = validate_vector(point, self._variables, "point", allow_scalar=True)
        interval = self._marginals.order_interval
        if interval is not None:
            lower, upper = map(float, interval.compute_limits(self.confidence_level))
            atol = INTERVAL_LIMIT_RTOL * max(abs(lower), abs(upper), interval.magnitude)
            return bool(lower - atol <= vector[0] <= upper + atol)
        if self.critical_value == math.inf:
            return True
        whitened = whiten_rows(vector - self._variables.values, self._covariance_factor)
        return bool(compute_row_norms(whitened)[0] <= self.critical_value**0.5)

    def intervals(
        self, adjust: Literal["bonferroni", "scheffe", "none"] = "bonferroni"
    ) -> "pd.DataFrame":
        """A confidence interval for each variable.

        Parameters
        ----------
        adjust : {"bonferroni", "scheffe", "none"}, default="bonferroni"
            With "bonferroni" all the intervals hold at once. "scheffe" gives the
            projections of the ellipsoid, which are wider but hold along with those of
            every linear combination. With "none" each holds by itself.

        Returns
        -------
        DataFrame
            A row for each variable: estimate, standard_error, lower and upper.
        """
        import pandas as pd

        validate_choice("adjust", adjust, ("bonferroni", "scheffe", "none"))
        marginals = self._marginals
        if adjust == "scheffe" and marginals.order_interval is None:
            errors = compute_row_norms(self._covariance_factor)
            half_width = self.critical_value**0.5 * np.where(errors > 0, errors, np.inf)
            lower = marginals.location - half_width
            upper = marginals.location + half_width
        else:
            interval_count = self._variables.p if adjust == "bonferroni" else 1
            level = 1 - (1 - self.confidence_level) / interval_count
            lower, upper = marginals.compute_limits(level)
        columns = marginals.build_table_columns(lower, upper)
        return pd.DataFrame(columns, index=self._variables.columns)

    def to_frame(self) -> "pd.DataFrame":
        """The table of `intervals`."""
        return self.intervals()

    def _build_sections(self) -> ReportSections:
        label = "interval" if self._variables.p == 1 else "simultaneous intervals"
        return f"{self.title} (n = {self.n_samples})", {
            f"{100 * self.confidence_level:g}% {label}": self.intervals(),
            "Uncertainty from": self.method,
        }


_LOCATION_TITLES = {
    "sign": "Spatial median",
    "rank": "Hodges-Lehmann estimate",
    "identity": "Mean",
}
_SHIFT_TITLES = {
    "sign": "Difference of spatial medians",
    "rank": "Hodges-Lehmann shift",
    "identity": "Difference of means",
}


def _format_region_method(
    fit: RegressionFit,
    joint: JointCovariance,
    pooling_requested: bool,
) -> str:
    """Return the printed description of the region's covariance and quantile."""
    score, _, _, options = fit.options
    text = "sample covariance" if score == "identity" else "sandwich covariance"
    if fit.x.p and pooling_requested:
        text += ", pooled"
    elif fit.x.p:
        text += " of each group"
        if joint.has_pooled_shape and fit.y.p > 1:
            text += ", with the shape of all residuals"
    lag_count = resolve_score_lag_count(fit.y.values, options, score)
    if lag_count:
        text += f", {2 * lag_count} partners for each row"
    quantile = "chi-squared" if joint.df == np.inf else f"T2({fit.y.p}, {joint.df:.4g})"
    return f"{text}, {quantile} quantile"


def estimate_location(
    design: Design,
    score: str,
    standardization: str,
    options: SolverOptions,
    *,
    pair: Sequence[Hashable] | None = None,
    confidence_level: float = 0.95,
    equal_scatter: bool | None = None,
    method: str = "auto",
) -> LocationEstimate:
    """Run `location_estimate` on validated data; the design's null value is ignored."""
    level = validate_confidence_level(confidence_level)
    calibrated = validate_choice("method", method, ("auto", "asymptotic")) == "auto"
    is_textbook = score == "identity" or not calibrated
    pooled = (
        resolve_equal_scatter(equal_scatter, is_textbook) and design.clusters is None
    )
    _check_single_sample(design)
    design, subject = select_shift_design(design, pair)
    row_count = design.sample.n
    clusters = design.clusters
    design = reduce_to_cluster_levels(design, score, standardization)
    sample = design.sample
    if clusters is not None and (
        design.residual_df < sample.p
        or (design.is_pairwise and len(clusters.levels) <= sample.p)
    ):
        raise InsufficientDataError(
            f"{sample.name} has too few clusters for a confidence region in {sample.p} "
            "column(s). Use fewer columns, or group_locations for intervals alone."
        )
    if sample.p > 1 or score == "identity" or sample.n < 3:
        check_within_group_rank(design)
    fit, sandwich, marginals = fit_location_regression(
        design, score, standardization, options, pooled, calibrated
    )
    if marginals.order_interval is not None:
        factor = marginals.standard_errors[None]
        df = float(marginals.df[0])
        description = "order statistics"
    else:
        joint = sandwich.compute_joint_covariance(np.eye(1, len(sandwich.loadings)))
        if joint is None:
            factor = np.diag(marginals.standard_errors)
            df = 0.0
            description = "too few independent rows that vary: the region is unbounded"
        else:
            factor, df, _ = joint
            description = _format_region_method(fit, joint, pooled)
    if clusters is not None:
        description += f"; {len(clusters.levels)} clusters, with equal weights"
    critical_value = math.inf
    if df:
        critical_value = float(compute_hotelling_quantile(level, sample.p, df))

    titles = _SHIFT_TITLES if fit.x.p else _LOCATION_TITLES
    title = f"{titles[score]} of {subject}"
    if score != "identity" and sample.p > 1:
        title += f", {fit.options.standardization} standardization"
    return LocationEstimate(
        location=sample.label_vector(marginals.location.copy()),
        covariance=sample.label_matrix(factor @ factor.T),
        standard_errors=sample.label_vector(marginals.standard_errors.copy()),
        confidence_level=level,
        critical_value=critical_value,
        df=df,
        n_samples=row_count,
        title=title,
        method=description,
        _variables=Sample(marginals.location[None], sample.name, sample.columns),
        _covariance_factor=factor,
        _marginals=marginals,
        _standardization=fit.options.standardization,
    )


def validate_confidence_level(confidence_level: float) -> float:
    """Return `confidence_level` as a float strictly between 0 and 1."""
    level = validate_float("confidence_level", confidence_level, 0, 1)
    if level == 1:
        raise ValueError(f"confidence_level must be below 1; got {confidence_level!r}.")
    return level


def resolve_equal_scatter(equal_scatter: bool | None, default: bool) -> bool:
    """Return the validated `equal_scatter`, or `default` if it is None."""
    if equal_scatter is None:
        return default
    return validate_bool("equal_scatter", equal_scatter)


def _check_single_sample(design: Design) -> None:
    sample = design.sample
    if sample.values.ndim > 2:
        raise ValueError(
            f"An estimate takes one data set, not a stack; {sample.name} has shape "
            f"{sample.values.shape}."
        )


def compute_shift_intervals(
    design: Design,
    score: str,
    standardization: str,
    options: SolverOptions,
    level: float,
    equal_scatter: bool | None,
) -> tuple[Floats, Floats, Floats]:
    """Return the shift of a paired or two-sample design and its limits, each (p,).

    For a stack of m samples each is (m, p). With too few rows the limits are infinite.
    """
    pooled = resolve_equal_scatter(equal_scatter, score == "identity")
    pooled = pooled and design.clusters is None
    if design.sample.values.ndim > 2:
        shifts, lower, upper = estimate_stacked_limits(
            design, score, standardization, options, pooled, level
        )
        return shifts, lower, upper
    marginals = estimate_marginals(design, score, standardization, options, pooled)
    return marginals.location, *marginals.compute_limits(level)


def _build_one_group_design(
    design: Design, mask: Booleans, label: Hashable, clusters: Groups | None
) -> Design:
    """Return the one-sample design of the rows in `mask`."""
    name = f"{design.sample.name} (group {label!r})"
    sample = design.sample.take_rows(mask)._replace(name=name)
    if clusters is not None:
        clusters = clusters.take_rows(mask)
        if len(clusters.levels) >= clusters.n:  # one row in each cluster
            clusters = None
    return Design("One-sample", sample, None, design.null_value, clusters=clusters)


def tabulate_group_locations(
    design: Design,
    score: str,
    standardization: str,
    options: SolverOptions,
    *,
    confidence_level: float = 0.95,
    adjust: str = "none",
) -> "pd.DataFrame":
    """Run `group_locations` on validated data; numerous blocks act as clusters."""
    import pandas as pd

    _check_single_sample(design)
    sample = design.sample
    groups = design.groups
    if groups is None:
        raise ValueError(
            "Group locations need groups; got groups=None. For one sample use "
            "location_estimate."
        )
    clusters = design.clusters
    if design.blocks and len(design.blocks.levels) >= MIN_BLOCKS_AS_UNITS:
        clusters = clusters or design.blocks
    level = validate_confidence_level(confidence_level)
    if validate_choice("adjust", adjust, ("none", "bonferroni")) == "bonferroni":
        level = 1 - (1 - level) / (sample.p * len(groups.levels))
    tables = []
    unbounded_labels = []
    for code, label in enumerate(groups.levels):
        group = _build_one_group_design(design, groups.codes == code, label, clusters)
        marginals = estimate_marginals(
            group, score, standardization, options, pooled=False
        )
        lower, upper = marginals.compute_limits(level)
        if np.isinf(upper).any():
            unbounded_labels.append(label)
        columns = marginals.build_table_columns(lower, upper)
        tables.append(
            pd.DataFrame({"n": group.sample.n} | columns, index=sample.columns)
        )
    if unbounded_labels:
        warn_at_caller(
            f"The groups {format_labels(unbounded_labels, 10)} have too few rows or "
            f"clusters for a bounded interval at a confidence level of {level:g}."
        )
    names: list[Hashable] = ["variable"]
    if isinstance(tables[0].index, pd.MultiIndex):
        names = list(tables[0].index.names)
    keys = pd.Index(list(groups.levels), tupleize_cols=False)
    return pd.concat(tables, keys=keys, names=["group", *names])


@document_shared_keywords
def location_estimate(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    *,
    groups: ArrayLike | str | None = None,
    pair: Sequence[Hashable] | None = None,
    blocks: ArrayLike | str | None = None,
    clusters: ArrayLike | str | None = None,
    paired: bool = False,
    score: Literal["sign", "rank", "identity"] = "sign",
    standardize: Literal["inner", "diagonal", "outer"] = "inner",
    confidence_level: float = 0.95,
    equal_scatter: bool | None = None,
    method: Literal["auto", "asymptotic"] = "auto",
    n_lags: LagCount = "auto",
    nan_policy: NanPolicy = "raise",
    workers: Workers = None,
) -> LocationEstimate:
    """Estimate a location, or the shift between two samples, with its uncertainty.

    Parameters
    ----------
    %(X)s
    Y : array-like, optional
        A second sample of the same variables. The shift is X's location minus Y's.
    groups : array-like of shape (n_samples,) or str, optional
        A group label for each row of X, or the name of the column that has them.
        The shift is the first group's location minus the second's, in sorted order.
    pair : two group labels, optional
        The groups to compare, first minus second. Needed if there are more than two.
    blocks : array-like of shape (n_samples,) or str, optional
        A block label for each row, or their column's name, as in `location_test`.
        Two groups are then compared by their differences within blocks.
    clusters : array-like of shape (n_samples,) or str, optional
        A label for each row, or their column's name. Rows with one label may depend
        on each other, as the repeated measurements of a subject do. Each cluster
        counts once, through its own robust center, or its mean for "identity".
    paired : bool, default=False
        Estimate the location of the differences ``X - Y`` of matching rows.
    score : {"sign", "rank", "identity"}, default="sign"
        The spatial median, the Hodges-Lehmann estimate, or the mean.
    standardize : {"inner", "diagonal", "outer"}, default="inner"
        "inner" fits a shape too, which makes the result affine equivariant.
        "diagonal" follows the columns' units only, and is the fallback if no shape
        exists. "outer" follows rotations only, so the columns should share a unit.
    confidence_level : float, default=0.95
        Of the region and of the intervals.
    equal_scatter : bool, optional
        Whether two samples share one covariance estimate. By default they do only
        in the textbook settings, ``score="identity"`` or ``method="asymptotic"``.
        Clusters never do.
    method : {"auto", "asymptotic"}, default="auto"
        "auto" is calibrated for small samples and ties. "asymptotic" is the plain
        sandwich with a chi-squared quantile, which undercovers in small samples.
    %(n_lags)s
    %(common)s

    Returns
    -------
    LocationEstimate

    Notes
    -----
    In R: MNM's ``mv.1sample.est`` and ``mv.2sample.est``, whose covariance is that
    of ``method="asymptotic"``. Time grows linearly with the number of rows for
    signs, and quadratically for ranks. Memory grows linearly.

    Examples
    --------
    >>> X, Y = np.random.default_rng(0).standard_t(2, size=(2, 80, 3))
    >>> shift = location_estimate(X + [1, 0, 0], Y)
    >>> shift.contains([1, 0, 0]), shift.contains(0)
    (True, False)
    >>> (shift.intervals().lower > 0).tolist()
    [True, False, False]
    """
    design = read_design(
        X,
        Y,
        groups=groups,
        blocks=blocks,
        clusters=clusters,
        paired=paired,
        nan_policy=nan_policy,
    )
    return estimate_location(
        design,
        validate_location_score(score),
        validate_standardize(standardize, STANDARDIZATIONS),
        validate_solver_options(workers=workers, n_lags=n_lags),
        pair=pair,
        confidence_level=confidence_level,
        equal_scatter=equal_scatter,
        method=method,
    )


@document_shared_keywords
def group_locations(
    X: ArrayLike,
    *,
    groups: ArrayLike | str,
    clusters: ArrayLike | str | None = None,
    score: Literal["sign", "rank", "identity"] = "sign",
    standardize: Literal["inner", "diagonal", "outer"] = "inner",
    confidence_level: float = 0.95,
    adjust: Literal["none", "bonferroni"] = "none",
    n_lags: LagCount = "auto",
    nan_policy: NanPolicy = "raise",
    workers: Workers = None,
) -> "pd.DataFrame":
    """Tabulate each group's location, with an interval for each variable.

    Parameters
    ----------
    %(X)s
    groups : array-like of shape (n_samples,) or str
        A group label for each row of X, or the name of the column that has them.
    clusters, score, standardize
        As in `location_estimate`, which is applied to each group by itself. A group
        whose rows do not span the columns gets "diagonal" in place of "inner".
    confidence_level : float, default=0.95
    adjust : {"none", "bonferroni"}, default="none"
        Whether each interval holds by itself, or all in the table at once.
    %(n_lags)s
    %(common)s

    Returns
    -------
    DataFrame
        Indexed by group and variable: n, estimate, standard_error, lower and upper.
        Limits that a group is too small to give are infinite, with a warning.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((200, 2))
    >>> X[100:] += 5
    >>> table = group_locations(X, groups=np.repeat(["a", "b"], 100))
    >>> table.loc["b"].estimate.round().tolist()
    [5.0, 5.0]
    """
    return tabulate_group_locations(
        read_design(X, groups=groups, clusters=clusters, nan_policy=nan_policy),
        validate_location_score(score),
        validate_standardize(standardize, STANDARDIZATIONS),
        validate_solver_options(workers=workers, n_lags=n_lags),
        confidence_level=confidence_level,
        adjust=adjust,
    )
