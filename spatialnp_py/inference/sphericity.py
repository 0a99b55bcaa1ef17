"""Tests of sphericity, or of any given shape."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from .._input.decimals import subtract_decimals
from .._input.design import read_design
from .._input.keywords import document_shared_keywords
from .._input.options import (
    SCORES,
    LagCount,
    SolverOptions,
    check_lags_applicable,
    validate_bool,
    validate_score,
    validate_solver_options,
)
from .._input.sample import Groups, Sample
from .._input.size_checks import check_min_rows
from .._input.tables import read_sample
from .._input.validation import IDENTITY_FACTOR, read_cholesky_factor
from .._numerics.grouping import average_by_code, compute_smaller_gram
from .._numerics.linalg import sum_squares, whiten_rows
from .._numerics.pairing import resolve_score_lag_count
from .._numerics.parallel import ProgressBar
from .._numerics.rows import normalize_rows
from .._report import format_vector
from .._types import (
    Center,
    Floats,
    Integers,
    NanPolicy,
    ReportSections,
    Seed,
    Workers,
)
from ..estimates.eigenvalues import from_sign_eigenvalues
from ..estimates.score_fit import validate_score_center
from ..linear.blocks import subtract_block_medians
from ..linear.standardization import SCORE_NAMES
from .pvalues.options import Method, PValueOptions, parse_pvalue_options
from .pvalues.values import PValues, compute_chi_squared_pvalues
from .result import HypothesisOutcome, HypothesisResult
from .sphericity_kendall import (
    MAX_JACKKNIFE_ROWS,
    PairedRows,
    compute_all_pairs_ratio,
    compute_sign_ratio,
    count_batch_lags,
)
from .sphericity_null import SIGN_FLIP_METHOD, NormRatio, count_shape_parameters
from .sphericity_scores import (
    approximate_pvalues,
    compute_john_statistic,
    compute_rotation_pvalue,
    compute_sign_sphericity_statistic,
    compute_sphericity_df,
    compute_sphericity_statistic,
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SphericityResult(HypothesisResult):
    """Outcome of `sphericity_test`: a `HypothesisResult` with one more field.

    Attributes
    ----------
    epsilon : float or None
        With ``repeated_measures=True``, the Greenhouse-Geisser epsilon: from
        1 / (n_features - 1) to 1, which means sphericity. An array for a stack.
    """

    epsilon: Any = None

    def to_dict(self) -> dict[str, Any]:
        """The numbers and descriptions, without the centre and the resamples."""
        if self.epsilon is None:
            return super().to_dict()
        return super().to_dict() | {"epsilon": self.epsilon}

    def _build_sections(self) -> ReportSections:
        title, entries = super()._build_sections()
        if self.epsilon is not None:
            is_stack = np.ndim(self.epsilon) > 0
            text = format_vector(self.epsilon) if is_stack else f"{self.epsilon:.4g}"
            entries["Greenhouse-Geisser epsilon"] = text
        return title, entries


class _Problem(NamedTuple):
    """The data, and what the null hypothesis fixes."""

    sample: Sample
    codes: Integers | None  # the group of each row, in ascending order
    center: Floats | None  # None if it is estimated, or the score needs none
    factor: Floats  # the Cholesky factor of the null shape

    def list_samples(self) -> Floats:
        """Return the values as a stack, (m, n, p)."""
        return self.sample.values.reshape(-1, self.sample.n, self.sample.p)

    def to_contrasts(self) -> "_Problem":
        """Subtract the first column from the others, and transform the null shape.

        After whitening, these differences are orthonormal contrasts. Unlike a product
        with Helmert's matrix, the subtraction keeps parallel profiles exactly tied.
        """
        values = self.sample.values
        p = self.sample.p
        if p < 3:
            raise ValueError(
                f"{self.sample.name} has {p} column(s), but repeated_measures=True "
                "needs at least three: one contrast is always spherical."
            )
        differences = subtract_decimals(values[..., 1:], values[..., :1])
        center = None if self.center is None else self.center[1:] - self.center[0]
        factor = np.eye(p) if self.factor.shape[-1] == 1 else self.factor
        contrasts = factor[1:] - factor[0]
        contrast_factor = np.asarray(np.linalg.qr(contrasts.T, mode="r")).T
        contrast_factor *= np.sign(contrast_factor.diagonal())
        sample = Sample(differences, f"the contrasts of {self.sample.name}")
        return _Problem(sample, self.codes, center, contrast_factor)

    def compute_residuals(self) -> Floats:
        """Return the whitened (..., n, p) rows, about the center or the group means."""
        values = self.sample.values
        if self.center is not None:
            return whiten_rows(values - self.center, self.factor)
        codes = np.zeros(self.sample.n, np.intp) if self.codes is None else self.codes
        rows = subtract_block_medians(values, codes)  # makes a constant exactly zero
        means = average_by_code(rows, codes)
        return whiten_rows(rows - means[..., codes, :], self.factor)


def _resolve_score(score: object, center: Center, has_groups: bool) -> str:
    """Validate `score`, and replace "auto" by the score that it selects."""
    name = validate_score(score, ("auto", *SCORES))
    has_center = not (isinstance(center, str) and center == "estimate")
    if has_groups and has_center:
        raise ValueError(
            'With groups, each has its own centre, so center must be "estimate" or '
            f"omitted; got {center!r}."
        )
    if has_groups and name not in ("auto", "symmsign", "identity"):
        raise ValueError(
            'With groups, score must be "auto", "symmsign" or "identity"; got '
            f"{name!r}."
        )
    if name == "auto":
        return "sign" if has_center else "symmsign"
    return name


def _read_problem(
    X: ArrayLike,
    groups: ArrayLike | str | None,
    score: str,
    center: Center,
    null_shape: ArrayLike | None,
    nan_policy: NanPolicy,
) -> _Problem:
    codes = None
    if groups is None:
        sample = read_sample(X, nan_policy=nan_policy, allow_stack=True)
    else:
        design = read_design(X, groups=groups, nan_policy=nan_policy)
        labels = cast(Groups, design.groups).codes
        order = labels.argsort(kind="stable")
        sample = design.sample.take_rows(order)
        codes = labels[order]
    fixed_center = validate_score_center(score, center, sample)
    center_count = int(fixed_center is None) if codes is None else codes.max() + 1
    check_min_rows(sample, center_count + 2, "a test of shape")
    factor = IDENTITY_FACTOR
    if null_shape is not None:
        factor = read_cholesky_factor(null_shape, sample, "null_shape")
    return _Problem(sample, codes, fixed_center, factor)


def _compute_kendall_ratio(
    sample: PairedRows, p: int, is_batched: bool, options: SolverOptions
) -> NormRatio:
    """Return the statistic of symmetrized signs, with its moments."""
    ratio = sample.compute_ratio(p)
    is_small = len(sample.rows) <= MAX_JACKKNIFE_ROWS
    if is_batched or (is_small and options.n_lags is None):
        return ratio
    value = compute_all_pairs_ratio(sample, p, options)
    return ratio.replace_value(value, count_shape_parameters(p))


def _run_kendall_test(
    problem: _Problem, method: str, is_batched: bool, options: SolverOptions
) -> HypothesisOutcome:
    """Test each sample by symmetrized signs; `method` is "auto" or "asymptotic"."""
    p = problem.sample.p
    df = count_shape_parameters(p)
    stack = problem.list_samples()
    values = []
    ratios = []
    with ProgressBar("samples" if len(stack) > 1 else "", len(stack)) as progress:
        for rows in progress.track(stack):
            sample = PairedRows.from_values(rows, problem.codes, problem.factor)
            if method == "asymptotic" and not is_batched:  # it needs no moments
                values.append(compute_all_pairs_ratio(sample, p, options))
            else:
                ratios.append(_compute_kendall_ratio(sample, p, is_batched, options))
                values.append(ratios[-1].value)
    statistics = df * np.array(values)
    if method == "asymptotic":
        pvalues = compute_chi_squared_pvalues(statistics, df)
    else:
        pvalues = _compute_sign_flip_pvalues(ratios)
    return HypothesisOutcome(statistics, df, pvalues)


def _compute_sign_flip_pvalues(ratios: list[NormRatio]) -> PValues:
    values = np.array([ratio.compute_pvalues() for ratio in ratios])
    return PValues.from_values(values, SIGN_FLIP_METHOD)


def _run_known_center_test(problem: _Problem) -> HypothesisOutcome:
    """Test the signs' covariance, without assuming that directions are uniform."""
    n, p = problem.sample.values.shape[-2:]
    df = count_shape_parameters(p)
    signs = normalize_rows(problem.compute_residuals()).reshape(-1, n, p)
    statistics = compute_sign_sphericity_statistic(signs, p)
    ratios = [compute_sign_ratio(sample_signs) for sample_signs in signs]
    if n > MAX_JACKKNIFE_ROWS:
        ratios = [
            ratio.replace_value(statistic / df, df)
            for ratio, statistic in zip(ratios, statistics, strict=True)
        ]
    return HypothesisOutcome(statistics, df, _compute_sign_flip_pvalues(ratios))


