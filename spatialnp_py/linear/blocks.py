"""Scores within blocks, for the multivariate Friedman and Brown-Mood tests.

Throughout, `blocks` holds each row's block code, and the rows are sorted by it. A
*batch* holds some blocks of one size, with shape (stack, p, size, blocks), so that the
loops of NumPy run over the blocks, and temporary arrays stay in the cache.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from .._errors import NoSolutionError
from .._input.options import SolverOptions
from .._input.sample import Sample
from .._input.validation import IDENTITY_FACTOR
from .._numerics.equations import build_score_equation
from .._numerics.kernels.accelerate import has_converged
from .._numerics.linalg import (
    compute_gram_factor,
    get_diagonal,
    sum_squares,
    whiten_preserving_ties,
)
from .._numerics.medians import compute_medians
from .._numerics.parallel import ProgressBar
from .._numerics.rows import MIN_CHUNK_ROWS, compute_row_norms, iterate_chunks
from .._numerics.solve import solve_equation
from .._numerics.tyler import compute_scatter_residual, compute_tyler_step
from .._tolerances import (
    BLOCK_SHAPE_COLLAPSE_RATIO,
    BLOCK_SHAPE_STEP_DAMPING,
    FERMAT_VERTEX_ATOL,
    SMALLEST_SUBNORMAL,
)
from .._types import Floats, Integers
from ..estimates.fallback import estimate_diagonal_scales
from .standardization import (
    ScoredSample,
    Standardization,
    build_scored_sample,
    standardize_without_shape,
)

_MAX_ERROR_FOR_OVERRELAXATION = 0.3
# With ties the scores can jump, so that the iteration cycles. It is abandoned if this
# many steps do not halve its error.
_PROGRESS_INTERVAL = 25
_MAX_ERROR_FOR_SECANT = 0.03
_MAX_RELAXED_STEP_NORM = 0.5
_MAX_BATCH_ELEMENTS = 2**15
_MAX_SIZE_FOR_PAIR_ARRAYS = 8  # larger blocks are ranked faster by `solve_equation`
_FOLLOWING = np.array([1, 2, 0])  # vertices of a triangle
_PRECEDING = np.array([2, 0, 1])


def _iterate_batch_indices(blocks: Integers, element_count: int) -> Iterator[Integers]:
    """Yield the (size, blocks) row indices of each batch of `element_count` numbers."""
    sizes = np.bincount(blocks)
    starts = sizes.cumsum() - sizes
    for size in np.flatnonzero(np.bincount(sizes)).tolist():
        size_starts = starts[sizes == size]
        block_elements = element_count // len(blocks) * size
        for chunk in iterate_chunks(
            len(size_starts),
            block_elements,
            _MAX_BATCH_ELEMENTS,
            min_items=MIN_CHUNK_ROWS,
        ):
            yield np.arange(size)[:, None] + size_starts[chunk]


def _gather_batch(rows: Floats, indices: Integers) -> Floats:
    """Copy a batch from (..., n, p) `rows`."""
    stack = rows.reshape(-1, *rows.shape[-2:])
    return np.ascontiguousarray(stack[:, indices].transpose(0, 3, 1, 2))


def _store_batch(batch: Floats, indices: Integers, out: Floats) -> None:
    """Invert `_gather_batch`, for a C-contiguous `out`."""
    out.reshape(-1, *out.shape[-2:])[:, indices] = batch.transpose(0, 2, 3, 1)


def _compute_norms(vectors: Floats) -> Floats:
    """Return the norms along axis 1 of a batch, with that axis kept."""
    return compute_row_norms(vectors.transpose(0, 2, 3, 1))[:, None]


def _normalize_vectors(vectors: Floats, norms: Floats) -> Floats:
    return vectors / np.maximum(norms, SMALLEST_SUBNORMAL)


def _compute_triangle_signs(vertices: Floats) -> Floats:
    """Return the signs of a batch of size 3 about each block's spatial median.

    The median of three points is their Fermat point. Its barycentric weight on a
    vertex is the length of the opposite side over sin(angle + 60 degrees). If an
    angle is at least 120 degrees, or two vertices coincide, it is that vertex.
    """
    sides = vertices - vertices.take(_FOLLOWING, 2)
    lengths = _compute_norms(sides)
    directions = _normalize_vectors(sides, lengths)
    # Twice the sine and twice the cosine of half the angle at each vertex.
    sine = _compute_norms(directions + directions.take(_PRECEDING, 2))
    cosine = np.sqrt(np.abs(4 - sine**2))
    # 4 sin(angle + 60 degrees), by the addition and double-angle formulas.
    shifted_sines = sine * cosine + 3**0.5 * (2 - sine**2)
    is_median = shifted_sines < FERMAT_VERTEX_ATOL
    is_median |= np.minimum(lengths, lengths.take(_PRECEDING, 2)) == 0
    weights = lengths.take(_FOLLOWING, 2) / np.maximum(
        shifted_sines, FERMAT_VERTEX_ATOL
    )
    weights = np.where(is_median.any(axis=2, keepdims=True), is_median, weights)
    weights /= weights.max(axis=2, keepdims=True)
    # Each vertex minus the weighted mean, up to a positive factor.
    residuals = weights.take(_FOLLOWING, 2) * sides
    residuals -= (weights * sides).take(_PRECEDING, 2)
    return _normalize_vectors(residuals, _compute_norms(residuals))


@cache
def _list_pairs(size: int) -> tuple[Integers, Integers, Floats]:
    """Return the rows i < j of a block, and the (size, pairs) incidence matrix."""
    first, second = np.triu_indices(size, 1)
    return first, second, np.eye(size)[:, first] - np.eye(size)[:, second]


def _sum_pair_signs(batch: Floats) -> Floats:
    """Return each row's sum of the signs of its differences from its block's rows."""
    first, second, incidence = _list_pairs(batch.shape[2])
    differences = batch.take(first, 2) - batch.take(second, 2)
    return incidence @ _normalize_vectors(differences, _compute_norms(differences))


def _solve_each_block(
    batch: Floats, score: str, solver_options: SolverOptions
) -> Floats:
    """Return the ranks, or the signs about the spatial median, for any block size."""
    stack_size, p, size, _ = batch.shape
    equation = build_score_equation(score, size, fit_location=score == "sign")
    # This iteration is nested in the shape's, so it must be more accurate.
    strict_options = solver_options._replace(tol=solver_options.tol / 100)
    sample = Sample(batch.transpose(0, 3, 2, 1).reshape(-1, size, p))
    scores = solve_equation(sample, equation, strict_options, return_scores=True).scores
    return scores.reshape(stack_size, -1, size, p).transpose(0, 3, 2, 1)


def _center_batch(batch: Floats) -> Floats:
    """Subtract each block's mean. A constant becomes exactly zero."""
    centered: Floats = batch - batch[:, :, :1]
    centered -= centered.sum(axis=2, keepdims=True) / batch.shape[2]
    return centered


