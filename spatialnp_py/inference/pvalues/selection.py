"""Every rule and threshold that decides how a score test's p-value is computed.

`select_inference_plan` decides from the design and the options. If it selects the
permutation distribution, `classify_null_distribution` decides how ``method="auto"``
evaluates that. The functions are pure. docs/methods.md has the same rules as tables.
"""

import math
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ..._input.design import MIN_BLOCKS_AS_UNITS
from ..._tolerances import NULL_VARIANCE_RTOL
from ..._types import Floats, Integers
from ...linear.hypothesis import GroupHypothesis, Hypothesis
from ...linear.standardization import ScoredSample
from .distributions import NullDistribution, count_ties
from .options import DEFAULT_RESAMPLE_COUNT, PValueOptions

# The F approximation replaces studentized permutations if every group has this many.
# With fewer, it is used only for costly designs, and the pooled test must confirm it.
MIN_UNITS_FOR_SATTERTHWAITE = 50
# In a smaller group, the tail of a p-value is checked against Welch's test of the rows.
MIN_UNITS_FOR_UNCHECKED_TAIL = 20
MAX_CONFIRMED_PVALUE = 0.25
# A bias in the statistic is ignored below this many of its standard deviations.
MAX_NEGLIGIBLE_BIAS = 0.1
# One sample's sign flips are exact for symmetric data, so they are corrected only if
# the skewness is this many standard errors.
MIN_SKEWNESS_Z = 2.5
# A smaller Monte Carlo p-value rests on a few draws, so its tail is approximated.
MAX_APPROXIMATED_PVALUE = 0.001
# Below this approximated p-value no labeling would reach the data, so none is drawn.
MAX_UNSAMPLED_PVALUE = 1e-5
# Limits on time and memory. One labeling of N units in k groups costs k N^2.
MAX_LABELING_COST = 2 * 10**5
MAX_ONE_COLUMN_LABELING_COST = 10**6  # untied columns share their labelings
MIN_LABELING_COST = 2500  # the overhead
MAX_COLUMNS_COST = 10**7
MAX_ROWS_FOR_INFLUENCE_MATRIX = 4000
STUDENTIZED_BUDGET = 5 * 10**7
MIN_STUDENTIZED_COUNT = 399
MAX_STUDENTIZED_COUNT = 4999
MAX_STOPPING_COUNT = 100  # exceedances: a relative standard error of 10%
DECISION_EXCEEDANCES = 20  # expected at a simulation's level: 399 labelings at 5%

# The accepted sizes of the chi-squared test at the nominal level. The limit is lower
# for a size that is estimated, from moments or by Monte Carlo, to allow for its error.
NOMINAL_LEVEL = 0.05
MIN_SIZE = 0.035
MAX_ESTIMATED_SIZE = 0.06
MAX_EXACT_SIZE = 0.07
# Moments are unreliable below these expected counts; 5 is Cochran's rule for tables.
MIN_EXPECTED_COUNT = 5
MIN_EXPECTED_COUNT_ON_LATTICE = 100
MAX_LATTICE_LEVELS = 4
# Unrequested resampling takes fewer draws from this many array elements per draw.
MIN_COST_FOR_REDUCED_RESAMPLING = 1000
REDUCED_RESAMPLE_COUNT = 999


class VarianceModel(Enum):
    """What the p-value assumes about the errors of the independent units."""

    POOLED = auto()  # they have one distribution
    UNPOOLED = auto()  # their scatters may differ


class NullScheme(Enum):
    """The transformations of the scores that are equally likely under the null."""

    SIGN_FLIP = auto()  # of each row's, block's or cluster's term
    GROUP_PERMUTATION = auto()
    BLOCK_PERMUTATION = auto()  # of the rows within each block
    PAIRING = auto()  # of the scores with the rows of the tested columns


class ReferenceDistribution(Enum):
    """The distribution to which the statistic is referred."""

    CLASSICAL_F = auto()  # Hotelling's or Pillai's
    CHI_SQUARED = auto()
    PERMUTATION = auto()  # of the statistic, over the plan's `null_scheme`
    STUDENTIZED_PERMUTATION = auto()  # of the studentized statistic, likewise
    SATTERTHWAITE = auto()  # an F approximation from the units' estimated influence
    INFLUENCE_FLIPS = auto()  # over sign flips of the clusters' estimated influence


