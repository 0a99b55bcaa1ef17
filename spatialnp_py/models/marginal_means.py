"""Confidence intervals for a regression's fitted locations and marginal means."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from .._errors import InsufficientDataError
from .._input.keywords import suggest_keywords, warn_at_caller
from .._input.sample import Sample
from .._tolerances import ESTIMABLE_CONTRAST_ATOL
from .._types import Booleans, Floats, TableLike
from .regression_inference import RegressionInference

if TYPE_CHECKING:
    import pandas as pd

_INTERVAL_COLUMNS = ["estimate", "standard_error", "lower", "upper"]


class FittedLocationInference(RegressionInference):
    """The methods of `SpatialRegression` that estimate the location at given rows."""

    @suggest_keywords
    def predict_interval(
        self, X: TableLike, confidence_level: float = 0.95
    ) -> "pd.DataFrame":
        """Predict the responses, with a confidence interval for each fitted location.

        An interval covers the location of the responses at that row, and not a new
        observation. For least squares it is that of R's ``predict.lm`` with
        ``interval="confidence"``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            As in `predict`.
        confidence_level : float, default=0.95
            Of each interval on its own.

        Returns
        -------
        DataFrame
            Indexed by response and by the row's label, with the columns ``estimate``,
            ``standard_error``, ``lower`` and ``upper``. With ``nan_policy="omit"``,
            NaN for incomplete rows.

        Examples
        --------
        >>> from spatialnp_py import SpatialRegression
        >>> data = {"y": [1, 3, 2, 5, 4, 6], "x": [1, 2, 3, 4, 5, 6]}
        >>> model = SpatialRegression.from_formula("y ~ x", data, score_type="identity")
        >>> model.predict_interval({"x": [3.5]}).round(2).values.tolist()
        [[3.5, 0.4, 2.4, 4.6]]
        """
        import pandas as pd

        x = self._read_predictors(X)
        row_labels = x.index if isinstance(x.index, pd.Index) else pd.RangeIndex(x.n)
        labels = row_labels.to_frame(index=False)
        if row_labels.names == [None]:
            labels.columns = ["row"]
        is_complete = np.asarray(np.isfinite(x.values).all(axis=1))
        return self._tabulate_locations(labels, x.values, is_complete, confidence_level)

    @suggest_keywords
    def estimate_marginal_means(
        self,
        term: str,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, object] | None = None,
        *,
        confidence_level: float = 0.95,
    ) -> "pd.DataFrame":
        """Estimate the location at each level of a factor, adjusted for other terms.

        The other factors are averaged with equal weights, and each covariate is held
        at the mean of its column. The differences of these means are the shifts of
        `posthoc`. For least squares they are those of R's emmeans.

        Parameters
        ----------
        term : str
            A factor, several joined by ":", or a covariate that `at` sets.
        by : str or list of str, optional
            Estimate within each level of these factors.
        at : dict, optional
            A value or a list of values for any column of the data, in place of its
            mean or of all its levels. A list is averaged, unless `term` or `by` names
            the column.
        confidence_level : float, default=0.95
            Of each interval on its own.

        Returns
        -------
        DataFrame
            Indexed by response, `by` and `term`, with the columns ``estimate``,
            ``standard_error``, ``lower`` and ``upper``. A mean that empty cells leave
            undetermined is NaN, with a warning.

        Examples
        --------
        >>> from spatialnp_py import SpatialRegression
        >>> data = {"y": [1, 3, 4, 5, 7, 9], "x": [1, 2, 3, 2, 3, 4], "g": [*"aaabbb"]}
        >>> model = SpatialRegression.from_formula(
        ...     "y ~ g + x", data, score_type="identity"
        ... )
        >>> model.estimate_marginal_means("g").estimate.round(2).tolist()
        [3.54, 6.12]
        """
        import pandas as pd

        self._check_fitted()
        if self._formula is None:
            raise ValueError(
                "estimate_marginal_means needs the factors of a model from "
                "from_formula. For given rows of X, use predict_interval."
            )
        if not isinstance(at, Mapping | None):
            raise TypeError(f"at must be a dict of columns and values, not {at!r}.")
        grid = self._formula.create_grid(at)
        compared, fixed = grid.resolve_factors(term, by)
        factors = fixed | compared
        cells, rows, aliasing_residuals = self._formula.build_reference_grid(
            list(factors.values()), grid
        )
        is_estimable = np.abs(aliasing_residuals).max(axis=1) < ESTIMABLE_CONTRAST_ATOL
        _check_estimable_means(is_estimable, term)
        labels = pd.DataFrame(cells, columns=list(factors))
        return self._tabulate_locations(labels, rows, is_estimable, confidence_level)

    def _read_predictors(self, X: TableLike) -> Sample:
        """Return the columns of new data that the coefficients multiply."""
        self._check_fitted()
        if self._formula is None:
            return self._read_new_data(X)
        return self._formula.build_predictors(X, self._get_nan_rule())

    def _tabulate_locations(
        self,
        labels: "pd.DataFrame",
        rows: Floats,
        is_defined: Booleans,
        confidence_level: float,
    ) -> "pd.DataFrame":
        """Return the intervals at `rows` (m, k), by response and by the m `labels`."""
        import pandas as pd

        response_count = len(self.target_names_)
        values = np.full((response_count, len(rows), len(_INTERVAL_COLUMNS)), np.nan)
        intervals = self._infer_linear_combinations(rows[is_defined], confidence_level)
        values[:, is_defined] = np.transpose(intervals)
        index = pd.concat([labels] * response_count)
        responses = np.repeat(self.target_names_, len(rows))
        index.insert(0, "response", responses, allow_duplicates=True)
        return pd.DataFrame(
            values.reshape(len(index), -1),
            index=_build_unsorted_index(index),
            columns=_INTERVAL_COLUMNS,
        )


def _build_unsorted_index(labels: "pd.DataFrame") -> "pd.MultiIndex":
    """Return an index with its levels in order of appearance, and so lexsorted."""
    import pandas as pd

    factorized = [pd.factorize(column) for _, column in labels.items()]
    codes, levels = zip(*factorized, strict=True)
    return pd.MultiIndex(levels, codes, names=list(labels.columns))


def _check_estimable_means(is_estimable: Booleans, term: str) -> None:
    """Warn if some means are not estimable, and raise if none is."""
    if is_estimable.all():
        return
    cause = (
        "the data lack a combination of levels, or have collinear terms. Choose "
        "observed combinations with by= or at=."
    )
    if not is_estimable.any():
        raise InsufficientDataError(f"No mean of {term!r} is estimable: {cause}")
    warn_at_caller(
        f"{np.count_nonzero(~is_estimable)} of the {len(is_estimable)} means are not "
        f"estimable, and are NaN: {cause}"
    )
