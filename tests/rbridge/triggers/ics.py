"""For each known defect of ICS, the calls that trigger it."""

import numpy as np

from rbridge import RFunction

X = np.random.default_rng(1).standard_t(5, size=(30, 3))
INTEGERS = (100 * X).round()
SYMMETRIC = np.vstack([INTEGERS, -INTEGERS, np.zeros(3)])
CLOSE_KURTOSES = np.random.default_rng(5).standard_normal((200, 6))
ITERATIVE_SCATTERS = {
    "S1": RFunction("ICSNP::tyler.shape"),
    "S2": RFunction("ICSNP::duembgen.shape"),
}

COLLINEAR = X @ [[1, 1, 0], [0, 1e-5, 0], [0, 0, 1]]

TRIGGERS = {
    "ill-conditioned scatter": [
        (name, (X * [1e-12, 1, 1e12],), {}) for name in ("ICS", "ics", "ics2", "cov4")
    ]
    + [("ICS", (COLLINEAR,), {"fix_signs": "W"})],
    "saddlepoint approximation": [("mvnorm.kur.test", (np.tanh(X),), {})],
    "row at the mean": [("covAxis", (SYMMETRIC,), {})],
    "skewness with units": [("ics2", (X,), {})],
    "scatter not converged": [
        ("ICS", (CLOSE_KURTOSES,), ITERATIVE_SCATTERS),
        ("ics", (CLOSE_KURTOSES,), {**ITERATIVE_SCATTERS, "rtol": 1e-6}),
    ],
    "stopping rule": [("tM", (X,), {"maxiter": 15})],
}
