"""Hotelling's test, and tests from the ranks of each column or of distances."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ..._formula.model_matrix import evaluate_formula
from ..._input.containers import get_column_names, is_frame, read_table
from ..._input.group_labels import read_labels
from ..._input.keywords import suggest_keywords
from ..._input.options import SolverOptions, validate_integer
from ..._input.sample import Sample
from ..._input.size_checks import check_min_rows
from ..._input.tables import align_complete_rows, read_numeric_table
from ..._input.validation import validate_vector
from ..._numerics.linalg import (
    center_columns,
    compute_gram_factor,
    sum_squares,
    whiten_rows,
)
from ..._tolerances import MIN_WILKS_FACTOR
from ..._types import Floats, Integers, Seed
from ...estimates.score_fit import fit_center_and_shape
from ...inference.normality import NormalSamplingScheme
from ...inference.pvalues.resampling import BlockPermutations, Resampler, SignFlips
from ..arguments import (
    NaAction,
    RIndex,
    match_arg,
    read_multivariate_sample,
    read_r_sample,
    resolve_r_indices,
    validate_na_action,
)
from ..ics.coordinates import S4Coordinates, ics
from ..printing import format_c
from ..results import HTest, HTestLabels, build_chi_squared_htest, build_resampled_htest
from .estimates import (
    compute_rank_weighted_signs,
    compute_scaled_ranks,
    compute_signed_dense_ranks,
    compute_signed_scores,
    estimate_normal_score_center,
    hl_loc,
)

_SCORES = ("sign", "rank", "normal")
_METHODS = ("approximation", "simulation", "permutation")

# R's printed names for the sign, rank and normal scores, by context.
_SCORE_TITLES = {
    "One Sample": ("Sign", "Signed Rank", "Normal Scores"),
    "Two Sample": ("Median", "Rank Sum", "Normal Scores"),
    "C Sample": ("Median", "Rank Sum", "Normal Score"),
    "components": ("SIGN", "SIGNED RANK", "NORMAL SCORE"),
    "angles": ("SIGN", "RANK", "VAN DER WAERDEN"),
    "independence": ("Signs", "Ranks", "Normal Scores"),
    "statistic": ("Q.S", "Q.W", "Q.N"),
}


def _get_score_title(context: str, scores: str) -> str:
    return _SCORE_TITLES[context][_SCORES.index(scores)]


def _read_pooled_groups(
    X: object, Y: ArrayLike | None, data: object, na_action: NaAction
) -> tuple[Sample, Integers, str]:
    """Return the pooled rows, their group codes and R's ``data.name``.

    `X` is a sample, optionally with a second sample `Y`, or a formula over `data`.
    """
    if isinstance(X, str):
        if Y is not None or data is None:
            raise ValueError(
                'A formula takes its variables from data=, as in ("Z ~ g", '
                'data={"Z": Z, "g": g}), and no Y.'
            )
        table = evaluate_formula(X, data, validate_na_action(na_action))
        if len(table.formula.get_term_columns()) != 1:
            raise ValueError(f"{X!r} must have one factor, with two levels or more.")
        # With the dummy columns reversed, the unique rows sort in level order.
        _, codes = np.unique(table.x.values[:, ::-1], axis=0, return_inverse=True)
        return table.y, codes.ravel(), " by ".join(map(str.strip, X.split("~")))
    first = read_r_sample(X, na_action)
    if Y is None:
        return first, np.zeros(first.n, dtype=int), "X"
    second = read_r_sample(Y, na_action, "Y")
    if first.p != second.p:
        raise ValueError(
            f"X has {first.p} columns but Y has {second.p}. They must match."
        )
    pooled = first._replace(
        values=np.vstack([first.values, second.values]), name="X and Y", index=None
    )
    return pooled, np.repeat([0, 1], [first.n, second.n]), "X and Y"


def _shift_to_null(
    sample: Sample, mu: ArrayLike | None, codes: Integers | None = None
) -> tuple[Floats, HTestLabels]:
    """Subtract `mu` from the first group. Return the rows and the null's labels."""
    if codes is None:
        codes = np.zeros(sample.n, dtype=int)
    has_several_groups = codes.max() > 1
    if mu is None:
        null_value = np.zeros(sample.p)
    else:
        null_value = validate_vector(mu, sample, "mu", allow_scalar=has_several_groups)
    if has_several_groups:
        if null_value.any():
            raise ValueError(
                "With more than two groups, mu must be None or zero; "
                f"got {null_value.tolist()}."
            )
        return sample.values, {"alternative": None}
    null_name = "location difference" if codes.any() else "location"
    rows = sample.values - np.outer(codes == 0, null_value)
    return rows, {"null_value": format_c(null_value), "null_name": null_name}


