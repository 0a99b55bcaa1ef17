"""Scores of clustered rows, with every cluster weighted equally.

A row in a cluster of m rows has the weight 1/m, so a location is that of a random row
of a random cluster (Datta and Satten 2005; Nevalainen, Larocque and Oja 2007). A
cluster's score is the mean of its rows' scores. From there on, clusters are treated
as independent rows.
"""

import numpy as np

from .._errors import NoSolutionError, RankDeficientError
from .._input.design import Design, find_units_with_mixed_labels
from .._input.options import SolverOptions
from .._input.sample import Sample
from .._input.validation import IDENTITY_FACTOR
from .._numerics.grouping import average_by_code
from .._numerics.linalg import (
    center_columns,
    compute_gram_factor,
    whiten_preserving_ties,
)
from .._numerics.pair_sums import compute_weighted_ranks
from .._types import Floats, Integers
from ..estimates.score_fit import fit_center_and_shape
from .standardization import (
    ScoredSample,
    Standardization,
    build_scored_sample,
    standardize_without_shape,
)


def find_row_units(design: Design) -> Integers | None:
    """Return the code of each row's cluster, or None if rows are scored singly.

    A cluster with rows in several groups is split into one unit for each group.
    """
    if design.clusters is None or design.blocks is not None:
        return None
    clusters = design.clusters.codes
    if design.groups is None:
        return clusters
    groups = design.groups.codes
    if not find_units_with_mixed_labels(groups, clusters).any():
        return clusters
    cluster_group_codes = clusters * len(design.groups.levels) + groups
    return np.unique(cluster_group_codes, return_inverse=True)[1]


def compute_unit_weights(units: Integers) -> Floats:
    """Return row weights, (n,), that have the mean 1 and equal sums in all `units`."""
    sizes = np.bincount(units)
    return np.asarray(len(units) / len(sizes) / sizes[units])


def _whiten_by_cluster_means(
    rows: Floats,
    units: Integers,
    sample: Sample,
    score: str,
    center: Floats | None,
    options: SolverOptions,
) -> Floats:
    """Whiten `rows` by the shape of the cluster means, which no cluster dominates."""
    means = sample.replace_values(average_by_code(rows, units))
    try:
        factor = fit_center_and_shape(means, score, center, None, options).factor
    except RankDeficientError as error:
        # This raises if a column is degenerate in the rows too.
        compute_gram_factor(center_columns(rows), sample)
        raise NoSolutionError("The clusters' means lie in a subspace.") from error
    return whiten_preserving_ties(rows, factor)


def _compute_signs_about_weighted_median(
    rows: Floats, weights: Floats, options: SolverOptions
) -> tuple[Floats, Floats]:
    """Return the signs about each sample's weighted spatial median, and the medians.

    The shapes are (..., n, p) and (stack, p). The (n,) `weights` determine the median,
    but do not multiply the signs.
    """
    fits = [
        fit_center_and_shape(
            Sample(sample_rows),
            "sign",
            None,
            IDENTITY_FACTOR,
            options,
            return_scores=True,
            weights=weights,
        )
        for sample_rows in rows.reshape(-1, *rows.shape[-2:])
    ]
    signs = np.reshape([fit.scores for fit in fits], rows.shape)
    return signs, np.array([fit.location for fit in fits])


def _compute_weighted_signed_ranks(
    rows: Floats, weights: Floats, options: SolverOptions
) -> Floats:
    """Return the rows' weighted ranks among themselves and their reflections."""
    reflected = np.concatenate([rows, -rows], axis=-2)
    ranks = compute_weighted_ranks(reflected, np.tile(weights, 2)[:, None], options)
    return ranks[..., : len(weights), 0, :]


def score_clusters(
    sample: Sample,
    units: Integers,
    score: str,
    standardization: Standardization,
    center: Floats | None,
    options: SolverOptions,
) -> ScoredSample:
    """Return the mean scores of the `units`, about `center` or with mean zero."""
    rows = sample.values
    if center is not None:
        rows = rows - center
        center = np.zeros(sample.p)
    if score != "identity" and sample.p > 1:
        if standardization.method == "inner":
            rows = _whiten_by_cluster_means(rows, units, sample, score, center, options)
        elif standardization.method != "outer":
            rows = standardize_without_shape(rows, standardization, center, units)

    weights = compute_unit_weights(units)
    median = None
    if score == "identity":
        scores = rows
    elif score == "rank":
        scores = compute_weighted_ranks(rows, weights[:, None], options)[..., 0, :]
    elif score == "signrank":
        scores = _compute_weighted_signed_ranks(rows, weights, options)
    elif center is None:
        scores, median = _compute_signs_about_weighted_median(rows, weights, options)
    else:
        scores = fit_center_and_shape(
            Sample(rows), score, center, IDENTITY_FACTOR, options, return_scores=True
        ).scores

    unit_scores = average_by_code(scores, units)
    if center is None:
        unit_scores = center_columns(unit_scores)
    if standardization.whitens:  # the means of spherical scores need not be spherical
        standardization = standardization._replace(method="outer")
    scored = build_scored_sample(score, unit_scores, sample, standardization)
    return scored._replace(
        rows=rows.reshape(-1, sample.n, sample.p), center=median, row_units=units
    )
