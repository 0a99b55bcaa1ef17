"""R's package ICSNP, with its names, arguments, defaults and results.

Dots in names become underscores, indices count from 1, and `rng` stands for
``set.seed``. A formula is text, with its variables in `data`.

Examples
--------
>>> from spatialnp_py.compat import icsnp
>>> Z = np.random.default_rng(0).standard_normal((20, 3))
>>> icsnp.HotellingsT2(Z[:8], Z[8:]).parameter
(3, 16)
"""

from .estimates import (
    HP1_shape,
    HR_Mest,
    duembgen_shape,
    duembgen_shape_wt,
    hl_loc,
    pair_diff,
    pair_prod,
    pair_sum,
    spatial_median,
    spatial_sign,
    symm_huber,
    symm_huber_wt,
    tyler_shape,
    vdw_loc,
)
from .hypotheses import (
    HotellingsT2,
    HP_loc_test,
    ind_ctest,
    ind_ictest,
    rank_ctest,
    rank_ictest,
)

__all__ = [
    "HP1_shape",
    "HP_loc_test",
    "HR_Mest",
    "HotellingsT2",
    "duembgen_shape",
    "duembgen_shape_wt",
    "hl_loc",
    "ind_ctest",
    "ind_ictest",
    "pair_diff",
    "pair_prod",
    "pair_sum",
    "rank_ctest",
    "rank_ictest",
    "spatial_median",
    "spatial_sign",
    "symm_huber",
    "symm_huber_wt",
    "tyler_shape",
    "vdw_loc",
]