def _compute_group_means(rows: Floats, codes: Integers) -> Floats:
    return np.array([rows[codes == k].mean(axis=0) for k in range(codes.max() + 1)])


def _whiten_by_gram(rows: Floats, reference: Floats, sample: Sample) -> Floats:
    """Return `rows` in the coordinates where ``reference' reference`` is I."""
    return whiten_rows(rows, compute_gram_factor(reference, sample))


def _label_as_scores(sample: Sample) -> Sample:
    """Check the row count, and rename `sample` so that errors refer to its scores."""
    check_min_rows(sample, sample.p + 1, f"a test of {sample.p} column(s)")
    return sample._replace(name=f"the scores of {sample.name}")


def _compute_sign_flip_statistics(signs: Floats, scores: Floats) -> Floats:
    """Return ``|sum_i s_i x_i|^2 / n`` for `scores` (n, p) under each sign vector.

    `signs` has shape (resamples, n) to flip rows or (resamples, n p) to flip entries.
    """
    n = len(scores)
    signs = signs.reshape(len(signs), n, -1)
    return np.asarray(((signs * scores).sum(axis=1) ** 2).sum(axis=1) / n)


def _compute_permuted_cross_statistics(
    permutations: Integers, first: Floats, second: Floats
) -> Floats:
    """Return ``|first' second|^2 / n`` for each permutation of the rows of `second`."""
    return np.asarray(sum_squares(first.T @ second[permutations]) / len(first))


def _compute_simulated_cross_statistics(
    normal_samples: Floats, magnitudes: Floats, first_width: int
) -> Floats:
    """Return ``|first' second|^2 / n`` for scores with random order and signs.

    Each column of `magnitudes` (n, p) is permuted and signed by the matching column
    of `normal_samples` (resamples, n, p). The blocks split at `first_width`.
    """
    permutations = np.abs(normal_samples).argsort(axis=1)
    scores = np.take_along_axis(magnitudes[None], permutations, axis=1)
    scores *= np.sign(normal_samples)
    cross_products = scores[..., :first_width].mT @ scores[..., first_width:]
    return np.asarray(sum_squares(cross_products) / len(magnitudes))


@suggest_keywords
def HotellingsT2(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    mu: ArrayLike | None = None,
    test: str = "f",
    na_action: NaAction = "fail",
    *,
    data: object = None,
) -> HTest:
    """Hotelling's test of one mean, or of two: `X` and `Y`, or a formula "Z ~ g".

    `test` is "f" or "chi", and the statistic is scaled to that distribution.
    """
    test = match_arg(test, ("f", "chi"), "test")
    sample, codes, data_name = _read_pooled_groups(X, Y, data, na_action)
    p = sample.p
    group_sizes = np.bincount(codes)
    group_count = len(group_sizes)
    if group_count > 2:
        raise ValueError(
            f"{X!r} has {group_count} groups, but this test takes two. For more, use "
            'spatialnp_py.location_test(X, groups=g, score="identity").'
        )
    check_min_rows(sample, p + group_count, f"Hotelling's test of {p} column(s)")
    rows, labels = _shift_to_null(sample, mu, codes)
    labels["method"] = f"Hotelling's {'two' if codes.any() else 'one'} sample T2-test"
    labels["statistic_name"] = "T.2"
    labels["data_name"] = data_name

    residuals = np.vstack(
        [center_columns(rows[codes == k]) for k in range(group_count)]
    )
    means = _compute_group_means(rows, codes)
    difference = means[:1] - means[1:].sum(axis=0)  # the mean itself for one sample
    whitened = _whiten_by_gram(difference, residuals, sample)
    t2_per_df = float(sum_squares(whitened) / (1 / group_sizes).sum())
    residual_df = sample.n - group_count
    if test == "chi":
        return build_chi_squared_htest(residual_df * t2_per_df, p, labels)
    denominator_df = residual_df - p + 1
    statistic = t2_per_df * denominator_df / p
    labels["parameter_name"] = ("df1", "df2")
    return HTest(
        statistic=statistic,
        parameter=(p, denominator_df),
        p_value=float(special.fdtrc(p, denominator_df, statistic)),
        **labels,
    )


