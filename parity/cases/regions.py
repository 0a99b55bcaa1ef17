"""MNM's location and shift estimates, with their covariance matrices."""

from typing import Any

from parity.cases import R_STOPS, Case, build_cases
from parity.cases._data import FEW, REGULAR


def _get_estimate_fields(estimate: Any) -> dict[str, Any]:
    return {"location": estimate.location, "vcov": estimate.covariance}


HELPERS = {"fields": _get_estimate_fields}
R_HELPERS = """
fields <- function(fit) {
  list(location = as.vector(fit$location), vcov = unname(fit$vcov))
}

# The covariance of ranks is right only for data that are centred already.
recentred <- function(X, ...) {
  location <- as.vector(mv.1sample.est(X, ...)$location)
  centred <- mv.1sample.est(sweep(X, 2, location), ...)
  list(location = location, vcov = unname(centred$vcov))
}
"""
TIGHT = "eps = 1e-11, maxiter = 5000"
MNM: dict[str, Any] = {
    "packages": ("MNM",),
    "rtol": 1e-5,
    "reason": "The covariance weights points by 1/r, which magnifies where each side "
    "stops iterating.",
}

CASES: list[Case] = [
    *build_cases(
        FEW,
        "mean",
        r="fields(mv.1sample.est(X))",
        python='fields(location_estimate(X, score="identity"))',
        packages=("MNM",),
        function="mv.1sample.est",
        guide=("mv.1sample.est(X)", 'location_estimate(X, score="identity")'),
    ),
    *build_cases(
        FEW,
        "shift-of-means",
        r="fields(mv.2sample.est(X, g2))",
        python='fields(location_estimate(X, groups=g2, score="identity"))',
        packages=("MNM",),
        function="mv.2sample.est",
    ),
]

for stand in ("outer", "inner"):
    for score in ("sign", "rank"):
        r_options = f'score = "{score}", stand = "{stand}"'
        options = f'score="{score}", standardize="{stand}"'
        asymptotic = f'{options}, method="asymptotic"'
        sound = f"fields(mv.1sample.est(X, {r_options}, {TIGHT}))"
        one_sample: dict[str, Any] = {"r": sound}
        if score == "rank":
            one_sample["reference"] = f"recentred(X, {r_options}, {TIGHT})"
            one_sample["differs"] = (
                "MNM's covariance of the Hodges-Lehmann estimate changes when the data "
                "are translated. Here it is MNM's for data centred at the estimate."
            )
        CASES += [
            *build_cases(
                REGULAR,
                f"location-{score}-{stand}",
                python=f"fields(location_estimate(X, {asymptotic}))",
                function="mv.1sample.est",
                guide=stand == "inner"
                and (
                    f"mv.1sample.est(X, {r_options})",
                    f"location_estimate(X, {asymptotic})",
                ),
                **one_sample,
                **MNM,
            ),
            *build_cases(
                REGULAR,
                f"shift-{score}-{stand}",
                r=f"fields(mv.2sample.est(X, g2, {r_options}, {TIGHT}))",
                python=f"fields(location_estimate(X, groups=g2, {asymptotic}))",
                function="mv.2sample.est",
                guide=stand == "inner"
                and (
                    f"mv.2sample.est(X, g2, {r_options})",
                    f"location_estimate(X, groups=g2, {asymptotic})",
                ),
                **MNM,
            ),
        ]

CASES += [
    Case(
        id=id,
        data="heavy_tails_60x3",
        r=f'as.vector({function}({r_data}, score = "sign", stand = "inner")$location)',
        python=f"location_estimate({data}).location",
        packages=("MNM",),
        function=function,
        guide=True,
        **R_STOPS,
    )
    for id, function, r_data, data in [
        ("location-default", "mv.1sample.est", "X", "X"),
        ("shift-default", "mv.2sample.est", "X, g2", "X, groups=g2"),
    ]
]
