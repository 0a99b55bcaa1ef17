"""The studentized permutation test of groups (Janssen 1997; Chung and Romano 2016).

The scores use no labels, so they are computed once and only the labels are permuted.
For each labeling, the statistic |T'S|^2 is divided by its estimated mean tr V, and
normalized by its effective degrees of freedom. This *pivot* has nearly the same
distribution whether or not the groups' scatters differ. So the test is exact for
exchangeable units, and asymptotically valid otherwise.

Every sum that the pivot needs is a product of group indicators with one of three
matrices, so a batch of labelings costs one matrix product. A *pattern* is such a set of
matrices, in a canonical order of the units. Untied columns of ranks all share one.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._input.options import SolverOptions
from ..._numerics.grouping import average_by_code
from ..._numerics.linalg import get_diagonal, whiten_rows
from ..._numerics.parallel import ProgressBar
from ..._numerics.rows import (
    compute_row_norms,
    find_unique_rows,
    iterate_chunks,
)
from ..._numerics.univariate import compute_univariate_ranks
from ..._tolerances import MIN_PIVOT_RATIO, PIVOT_TIE_ATOL, ZERO_STATISTIC_ATOL
from ..._types import Booleans, Floats, Integers
from ...linear.hypothesis import Hypothesis
from ...linear.score_influence import (
    allow_for_whitening,
    compute_influence_matrix,
    compute_positions,
)
from ...linear.shape_influence import compute_shape_kernel
from ...linear.standardization import ScoredSample
from .distributions import BlockPermutationNull
from .options import PValueOptions
from .resampling import (
    GroupPermutations,
    Resamples,
    Scheme,
    compute_stacked_invariant_orders,
    count_resamples,
    describe_resamples,
    iterate_enumeration,
)
from .satterthwaite import GramSums, convert_to_odds, estimate_concentration
from .selection import needs_whitening_correction, select_stopping_count
from .values import PValues

Singles: TypeAlias = NDArray[np.float32]

_MAX_BATCH_SIZE = 1600
_MAX_INDICATOR_ELEMENTS = 2**19
_MAX_PRODUCT_ELEMENTS = 2**18
_MAX_PATTERN_ELEMENTS = 2**18


class _Layout(NamedTuple):
    """The labelings of units that are in canonical order."""

    scheme: Scheme
    labels: tuple[int, ...]  # one labeling, whose order the scheme's draws follow
    contrasts: Singles  # (k, q), for these labels


class _Patterns(NamedTuple):
    """The label-free matrices of several samples, in canonical order."""

    # (count, 3, N, N): K = SS' - Psi'Psi, its squares off the diagonal, and Psi'.
    matrices: Singles
    squared_norms: Singles  # (count, N): of the scores
    column_sums: Singles  # (count, 3, 1, N)
    p: int
    is_whitened: bool  # and p > 1

    def take(self, indices: Integers | slice) -> "_Patterns":
        return self._replace(
            matrices=self.matrices[indices],
            squared_norms=self.squared_norms[indices],
            column_sums=self.column_sums[indices],
        )


class _Pivots(NamedTuple):
    """Arrays of shape (count, labeling_count)."""

    values: Singles
    means: Singles  # the odds of tr V
    reciprocal_ranks: Singles  # for `convert_to_odds`; zero without whitening
    concentrations: Singles  # the reciprocal of the effective degrees of freedom


def _build_patterns(
    scored: ScoredSample,
    hypothesis: Hypothesis,
    orders: Integers,
    solver_options: SolverOptions,
) -> _Patterns:
    """Build each sample's matrices, with its units in its row of `orders`."""
    scores = whiten_rows(scored.values, scored.root)
    influence = compute_influence_matrix(scored, hypothesis.blocks, solver_options)
    samples = np.arange(len(scores))[:, None]
    scores = scores[samples, orders]
    influence = influence[samples[..., None], orders[..., None], orders[:, None]]
    corrected = influence
    if needs_whitening_correction(hypothesis, scored):
        corrected = allow_for_whitening(influence)
    psi = corrected.astype(np.float32)
    if scored.has_inner_shape:
        psi += compute_shape_kernel(scores, influence, dtype=np.float32) @ psi
    gram = scores @ scores.mT
    matrices = np.empty((len(scores), 3, *gram.shape[1:]), np.float32)
    matrices[:, 0] = gram - psi.mT @ psi
    matrices[:, 1] = matrices[:, 0] ** 2
    np.einsum("sii->si", matrices[:, 1])[:] = 0
    matrices[:, 2] = psi.mT
    squared_norms = get_diagonal(gram).astype(np.float32)
    column_sums = matrices.sum(axis=2, keepdims=True)
    p = scored.p
    return _Patterns(matrices, squared_norms, column_sums, p, scored.whitened and p > 1)