def _select_components(X: object, index: RIndex) -> object:
    """Return the scores `index` of a result of `ics`, or any other `X` unchanged."""
    if isinstance(X, S4Coordinates):
        return X.Scores.iloc[:, resolve_r_indices(index, len(X.gKurt), "index")]
    if index is not None:
        raise ValueError("index selects components of ics(X); omit it for other X.")
    return X


def _compute_marginal_scores(rows: Floats, scores: str) -> Floats:
    """Return the scores of each column of `rows` (n, p), uncentred.

    "rank" gives the scaled ranks, "normal" their normal quantiles, and "sign" the
    indicator of exceeding the median, or of equalling it if it is the maximum.
    """
    if scores == "rank":
        return compute_scaled_ranks(rows)
    if scores == "normal":
        return np.asarray(special.ndtri(compute_scaled_ranks(rows)))
    median = np.median(rows, axis=0)
    is_above = rows > median
    return np.where(is_above.any(axis=0), is_above, rows == median).astype(float)


@suggest_keywords
def rank_ctest(
    X: ArrayLike | S4Coordinates,
    Y: ArrayLike | None = None,
    mu: ArrayLike | None = None,
    scores: str = "rank",
    na_action: NaAction = "fail",
    *,
    g: ArrayLike | None = None,
    index: RIndex = None,
    data: object = None,
) -> HTest:
    """Test location with each column's "sign", "rank" or "normal" scores.

    Takes one sample, `X` and `Y`, a formula "Z ~ g", or a result of `ics` with the
    components `index` and, as `g` or the second argument, its groups.
    """
    scores = match_arg(scores, _SCORES, "scores")
    if isinstance(X, S4Coordinates) and g is None:
        g = Y
        Y = None
    table = _select_components(X, index)
    if g is None:
        sample, codes, data_name = _read_pooled_groups(table, Y, data, na_action)
    else:
        parts = (read_numeric_table(table, "X"), read_labels(g, "g"))
        sample, groups = align_complete_rows(parts, validate_na_action(na_action))
        codes = groups.codes
        data_name = "X and g"
        if Y is not None or not codes.any():
            raise ValueError("g needs two levels or more, and cannot be given with Y.")
    rows, labels = _shift_to_null(sample, mu, codes)
    if codes.any():
        score_matrix = center_columns(_compute_marginal_scores(rows, scores))
    else:
        score_matrix = compute_signed_scores(rows, scores)

    # The statistic is sum_k n_k m_k' B^-1 m_k, for the groups' mean scores m_k and
    # the mean cross-product B of all scores.
    group_sizes = np.bincount(codes)
    means = _compute_group_means(score_matrix, codes)
    means = _whiten_by_gram(means, score_matrix, _label_as_scores(sample))
    statistic = sample.n * group_sizes @ np.vecdot(means, means)
    df = sample.p * max(len(group_sizes) - 1, 1)
    design_title = {1: "One Sample", 2: "Two Sample"}.get(len(group_sizes), "C Sample")
    score_title = _get_score_title(design_title, scores)
    labels["method"] = f"Marginal {design_title} {score_title} Test"
    labels["statistic_name"] = "T"
    labels["data_name"] = data_name
    return build_chi_squared_htest(statistic, df, labels)