def _score_batch(batch: Floats, score: str, solver_options: SolverOptions) -> Floats:
    """Score a batch so that each block's scores sum to zero."""
    size = batch.shape[2]
    if score == "identity":
        return _center_batch(batch)
    if score != "sign":
        if size <= _MAX_SIZE_FOR_PAIR_ARRAYS:
            ranks: Floats = _sum_pair_signs(batch) / size
            return ranks
        return _solve_each_block(batch, "rank", solver_options)
    if size == 2:
        return _sum_pair_signs(batch)
    if size == 3:
        signs = _compute_triangle_signs(batch)
    else:
        signs = _solve_each_block(batch, "sign", solver_options)
    # Rows at the median divide minus the sum of the other signs equally among them.
    # That is the limit of their own signs as the median approaches them.
    is_at_median = ~signs.any(axis=1, keepdims=True)
    fractions = is_at_median / np.maximum(is_at_median.sum(axis=2, keepdims=True), 1)
    return _center_batch(signs - fractions * signs.sum(axis=2, keepdims=True))


def score_within_blocks(
    rows: Floats, blocks: Integers, score: str, solver_options: SolverOptions
) -> Floats:
    """Score each of the (..., n, p) rows relative to the rows of its own block."""
    scores = np.empty(rows.shape)
    for indices in _iterate_batch_indices(blocks, rows.size):
        batch = _gather_batch(rows, indices)
        _store_batch(_score_batch(batch, score, solver_options), indices, scores)
    return scores