def _apply_contrasts(contrasts: Singles, by_group: Singles) -> Singles:
    """Map (..., k, B, N) arrays to (..., q, B, N)."""
    *leading, group_count, labeling_count, unit_count = by_group.shape
    mixed = contrasts.T @ by_group.reshape(*leading, group_count, -1)
    return mixed.reshape(*leading, -1, labeling_count, unit_count)


def _sum_rows_by_group(patterns: _Patterns, indicators: Singles) -> Singles:
    """Return the products of `indicators` with the matrices: (count, 3, k, B, N).

    The last group's sums are the remainders of the column sums.
    """
    _, group_count, labeling_count, unit_count = indicators.shape
    count = len(patterns.matrices)
    products = np.empty((count, 3, group_count, labeling_count, unit_count), np.float32)
    np.matmul(
        indicators[:, :-1].reshape(len(indicators), 1, -1, unit_count),
        patterns.matrices,
        out=products.reshape(count, 3, -1, unit_count)[:, :, :-labeling_count],
    )
    remainders = products[:, :, -1]
    np.subtract(patterns.column_sums, products[:, :, 0], out=remainders)
    for group in range(1, group_count - 1):
        remainders -= products[:, :, group]
    return products


def _compute_omega_concentrations(loadings: Singles, means: Singles) -> Singles:
    """Return ``|c'c|^2 / |c|^4`` for (count, q, B, N) loadings c with |c|^2 `means`."""
    contrast_count = loadings.shape[1]
    if contrast_count == 1:
        return np.ones_like(means)
    by_labeling = loadings.swapaxes(1, 2)
    omega = by_labeling @ by_labeling.mT / means[..., None, None]
    squares: Singles = np.einsum("sbij,sbij->sb", omega, omega)
    return np.asarray(np.maximum(squares, 1 / contrast_count))


def _compute_pivots(
    patterns: _Patterns, indicators: Singles, contrasts: Singles
) -> _Pivots:
    """Evaluate the labelings in `indicators`, of shape (1 or count, k, B, N).

    With the loadings c = Psi T, the statistic Q = |T'S|^2 has the mean |c|^2, and Q
    exceeds it by tr T'KT. The pivot is Wilson and Hilferty's normalization of Q / |c|^2
    as chi-squared over its degrees of freedom, which are those of `satterthwaite`.
    For whitened scores, both Q and its mean are first converted to odds.
    """
    products = _sum_rows_by_group(patterns, indicators)
    projected = _apply_contrasts(contrasts @ contrasts.T, indicators)
    excess = np.einsum("skbn,skbn->sb", products[:, 0], projected)
    loadings = _apply_contrasts(contrasts, products[:, 2])
    unit_variances = np.einsum("sqbn,sqbn->sbn", loadings, loadings)
    variances = np.einsum("sbn,skbn->skb", unit_variances, indicators)
    means = variances.sum(axis=1) + np.float32(ZERO_STATISTIC_ATOL)

    omega_concentrations = _compute_omega_concentrations(loadings, means)
    concentrations = omega_concentrations
    if patterns.p > 1:
        flattened = indicators.reshape(len(indicators), -1, indicators.shape[-1])
        traces = flattened @ patterns.squared_norms[..., None]
        sums = GramSums(
            sizes=indicators[0, :, :1].sum(axis=-1),
            traces=traces.reshape(variances.shape),
            within=np.einsum("smkbn,skbn->mskb", products[:, :2], indicators),
            overall=patterns.column_sums[:, :2].sum(axis=-1).swapaxes(0, 1),
        )
        concentrations = concentrations * estimate_concentration(
            sums,
            variances / means[:, None],
            concentrations,
            patterns.p,
            patterns.is_whitened,
        )

    reciprocal_ranks = np.zeros_like(means)
    if patterns.is_whitened:
        reciprocal_ranks = np.maximum(omega_concentrations, 1 / patterns.p)
    statistics = convert_to_odds(means + excess, reciprocal_ranks)
    means = convert_to_odds(means, reciprocal_ranks)
    ratios = np.maximum(statistics / means, MIN_PIVOT_RATIO)
    cube_root_variance = concentrations * (2 / 9)
    values = (np.cbrt(ratios) - 1 + cube_root_variance) / np.sqrt(cube_root_variance)
    return _Pivots(values, means, reciprocal_ranks, concentrations)