def _run_symmetry_test(
    score_matrix: Floats,
    scores: str,
    method: str,
    resample_count: int,
    rng: Seed,
    labels: HTestLabels,
) -> HTest:
    """Test that scores (n, p) of identity covariance have mean 0, by ``|sum|^2 / n``.

    "permutation" flips the signs of rows, and "simulation" those of single entries.
    """
    n, p = score_matrix.shape
    statistic = (score_matrix.sum(axis=0) ** 2).sum() / n
    labels["statistic_name"] = _get_score_title("statistic", scores)
    labels["data_name"] = "X"
    if method == "approximation":
        labels["parameter_name"] = "df"
        return build_chi_squared_htest(statistic, p, labels)
    flips = SignFlips(n * p if method == "simulation" else n)
    resampler = Resampler(flips, _compute_sign_flip_statistics, (score_matrix,), n * p)
    return build_resampled_htest(statistic, resampler, resample_count, rng, labels)


@suggest_keywords
def rank_ictest(
    X: ArrayLike | S4Coordinates,
    mu: ArrayLike | None = None,
    scores: str = "rank",
    method: str = "approximation",
    n_simu: int = 1000,
    na_action: NaAction = "fail",
    *,
    index: RIndex = None,
    rng: Seed = None,
) -> HTest:
    """Test the location of independent, symmetric columns, or of a result of `ics`.

    `method` is "approximation", "simulation" or "permutation". The keyword
    `index` chooses components.
    """
    scores = match_arg(scores, _SCORES, "scores")
    sample = read_r_sample(_select_components(X, index), na_action)
    rows, labels = _shift_to_null(sample, mu)
    labels["method"] = (
        f"MARGINAL {_get_score_title('components', scores)} TEST "
        "(assuming the independent component model)"
    )
    return _run_symmetry_test(
        compute_signed_scores(rows, scores),
        scores,
        match_arg(method, _METHODS, "method"),
        validate_integer("n_simu", n_simu, 1),
        rng,
        labels,
    )


@suggest_keywords
def HP_loc_test(
    X: ArrayLike,
    mu: ArrayLike | None = None,
    score: str = "rank",
    angles: str = "tyler",
    method: str = "approximation",
    n_perm: int = 1000,
    na_action: NaAction = "fail",
    *,
    rng: Seed = None,
) -> HTest:
    """Hallin and Paindaveine's test of the centre of an elliptical distribution.

    `method` is "approximation" or "permutation". As in R, `angles` must be "tyler".
    """
    score = match_arg(score, _SCORES)
    sample = read_multivariate_sample(X, na_action)
    match_arg(angles, ("tyler",), "angles")
    rows, labels = _shift_to_null(sample, mu)
    labels["method"] = f"TYLER ANGLES {_get_score_title('angles', score)} TEST"
    labels["parameter_name"] = "permutations"
    origin = np.zeros(sample.p)
    solver_options = SolverOptions(require_convergence=True)
    tyler_fit = fit_center_and_shape(
        sample.replace_values(rows), "sign", origin, None, solver_options
    )
    return _run_symmetry_test(
        compute_rank_weighted_signs(rows, tyler_fit.factor, score),
        score,
        match_arg(method, ("approximation", "permutation"), "method"),
        validate_integer("n_perm", n_perm, 1),
        rng,
        labels,
    )


def _read_two_blocks(
    X: ArrayLike, index1: RIndex, index2: RIndex, na_action: NaAction
) -> tuple[Sample, int]:
    """Return the columns of both blocks as one sample, and the first block's width."""
    table: Any = read_table(X, "X")
    names = get_column_names(table) or []
    if not names:
        table = read_numeric_table(table, "X").values
    p = len(names) or table.shape[1]
    first = resolve_r_indices(index1, p, "index1", names)
    if index2 is None:
        second = np.setdiff1d(range(p), first)
    else:
        second = resolve_r_indices(index2, p, "index2", names)
    column_indices = [*first.tolist(), *second.tolist()]
    if len(set(column_indices)) < len(column_indices) or not len(second):
        raise ValueError(
            "index1 and index2 must choose different columns, at least one each."
        )
    # Select before converting, because the other columns need not be numeric.
    if isinstance(table, dict):
        table = {names[k]: table[names[k]] for k in column_indices}
    elif is_frame(table):
        table = table.iloc[:, column_indices]
    else:
        table = table[:, column_indices]
    return read_r_sample(table, na_action), len(first)


def _describe_independence_test(
    scores: str, statistic_name: str, suffix: str = ""
) -> HTestLabels:
    score_title = _get_score_title("independence", scores)
    return {
        "method": f"Test of Independence Based on Marginal {score_title}{suffix}",
        "statistic_name": statistic_name,
        "data_name": "X[,index1] and X[,index2]",
        "alternative": None,
    }