def _run_grouped_john_test(problem: _Problem, group_count: int) -> HypothesisOutcome:
    n, p = problem.sample.values.shape[-2:]
    df = count_shape_parameters(p)
    statistic = compute_john_statistic(problem.compute_residuals(), p, n - group_count)
    pvalues = compute_chi_squared_pvalues(statistic, df)
    return HypothesisOutcome(np.atleast_1d(statistic), df, pvalues)


def _run_elliptical_test(
    problem: _Problem, score: str, pvalue_options: PValueOptions, options: SolverOptions
) -> tuple[HypothesisOutcome, Floats | None]:
    """Return a test whose p-value assumes spherical rows, and the score's center."""
    sample, _, center, factor = problem
    statistic = compute_sphericity_statistic(
        sample, sample.p, score, center, factor, options
    )
    df = None
    if pvalue_options.method == "resample":
        sample_pvalues = [
            compute_rotation_pvalue(
                sample.replace_values(values),
                score,
                center,
                factor,
                pvalue_options,
                options,
            )
            for values in problem.list_samples()
        ]
        pvalues = PValues.concatenate(sample_pvalues)
    else:
        df = count_shape_parameters(sample.p)
        calibrated = pvalue_options.method == "auto"
        pvalues = approximate_pvalues(
            statistic, sample, score, center is None, factor, calibrated, options
        )
    outcome = HypothesisOutcome(np.atleast_1d(statistic.value), df, pvalues)
    return outcome, statistic.center


