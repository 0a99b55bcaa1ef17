"""R's package ICS: invariant coordinates, its scatters and its tests of normality.

Names, arguments and defaults are R's, with dots as underscores. R's lists of
arguments are dicts, and indices count from 1. The scatters `ICS_tcov`, `ICS_mcd_raw`
and `ICS_mcd_rwt` are those of the package ICSClust.

Examples
--------
>>> from spatialnp_py.compat import ics
>>> X = np.random.default_rng(0).standard_t(5, size=(100, 3))
>>> ics.ICS(X, S2=ics.ICS_covAxis).components(select=[1, 3]).shape
(100, 2)
"""

from .coordinates import ICS, gen_kurtosis, ics, ics2, ics_components
from .generics import coef as coef
from .generics import components as components
from .generics import fitted as fitted
from .generics import plot as plot
from .generics import screeplot as screeplot
from .generics import show as show
from .generics import summary as summary
from .mcd import ICS_mcd_raw, ICS_mcd_rwt
from .normality import mvnorm_kur_test, mvnorm_skew_test
from .scatters import (
    ICS_cov,
    ICS_cov4,
    ICS_covAxis,
    ICS_covW,
    ICS_tM,
    Mean3Cov4,
    MeanCov,
    cov4,
    covAxis,
    covOrigin,
    covW,
    mean3,
    tM,
)
from .scatters import cov as cov
from .weighted import ICS_scovq, ICS_tcov, cov4_wt, scovq

# Base R's `cov` and the generics are left out, so that ``import *`` hides no names.
__all__ = [
    "ICS",
    "ICS_cov",
    "ICS_cov4",
    "ICS_covAxis",
    "ICS_covW",
    "ICS_mcd_raw",
    "ICS_mcd_rwt",
    "ICS_scovq",
    "ICS_tM",
    "ICS_tcov",
    "Mean3Cov4",
    "MeanCov",
    "cov4",
    "cov4_wt",
    "covAxis",
    "covOrigin",
    "covW",
    "gen_kurtosis",
    "ics",
    "ics2",
    "ics_components",
    "mean3",
    "mvnorm_kur_test",
    "mvnorm_skew_test",
    "scovq",
    "tM",
]