@suggest_keywords
def ind_ctest(
    X: ArrayLike,
    index1: RIndex,
    index2: RIndex = None,
    scores: str = "rank",
    na_action: NaAction = "fail",
) -> HTest:
    """Puri and Sen's test that columns `index1` are independent of `index2`.

    By default those are all the others.
    """
    scores = match_arg(scores, _SCORES, "scores")
    sample, first_width = _read_two_blocks(X, index1, index2, na_action)
    if scores == "sign":
        signs = np.sign(sample.values - np.median(sample.values, axis=0))
        score_matrix = center_columns(signs)
    elif scores == "rank":
        score_matrix = _compute_marginal_scores(sample.values, scores) - 0.5
    else:
        score_matrix = _compute_marginal_scores(sample.values, scores)
    sample = _label_as_scores(sample)

    def orthonormalize_block(columns: slice) -> Floats:
        block = score_matrix[:, columns]
        return _whiten_by_gram(block, block, sample.select_columns(columns))

    first = orthonormalize_block(slice(first_width))
    second = orthonormalize_block(slice(first_width, None))
    # -n log(Wilks' lambda), from the canonical correlations of the scores.
    correlations = np.linalg.svd(first.T @ second, compute_uv=False)
    wilks_factors = (1 - correlations**2).clip(MIN_WILKS_FACTOR)
    statistic = -sample.n * np.log(wilks_factors).sum()
    df = first_width * (sample.p - first_width)
    labels = _describe_independence_test(scores, "W")
    return build_chi_squared_htest(statistic, df, labels)


def _estimate_marginal_center(column: Floats, scores: str) -> float:
    """Return the centre at which the signed `scores` of `column` sum to zero."""
    if scores == "sign":
        return float(np.median(column))
    if scores == "rank":
        return hl_loc(column)
    return estimate_normal_score_center(column)


def _compute_component_scores(
    rows: Floats, scores: str, ics_options: dict[str, Any]
) -> Floats:
    """Return signed scores (n, p) of the invariant coordinates about their centres."""
    if rows.shape[1] > 1:
        rows = ics(rows, **ics_options).Scores.to_numpy()
    dense_ranks = [
        compute_signed_dense_ranks(column - _estimate_marginal_center(column, scores))
        for column in rows.T
    ]
    return compute_signed_scores(np.column_stack(dense_ranks), scores)


def ind_ictest(
    X: ArrayLike,
    index1: RIndex,
    index2: RIndex = None,
    scores: str = "rank",
    method: str = "approximation",
    n_simu: int = 1000,
    *,
    na_action: NaAction = "fail",
    rng: Seed = None,
    **options: Any,
) -> HTest:
    """Test the independence of two blocks that mix symmetric independent components.

    `method` is "approximation", "simulation" or "permutation". Further keywords
    are passed to `ics`, which finds the components.
    """
    scores = match_arg(scores, _SCORES, "scores")
    method = match_arg(method, _METHODS, "method")
    sample, first_width = _read_two_blocks(X, index1, index2, na_action)
    n, p = sample.values.shape
    first = _compute_component_scores(sample.values[:, :first_width], scores, options)
    second = _compute_component_scores(sample.values[:, first_width:], scores, options)
    statistic = float(sum_squares(first.T @ second) / n)
    labels = _describe_independence_test(scores, "Q", " in an IC model")
    if method == "approximation":
        df = first_width * (p - first_width)
        return build_chi_squared_htest(statistic, df, labels)

    if method == "permutation":
        resampler = Resampler(
            BlockPermutations((n,), symmetric=False),
            _compute_permuted_cross_statistics,
            (first, second),
            n * p,
        )
    else:
        magnitudes = np.abs(np.hstack([first, second]))
        resampler = Resampler(
            NormalSamplingScheme(n, p),
            _compute_simulated_cross_statistics,
            (magnitudes, first_width),
            n * p,
        )
    resample_count = validate_integer("n_simu", n_simu, 1)
    return build_resampled_htest(statistic, resampler, resample_count, rng, labels)
