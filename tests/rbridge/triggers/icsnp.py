"""For each known defect of ICSNP, the calls that trigger it."""

import numpy as np

rng = np.random.default_rng(1)
X, Y = rng.standard_t(5, size=(2, 30, 4)) + np.arange(4)
GROUPS = {"X": X, "g": np.resize(["a", "b", "c"], 30)}
BINARY = rng.binomial(1, 0.3, (60, 2))
DUPLICATE_ROWS = X[[0, *range(29)]]
CENTER_ON_DATA_POINT = np.random.default_rng(121).standard_t(5, (20, 3))

TRIGGERS = {
    "median test of groups": [
        ("rank.ctest", (X, Y), {"scores": "sign", "mu": [0.5, 0, 0, 0]}),
        ("rank.ctest", ("X ~ g",), {"scores": "sign", "data": GROUPS}),
        ("rank.ctest", (("ics", (X,), {}),), {"scores": "sign", "g": GROUPS["g"]}),
    ],
    "unbalanced signs": [("ind.ctest", (BINARY, 1), {"scores": "sign"})],
    "resampled ranks": [
        ("ind.ictest", (X, [1, 2]), {"method": method}) for method in ("simu", "perm")
    ],
    "tie broken by rounding": [("ind.ictest", (X, [1, 2]), {"scores": "normal"})],
    "tied resamples": [
        (
            "rank.ictest",
            (X[:8, :2], [0, 1]),
            {"scores": "sign", "method": method, "n_simu": 4000},
        )
        for method in ("simu", "perm")
    ],
    "tied values": [("vdw.loc", (np.array([2.0, 2, 2, 3, 3, 4, 4, 7]),), {})],
    "infinite estimate": [
        ("vdw.loc", (np.random.default_rng(70).normal(5, size=16),), {})
    ],
    "duplicate rows": [
        ("duembgen.shape", (DUPLICATE_ROWS,), {}),
    ],
    "centre on a data point": [
        (name, (CENTER_ON_DATA_POINT,), {"maxiter": 2000})
        for name in ("HR.Mest", "spatial.sign")
    ],
    "stopping rule": [
        ("spatial.median", (X * 1e-6,), {}),
        ("symm.huber", (X * 1e-4,), {}),
        ("tyler.shape", (X[:12],), {"maxiter": 20}),
    ],
}