def _build_indicators(labelings: Integers, group_count: int) -> Singles:
    """Convert (..., B, N) labels to (..., k, B, N) indicators."""
    codes = np.arange(group_count)[:, None, None]
    is_member: Booleans = labelings[..., None, :, :] == codes
    return is_member.astype(np.float32)


def _assign_labels(labels: tuple[int, ...], draws: NDArray[np.generic]) -> Singles:
    """Return the indicators, (1, k, B, N), that give unit ``draws[b, j]`` label j."""
    labelings = np.full((len(draws), len(labels)), labels[-1])
    drawn_labels = labels[: draws.shape[1]]
    np.put_along_axis(labelings, draws.astype(np.intp), drawn_labels, axis=1)
    return _build_indicators(labelings[None], max(labels) + 1)


@lru_cache(maxsize=16)
def _draw_indicators(
    scheme: Scheme, labels: tuple[int, ...], seed: int, start: int, size: int
) -> Singles:
    """Return a batch of random labelings. Repeated tests of one design share it."""
    rng = np.random.default_rng([seed, start])
    return _assign_labels(labels, scheme.draw(rng, size))


def _iterate_indicators(
    layout: _Layout, resample_count: int, is_exact: bool, seed: int, first_size: int
) -> Iterator[Singles]:
    """Yield `resample_count` labelings, in batches that grow if they are random."""
    elements_per_labeling = len(layout.contrasts) * len(layout.labels)
    max_size = max(_MAX_INDICATOR_ELEMENTS // elements_per_labeling, 1)
    max_size = min(max_size, _MAX_BATCH_SIZE)
    if is_exact:
        for draws in iterate_enumeration(layout.scheme, resample_count, max_size):
            yield _assign_labels(layout.labels, np.asarray(draws))
        return
    start = 0
    while start < resample_count:
        size = min(max(start, first_size), max_size, resample_count - start)
        yield _draw_indicators(layout.scheme, layout.labels, seed, start, size)
        start += size


def _evaluate_in_chunks(
    patterns: _Patterns, indicators: Singles, contrasts: Singles
) -> Singles:
    """Return the pivots of shared labelings, for a cache-sized chunk at a time."""
    chunks = iterate_chunks(
        len(patterns.matrices), indicators.size, _MAX_PRODUCT_ELEMENTS
    )
    return np.concatenate(
        [
            _compute_pivots(patterns.take(chunk), indicators, contrasts).values
            for chunk in chunks
        ]
    )


def _compute_observed_pivots(
    patterns: _Patterns, labelings: Integers, contrasts: Singles
) -> _Pivots:
    """Evaluate the (count, m, N) `labelings` of each pattern's m samples."""
    group_count = len(contrasts)
    chunks = iterate_chunks(
        labelings.shape[1], labelings[:, 0].size * group_count, _MAX_PRODUCT_ELEMENTS
    )
    parts = [
        _compute_pivots(
            patterns, _build_indicators(labelings[:, chunk], group_count), contrasts
        )
        for chunk in chunks
    ]
    return _Pivots(*np.concatenate(parts, axis=-1))


def _count_exceedances(
    patterns: _Patterns,
    observed: Singles,
    batches: Iterator[Singles],
    contrasts: Singles,
    stopping_count: float,
) -> tuple[Integers, Integers]:
    """Return how many labelings reach each `observed` pivot, and how many were drawn.

    Both have the shape (count, m) of `observed`. A sample draws no more labelings once
    `stopping_count` of them have reached its pivot (Besag and Clifford 1991).
    """
    thresholds = observed.ravel() - np.float32(PIVOT_TIE_ATOL)
    exceedances = np.zeros(observed.size, np.intp)
    draw_counts = np.zeros(observed.size, np.intp)
    active = np.arange(observed.size)
    for indicators in batches:
        used, positions = np.unique(active // observed.shape[1], return_inverse=True)
        pivots = _evaluate_in_chunks(patterns.take(used), indicators, contrasts)
        exceeds = pivots[positions] >= thresholds[active, None]
        running_counts = exceedances[active, None] + exceeds.cumsum(
            axis=1, dtype=np.int32
        )
        is_stopped = running_counts[:, -1] >= stopping_count
        draws_before_stop = np.count_nonzero(running_counts < stopping_count, axis=1)
        draw_counts[active] += draws_before_stop + is_stopped
        exceedances[active] = np.minimum(running_counts[:, -1], stopping_count)
        active = active[~is_stopped]
        if not len(active):
            break
    return exceedances.reshape(observed.shape), draw_counts.reshape(observed.shape)


def _order_one_column(scored: ScoredSample) -> tuple[Integers, Integers]:
    """Return each sample's canonical order, and the index of its pattern.

    The pattern of one column depends only on its sorted midranks, up to a reflection.
    """
    ranks = compute_univariate_ranks(scored.rows[..., 0])
    asymmetry = np.sort(ranks) - np.sort(-ranks)
    first_difference = (asymmetry != 0).argmax(axis=1)[:, None]
    is_reflected = np.take_along_axis(asymmetry, first_difference, axis=1) < 0
    ranks = np.where(is_reflected, -ranks, ranks)
    return ranks.argsort(), find_unique_rows(np.sort(ranks)).inverse_indices


def _order_units(scored: ScoredSample, solver_options: SolverOptions) -> Integers:
    """Return an order of each sample's units that ignores labels and coordinates."""
    features = whiten_rows(scored.values, scored.root)
    has_one_column = features.shape[-1] == 1
    if scored.score == "sign" or (scored.score == "rank" and has_one_column):
        # Units with equal scores can differ in their distance from the center.
        distances = compute_row_norms(compute_positions(scored, solver_options))
        closeness = average_by_code(1 / (1 + distances[..., None]), scored.row_units)
        scale = compute_row_norms(features).max(axis=1)[:, None, None]
        features = np.concatenate([features, closeness * scale], axis=-1)
    return compute_stacked_invariant_orders(features)


class _Job(NamedTuple):
    """Samples that share one layout."""

    layout: _Layout
    samples: Integers  # (count, m): the m samples of each pattern
    orders: Integers  # (count, m, N): the canonical order of each sample's units
    labels: Integers  # (N,): the observed labels, in the layout's codes


def _iterate_group_jobs(
    scored: ScoredSample, hypothesis: Hypothesis, solver_options: SolverOptions
) -> Iterator[_Job]:
    """Yield chunks of samples. The groups are recoded in the order of their sizes."""
    stack_size, unit_count, p = scored.values.shape
    sizes = np.bincount(hypothesis.groups)
    by_size = sizes.argsort(kind="stable")
    # The largest group is implicit, so its units are not drawn.
    scheme = GroupPermutations(unit_count, tuple(sizes[by_size[:-1]].tolist()))
    labels = by_size.argsort()[hypothesis.groups]
    contrasts = hypothesis.contrasts[by_size].astype(np.float32)
    layout = _Layout(scheme, tuple(np.sort(labels).tolist()), contrasts)

    if p == 1 and scored.row_units is None and scored.score != "identity":
        orders, pattern_indices = _order_one_column(scored)
    else:
        orders = _order_units(scored, solver_options)
        pattern_indices = np.arange(stack_size)
    by_pattern = pattern_indices.argsort(kind="stable")
    multiplicities = np.bincount(pattern_indices)[pattern_indices[by_pattern]]
    row_count = scored.row_count
    for multiplicity in np.unique(multiplicities).tolist():
        samples = by_pattern[multiplicities == multiplicity].reshape(-1, multiplicity)
        for chunk in iterate_chunks(len(samples), row_count**2, _MAX_PATTERN_ELEMENTS):
            yield _Job(layout, samples[chunk], orders[samples[chunk]], labels)


def _iterate_block_jobs(scored: ScoredSample, hypothesis: Hypothesis) -> Iterator[_Job]:
    """Yield each sample singly, since its order of the blocks determines its layout."""
    null = BlockPermutationNull(scored.compute_unit_scores(), hypothesis)
    contrasts = hypothesis.contrasts.astype(np.float32)
    for index in range(len(scored.values)):
        distances = None
        if scored.score == "sign":  # equal signs can differ in their influence
            distances = compute_row_norms(scored.rows[index])
        order = null.compute_row_order(index, distances)
        layout = _Layout(
            null.scheme, tuple(hypothesis.groups[order].tolist()), contrasts
        )
        yield _Job(layout, np.array([[index]]), order[None, None], hypothesis.groups)


def _run_sequential_tests(
    patterns: _Patterns,
    observed: _Pivots,
    batches: Iterator[Singles],
    contrasts: Singles,
    is_exact: bool,
    sufficient_count: int,
) -> tuple[Floats, Booleans]:
    """Return the (count, m) p-values, and a mask of those that no labeling reached."""
    stopping_count = math.inf if is_exact else sufficient_count
    exceedances, draw_counts = _count_exceedances(
        patterns, observed.values, batches, contrasts, stopping_count
    )
    # The data count as one more draw, unless sampling was stopped or exhaustive.
    includes_data = (exceedances < stopping_count) & (not is_exact)
    pvalues = np.maximum(exceedances + includes_data, 1) / (draw_counts + includes_data)
    return pvalues, includes_data & (exceedances == 0)


def _collect_resamples(
    patterns: _Patterns,
    observed: _Pivots,
    batches: Iterator[Singles],
    contrasts: Singles,
    is_exact: bool,
) -> Iterator[tuple[float, Resamples]]:
    """Yield each sample's p-value, and all its resamples on the scale of |T'S|^2.

    A resample is the value that would give its pivot with the observed studentization.
    """
    evaluated = [_evaluate_in_chunks(patterns, batch, contrasts) for batch in batches]
    all_pivots = np.concatenate(evaluated, axis=1, dtype=float)
    for index in np.ndindex(observed.values.shape):
        pivots = all_pivots[index[0]]
        count = int(np.count_nonzero(pivots >= observed.values[index] - PIVOT_TIE_ATOL))
        extra = int(not is_exact)
        variance = observed.concentrations[index] * (2 / 9)
        cube_roots = np.maximum(1 - variance + pivots * variance**0.5, 0)
        odds = observed.means[index] * cube_roots**3
        statistics = odds / (1 + odds * observed.reciprocal_ranks[index])
        yield (
            max(count + extra, 1) / (len(pivots) + extra),
            Resamples(statistics, is_exact),
        )


def compute_studentized_pvalues(
    scored: ScoredSample,
    hypothesis: Hypothesis,
    max_resample_count: float,
    options: PValueOptions,
    solver_options: SolverOptions,
) -> PValues:
    """Return each sample's p-value from at most `max_resample_count` labelings.

    If there are no more labelings than that, all are used. Unless resampling was
    requested, a sample stops early once its p-value is clearly large.
    """
    if hypothesis.blocks is None:
        jobs = _iterate_group_jobs(scored, hypothesis, solver_options)
    else:
        jobs = _iterate_block_jobs(scored, hypothesis)
    seed = int(np.random.default_rng(options.seed).integers(2**63))
    stack_size = len(scored.values)
    values = np.empty(stack_size)
    is_bound = np.zeros(stack_size, bool)
    resamples: dict[int, Resamples] = {}
    with ProgressBar("permutation tests", stack_size) as progress:
        for layout, samples, orders, labels in jobs:
            count, is_exact = count_resamples(layout.scheme, max_resample_count)
            patterns = _build_patterns(
                scored.take(samples[:, 0]),
                hypothesis,
                orders[:, 0],
                solver_options,
            )
            observed = _compute_observed_pivots(
                patterns, labels[orders], layout.contrasts
            )
            sufficient_count = select_stopping_count(count, options)
            batches = _iterate_indicators(
                layout, count, is_exact, seed, first_size=3 * sufficient_count
            )
            arguments = (patterns, observed, batches, layout.contrasts, is_exact)
            if options.method == "resample":
                results = _collect_resamples(*arguments)
                for sample, (pvalue, draws) in zip(samples.flat, results, strict=True):
                    values[sample] = pvalue
                    is_bound[sample] = draws.is_floor(pvalue)
                    statistics = hypothesis.effective_n * draws.statistics
                    resamples[int(sample)] = draws._replace(statistics=statistics)
            else:
                values[samples], is_bound[samples] = _run_sequential_tests(
                    *arguments, sufficient_count
                )
            progress.advance(samples.size)
    method = describe_resamples(layout.scheme, count, is_exact)
    if options.method != "resample" and not is_exact:
        method = f"up to {method}"
    methods = [f"{method} of the studentized statistic"] * stack_size
    ordered_resamples = [resamples[sample] for sample in sorted(resamples)]
    return PValues(values, methods, ordered_resamples, is_bound)
