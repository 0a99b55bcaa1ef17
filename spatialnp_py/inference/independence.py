"""Tests of independence between two blocks of variables."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._input.keywords import document_shared_keywords
from .._input.options import (
    LagCount,
    SolverOptions,
    validate_score,
    validate_solver_options,
    validate_standardize,
)
from .._input.sample import Sample
from .._input.size_checks import check_min_rows, check_same_stack_size
from .._input.tables import align_complete_rows, read_numeric_table
from .._input.validation import IDENTITY_FACTOR
from .._numerics.equations import build_score_equation
from .._numerics.linalg import (
    sum_squares,
    symmetrize_lower,
    whiten_preserving_ties,
    whiten_rows,
)
from .._numerics.pairing import SHORTCUT_ROWS, resolve_score_lag_count
from .._numerics.solve import solve_equation
from .._numerics.univariate import compute_kendall_tau_a
from .._tolerances import UNDERFLOW_GUARD
from .._types import Floats, Integers, NanPolicy, Seed, Standardize, Workers
from ..estimates.fallback import StackIndex, fit_stack_with_fallback
from ..estimates.score_fit import fit_center_and_shape
from ..linear.standardization import (
    SCORE_NAMES,
    Standardization,
    compute_standardized_scores,
    reduce_to_row_space,
    select_from_stack,
    select_standardization,
    standardize_diagonally,
)
from .pvalues.classical import check_residual_df, compute_wilks_pvalues
from .pvalues.distributions import PairingNull, compute_permuted_cross_products
from .pvalues.options import Method, PValueOptions, parse_pvalue_options
from .pvalues.permutation import compute_null_pvalues
from .pvalues.resampling import Permutations, Resampler
from .result import HypothesisOutcome, HypothesisResult

# With fewer rows, the moments of the rank statistic understate Kendall's spread.
_MIN_ROWS_FOR_KENDALL_BETA = 100
_MIN_ROWS_PER_COLUMN_FOR_KENDALL_BETA = 4


def _compute_minus_log_wilks(cross_products: Floats) -> Floats:
    """Return -log of Wilks' lambda, from the (..., p, q) products of unit scores.

    Lambda is ``prod(1 - r^2)``, where the canonical correlations r are the singular
    values of those products.
    """
    correlations = np.linalg.svd(cross_products, compute_uv=False)
    unexplained = np.maximum(1 - correlations**2, UNDERFLOW_GUARD)
    return np.asarray(-np.log(unexplained).sum(axis=-1))


def _compute_permuted_wilks(
    orders: Permutations, left: Floats, right: Floats
) -> Floats:
    return _compute_minus_log_wilks(
        compute_permuted_cross_products(orders, left, right)
    )


class _WilksNull(PairingNull):
    """The permutation distribution of -log of Wilks' lambda, for resampling only."""

    def build_resampler(self, index: int) -> Resampler:
        scheme, _, (left, right, _), cost = super().build_resampler(index)
        return Resampler(scheme, _compute_permuted_wilks, (left, right), cost)


class _KendallBlock(NamedTuple):
    """One block, prepared for the symmetrized sign test, which extends Kendall's.

    Every field has a leading stack axis. U is the spatial sign, and W is `whitening`.
    """

    rows: Floats  # (n, p): the standardized rows z, with ties preserved
    ranks: Floats  # (n, p): unit scores
    whitening: Floats  # (p, p): whitens the covariance of the ranks
    pair_variance: Floats  # the mean of |U(z_i - z_j) W|^2
    triple_variance: Floats  # the mean inner product of two such signs that share row i

    def select_sample(self, index: int, order: Integers) -> "_KendallBlock":
        """Return one sample of the stack, with its `rows` in `order`."""
        block = _KendallBlock(*(field[index] for field in self))
        return block._replace(rows=block.rows[order])


