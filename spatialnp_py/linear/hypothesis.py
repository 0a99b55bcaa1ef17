"""A linear hypothesis about scores, and its statistic n |T'S|^2.

S, of shape (n, p), holds the unit scores of the model without the tested columns. T, of
shape (n, q), holds those columns, orthonormal and orthogonal to the nuisance columns.
One sample, groups, blocks and regression differ only in T. See "One statistic" in
docs/methods.md.

A *unit* is an independent row or cluster. Where clusters are scored as units, each of
the n "rows" here is a cluster.
"""

from functools import cached_property

import numpy as np

from .._input.design import Design
from .._input.options import SolverOptions
from .._numerics.grouping import sum_by_code
from .._numerics.linalg import sum_squares, whiten_rows
from .._tolerances import BLOCK_CONTRAST_EIGENVALUE_ATOL
from .._types import Floats, Integers
from .blocks import score_blocks
from .cluster_scores import compute_unit_weights, find_row_units, score_clusters
from .standardization import ScoredSample, Standardization, compute_standardized_scores


class Hypothesis:
    """That the scores do not depend on `tested`, given `nuisance` and any blocks.

    `tested` is T, of shape (n, df), and `nuisance` has shape (n, n_nuisance); together
    their columns are orthonormal. `blocks` and `clusters` hold a code for each row.
    """

    n: int
    df: int
    n_nuisance: int
    # The smallest difference between the values of a single, discrete tested column.
    lattice_spacing = 0.0
    # Only for groups, in blocks or not. For scores that sum to zero in each block,
    # T'S is ``contrasts[groups].T @ S``.
    groups: Integers  # (n,)
    sizes: Integers  # (k,): of the groups
    contrasts: Floats  # (k, df)
    cells: Integers  # (n,), with blocks: a code for each group in each block

    def __init__(
        self,
        tested: Floats,
        nuisance: Floats,
        *,
        blocks: Integers | None = None,
        clusters: Integers | None = None,
        has_intercept: bool = False,
        is_one_or_two_sample: bool = False,
    ) -> None:
        self.tested = tested
        self.nuisance = nuisance
        self.blocks = blocks
        self.clusters = clusters
        self.has_intercept = has_intercept
        self.is_one_or_two_sample = is_one_or_two_sample
        self.n, self.df = tested.shape
        self.n_nuisance = nuisance.shape[1]

    @property
    def block_count(self) -> int:
        return 0 if self.blocks is None else int(self.blocks[-1]) + 1

    @property
    def effective_n(self) -> int:
        """The factor n of the statistic: the rows, minus one for each block center."""
        return self.n - self.block_count

    @property
    def residual_df(self) -> int:
        return self.effective_n - self.n_nuisance - self.df

    @property
    def has_symmetric_terms(self) -> bool:
        """Whether sign flips of the units' terms are valid for any size of design.

        They are for one sample, a model without an intercept, blocks of two rows and
        clusters of blocks.
        """
        if self.blocks is None:
            return not self.has_intercept
        return self.clusters is not None or 2 * self.block_count == self.n

    def project(self, scores: Floats) -> Floats:
        """Return T'S for (..., n, p) scores, or a matrix M with M'M = S'TT'S."""
        return self.tested.T @ scores

    def compute_statistic(self, scored: ScoredSample) -> Floats:
        """Return n |T'S|^2 for each sample of the stack."""
        projection = whiten_rows(self.project(scored.values), scored.root)
        return np.asarray(self.effective_n * sum_squares(projection))


