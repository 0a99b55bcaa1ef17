"""Principal components and their tests against MNM, rrcov, sscor and ICtest."""

from typing import Any

import numpy as np

from parity.cases import CONVERGED, R_STOPS, Case, build_cases
from parity.cases._data import FEW, REGULAR, WIDE, Inputs

DATA = {
    "three_eigenvalues": lambda: {"shares": np.array([0.5, 0.3, 0.2])},
    "halving_eigenvalues": lambda: {"shares": 2.0 ** np.arange(10)[::-1] / 1023},
    "spiked_eigenvalues": lambda: {"shares": np.r_[0.6, 0.2, np.full(20, 0.01)]},
}


def get_decomposition(pca: Any) -> Inputs:
    return {"loadings": pca.components_.T, "shares": pca.raw_variance_ratio_}


def compute_orthogonal_distances(pca: Any, X: Any) -> Any:
    return np.linalg.norm(X - pca.inverse_transform(pca.transform(X)), axis=1)


def get_test_fields(test: Any) -> Inputs:
    """ICtest subtracts from one, and so loses the digits of a tiny p-value."""
    return {"statistic": test.statistic, "below": 1 - test.pvalue}


HELPERS = {
    "decomposition": get_decomposition,
    "orthogonal_distances": compute_orthogonal_distances,
    "outcome": get_test_fields,
}
# An eigenvector's sign is arbitrary, so R's are turned to our convention.
R_HELPERS = """
upright <- function(V) unname(apply(unclass(V), 2, function(v) {
  v * sign(v[which.max(abs(v))])
}))
decomposition <- function(fit) {
  list(loadings = upright(fit$loadings), shares = unname(fit$EigenV / sum(fit$EigenV)))
}
# rrcov sorts the directions by their scores' MAD, which here changes the order.
by_eigenvalue <- function(fit) {
  upright(fit@loadings)[, order(-colSums(fit@scores^2 / rowSums(fit@scores^2)))]
}
outcome <- function(test) {
  list(statistic = unname(test$statistic), below = unname(1 - test$p.value))
}
"""

MNM: dict[str, Any] = {"packages": ("MNM",), "function": "mvPCA"}
RRCOV: dict[str, Any] = {
    "packages": ("rrcov",),
    "function": "PcaLocantore",
    "rtol": CONVERGED,
}
LOCANTORE = "PcaLocantore(X, k = 2, delta = 1e-14)"
SIGN_PCA = 'SphericalPCA(2, score_type="sign", tol=1e-12).fit(X)'
SEVERAL = ["heavy_tails_60x3", "cauchy_30x4", "skewed_36x5", "heavy_tails_45x10"]

CASES: list[Case] = [
    *build_cases(
        [*SEVERAL, "swiss", "judges"],
        "locantore-directions",
        r=f"upright({LOCANTORE}@loadings)",
        python=f"{SIGN_PCA}.components_.T",
        guide=(
            "PcaLocantore(X, k = 2)@loadings",
            'SphericalPCA(2, score_type="sign").fit(X).components_.T',
        ),
        **RRCOV,
    ),
    *build_cases(
        WIDE,
        "locantore-directions",
        r="by_eigenvalue(PcaLocantore(X, k = 7, delta = 1e-14))",
        python='SphericalPCA(7, score_type="sign", tol=1e-12).fit(X).components_.T',
        **RRCOV,
    ),
    *build_cases(
        SEVERAL,
        "locantore-distances",
        r=f"unname({LOCANTORE}@od)",
        python=f"orthogonal_distances({SIGN_PCA}, X)",
        **RRCOV,
    ),
    *build_cases(
        DATA,
        "to-sign-eigenvalues",
        r="evShape2evSSCM(shares)",
        python="to_sign_eigenvalues(shares)",
        guide=True,
        packages=("sscor",),
    ),
    *build_cases(
        DATA,
        "from-sign-eigenvalues",
        r="evSSCM2evShape(shares)",
        python="from_sign_eigenvalues(shares)",
        guide=True,
        packages=("sscor",),
        rtol=CONVERGED,
    ),
]

for score in ("identity", "sign", "symmsign", "rank"):
    CASES += build_cases(
        REGULAR,
        f"mvpca-{score}-outer",
        r=f'decomposition(mvPCA(X, "{score}"))',
        python=f'decomposition(SphericalPCA(score_type="{score}").fit(X))',
        guide=(f'mvPCA(X, "{score}")', f'SphericalPCA(score_type="{score}").fit(X)'),
        **MNM,
        **(R_STOPS if score == "sign" else {}),
    )
for score in ("sign", "symmsign", "rank"):
    CASES += build_cases(
        FEW,
        f"mvpca-{score}-inner",
        r=f'decomposition(mvPCA(X, "{score}", "inner"))',
        python=f'decomposition(SphericalPCA(score_type="{score}", '
        'standardize="inner").fit(X))',
        guide=score == "sign"
        and (
            'mvPCA(X, "sign", "inner")',
            'SphericalPCA(score_type="sign", standardize="inner").fit(X)',
        ),
        **MNM,
        **R_STOPS,
    )

for k in (0, 1):
    CASES += build_cases(
        SEVERAL,
        f"pca-dimension-{k}",
        r=f'outcome(PCAasymp(X, {k}, "tyler", maxiter = 1e4, eps.scale = 1e-12, '
        "eps.center = 1e-12))",
        python="outcome(SphericalPCA(tol=1e-12).fit(X)"
        f'.dimension_test({k}, method="asymptotic"))',
        guide=k == 1
        and (
            'PCAasymp(X, 1, "tyler")',
            'SphericalPCA().fit(X).dimension_test(1, method="asymptotic")',
        ),
        packages=("ICtest",),
        function="PCAasymp",
        rtol=CONVERGED,
    )
    CASES += build_cases(
        SEVERAL,
        f"ics-dimension-{k}",
        r=f"outcome(FOBIasymp(X, {k}))",
        python=f'outcome(ICS().fit(X).dimension_test({k}, method="asymptotic"))',
        guide=k == 1
        and ("FOBIasymp(X, 1)", 'ICS().fit(X).dimension_test(1, method="asymptotic")'),
        packages=("ICtest",),
        function="FOBIasymp",
    )
