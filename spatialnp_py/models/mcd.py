"""The minimum covariance determinant subset, by FAST-MCD on a stack of trials.

The algorithm is that of Rousseeuw and Van Driessen (1999). Up to 500 rows, its starts
are those of scikit-learn's `MinCovDet`, whose loop takes over ten times as long.
"""

import numpy as np

from .._numerics.parallel import ProgressBar
from .._tolerances import MCD_RIDGE
from .._types import Floats, Integers

MCD_TRIAL_COUNT = 30  # random starts in each run
_TRIAL_STEP_COUNT = 2
_FINALIST_COUNT = 10
_MAX_FINAL_STEP_COUNT = 30
# Above both limits, each run makes its trials on a random subsample.
MAX_MCD_TRIAL_ROWS = 500
_MAX_TRIAL_ROWS_PER_COLUMN = 10


def find_mcd_subset(rows: Floats, size: int, run_count: int = 1) -> Integers:
    """Return the sorted indices of `size` of the (n, p) whitened rows.

    Their covariance has the smallest determinant that `run_count` seeded runs find.
    """
    with ProgressBar("minimum covariance determinant") as progress:
        runs = [_run_trials(rows, size, seed, progress) for seed in range(run_count)]
    return min(runs, key=lambda run: run[1])[0]


def _run_trials(
    rows: Floats, size: int, seed: int, progress: ProgressBar
) -> tuple[Integers, float]:
    """Return the best subset from one set of starts, and its log determinant."""
    n, p = rows.shape
    rng = np.random.RandomState(seed)
    max_row_count = max(MAX_MCD_TRIAL_ROWS, _MAX_TRIAL_ROWS_PER_COLUMN * p)
    if n > max_row_count:
        indices = rng.permutation(n)[:max_row_count]
        subset, _ = _run_trials(rows[indices], size * len(indices) // n, seed, progress)
        finalists = indices[None, subset]
    else:
        starts = np.array([rng.permutation(n)[:size] for _ in range(MCD_TRIAL_COUNT)])
        subsets, log_determinants = _run_concentration(
            rows, starts, size, _TRIAL_STEP_COUNT, progress
        )
        finalists = subsets[log_determinants.argsort(kind="stable")[:_FINALIST_COUNT]]
    subsets, log_determinants = _run_concentration(
        rows, finalists, size, _MAX_FINAL_STEP_COUNT, progress
    )
    return subsets[log_determinants.argmin()], float(log_determinants.min())


def _run_concentration(
    rows: Floats,
    subsets: Integers,
    size: int,
    max_step_count: int,
    progress: ProgressBar,
) -> tuple[Integers, Floats]:
    """Replace each of t subsets, (t, h), by the `size` rows nearest in its metric.

    Return the final subsets, and the (t,) log determinants of their scatters.
    """
    ridge = MCD_RIDGE * np.eye(rows.shape[1])
    for step in range(max_step_count + 1):
        progress.advance()
        members = rows[subsets]
        centers = members.mean(axis=1, keepdims=True)
        members -= centers
        factors = np.linalg.cholesky(members.mT @ members / size + ridge)
        if step == max_step_count:
            break
        whitened = (rows - centers) @ np.linalg.inv(factors).mT
        squared_distances = np.einsum("tij,tij->ti", whitened, whitened)
        nearest = np.sort(squared_distances.argpartition(size - 1)[:, :size])
        if np.array_equal(nearest, subsets):
            break
        subsets = nearest
    return subsets, 2 * np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
