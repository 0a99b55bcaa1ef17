"""MNM's 18 functions, with R's names, arguments, defaults and results.

Dots in names become underscores, and R's methods are methods of the results:
``summary(fit)`` is ``fit.summary()``. As in R, a bare call is the classical method:
pass `score` for a robust one. `rng` stands for ``set.seed``. Where R is unsound, these
give the right value, and the manual lists the difference.

Examples
--------
>>> from spatialnp_py.compat import mnm
>>> X = [[1, 2], [2, 1], [3, 5], [-1, 4], [4, 4], [2, -1]]
>>> print(mnm.mv_1sample_est(X).summary())
The sample mean vector of X is:
[1] 1.8333 2.5000
<BLANKLINE>
And has the covariance matrix:
       [,1] [,2]
[1,] 0.4944 0.05
[2,] 0.0500 0.85
"""

from .hypotheses import (
    mv_1sample_test,
    mv_2way_test,
    mv_Csample_test,
    mv_ind_test,
    mv_shape_test,
)
from .locations import mv_1sample_est, mv_2sample_est, mv_2way_est
from .plots import pairs2, plotMvloc, plotShape
from .regression import mv_l1lm
from .shapes import (
    affine_trans,
    mv_shape_est,
    mvPCA,
    rmvpowerexp,
    runifsphere,
    spatial_sign2,
)

__all__ = [
    "affine_trans",
    "mvPCA",
    "mv_1sample_est",
    "mv_1sample_test",
    "mv_2sample_est",
    "mv_2way_est",
    "mv_2way_test",
    "mv_Csample_test",
    "mv_ind_test",
    "mv_l1lm",
    "mv_shape_est",
    "mv_shape_test",
    "pairs2",
    "plotMvloc",
    "plotShape",
    "rmvpowerexp",
    "runifsphere",
    "spatial_sign2",
]