def _estimate_epsilon(problem: _Problem, score: str) -> Floats:
    """Return ``trace(V)^2 / (p trace(V^2))`` for each sample of the p contrasts.

    V is their covariance for the score "identity" (Greenhouse and Geisser 1959).
    Otherwise it is the elliptical shape that has their Kendall matrix.
    """
    n, p = problem.sample.values.shape[-2:]
    if score == "identity":
        grams = compute_smaller_gram(problem.compute_residuals().reshape(-1, n, p))
        normalized = grams / grams.trace(axis1=1, axis2=2)[:, None, None]
        return np.asarray(1 / (p * sum_squares(normalized)))
    epsilons = []
    for values in problem.list_samples():
        sample = PairedRows.from_values(values, problem.codes, problem.factor)
        kendall_matrix = sample.reduce_columns().compute_kendall_matrix()
        eigenvalues = np.maximum(np.linalg.eigvalsh(kendall_matrix), 0)
        fractions = from_sign_eigenvalues(eigenvalues)
        epsilons.append(1 / (p * fractions @ fractions))
    return np.array(epsilons)


def _describe_null_hypothesis(
    problem: _Problem, has_null_shape: bool, uses_contrasts: bool
) -> str:
    subject = "the shape"
    if uses_contrasts:
        subject += " of the orthonormal contrasts"
    if problem.codes is not None:
        subject += f" within the {problem.codes.max() + 1} groups"
    if not has_null_shape:
        return f"{subject} is spherical"
    if uses_contrasts:
        return f"{subject} is the one that null_shape implies"
    return f"{subject} is proportional to null_shape"


