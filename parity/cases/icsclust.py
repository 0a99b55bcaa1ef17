"""The scatters of ICSClust in `compat.ics`."""

from functools import partial
from typing import Any

from parity.cases import Case, build_cases
from parity.cases._data import FEW, simulate_inputs

# robustbase before 0.99 takes the reweighted MCD's consistency factor at the observed
# fraction of inliers. `rescaled` gives the later versions' result with any version.
R_HELPERS = """
rescaled <- function(estimate, ...) {
  fit <- rrcov::CovMcd(X, ...)
  if (fit@cnp2[1] != 1) {
    consistency <- 0.975 / pchisq(qchisq(0.975, ncol(X)), ncol(X) + 2)
    estimate$scatter <- estimate$scatter * consistency / fit@cnp2[1]
  }
  estimate
}
"""
DATA = {"normal_16x4": partial(simulate_inputs, 16, 4)}
# On so few rows both searches find the global minimum of the determinant.
SMALL = ["normal_24x2", "heavy_tails_14x3", "normal_16x4"]
CASES: list[Case] = []


def _add_cases(data: list[str], r: str, python: str, **fields: Any) -> None:
    fields["packages"] = ("ICSClust",)
    CASES.extend(build_cases(data, r, r=r, python=f"compat.ics.{python}", **fields))


_add_cases([*FEW, "duplicate_rows_30x3"], "ICS_tcov(X)", "ICS_tcov(X)", guide=True)
_add_cases([*FEW, "normal_60x20"], "ICS_tcov(X, beta = 0.5)", "ICS_tcov(X, beta=0.5)")
_add_cases(
    FEW,
    "ICS(X, ICS_tcov, ICS_cov)$scores",
    "ICS(X, compat.ics.ICS_tcov, compat.ics.ICS_cov).scores",
    function="ICS_tcov",
)
for alpha, data in [(0.5, SMALL), (0.75, SMALL[:1]), (0.9, SMALL[2:])]:
    r_arguments = f"nsamp = 2000, alpha = {alpha}"
    _add_cases(
        data,
        f"ICS_mcd_raw(X, TRUE, {r_arguments})",
        f"ICS_mcd_raw(X, True, alpha={alpha})",
        guide=alpha == 0.5 and ("ICS_mcd_raw(X)", "compat.ics.ICS_mcd_raw(X)"),
    )
    _add_cases(
        data,
        f"rescaled(ICS_mcd_rwt(X, TRUE, {r_arguments}), {r_arguments})",
        f"ICS_mcd_rwt(X, True, alpha={alpha})",
        function="ICS_mcd_rwt",
        guide=alpha == 0.5 and ("ICS_mcd_rwt(X)", "compat.ics.ICS_mcd_rwt(X)"),
    )
_add_cases(
    SMALL[1:2],
    "ICS_mcd_raw(X, nsamp = 2000, use.correction = FALSE)",
    "ICS_mcd_raw(X, use_correction=False)",
)