def _prepare_kendall_block(
    block: Sample, standardization: Standardization, solver_options: SolverOptions
) -> _KendallBlock:
    """Standardize one block, and estimate the variance components of its signs."""
    if standardization.method == "diagonal":
        block = standardize_diagonally(block, None)
        standardization = Standardization("outer", is_wide=True)  # no more whitening
    if block.p > block.n:
        block = reduce_to_row_space(block, None)
    n = block.n
    p = block.p
    ranks = compute_standardized_scores(
        block, "rank", standardization, None, solver_options
    )
    fixed_factor = None if standardization.method == "inner" else IDENTITY_FACTOR
    fit = fit_center_and_shape(
        block, "symmsign", None, fixed_factor, solver_options, return_score_scatter=True
    )
    whitening = whiten_rows(np.eye(p), ranks.root / n**0.5)
    sign_scatter = symmetrize_lower(fit.score_scatter)
    pair_variance = (whitening * (sign_scatter @ whitening)).sum(axis=(-2, -1))
    lag_count = resolve_score_lag_count(block.values, solver_options)
    partner_count = 2 * lag_count if lag_count else n - 1
    # A rank averages m signs, and whitened ranks have mean square p, so
    # m p (n / (n - 1))^2 = pair_variance + (m - 1) triple_variance.
    total_variance = partner_count * p * (n / (n - 1)) ** 2
    triple_variance = (total_variance - pair_variance) / (partner_count - 1)
    if p == 1:
        rows = ranks.values  # these have the same order and ties
    else:
        centered = block.values - fit.location[..., None, :]
        rows = whiten_preserving_ties(centered, fit.factor).reshape(-1, n, p)
    return _KendallBlock(
        rows, ranks.compute_unit_scores(), whitening, pair_variance, triple_variance
    )


def _compute_kendall_statistic(
    left: _KendallBlock,
    right: _KendallBlock,
    scale: float,
    solver_options: SolverOptions,
) -> Floats:
    """Return ``scale * |W_right' C W_left|^2``, for each sample of ``right.rows``.

    C is the mean over pairs of ``U(y_i - y_j) U(x_i - x_j)'``, which for two single
    columns is Kendall's tau-a. See Sirkia (2007) and "Tests" in docs/methods.md.
    """
    n, p = left.rows.shape[-2:]
    q = right.rows.shape[-1]
    joined = np.empty((*right.rows.shape[:-1], p + q))
    joined[..., :p] = left.rows
    joined[..., p:] = right.rows
    if p + q == 2 and n >= SHORTCUT_ROWS:
        taus = [compute_kendall_tau_a(*rows.T) for rows in joined.reshape(-1, n, 2)]
        cross_scatter = np.reshape(taus, (*joined.shape[:-2], 1, 1))
    else:
        equation = build_score_equation("symmsign", n)._replace(split_column=p)
        solution = solve_equation(
            Sample(joined), equation, solver_options, return_score_scatter=True
        )
        cross_scatter = solution.score_scatter[..., p:, :p]
    whitened = right.whitening.mT @ cross_scatter @ left.whitening
    return np.asarray(scale * sum_squares(whitened))


def _compute_permuted_kendall(
    orders: Permutations,
    left: _KendallBlock,
    right: _KendallBlock,
    scale: float,
    solver_options: SolverOptions,
) -> Floats:
    permuted = right._replace(rows=right.rows.take(orders, axis=0))
    return _compute_kendall_statistic(left, permuted, scale, solver_options)