def subtract_block_medians(rows: Floats, blocks: Integers) -> Floats:
    """Return the (..., n, p) rows minus the column medians of their blocks."""
    deviations = np.empty(rows.shape)
    for indices in _iterate_batch_indices(blocks, rows.size):
        block_rows = rows[..., indices.T, :]
        medians = compute_medians(block_rows.mT)[..., None, :]
        deviations[..., indices.T, :] = block_rows - medians
    return deviations


def _to_rows(batch: Floats) -> Floats:
    """Return a batch as (stack, rows, p)."""
    return batch.reshape(*batch.shape[:2], -1).mT


def _select_relaxation(
    errors: Floats, previous_errors: Floats, previous_relaxation: Floats
) -> Floats:
    """Return w for the step I + w E of each sample, given its last two errors E.

    w = 1 is Tyler's (1987) step. Nearer the solution w = 1 + 2/p, because for spherical
    data that step removes only the fraction p / (p + 2) of the error. Signs about a
    block's own median converge more slowly still. So at last w is the secant step
    length of Barzilai and Borwein (1988), which like the others is affine invariant.
    """
    error_norms = np.sqrt(sum_squares(errors))
    is_near = error_norms < _MAX_ERROR_FOR_OVERRELAXATION
    relaxation = np.where(
        is_near, 1 + 2 / errors.shape[-1], 1 - BLOCK_SHAPE_STEP_DAMPING
    )
    changes = previous_errors - errors
    descents = previous_relaxation * np.einsum("sij,sij->s", previous_errors, changes)
    uses_secant = (descents > 0) & (error_norms < _MAX_ERROR_FOR_SECANT)
    np.divide(descents, sum_squares(changes), out=relaxation, where=uses_secant)
    max_relaxation = np.where(uses_secant, _MAX_RELAXED_STEP_NORM / error_norms, np.inf)
    return np.minimum(relaxation, max_relaxation)


def _whiten_until_spherical(
    batches: list[Floats], factors: Floats, score: str, solver_options: SolverOptions
) -> list[Floats]:
    """Whiten `batches` until their within-block scores S are spherical, and return S.

    `batches` and the shape's Cholesky `factors`, of shape (stack, p, p), are updated in
    place. Each step whitens by I + w E, where ``E = p S'S / tr S'S - I``.
    """
    scores = [np.empty(batch.shape) for batch in batches]
    active = np.arange(len(factors))
    initial_diagonal = get_diagonal(factors).copy()
    best_errors = np.full(len(factors), np.inf)
    checkpoint_errors = best_errors.copy()
    previous_errors = np.zeros(factors.shape)
    relaxation = np.zeros(len(factors))
    with ProgressBar("iteration") as progress:
        for iteration in range(1, solver_options.max_iter + 1):
            scatters = np.zeros(previous_errors.shape)
            progress.start_pass(len(batches))
            for batch, out in zip(progress.track(batches), scores, strict=True):
                batch_scores = _score_batch(batch[active], score, solver_options)
                out[active] = batch_scores
                score_rows = _to_rows(batch_scores)
                scatters += score_rows.mT @ score_rows
            errors = compute_scatter_residual(scatters)
            error_norms = np.sqrt(sum_squares(errors))
            is_converged = has_converged(
                error_norms, error_norms, solver_options.tol, 0.0
            )
            if is_converged.all():
                return scores
            best_errors[active] = np.minimum(best_errors[active], error_norms)
            active = active[~is_converged]
            if iteration % _PROGRESS_INTERVAL == 0:
                if (best_errors > checkpoint_errors / 2)[active].any():
                    break
                checkpoint_errors = best_errors.copy()
            errors = errors[~is_converged]
            relaxation = _select_relaxation(
                errors, previous_errors[~is_converged], relaxation[~is_converged]
            )
            step = compute_tyler_step(errors, relaxation)
            if step is None:
                break
            factors[active] @= step
            # E in the coordinates that follow the step, which rotates as it whitens.
            previous_errors = step.mT @ step - np.eye(step.shape[-1])
            previous_errors /= relaxation[:, None, None]
            growth = get_diagonal(factors) / initial_diagonal
            growth_ratios = growth.min(axis=1) / growth.max(axis=1)
            if (growth_ratios < BLOCK_SHAPE_COLLAPSE_RATIO).any():
                break
            for batch in batches:
                rows = _to_rows(batch)
                rows[active] = whiten_preserving_ties(rows[active], step)
    raise NoSolutionError("No shape makes the scores within blocks spherical.")


