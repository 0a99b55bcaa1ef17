"""Estimates of a location, a shift and treatment effects."""

from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..._input.design import Design
from ..._input.keywords import suggest_keywords
from ..._input.options import SolverOptions
from ..._input.sample import Sample
from ..._input.validation import IDENTITY_FACTOR
from ..._numerics.linalg import compute_gram_factor, whiten_preserving_ties
from ..._numerics.medians import compute_median_nonzero_norm
from ..._numerics.rows import compute_row_norms, normalize_rows
from ..._tolerances import MNM_ZERO_RESIDUAL_RTOL, R_DEFAULT_BLOCK_EPS, R_DEFAULT_EPS
from ..._types import Floats
from ...estimates.score_fit import fit_center_and_shape
from ...inference.regions import estimate_location
from ...linear.blocks import fit_inner_block_shape, subtract_block_medians
from ..arguments import NaAction
from ..printing import Printout, format_matrix, format_numbers, format_vector
from .common import (
    build_regression_solver_options,
    format_cells,
    format_column_names,
    get_group_levels,
    invert_mean_sign_jacobian,
    match_score_and_stand,
    parse_solver_keywords,
    read_block_design,
    read_grouped_design,
    read_one_sample_design,
)
from .plots import PlottedEstimate, plotMvloc

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# For one sample and for two. {} is "equivariant " under inner standardisation.
_ESTIMATOR_TITLES = {
    "identity": ("sample mean vector", "difference between sample mean vectors"),
    "sign": ("{}spatial median", "difference between {}spatial medians"),
    "rank": (
        "{}spatial Hodges-Lehmann estimator",
        "{}spatial Hodges-Lehmann estimator for location difference",
    ),
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MvLoc:
    """R's ``mvloc``: an estimate with its asymptotic covariance matrix."""

    location: Floats
    vcov: Floats
    est_name: str
    dname: str
    _variables: list[str]  # empty where R drops the names
    _as_row: bool  # where R's location is a matrix of one row

    def _format_vcov(self, digits: int | None = None) -> str:
        vcov = self.vcov if digits is None else self.vcov.round(digits)
        return format_matrix(vcov, self._variables, self._variables)

    def __str__(self) -> str:
        if self._as_row:
            location = format_matrix(self.location)
        else:
            location = format_vector(self.location, self._variables)
        return f"$location\n{location}\n\n$vcov\n{self._format_vcov()}\n"

    __repr__ = __str__

    def summary(self, digits: int = 4) -> Printout:
        """The estimate and its covariance, rounded to `digits` decimals."""
        rounded = self.location.round(digits)
        if self._as_row:
            headers = [f"[,{j + 1}]" for j in range(len(rounded))]
            location = format_cells(format_numbers(rounded), ["[1,]"], headers)
        else:
            location = format_vector(rounded, self._variables)
        return Printout(
            f"The {self.est_name} of {self.dname} is:\n{location}\n\n"
            f"And has the covariance matrix:\n{self._format_vcov(digits)}"
        )

    def plot(
        self,
        est2: PlottedEstimate = None,
        est3: PlottedEstimate = None,
        X: ArrayLike | None = None,
        **graphical: Any,
    ) -> "Figure":
        """See `plotMvloc`."""
        return plotMvloc(self, est2, est3, X, **graphical)


class MvCLoc(dict[str, MvLoc]):
    """R's ``mvcloc``: an `MvLoc` for each pair of treatments, under R's names.

    An integer key selects an entry by its 0-based position.
    """

    def __missing__(self, key: object) -> MvLoc:
        if isinstance(key, int | np.integer):
            return list(self.values())[key]
        raise KeyError(key)

    def __str__(self) -> str:
        return "\n".join(f"{name} :\n{pair}\n" for name, pair in self.items())

    __repr__ = __str__

    def summary(self, digits: int = 4) -> Printout:
        """The differences, and the covariance that they share."""
        first = next(iter(self.values()))
        table = format_matrix(
            [pair.location.round(digits) for pair in self.values()],
            [pair.dname for pair in self.values()],
            [str(j + 1) for j in range(len(first.location))],
        )
        return Printout(
            f"The {first.est_name} \n{table}\n\n"
            f"The covariance matrix\n{first._format_vcov(digits)}"
        )


def _check_multivariate(sample: Sample, score: str) -> None:
    if sample.p == 1 and score != "identity":
        raise ValueError(
            f"{sample.name} has one column, but MNM's covariance for {score}s needs "
            "two or more. spatialnp_py.location_estimate also takes one."
        )


def _estimate_mvloc(
    design: Design, score: str, stand: str, solver_options: SolverOptions
) -> MvLoc:
    """Estimate the location of one sample or the shift of two, with R's labels."""
    score, stand = match_score_and_stand(score, stand)
    _check_multivariate(design.sample, score)
    estimate = estimate_location(
        design, score, stand, solver_options, equal_scatter=True, method="asymptotic"
    )
    is_shift = design.groups is not None
    is_rank_shift = is_shift and score == "rank"
    one_sample_title, shift_title = _ESTIMATOR_TITLES[score]
    title = shift_title if is_shift else one_sample_title
    # After a fallback to diagonal standardisation the estimate is not equivariant.
    is_equivariant = estimate._standardization == "inner"
    has_names = score == "identity" or (is_rank_shift and stand == "outer")
    return MvLoc(
        location=np.array(estimate.location),
        vcov=np.array(estimate.covariance),
        est_name=title.format("equivariant " if is_equivariant else ""),
        dname="X by g" if is_shift else "X",
        _variables=format_column_names(design.sample) if has_names else [],
        _as_row=is_rank_shift and stand == "inner",
    )


def mv_1sample_est(
    X: ArrayLike,
    score: str = "identity",
    stand: str = "outer",
    maxiter: int = 100,
    eps: float = R_DEFAULT_EPS,
    na_action: NaAction = "fail",
    **options: float,
) -> MvLoc:
    """The mean, the spatial median ("sign") or the Hodges-Lehmann estimate ("rank")."""
    solver_options = build_regression_solver_options(eps, maxiter, **options)
    return _estimate_mvloc(
        read_one_sample_design(X, 0, na_action), score, stand, solver_options
    )


def mv_2sample_est(
    X: ArrayLike,
    g: ArrayLike,
    score: str = "identity",
    stand: str = "outer",
    maxiter: int = 100,
    eps: float = R_DEFAULT_EPS,
    na_action: NaAction = "fail",
    **options: float,
) -> MvLoc:
    """The location of the first level of `g` minus that of the second."""
    solver_options = build_regression_solver_options(eps, maxiter, **options)
    design = read_grouped_design(X, g, na_action)
    level_count = len(get_group_levels(design))
    if level_count > 2:
        raise ValueError(
            f"g must have two levels, not {level_count}. mv_l1lm takes more."
        )
    return _estimate_mvloc(design, score, stand, solver_options)


def _estimate_mean_effects(blocks: Floats) -> tuple[Floats, Floats]:
    """Fit the additive two-way model to `blocks` (b, k, p) by least squares.

    Returns the treatment effects (k, p) and the covariance (p, p) of a difference of
    two, ``2 S / b``, where S is the residual covariance.
    """
    block_count, treatment_count, p = blocks.shape
    block_centered = blocks - blocks.mean(axis=1, keepdims=True)
    effects = block_centered.mean(axis=0)
    residuals = (block_centered - effects).reshape(-1, p)
    residual_df = (block_count - 1) * (treatment_count - 1)
    residual_covariance = residuals.T @ residuals / residual_df
    return effects, 2 * residual_covariance / block_count


def _estimate_median_effects(
    design: Design, score: str, stand: str, solver_options: SolverOptions
) -> tuple[Floats, Floats]:
    """Return treatment effects (k, p) and the covariance (p, p) of a difference of two.

    Treatment i's effect is ``sum_j m_ij / k``, where m_ij is the spatial median over
    blocks of the difference of treatments i and j. Averaging makes the pairwise
    differences of effects consistent with one another.
    """
    sample = design.sample
    p = sample.p
    k = len(get_group_levels(design))
    block_codes = np.arange(sample.n) // k
    rows = subtract_block_medians(sample.values, block_codes)
    factor = np.eye(p)
    if stand == "inner":
        factor, _ = fit_inner_block_shape(
            sample.replace_values(rows), block_codes, score, solver_options
        )
    blocks = whiten_preserving_ties(rows, factor).reshape(-1, k, p)
    first, second = np.triu_indices(k, 1)
    differences = (blocks[:, first] - blocks[:, second]).swapaxes(0, 1)
    medians = fit_center_and_shape(
        Sample(differences), "sign", None, IDENTITY_FACTOR, solver_options
    ).location
    contrasts = np.eye(k)[:, first] - np.eye(k)[:, second]
    effects = contrasts @ medians / k
    residuals = differences - (contrasts.T @ effects)[:, None]
    vcov = _estimate_effect_covariance(residuals, contrasts, factor, sample)
    return effects @ factor.T, vcov


def _estimate_effect_covariance(
    residuals: Floats, contrasts: Floats, factor: Floats, sample: Sample
) -> Floats:
    """Return the sandwich covariance (p, p) of a difference of two median effects.

    `residuals` (pairs, b, p) are the whitened differences of treatments minus their
    fitted values, and `contrasts` (k, pairs) holds each pair's +1 and -1. The result
    is ``2 L A^-1 (sum r r') A^-1 L' / ((k - 1) b^2)``, for the within-block spatial
    ranks r, the mean sign Jacobian A of the residuals, and L = `factor`.
    """
    _, block_count, p = residuals.shape
    k = len(contrasts)
    scale = compute_median_nonzero_norm(residuals.reshape(-1, p)) or 1.0
    is_nonzero = compute_row_norms(residuals) > MNM_ZERO_RESIDUAL_RTOL * scale
    scaled = residuals * (is_nonzero[..., None] / scale)
    ranks = np.tensordot(contrasts, normalize_rows(scaled), 1).reshape(-1, p) / k
    compute_gram_factor(ranks, sample)  # raises for a constant or collinear column
    inverse_jacobian = invert_mean_sign_jacobian(scaled.reshape(-1, p), pairwise=False)
    influence = ranks @ inverse_jacobian @ factor.T * scale
    return np.asarray(influence.T @ influence * (2 / (k - 1) / block_count**2))


@suggest_keywords
def mv_2way_est(
    x: ArrayLike,
    block: ArrayLike,
    treatment: ArrayLike,
    score: str = "identity",
    stand: str = "outer",
    eps: float = R_DEFAULT_BLOCK_EPS,
    n_iter: int = 1000,
    na_action: NaAction = "fail",
) -> MvCLoc:
    """The difference of each pair of treatments in randomised complete blocks."""
    score, stand = match_score_and_stand(score, stand)
    solver_options = parse_solver_keywords({"eps": eps, "maxiter": n_iter})
    design = read_block_design(x, block, treatment, na_action)
    sample = design.sample
    levels = get_group_levels(design)
    _check_multivariate(sample, score)
    if score == "identity":
        blocks = sample.values.reshape(-1, len(levels), sample.p)
        effects, vcov = _estimate_mean_effects(blocks)
    else:
        effects, vcov = _estimate_median_effects(design, score, stand, solver_options)
    title = f"treatment difference estimate ({score} score)"
    if score == "identity" or stand == "inner":
        title = f"affine equivariant {title}"
    estimates = MvCLoc()
    for number, (i, j) in enumerate(combinations(range(len(levels)), 2), 1):
        pair_name = f"mu{levels[j]}-mu{levels[i]}"
        estimates[f"Component {number} ({pair_name})"] = MvLoc(
            location=effects[j] - effects[i],
            vcov=vcov.copy(),
            est_name=title,
            dname=pair_name,
            _variables=format_column_names(sample) if score == "identity" else [],
            _as_row=score != "identity",
        )
    return estimates
