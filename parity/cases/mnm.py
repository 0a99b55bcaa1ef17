"""MNM's tests as a second oracle, where they are sound."""

from typing import Any

import numpy as np
import pandas as pd

from parity.cases import R_STOPS, Case, build_cases
from parity.cases._data import FEW, REGULAR, Inputs, simulate_inputs


def _simulate_blocks() -> Inputs:
    return {
        "X": simulate_inputs(48, 3, df=5)["X"],
        "block": pd.Categorical(np.repeat(np.arange(6), 8)),
        "treatment": pd.Categorical(np.tile(list("abcdefgh"), 6)),
    }


DATA = {"blocks_6x8": _simulate_blocks}
MNM: dict[str, Any] = {"packages": ("MNM",), "guide": True}

CASES: list[Case] = [
    *build_cases(
        REGULAR,
        "sphericity",
        r='mv.shape.test(X, score = "sign")$statistic',
        python='sphericity_test(X, score="sign").statistic',
        **MNM,
        **R_STOPS,
    ),
    *build_cases(
        FEW,
        "one-sample-sign-inner",
        r='mv.1sample.test(X, mu, score = "sign", stand = "inner")',
        python='location_test(X, null_value=mu, method="asymptotic")',
        **MNM,
        **R_STOPS,
    ),
]

for score in ("sign", "rank"):
    CASES += [
        *build_cases(
            REGULAR,
            f"one-sample-{score}-outer",
            r=f'mv.1sample.test(X, mu, score = "{score}")',
            python=f'location_test(X, null_value=mu, score="{score}", '
            'standardize="outer", method="asymptotic")',
            **MNM,
        ),
        *build_cases(
            FEW,
            f"independence-{score}",
            r=f'mv.ind.test(X, Z, score = "{score}")',
            python=f'independence_test(X, Z, score="{score}", method="asymptotic")',
            **MNM,
            **R_STOPS,
        ),
    ]
    for stand in ("outer", "inner"):
        options = f'score="{score}", standardize="{stand}"'
        r_options = f'score = "{score}", stand = "{stand}"'
        fields = MNM | {"guide": stand == "inner"}
        CASES += [
            *build_cases(
                REGULAR,
                f"groups-{score}-{stand}",
                r=f"mv.Csample.test(X, g, {r_options})",
                python=f'location_test(X, groups=g, {options}, method="asymptotic")',
                **fields,
                **({} if (score, stand) == ("rank", "outer") else R_STOPS),
            ),
            *build_cases(
                ["blocks_6x8"],
                f"blocks-{score}-{stand}",
                r=f"mv.2way.test(X, block, treatment, {r_options})",
                python=f"location_test(X, groups=treatment, blocks=block, {options}, "
                'method="asymptotic")',
                **fields,
                **R_STOPS,
            ),
        ]