def fit_inner_block_shape(
    deviations: Sample, blocks: Integers, score: str, solver_options: SolverOptions
) -> tuple[Floats, Floats]:
    """Fit the shape, common to all blocks, that makes within-block scores spherical.

    `deviations` holds (..., n, p) rows minus their block medians. Returns the shape's
    (..., p, p) Cholesky factor and the (..., n, p) scores.
    """
    rows = deviations.values
    p = deviations.p
    scales = estimate_diagonal_scales(rows).reshape(-1, 1, p)
    factors = scales * np.eye(p)
    batch_indices = list(_iterate_batch_indices(blocks, rows.size))
    batches = [
        _gather_batch(rows, indices) / scales.mT[..., None] for indices in batch_indices
    ]
    scores = np.empty(rows.shape)
    for batch, indices in zip(batches, batch_indices, strict=True):
        _store_batch(_score_batch(batch, "rank", solver_options), indices, scores)
    # Called for its error, which names a constant or collinear column.
    compute_gram_factor(scores, deviations)
    if score == "sign":
        # Signs in a few small blocks can have many solutions. Starting from the
        # ranks' solution selects one that depends on neither labels nor coordinates.
        _whiten_until_spherical(batches, factors, "rank", solver_options)
    solutions = _whiten_until_spherical(batches, factors, score, solver_options)
    for solution, indices in zip(solutions, batch_indices, strict=True):
        _store_batch(solution, indices, scores)
    return factors.reshape(*rows.shape[:-2], p, p), scores


def score_blocks(
    sample: Sample,
    blocks: Integers,
    score: str,
    standardization: Standardization,
    solver_options: SolverOptions,
    row_weights: Floats | None = None,
) -> ScoredSample:
    """Apply one standardization to all blocks, and score the rows within each.

    The scores are multiplied by any `row_weights`, which are constant within blocks.
    """
    rows = subtract_block_medians(sample.values, blocks)
    if standardization.method == "inner" and sample.p > 1 and score != "identity":
        deviations = sample.replace_values(rows)
        factor, scores = fit_inner_block_shape(
            deviations, blocks, score, solver_options
        )
    else:
        if standardization.method in ("diagonal", "partial"):
            rows = standardize_without_shape(rows, standardization, np.zeros(1), blocks)
        factor = IDENTITY_FACTOR
        scores = score_within_blocks(rows, blocks, score, solver_options)
    if row_weights is not None:
        scores = scores * row_weights[:, None]
    if standardization.whitens:
        # Inner scores are spherical only to the tolerance, so whiten them exactly.
        standardization = standardization._replace(method="outer")
    scored = build_scored_sample(score, scores, sample, standardization)
    return scored.attach_source_rows(rows, None, factor)