class _KendallNull(PairingNull):
    """The permutation distribution of the symmetrized sign statistic.

    Its mean is exact. Its coefficient of variation and its skewness are taken from the
    rank statistic, which differs by terms of order 1/n. Those terms can be large
    unless the signs are spherical, so a beta approximation needs `is_spherical`.
    """

    def __init__(
        self,
        left: _KendallBlock,
        right: _KendallBlock,
        scale: float,
        solver_options: SolverOptions,
        is_spherical: bool,
    ) -> None:
        super().__init__(left.ranks, right.ranks)
        self.left_block = left
        self.right_block = right
        self.scale = scale
        self.serial_options = solver_options._replace(workers=1)
        self.df = left.rows.shape[-1] * right.rows.shape[-1]
        self.has_third_moment = (
            is_spherical
            and self.n >= _MIN_ROWS_FOR_KENDALL_BETA
            and not solver_options.n_lags
        )
        # Hoeffding's variance of a U-statistic gives the exact mean. The asymptotic
        # one over-rejects in small samples.
        n = self.n
        linear_variance = left.triple_variance * right.triple_variance
        pair_variance = left.pair_variance * right.pair_variance - 2 * linear_variance
        lag_inflation = 1.0  # all pairs over the pairs used
        if isinstance(solver_options.n_lags, int):
            lag_inflation = (n - 1) / (2 * solver_options.n_lags)
        scaled_mean = 4 * (n - 1) * linear_variance + 2 * lag_inflation * pair_variance
        self.chi_squared_scale = self.df * n * (n - 1) / (scale * scaled_mean)

    def compute_moments(self) -> tuple[Floats, Floats]:
        mean, variance = super().compute_moments()
        return np.full_like(mean, self.df), variance * (self.df / mean) ** 2

    def compute_third_moment_and_bound(
        self, indices: Integers
    ) -> tuple[Floats, Floats]:
        third_moment, _ = super().compute_third_moment_and_bound(indices)
        mean_ratio = self.df / super().compute_moments()[0][indices]
        # By the Cauchy-Schwarz inequality, applied to the mean over pairs.
        variances = self.left_block.pair_variance * self.right_block.pair_variance
        bound = self.chi_squared_scale * self.scale * variances
        return third_moment * mean_ratio**3, bound[indices]

    def find_exact_distribution(self, index: int) -> None:
        return None

    def build_resampler(self, index: int) -> Resampler:
        left_order, right_order = self.compute_row_orders(index)
        left = self.left_block.select_sample(index, left_order)
        right = self.right_block.select_sample(index, right_order)
        column_count = left.rows.shape[-1] + right.rows.shape[-1]
        # A heuristic for the solver's workspace and its quadratic time.
        cost = (column_count + 8) * (self.n + 128) * (1 + self.n // 200)
        operands = (left, right, self.scale, self.serial_options)
        return Resampler(self.scheme, _compute_permuted_kendall, operands, cost)


def _resolve_test_lag_count(
    blocks: tuple[Sample, Sample], score: str, solver_options: SolverOptions
) -> int | None:
    """Return the number of lags that the test uses, or None if it uses all pairs."""
    tables = [block.values for block in blocks]
    if score == "symmsign" and blocks[0].p + blocks[1].p > 2 and solver_options.n_lags:
        tables = [np.concatenate(tables, axis=-1)]  # both blocks use the same pairs
    for table in tables:
        lag_count = resolve_score_lag_count(table, solver_options, score)
        if lag_count:
            return lag_count
    return None


def _compute_rank_variance_factor(blocks: tuple[Sample, Sample]) -> float:
    """Return 1 - 1/n^2 to the power of the number of one-column blocks.

    One column's ranks have the mean square (1 - 1/n^2) / 3, but R divides by its limit
    1/3. This factor reproduces R's statistic.
    """
    univariate_count = [block.p for block in blocks].count(1)
    return (1 - 1 / blocks[0].n ** 2) ** univariate_count


def _run_wilks_test(
    left: Floats, right: Floats, options: PValueOptions, workers: Workers
) -> HypothesisOutcome:
    """Run Wilks' test on (stack, n, p) and (stack, n, q) unit identity scores."""
    n, p = left.shape[-2:]
    q = right.shape[-1]
    minus_log_lambda = _compute_minus_log_wilks(left.mT @ right)
    if options.method == "resample":
        df = None
        null = _WilksNull(left, right)
        pvalues = compute_null_pvalues(null, minus_log_lambda, df, options, workers)
    else:
        df = p * q
        pvalues = compute_wilks_pvalues(minus_log_lambda, n, p, q)
    return HypothesisOutcome(np.exp(-minus_log_lambda), df, pvalues, "Wilks' lambda")


def run_independence_test(
    blocks: tuple[Sample, Sample],
    score: str,
    standardizations: tuple[Standardization, ...],
    pvalue_options: PValueOptions,
    solver_options: SolverOptions,
) -> HypothesisOutcome:
    """Test the independence of two blocks, each with its own standardization.

    For signs and ranks the statistic is ``n |L'R|^2``, with L and R the unit scores.
    """
    check_min_rows(blocks[0], 3, "a test of independence")
    n = blocks[0].n
    p = blocks[0].p
    q = blocks[1].p
    workers = solver_options.workers
    if score == "identity":
        check_residual_df(n - 1, p + q)
    null: PairingNull
    if score == "symmsign":
        first = _prepare_kendall_block(blocks[0], standardizations[0], solver_options)
        second = _prepare_kendall_block(blocks[1], standardizations[1], solver_options)
        lag_count = _resolve_test_lag_count(blocks, score, solver_options)
        solver_options = solver_options._replace(n_lags=lag_count)
        scale = n / 4 * _compute_rank_variance_factor(blocks)
        is_spherical = n >= _MIN_ROWS_PER_COLUMN_FOR_KENDALL_BETA * max(p, q) and all(
            standardization.method == "inner" for standardization in standardizations
        )
        null = _KendallNull(first, second, scale, solver_options, is_spherical)
        statistic = _compute_kendall_statistic(first, second, scale, solver_options)
    else:
        left = _compute_block_unit_scores(
            blocks[0], score, standardizations[0], solver_options
        )
        right = _compute_block_unit_scores(
            blocks[1], score, standardizations[1], solver_options
        )
        if score == "identity":
            return _run_wilks_test(left, right, pvalue_options, workers)
        if score == "rank":
            left *= _compute_rank_variance_factor(blocks) ** 0.5
        null = PairingNull(left, right)
        statistic = n * sum_squares(left.mT @ right)
    df = None
    is_whitened = all(standardization.whitens for standardization in standardizations)
    if is_whitened and pvalue_options.method != "resample":
        df = p * q
    pvalues = compute_null_pvalues(null, statistic, df, pvalue_options, workers)
    return HypothesisOutcome(statistic, df, pvalues)


def _compute_block_unit_scores(
    block: Sample,
    score: str,
    standardization: Standardization,
    solver_options: SolverOptions,
) -> Floats:
    scored = compute_standardized_scores(
        block, score, standardization, None, solver_options
    )
    return scored.compute_unit_scores()


def _replace_inner(
    standardizations: tuple[Standardization, ...], method: str
) -> tuple[Standardization, ...]:
    """Substitute `method` for each inner standardization."""
    return tuple(
        standardization._replace(method=method)
        if standardization.method == "inner"
        else standardization
        for standardization in standardizations
    )


def _summarize_standardizations(
    blocks: tuple[Sample, Sample], standardizations: tuple[Standardization, ...]
) -> Standardization:
    """Merge the blocks' standardizations for display, as in "inner and diagonal"."""
    # A single column has nothing to standardize, so only the other block's is shown.
    if blocks[0].p == 1 and blocks[1].p > 1:
        return standardizations[1]
    if blocks[1].p == 1 and blocks[0].p > 1:
        return standardizations[0]
    first, second = standardizations
    method = first.method
    if second.method != first.method:
        method = f"{first.method} and {second.method}"
    return Standardization(method, first.is_wide or second.is_wide)


@document_shared_keywords
def independence_test(
    X: ArrayLike,
    Y: ArrayLike,
    *,
    score: Literal["sign", "symmsign", "rank", "identity"] = "sign",
    standardize: Standardize = "auto",
    method: Method = "auto",
    rng: Seed = None,
    n_lags: LagCount = "auto",
    nan_policy: NanPolicy = "raise",
    workers: Workers = None,
) -> HypothesisResult:
    """Test whether two blocks of variables are independent.

    Parameters
    ----------
    %(samples)s
    Y : array-like of shape (n_samples, n_other_features)
        Other variables, measured on the same rows.
    score : {"sign", "symmsign", "rank", "identity"}, default="sign"
        These extend Blomqvist's, Kendall's and Spearman's tests. "identity"
        gives Wilks' test.
    %(standardize)s
    %(method)s
    %(n_lags)s
    %(common)s

    Returns
    -------
    HypothesisResult

    Notes
    -----
    In R: ``sr.indep.test``, and MNM's ``mv.ind.test``. The "symmsign" statistic
    is R's, but its p-value uses the exact null variance.

    Each block chooses its own standardisation.

    Examples
    --------
    >>> X, noise = np.random.default_rng(0).standard_t(2, size=(2, 80, 2))
    >>> independence_test(X, X + noise, score="rank").pvalue < 0.001
    True
    """
    score_name = validate_score(score, ("sign", "symmsign", "rank", "identity"))
    requested_method = validate_standardize(standardize)
    pvalue_options = parse_pvalue_options(method, rng)
    solver_options = validate_solver_options(
        workers=workers, require_convergence=True, n_lags=n_lags
    )
    x_table = read_numeric_table(X, "X", allow_stack=True)
    y_table = read_numeric_table(Y, "Y", allow_stack=True)
    check_same_stack_size(x_table, y_table)
    first, second = align_complete_rows((x_table, y_table), nan_policy)
    blocks = (first, second)
    n = first.n
    stack_shape = first.values.shape[:-2]
    # Not n - 1: whitening that many columns makes all rows equidistant.
    residual_df = n - 2
    is_asymptotic = pvalue_options.method == "asymptotic"
    standardizations = tuple(
        select_standardization(requested_method, block.p, n, residual_df, is_asymptotic)
        for block in blocks
    )

    def run_part(index: StackIndex, inner_method: str) -> HypothesisOutcome:
        parts = (select_from_stack(first, index), select_from_stack(second, index))
        attempted = _replace_inner(standardizations, inner_method)
        return run_independence_test(
            parts, score_name, attempted, pvalue_options, solver_options
        )

    outcomes, inner_method = fit_stack_with_fallback(
        run_part, stack_shape, "inner", "X or Y"
    )
    if score_name == "identity":
        title = "Wilks' test of independence"
        used_method = None
    else:
        used = _summarize_standardizations(
            blocks, _replace_inner(standardizations, inner_method)
        )
        title = f"{SCORE_NAMES[score_name].capitalize()} test of independence, {used}"
        used_method = used.method
    return HypothesisResult.from_outcomes(
        outcomes,
        bool(stack_shape),
        title=title,
        null_hypothesis="X and Y are independent",
        n_samples=n,
        standardize=used_method,
        n_lags=_resolve_test_lag_count(blocks, score_name, solver_options),
    )