class InferencePlan(NamedTuple):
    """How the p-value of a linear hypothesis is computed."""

    variance_model: VarianceModel
    null_scheme: NullScheme  # exact if all units have one error distribution
    reference: ReferenceDistribution
    df: int | None  # of the chi-squared limit; None without one, or if resampling


def select_inference_plan(
    hypothesis: Hypothesis,
    scored: ScoredSample,
    equal_scatter: bool | None,
    options: PValueOptions,
) -> InferencePlan:
    """Decide how to test `hypothesis`. Only the type and shape of the scores matter."""
    is_classical = scored.is_classical
    df = None
    if options.method != "resample":
        df = get_chi_squared_df(hypothesis, scored)
    null_scheme = select_pooled_scheme(hypothesis)
    # Sign flips need no assumption on the scatters.
    always_flips = null_scheme is NullScheme.SIGN_FLIP
    if equal_scatter is None:  # the textbook procedures pool
        is_textbook_test = is_classical and scored.row_units is None
        equal_scatter = options.method != "auto" or is_textbook_test
    is_pooled = equal_scatter and not always_flips and hypothesis.clusters is None

    is_one_sample = hypothesis.is_one_or_two_sample and not hypothesis.has_intercept
    has_chi_squared_limit = is_one_sample or (is_pooled and hypothesis.n_nuisance < 2)
    if df and is_classical and (is_pooled or always_flips):
        reference = ReferenceDistribution.CLASSICAL_F
    elif df and options.method == "asymptotic" and has_chi_squared_limit:
        reference = ReferenceDistribution.CHI_SQUARED
    elif is_pooled or always_flips:
        reference = ReferenceDistribution.PERMUTATION
    elif hypothesis.block_count >= MIN_BLOCKS_AS_UNITS:
        reference = ReferenceDistribution.PERMUTATION
        null_scheme = NullScheme.SIGN_FLIP
    elif hypothesis.clusters is not None:
        reference = ReferenceDistribution.INFLUENCE_FLIPS
    elif _should_permute_studentized(hypothesis, scored, options):
        reference = ReferenceDistribution.STUDENTIZED_PERMUTATION
    else:
        reference = ReferenceDistribution.SATTERTHWAITE

    variance_model = VarianceModel.POOLED if is_pooled else VarianceModel.UNPOOLED
    return InferencePlan(variance_model, null_scheme, reference, df)


def _should_permute_studentized(
    hypothesis: Hypothesis, scored: ScoredSample, options: PValueOptions
) -> bool:
    """Return whether an unpooled test of groups uses permutations."""
    if (
        options.method == "resample"
        and scored.row_count > MAX_ROWS_FOR_INFLUENCE_MATRIX
    ):
        raise ValueError(
            "Permutations with equal_scatter=False store every pair of rows, "
            f"and take at most {MAX_ROWS_FOR_INFLUENCE_MATRIX:,}; "
            f"got {scored.row_count:,}. "
            'Use method="auto".'
        )
    if options.method != "auto":
        return options.method == "resample"
    if scored.is_classical and scored.p == 1:
        return False  # Welch's test
    max_cost = MAX_ONE_COLUMN_LABELING_COST if scored.p == 1 else MAX_LABELING_COST
    return (
        hypothesis.sizes.min() < MIN_UNITS_FOR_SATTERTHWAITE
        and compute_labeling_cost(hypothesis) <= max_cost
        and scored.row_count <= MAX_ROWS_FOR_INFLUENCE_MATRIX
    )


def compute_labeling_cost(hypothesis: Hypothesis) -> int:
    """Return a measure of the time for one labeling of the studentized statistic."""
    return len(hypothesis.sizes) * hypothesis.n**2


