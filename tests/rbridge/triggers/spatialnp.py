"""For each known defect of SpatialNP, the calls that trigger it."""

import numpy as np

rng = np.random.default_rng(1)
X, Y = rng.standard_t(5, size=(2, 20, 3))
DUPLICATE_ROWS = X[[0, *range(19)]]
OPPOSITE_ROWS = np.vstack([X, -X[0]])
LIKERT = rng.integers(1, 6, size=(2, 40))
ORIGIN = np.zeros(3)
ONES = np.ones(3)
TINY_COLUMN = X * [1, 1e-7, 1]


def build_calls(functions, *args, **kwargs):
    return [(function, args, kwargs) for function in functions.split()]


TRIGGERS = {
    "duplicate rows": [
        *build_calls("SSCov RCov SRCov symmsign.shape signrank.shape", DUPLICATE_ROWS),
        *build_calls("spatial.rank spatial.symmsign ae.hl.estimate", DUPLICATE_ROWS),
        *build_calls("symmsign.shape.inc", DUPLICATE_ROWS, permute=False),
        *build_calls("spatial.shape", DUPLICATE_ROWS, score="symmsign"),
        *build_calls("sr.loc.test", DUPLICATE_ROWS, score="rank"),
        *build_calls("spatial.location", DUPLICATE_ROWS, score="signrank"),
        *build_calls("sr.loc.test sr.indep.test", DUPLICATE_ROWS, Y, score="rank"),
        *build_calls("sr.indep.test", DUPLICATE_ROWS, g=1, score="symmsign"),
        *build_calls("sr.sphere.test", DUPLICATE_ROWS, score="symmsign"),
    ],
    "opposite rows": [
        *build_calls("SRCov", OPPOSITE_ROWS, location=ORIGIN),
        *build_calls("signrank.shape", OPPOSITE_ROWS, fixed_loc=True, location=ORIGIN),
        *build_calls("spatial.signrank", OPPOSITE_ROWS, center=False, shape=False),
    ],
    "signed ranks not centred": [
        *build_calls("spatial.signrank", X),
        *build_calls("spatial.signrank", X + 1, center=False),
    ],
    "centre on a data point": [
        *build_calls("SCov mvhuberM", X, location=X[0]),
        *build_calls("signs.shape", X, fixed_loc=True, location=X[0]),
        *build_calls("sr.loc.test sr.sphere.test", X - X[0]),
    ],
    "pairs permuted": build_calls(
        "sr.indep.test", X, Y, score="symmsign", cond=True, cond_n=300
    ),
    "tied resamples": build_calls(
        "sr.loc.test", *np.split(rng.standard_normal((301, 3)), [1]), cond=True
    ),
    "too few rows": [
        *build_calls("sr.sphere.test", X[:5], score="symmsign"),
        *build_calls("sr.sphere.test", TINY_COLUMN, score="symmsign"),
    ],
    "fixed location re-centred": build_calls(
        "mvhuberM", X, fixed_loc=True, location=ONES
    ),
    "absolute tolerance": [
        *build_calls("symm.mvtmle symmhuber mvhuberM ae.hl.estimate SCov", X * 1e-8),
        *build_calls("symm.mvtmle.inc symmhuber.inc", X * 1e-8, permute=False),
        *build_calls("spatial.signs", X * 1e-8, shape=False),
    ],
    "shape underflows": build_calls(
        "ae.spatial.median", rng.standard_normal((200, 40))
    ),
    "no tie correction": [
        *build_calls("sr.loc.test sr.indep.test", *LIKERT),
        *build_calls("sr.indep.test", *LIKERT, score="rank"),
    ],
    "one column": build_calls("symmhuber symm.mvtmle ae.spatial.median", X[:, :1]),
    "zero steps": build_calls("signs.shape signrank.shape ae.hl.estimate", X, steps=0),
    "too many lags": build_calls("symmhuber.inc", X, m=25, permute=False),
    "start ignored": [
        *build_calls("ae.spatial.median", X, shape=False, init=ONES, steps=1),
        *build_calls("ae.hl.estimate", X, shape=4 * np.eye(3), init=ONES, steps=0),
    ],
    "test argument ignored": [
        *build_calls("sr.loc.test", X, Y, nullvalue=ONES),
        *build_calls("sr.loc.test", X, Y, score="rank", cond=True),
        *build_calls("sr.loc.test", X, score="rank", cond=True),
    ],
    "container refused": build_calls(
        "sr.indep.test", np.vstack([X[1:], ONES * np.nan]), Y[:, 0], na_action="omit"
    ),
    "invalid argument accepted": build_calls("symm.mvtmle", X, nu=-1),
    "stopped early": build_calls(
        "ae.spatial.median", X, shape=False, eps=1e-12, rtol=1e-7
    ),
}