@document_shared_keywords
def sphericity_test(
    X: ArrayLike,
    *,
    groups: ArrayLike | str | None = None,
    repeated_measures: bool = False,
    score: Literal["auto", "sign", "symmsign", "rank", "signrank", "identity"] = "auto",
    center: Center = "estimate",
    null_shape: ArrayLike | None = None,
    method: Method = "auto",
    rng: Seed = None,
    n_lags: LagCount = "auto",
    nan_policy: NanPolicy = "raise",
    workers: Workers = None,
) -> SphericityResult:
    """Test whether the data spread equally in every direction.

    The default uses only the directions between rows. It holds for heavy tails, for
    independent columns that are skewed or discrete, and for more columns than rows.
    For the hypothesis of Mauchly's test, pass ``repeated_measures=True``.

    Parameters
    ----------
    %(samples)s
    groups : array-like of shape (n_samples,), str or list of str, optional
        As in `location_test`. The shape is tested within the groups, whose centres
        may differ; so may their spreads, unless ``score="identity"``.
    repeated_measures : bool, default=False
        Whether to test the orthonormal contrasts of the columns, and report the
        Greenhouse-Geisser epsilon. Each row is one subject.
    score : {"auto", "symmsign", "sign", "rank", "signrank", "identity"}, default="auto"
        "auto" is "symmsign", the directions between rows, or if `center` is given,
        signs about it. "sign", "rank" and "signrank" assume elliptical data.
        "identity" gives John's test, for normal data.
    center : {"estimate", "origin"} or array-like, default="estimate"
        For signs, "estimate" is the spatial median, and for signed ranks the
        Hodges-Lehmann estimate. R's ``sr.sphere.test`` uses "origin".
    null_shape : array-like of shape (n_features, n_features), optional
        Hypothesised shape, up to scale. The identity if omitted.
    method : {"auto", "asymptotic", "rotation"} or SciPy method, default="auto"
        "asymptotic" is the chi-squared limit for elliptical data. "rotation" gives
        each row 9,999 random directions about the centre; a
        `scipy.stats.MonteCarloMethod` sets that number.
    rng : int or Generator, optional
        Seed for the rotations.
    %(n_lags)s
    %(common)s

    Returns
    -------
    SphericityResult
        A small `pvalue` is evidence against the hypothesised shape.

    Notes
    -----
    In R: ``sr.sphere.test`` and ``mauchly.test``. Over 500 rows, ``score="auto"``
    pairs each row with a few others, so that time grows linearly with the rows.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((200, 3))
    >>> sphericity_test(X * [1, 1, 3]).pvalue < 0.001
    True
    >>> sphericity_test(X + 3 * X[:, :1], repeated_measures=True).pvalue < 0.05
    False
    """
    score_name = _resolve_score(score, center, groups is not None)
    uses_contrasts = validate_bool("repeated_measures", repeated_measures)
    pvalue_options = parse_pvalue_options(method, rng, "rotation")
    method_name = pvalue_options.method
    if groups is not None and method_name == "resample":
        raise ValueError(
            f'With groups, method must be "auto" or "asymptotic"; got {method!r}.'
        )
    options = validate_solver_options(
        workers=workers, require_convergence=True, n_lags=n_lags
    )
    uses_pairs = score_name not in ("sign", "identity")
    check_lags_applicable(uses_pairs, options, 'a score such as "rank"')
    problem = _read_problem(X, groups, score_name, center, null_shape, nan_policy)
    original = problem
    if uses_contrasts:
        problem = problem.to_contrasts()
    sample = problem.sample
    compute_sphericity_df(sample)

    is_default = isinstance(score, str) and score == "auto"
    is_large = sample.n > MAX_JACKKNIFE_ROWS
    is_batched = is_default and uses_pairs and is_large and options.n_lags == "auto"
    lag_count: int | None
    if is_batched:
        lag_count = count_batch_lags(sample.n, sample.p)
    else:  # resolve the lags now, so that reflected rows do not count as rows
        lag_count = resolve_score_lag_count(sample.values, options, score_name)
    options = options._replace(n_lags=lag_count)

    score_center = problem.center
    population = "normal" if score_name == "identity" else "elliptical"
    qualifier = f"assuming {population} data"
    if score_name == "symmsign" and method_name != "resample":
        outcome = _run_kendall_test(problem, method_name, is_batched, options)
        if method_name == "auto":
            qualifier = "as measured by the directions between rows"
    elif problem.codes is not None:
        outcome = _run_grouped_john_test(problem, problem.codes.max() + 1)
    elif is_default and problem.center is not None and method_name == "auto":
        outcome = _run_known_center_test(problem)
        qualifier = "as measured by the directions from the center"
    else:
        outcome, score_center = _run_elliptical_test(
            problem, score_name, pvalue_options, options
        )

    is_stack = sample.values.ndim > 2
    epsilon: Floats | float | None = None
    if uses_contrasts:
        score_center = original.center
        epsilons = _estimate_epsilon(problem, score_name)
        epsilon = epsilons if is_stack else float(epsilons[0])
    if score_center is not None:
        score_center = original.sample.label_vector(score_center)
    has_null_shape = null_shape is not None
    null_hypothesis = _describe_null_hypothesis(problem, has_null_shape, uses_contrasts)
    test_name = SCORE_NAMES.get(score_name, "John's").capitalize()
    return SphericityResult.from_outcomes(
        [outcome],
        is_stack,
        title=f"{test_name} test of {'shape' if has_null_shape else 'sphericity'}",
        null_hypothesis=f"{null_hypothesis}, {qualifier}",
        n_samples=sample.n,
        n_lags=lag_count,
        center=score_center,
        epsilon=epsilon,
    )