def select_studentized_count(hypothesis: Hypothesis, options: PValueOptions) -> float:
    """Return the requested number of labelings, or one that suits their cost."""
    if options.method == "resample":
        return options.n_resamples
    affordable_count = STUDENTIZED_BUDGET // compute_labeling_cost(hypothesis)
    # One less than a round number, so that p-values are round.
    count = affordable_count // 100 * 100 - 1
    count = min(max(count, MIN_STUDENTIZED_COUNT), MAX_STUDENTIZED_COUNT)
    if options.decision_level is None:
        return count
    return min(count, round(DECISION_EXCEEDANCES / options.decision_level) - 1)


def select_stopping_count(labeling_count: int, options: PValueOptions) -> int:
    """Return the number of exceedances at which sampling stops.

    A simulation stops as soon as a p-value must exceed its level.
    """
    if options.decision_level is not None:
        return DECISION_EXCEEDANCES + 1
    return min(labeling_count // 10 + 1, MAX_STOPPING_COUNT)


def is_statistic_extreme(
    statistic: Floats, hypothesis: Hypothesis, scored: ScoredSample
) -> NDArray[np.bool_]:
    """Return whether approximating each sample's tail might spare its permutations."""
    df = hypothesis.df * scored.p
    return np.asarray(special.chdtrc(df, statistic) < MAX_APPROXIMATED_PVALUE)


def needs_influence_matrix(hypothesis: Hypothesis, scored: ScoredSample) -> bool:
    """Return whether the F approximation needs the bias-corrected influence matrix.

    Without it, the variance has a relative bias of order 1 / N for N units that are
    scored together. That matters against a null standard deviation of sqrt(2 / df).
    """
    units_per_block = hypothesis.n / max(hypothesis.block_count, 1)
    total_df = hypothesis.df * scored.p
    is_affordable = scored.row_count <= MAX_ROWS_FOR_INFLUENCE_MATRIX
    has_many_columns = scored.p > 1
    return (
        is_affordable
        and has_many_columns
        and total_df**0.5 / units_per_block > MAX_NEGLIGIBLE_BIAS
    )


def needs_whitening_correction(hypothesis: Hypothesis, scored: ScoredSample) -> bool:
    """Return whether whitening's bias in the variance, of order p / N, matters."""
    p = scored.p
    relative_bias = p / hypothesis.n * (p * hypothesis.df) ** 0.5
    return scored.whitened and p > 1 and relative_bias > MAX_NEGLIGIBLE_BIAS


def needs_skewness_check(
    hypothesis: Hypothesis, scored: ScoredSample, options: PValueOptions
) -> bool:
    """Return whether this is one sample's default inner sign test.

    Its null hypothesis allows skewness, for which the estimated shape adds variance.
    """
    is_one_sample = hypothesis.is_one_or_two_sample and not hypothesis.has_intercept
    is_inner_sign_test = scored.score == "sign" and scored.has_inner_shape
    return is_one_sample and is_inner_sign_test and options.method == "auto"


def find_unconfirmed_samples(
    hypothesis: Hypothesis, scored: ScoredSample, pvalues: Floats
) -> Integers:
    """Return the samples whose F approximation the pooled test must confirm.

    The variance of a small group, or of one whose rows are mostly tied, can be
    estimated as almost zero.
    """
    indices = np.flatnonzero(pvalues < MAX_CONFIRMED_PVALUE)
    if not len(indices):
        return indices
    untied_fractions = count_ties(scored.take(indices).values).untied / hypothesis.n
    untied_counts = hypothesis.sizes.min() * untied_fractions
    return np.asarray(indices[untied_counts < MIN_UNITS_FOR_SATTERTHWAITE])


def has_majority_tie(scored: ScoredSample) -> NDArray[np.bool_]:
    """Return whether more than half of each sample's units have the same score."""
    return np.asarray(2 * count_ties(scored.values).untied < scored.values.shape[1])


def can_permute_columns(hypothesis: Hypothesis, pattern_count: int) -> bool:
    """Return whether columns with this many distinct patterns are permuted singly."""
    cost = compute_labeling_cost(hypothesis) + MIN_LABELING_COST
    return pattern_count * cost <= MAX_COLUMNS_COST


def find_samples_for_location_check(
    hypothesis: Hypothesis, scored: ScoredSample, pvalues: Floats
) -> Integers:
    """Return the samples whose p-value is checked against Welch's test of the rows.

    Signs and ranks cannot tell a small group that is shifted from one that is widely
    spread and happens to lie on one side. The rows themselves can.
    """
    is_checked = (
        scored.score != "identity"
        and hypothesis.blocks is None
        and hypothesis.sizes.min() < MIN_UNITS_FOR_UNCHECKED_TAIL
    )
    return np.flatnonzero((pvalues < MAX_CONFIRMED_PVALUE) & is_checked)


def get_chi_squared_df(hypothesis: Hypothesis, scored: ScoredSample) -> int | None:
    """Return the df of the statistic's chi-squared limit, or None if it is not used."""
    is_clustered = hypothesis.clusters is not None or scored.row_units is not None
    if not scored.whitened or is_clustered:
        return None
    return scored.p * hypothesis.df


def select_pooled_scheme(hypothesis: Hypothesis) -> NullScheme:
    """Return the null scheme that is exact if all errors have one distribution."""
    if hypothesis.has_symmetric_terms:
        return NullScheme.SIGN_FLIP
    if isinstance(hypothesis, GroupHypothesis):
        return NullScheme.GROUP_PERMUTATION
    if hypothesis.blocks is not None:
        return NullScheme.BLOCK_PERMUTATION
    return NullScheme.PAIRING


class NullClassification(NamedTuple):
    """Masks over the samples of a stack, for ``method="auto"``."""

    keeps_chi_squared: NDArray[np.bool_]  # moments predict an accepted size
    checks_chi_squared: NDArray[np.bool_]  # a lattice: compute the size, then decide
    allows_beta: NDArray[np.bool_]  # smooth, but not chi-squared
    # All other samples use the exact distribution or Monte Carlo.


def classify_null_distribution(
    null: NullDistribution, mean: Floats, variance: Floats, critical_value: float
) -> NullClassification:
    """Decide how ``method="auto"`` evaluates the null distribution of each sample.

    The size of the chi-squared test is predicted as the probability beyond its
    `critical_value` of the gamma distribution with this `mean` and `variance`. No
    input changes under the null scheme, so the decision cannot favor a rejection.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        size = special.gammaincc(
            mean * mean / variance, critical_value * mean / variance
        )
    has_accepted_size = (size >= MIN_SIZE) & (size <= MAX_ESTIMATED_SIZE)
    level_count, expected_count = null.measure_discreteness()
    is_heavily_tied = level_count < null.n / 2
    is_sparse = expected_count < MIN_EXPECTED_COUNT
    is_enumerable = null.log_count < math.log(DEFAULT_RESAMPLE_COUNT)
    needs_exact = (is_sparse & (~has_accepted_size | is_heavily_tied)) | is_enumerable
    is_lattice = (level_count <= MAX_LATTICE_LEVELS) & (
        expected_count < MIN_EXPECTED_COUNT_ON_LATTICE
    )
    is_smooth = ~(needs_exact | is_lattice)
    has_variance = variance > NULL_VARIANCE_RTOL * mean**2
    return NullClassification(
        keeps_chi_squared=is_smooth & has_accepted_size,
        checks_chi_squared=is_lattice & ~needs_exact,
        allows_beta=is_smooth & ~has_accepted_size & has_variance,
    )


def is_size_accepted(size: float, is_exact: bool) -> bool:
    """Return whether a chi-squared test with this size, exact or sampled, is kept."""
    return MIN_SIZE <= size <= (MAX_EXACT_SIZE if is_exact else MAX_ESTIMATED_SIZE)


def select_resample_count(options: PValueOptions, cost: int) -> float:
    """Return the requested number of resamples, or one that suits a draw's `cost`."""
    if options.method == "resample":
        return options.n_resamples
    if cost < MIN_COST_FOR_REDUCED_RESAMPLING:
        return DEFAULT_RESAMPLE_COUNT
    return REDUCED_RESAMPLE_COUNT
