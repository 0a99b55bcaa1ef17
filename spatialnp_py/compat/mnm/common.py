"""Option parsing, designs and formatting shared by MNM's functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._errors import InsufficientDataError
from ..._input.design import Design
from ..._input.group_labels import read_labels
from ..._input.keywords import build_unknown_keyword_error
from ..._input.options import DEFAULT_TOL, SolverOptions
from ..._input.sample import Groups, Sample
from ..._input.tables import align_complete_rows, read_numeric_table
from ..._input.validation import validate_vector
from ..._numerics.pair_sums import sum_pairwise_sign_jacobians
from ..._types import Floats
from ...linear.regression import REGRESSION_MAX_ITER
from ..arguments import (
    NaAction,
    build_solver_options,
    match_arg,
    read_r_sample,
    validate_na_action,
)
from ..printing import format_table

_SCORES = ("identity", "sign", "rank")
# MNM forwards its ``...`` to several packages, which name the tolerance differently.
_TOLERANCE_KEYWORDS = ("eps", "eps_scale", "eps_center")


def match_score_and_stand(
    score: str, stand: str, score_name: str = "score"
) -> tuple[str, str]:
    """Complete R's abbreviations of the score and the standardisation."""
    score = match_arg(score, _SCORES, score_name)
    return score, match_arg(stand, ("outer", "inner"), "stand")


def parse_solver_keywords(
    keywords: dict[str, Any], *extra_keywords: str
) -> SolverOptions:
    """Convert R's ``...`` to solver options, using the smallest tolerance given.

    Keywords other than the tolerances, `maxiter` and `extra_keywords` are errors.
    """
    accepted = (*_TOLERANCE_KEYWORDS, "maxiter", *extra_keywords)
    for keyword in keywords:
        if keyword not in accepted:
            raise build_unknown_keyword_error("This function", keyword, accepted)
    tolerances = [keywords[name] for name in _TOLERANCE_KEYWORDS if name in keywords]
    solver_options = build_solver_options(
        keywords.get("steps", np.inf),
        min(tolerances, default=DEFAULT_TOL),
        keywords.get("maxiter", 1000),
    )
    return solver_options._replace(require_convergence=True)


def build_regression_solver_options(
    eps: float, maxiter: int, **keywords: object
) -> SolverOptions:
    """Return options for a linear model, at least as strict as the library's defaults.

    The iteration differs from R's, so a truncated one would not match R's anyway.
    """
    requested = parse_solver_keywords({"eps": eps, "maxiter": maxiter, **keywords})
    return requested._replace(
        tol=min(requested.tol, DEFAULT_TOL),
        max_iter=max(requested.max_iter, REGRESSION_MAX_ITER),
    )


def _read_sample_and_factors(
    X: ArrayLike, name: str, na_action: NaAction, **labels: ArrayLike
) -> tuple[Sample, list[Groups]]:
    """Read `X` and the factors `labels`, and drop incomplete rows jointly."""
    factors = [read_labels(value, key) for key, value in labels.items()]
    sample, *factors = align_complete_rows(
        [read_numeric_table(X, name), *factors], validate_na_action(na_action)
    )
    for factor in factors:
        if len(factor.levels) < 2:
            raise InsufficientDataError(
                f"{factor.name} must have at least two levels; "
                f"got {len(factor.levels)}."
            )
    return sample, factors


def _check_residual_df(design: Design) -> Design:
    """Return `design`, or raise if it has fewer residual df than columns."""
    sample = design.sample
    if design.residual_df < sample.p:
        raise InsufficientDataError(
            f"{sample.name} has {sample.n} rows, too few for {sample.p} columns in "
            "this design. spatialnp_py.location_test takes wide data."
        )
    return design


def read_one_sample_design(X: ArrayLike, mu: ArrayLike, na_action: NaAction) -> Design:
    sample = read_r_sample(X, na_action)
    null = validate_vector(mu, sample, "mu", allow_scalar=True)
    return _check_residual_df(Design("One-sample", sample, None, null))


def read_grouped_design(X: ArrayLike, g: ArrayLike, na_action: NaAction) -> Design:
    sample, (groups,) = _read_sample_and_factors(X, "X", na_action, g=g)
    name = "Two-sample" if len(groups.levels) == 2 else "Several-sample"
    return _check_residual_df(Design(name, sample, groups, np.zeros(sample.p)))


def read_block_design(
    x: ArrayLike, block: ArrayLike, treatment: ArrayLike, na_action: NaAction
) -> Design:
    """Read complete blocks, with the rows sorted by block and then by treatment."""
    sample, (blocks, treatments) = _read_sample_and_factors(
        x, "x", na_action, block=block, treatment=treatment
    )
    treatment_count = len(treatments.levels)
    cell_count = len(blocks.levels) * treatment_count
    cell_codes = blocks.codes.astype(np.intp) * treatment_count + treatments.codes
    if not sample.n == cell_count == len(np.unique(cell_codes)):
        raise ValueError(
            "Each block must hold each treatment exactly once. "
            "spatialnp_py.location_test(X, groups=, blocks=) takes other designs."
        )
    order = cell_codes.argsort()
    design = Design(
        "Blocked",
        sample.take_rows(order),
        treatments.take_rows(order),
        np.zeros(sample.p),
        blocks.take_rows(order),
    )
    return _check_residual_df(design)


def get_group_levels(design: Design) -> Sequence[object]:
    return () if design.groups is None else design.groups.levels


def invert_mean_sign_jacobian(
    rows: Floats, *, pairwise: bool, bandwidth: float = 0
) -> Floats:
    """Return A^-1 (p, p), for ``A = mean(w I - w^3 e e')``.

    e runs over the `rows` (n, p), or over their differences if `pairwise`, and
    ``w = 1 / hypot(|e|, bandwidth)``. With bandwidth 0, A is the mean Jacobian of the
    spatial sign.
    """
    n, p = rows.shape
    if pairwise:
        first = rows
        term_count = n * (n - 1) / 2
    else:
        first = np.zeros((1, p))
        term_count = n
    # The bandwidth enters as an extra coordinate, so that terms with e = 0 are kept.
    first = np.insert(first, p, bandwidth, 1)
    second = np.insert(rows, p, 0, 1)
    jacobian = sum_pairwise_sign_jacobians(first, second, None, above_diagonal=pairwise)
    return np.asarray(term_count * np.linalg.inv(jacobian[:p, :p]))


def format_column_names(sample: Sample, prefix: str | None = None) -> list[str]:
    """Return the column labels as text; without labels, `prefix` numbered from 1."""
    if sample.columns is not None:
        return [str(name) for name in sample.columns]
    if prefix is None:
        return []
    return [f"{prefix}{j + 1}" for j in range(sample.p)]


def format_cells(
    cells: Sequence[str], rows: Sequence[str], columns: Sequence[str], spacing: int = 1
) -> str:
    """Return R's ``noquote`` print of a text matrix, given in row-major order."""
    cell_width = max(map(len, cells))
    padding = " " * (spacing - 1)
    table = []
    for j, header in enumerate(columns):
        column = [cell.rjust(cell_width) for cell in cells[j :: len(columns)]]
        width = max(cell_width, len(header))
        table.append([padding + text.ljust(width) for text in [header, *column]])
    return format_table(["", *rows], table)
