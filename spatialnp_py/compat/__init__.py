"""SpatialNP's 26 functions, with R's names, arguments, defaults and results.

Dots in names become underscores. `na_action` is "fail", "omit" or "exclude", and `eps`
is measured in whitened coordinates. Where R returns NaN, hangs or contradicts its
own definitions, these return the definition's value. The submodules `mnm`, `icsnp`
and `ics` do the same for R's packages MNM, ICSNP and ICS, and load on first use.

Examples
--------
>>> X = [[1, 2], [2, 1], [3, 5], [-1, 4], [4, 4], [2, -1]]
>>> print(compat.sr_loc_test(X, nullvalue=[2, 2]))
<BLANKLINE>
    One sample location test using spatial signs
<BLANKLINE>
data:  X
Q.2 = ..., df = 2, p-value = ...
alternative hypothesis: true location is not equal to c(2,2)
<BLANKLINE>
"""

import lazy_loader

from .hypotheses import sr_indep_test, sr_loc_test, sr_sphere_test
from .scores import spatial_rank, spatial_signrank, spatial_signs, spatial_symmsign
from .shapes import (
    RCov,
    SCov,
    SRCov,
    SSCov,
    ae_hl_estimate,
    ae_spatial_median,
    mvhuberM,
    rank_shape,
    signrank_shape,
    signs_shape,
    spatial_location,
    spatial_shape,
    symm_mvtmle,
    symm_mvtmle_inc,
    symmhuber,
    symmhuber_inc,
    symmsign_shape,
    symmsign_shape_inc,
    to_shape,
)

__getattr__, _, _ = lazy_loader.attach(__name__, submodules=["ics", "icsnp", "mnm"])

__all__ = [
    "RCov",
    "SCov",
    "SRCov",
    "SSCov",
    "ae_hl_estimate",
    "ae_spatial_median",
    "mvhuberM",
    "rank_shape",
    "signrank_shape",
    "signs_shape",
    "spatial_location",
    "spatial_rank",
    "spatial_shape",
    "spatial_signrank",
    "spatial_signs",
    "spatial_symmsign",
    "sr_indep_test",
    "sr_loc_test",
    "sr_sphere_test",
    "symm_mvtmle",
    "symm_mvtmle_inc",
    "symmhuber",
    "symmhuber_inc",
    "symmsign_shape",
    "symmsign_shape_inc",
    "to_shape",
]
