"""MNM's tests for randomised complete blocks. Its permutation p-values are unsound."""

from functools import partial

import numpy as np
import pandas as pd

from parity.cases import R_STOPS, Case, build_cases
from parity.cases._data import Inputs, simulate_inputs


def _simulate_blocks(n_blocks: int, size: int, p: int) -> Inputs:
    blocks, treatments = np.divmod(np.arange(n_blocks * size), size)
    X = simulate_inputs(n_blocks * size, p, df=5)["X"] + blocks[:, None]
    return {
        "X": X,
        "block": pd.Categorical(blocks),
        "treatment": pd.Categorical(treatments),
    }


DATA = {
    "pairs_20x2x3": partial(_simulate_blocks, 20, 2, 3),
    "triples_12x3x2": partial(_simulate_blocks, 12, 3, 2),
    "blocks_10x5x6": partial(_simulate_blocks, 10, 5, 6),
}


def _build_block_cases(data: list[str], score: str, stand: str) -> list[Case]:
    r = f'mv.2way.test(X, block, treatment, "{score}", "{stand}")'
    python = (
        "location_test(X, groups=treatment, blocks=block, "
        f'score="{score}", standardize="{stand}", method="asymptotic")'
    )
    if score == "identity":
        # The classical test reports Pillai's trace, which MNM scales for chi-squared.
        r += "$statistic"
        python += ".statistic * (len(X) - len(block.categories))"
    accuracy = R_STOPS if stand == "inner" or score == "sign" else {}
    return list(
        build_cases(
            data, f"{score}-{stand}", r=r, python=python, packages=("MNM",), **accuracy
        )
    )


CASES = _build_block_cases([*DATA], "identity", "outer")
for stand in ("outer", "inner"):
    CASES += _build_block_cases([*DATA], "rank", stand)
    # The median of three rows is often one of them. MNM's signs then do not sum to
    # zero, and its inner iteration fails.
    CASES += _build_block_cases(["pairs_20x2x3", "blocks_10x5x6"], "sign", stand)