class GroupHypothesis(Hypothesis):
    """That groups do not differ. Group sums avoid forming T, which may be large."""

    def __init__(self, codes: Integers, clusters: Integers | None = None) -> None:
        self.groups = codes
        self.sizes = np.bincount(codes)
        self.blocks = None
        self.clusters = clusters
        self.n = len(codes)
        self.df = len(self.sizes) - 1
        self.n_nuisance = 1
        self.has_intercept = True
        self.is_one_or_two_sample = self.df == 1
        self.lattice_spacing = (self.n / int(self.sizes[0]) / int(self.sizes[1])) ** 0.5

    @cached_property
    def contrasts(self) -> Floats:  # type: ignore[override]
        """Each group's row of T, with shape (df + 1, df).

        The Householder reflection that maps sqrt(sizes / n) onto the first axis has an
        orthonormal basis of that vector's complement in its other columns.
        """
        root_sizes = np.sqrt(self.sizes)[:, None]
        reflector = root_sizes / self.n**0.5
        reflector[0] += 1
        other_axes = np.eye(self.df + 1, self.df, -1)
        basis = other_axes - reflector * (reflector[1:, 0] / reflector[0])
        return np.asarray(basis / root_sizes)

    @cached_property
    def tested(self) -> Floats:  # type: ignore[override]
        return self.contrasts.take(self.groups, axis=0)

    @cached_property
    def nuisance(self) -> Floats:  # type: ignore[override]
        return np.full((self.n, 1), self.n**-0.5)

    def project(self, scores: Floats) -> Floats:
        return np.asarray(
            sum_by_code(scores, self.groups) / np.sqrt(self.sizes)[:, None]
        )


def build_block_hypothesis(
    groups: Integers, blocks: Integers, clusters: Integers | None = None
) -> Hypothesis:
    """Build the hypothesis that groups do not differ within blocks.

    T is an orthonormal basis of the group indicators minus their block means. The rows
    must be sorted by block, and then by group.
    """
    indicators = np.eye(groups.max() + 1)[groups]
    block_means = sum_by_code(indicators, blocks) / np.bincount(blocks)[:, None]
    indicators -= block_means[blocks]
    eigenvalues, contrasts = np.linalg.eigh(indicators.T @ indicators)
    # A disconnected design has more than one zero eigenvalue.
    is_estimable = eigenvalues > BLOCK_CONTRAST_EIGENVALUE_ATOL
    basis = contrasts[:, is_estimable] / np.sqrt(eigenvalues[is_estimable])
    no_nuisance = np.zeros((len(groups), 0))
    hypothesis = Hypothesis(
        indicators @ basis, no_nuisance, blocks=blocks, clusters=clusters
    )
    starts_cell = (np.diff(groups) != 0) | (np.diff(blocks) != 0)
    hypothesis.groups = groups
    hypothesis.sizes = np.bincount(groups)
    hypothesis.contrasts = basis
    hypothesis.cells = np.append(0, starts_cell.cumsum())
    return hypothesis


def _get_unit_labels(labels: Integers, row_units: Integers | None) -> Integers:
    """Return each unit's label, from row `labels` that are constant within units."""
    if row_units is None:
        return labels
    return labels[np.unique(row_units, return_index=True)[1]]


def build_location_hypothesis(design: Design) -> Hypothesis:
    """Build the hypothesis of a location test, for `compute_null_scores`."""
    clusters = None if design.clusters is None else design.clusters.codes
    row_units = find_row_units(design)
    if design.groups is None:
        n = design.sample.n if row_units is None else int(row_units.max()) + 1
        intercept = np.full((n, 1), n**-0.5)
        return Hypothesis(intercept, np.zeros((n, 0)), is_one_or_two_sample=True)
    if design.blocks is not None:
        return build_block_hypothesis(
            design.groups.codes, design.blocks.codes, clusters
        )
    groups = _get_unit_labels(design.groups.codes, row_units)
    if clusters is None or row_units is clusters:
        return GroupHypothesis(groups)
    return GroupHypothesis(groups, _get_unit_labels(clusters, row_units))


def compute_null_scores(
    design: Design,
    score: str,
    standardization: Standardization,
    solver_options: SolverOptions,
) -> ScoredSample:
    """Score the rows or clusters of `design` under its null hypothesis."""
    sample = design.shift_to_null()
    if design.blocks is not None:
        weights = None
        if design.clusters is not None:
            weights = compute_unit_weights(design.clusters.codes)
        return score_blocks(
            sample, design.blocks.codes, score, standardization, solver_options, weights
        )
    center = None
    if design.groups is None:
        center = design.null_value
        if score == "rank":
            score = "signrank"
    row_units = find_row_units(design)
    if row_units is not None:
        return score_clusters(
            sample, row_units, score, standardization, center, solver_options
        )
    return compute_standardized_scores(
        sample, score, standardization, center, solver_options
    )
