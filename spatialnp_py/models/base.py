"""Base classes of the estimators, and input validation by scikit-learn's rules."""

import copy
from collections.abc import Hashable
from concurrent.futures import Executor
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import exceptions
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags

from .._errors import (
    ConvergenceWarning,
    InsufficientDataError,
    register_warning_subclass,
)
from .._input.alignment import are_labels_equal
from .._input.containers import is_pandas
from .._input.data_checks import TextColumnError
from .._input.options import validate_integer
from .._input.sample import Sample
from .._input.tables import (
    InputPolicy,
    align_columns,
    align_complete_rows,
    attach_weights,
    find_complete_rows,
    read_numeric_table,
    validate_nan_policy,
)
from .._tolerances import TIED_LOADING_RTOL
from .._types import AxisLabels, Booleans, Floats, TableLike
from ..estimates.columns import check_total_weight
from ..estimates.conditional import find_unique_incomplete_rows

_MAX_LISTED_NAMES = 5  # in an error message


class EstimatorConvergenceWarning(ConvergenceWarning, exceptions.ConvergenceWarning):  # type: ignore[misc]
    """A `ConvergenceWarning` that filters on scikit-learn's category also match."""


register_warning_subclass(ConvergenceWarning, EstimatorConvergenceWarning)


class BaseModel(BaseEstimator):  # type: ignore[misc]
    """An estimator that validates its input with the functions of `_input`.

    ``sklearn.utils.validation.validate_data`` is not used: its errors name no
    column, and it takes longer than a small fit. Several messages in this module
    contain phrases that scikit-learn's estimator checks require.
    """

    nan_policy: str = "raise"
    n_features_in_: int
    _can_marginalize: ClassVar[bool] = False

    def __getstate__(self) -> dict[str, Any]:
        """Replace an executor, which cannot be pickled, by the default `workers`."""
        state: dict[str, Any] = super().__getstate__()
        if isinstance(state.get("workers"), Executor):
            return {**state, "workers": None}
        return state

    def __sklearn_clone__(self) -> Self:
        """Return an unfitted copy. It shares an executor, which cannot be copied."""
        workers = getattr(self, "workers", None)
        is_shared = isinstance(workers, Executor)
        cloned: Self = BaseEstimator.__sklearn_clone__(
            copy.copy(self) if is_shared else self
        )
        if is_shared:
            cloned.workers = workers
        return cloned

    def _get_nan_rule(self) -> InputPolicy:
        """Return the input policy, with advice that names the constructor.

        Rows of different arguments are matched by position. scikit-learn reorders and
        permutes them separately, and aligning their labels would undo that.
        """
        advice = f'Use {type(self).__name__}(nan_policy="omit") to skip incomplete rows'
        if self._can_marginalize:
            advice += ', or "marginalize" to use their observed cells'
        policy = validate_nan_policy(self.nan_policy, self._can_marginalize)
        return policy._replace(advice=f"{advice}.", rows_by_position=True)

    def _read_training_data(
        self, X: TableLike, min_samples: int = 2, sample_weight: object = None
    ) -> Sample:
        """Return the usable rows of `X`, without changing the fitted state."""
        policy = self._get_nan_rule()
        table = attach_weights(read_features(X), sample_weight, policy, "sample_weight")
        sample: Sample = align_complete_rows([table], policy)[0]
        if sample.n < min_samples:
            raise InsufficientDataError(
                f"X has {sample.n} sample(s), but {type(self).__name__} needs at "
                f"least {min_samples} rows."
            )
        check_total_weight(sample, min_samples)
        return sample

    def _record_features(self, sample: Sample) -> None:
        """Record the columns that later input must have; mark the model as fitted."""
        self.n_features_in_ = sample.p
        self._columns = sample.columns
        names = _list_column_names(sample)
        if names and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _check_fitted(self) -> None:
        if not hasattr(self, "n_features_in_"):
            raise exceptions.NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit first."
            )

    def _read_new_data(self, X: TableLike) -> Sample:
        """Return `X` with its columns in the fitted order. "omit" keeps NaN rows."""
        self._check_fitted()
        fitted_columns = self._columns
        sample = read_features(_convert_row_series(X, fitted_columns))
        find_complete_rows([sample], self._get_nan_rule(), require_complete_row=False)
        if (
            fitted_columns is not None
            and sample.columns is not None
            and not are_labels_equal(sample.columns, fitted_columns)
        ):
            indices = _find_column_indices(
                sample.columns.tolist(), fitted_columns.tolist()
            )
            sample = sample.select_columns(indices)
        if sample.p != self.n_features_in_:
            raise ValueError(
                f"X has {sample.p} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return sample

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.nan_policy in ("omit", "marginalize")
        return tags


class ProjectionModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseModel):  # type: ignore[misc]
    """A model whose `transform` gives each row a score on each of its components."""

    _n_features_out: int

    def _read_scores(self, X: TableLike) -> Floats:
        """Read the output of `transform`. Named columns may come in any order."""
        self._check_fitted()
        scores = read_features(X)
        find_complete_rows([scores], self._get_nan_rule(), require_complete_row=False)
        if scores.p != self._n_features_out:
            raise ValueError(
                f"X has {scores.p} columns, but it must hold scores on "
                f"{self._n_features_out} components."
            )
        names = _list_column_names(scores)
        output_names = self.get_feature_names_out().tolist()
        if set(names) == set(output_names):
            scores = scores.select_columns(_find_column_indices(names, output_names))
        return scores.values


def read_features(X: TableLike, name: str = "X") -> Sample:
    """Read a two-dimensional numeric table, with scikit-learn's wording of errors."""
    _check_not_complex(X, name)
    try:
        sample = read_numeric_table(X, name)
    except TextColumnError:
        raise
    except TypeError as error:
        if isinstance(X, np.ndarray) and X.dtype == object:
            raise TypeError(
                f"{error} Each argument must be neither a string nor an object, "
                "but a number."
            ) from None
        raise
    if sample.p == 0:
        raise ValueError(
            f"{name} has 0 feature(s) (shape={sample.values.shape}) while a minimum "
            "of 1 is required."
        )
    if sample.p == 1 and sample.columns is None and np.asarray(X).ndim == 1:
        raise ValueError(
            f"{name} is a vector, which could be one row or one column. Reshape your "
            "data with reshape(1, -1) for a row or reshape(-1, 1) for a column."
        )
    return sample


def read_targets(y: "TableLike | None", model: BaseModel) -> Sample:
    """Read `y` as a table. A vector is one column."""
    if y is None:
        raise ValueError(
            f"{type(model).__name__} requires y to be passed, but the target y is None."
        )
    _check_not_complex(y, "y")
    return read_numeric_table(y, "y")


def read_features_and_targets(
    X: TableLike, y: "TableLike | None", model: BaseModel, sample_weight: object = None
) -> tuple[Sample, Sample]:
    """Return the rows that are complete in both `X` and `y`, matched by position.

    The features carry the weights. If unlabelled rows are dropped, the others are
    labelled by their original indices.
    """
    policy = model._get_nan_rule()
    table = attach_weights(read_features(X), sample_weight, policy, "sample_weight")
    tables = [table, match_rows_by_position(read_targets(y, model), table)]
    features, targets = align_complete_rows(tables, policy)
    if features.n < table.n and targets.index is None:
        is_complete = find_complete_rows(tables, policy)
        features = features._replace(index=np.arange(table.n)[is_complete])
    return features, targets


def match_rows_by_position(table: Sample, reference: Sample) -> Sample:
    """Return `table` with the row labels of `reference`, if it has as many."""
    if reference.index is None or reference.n != table.n:
        return table
    return table._replace(index=reference.index)


def align_target_columns(y: Sample, columns: "AxisLabels | None", p: int) -> Sample:
    """Reorder new targets to match the `p` fitted targets, labelled `columns`."""
    return align_columns(y, Sample(np.empty((0, p)), "The fitted y", columns))


def _check_not_complex(table: object, name: str) -> None:
    if isinstance(table, np.ndarray) and table.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")


def _convert_row_series(X: Any, columns: "AxisLabels | None") -> TableLike:
    """Convert a Series indexed by `columns`, such as ``frame.loc[row]``, to one row.

    Any other `X` is returned unchanged.
    """
    is_row = (
        columns is not None
        and is_pandas(X)
        and X.shape == (len(columns),)
        and len(columns) > 1
        and set(X.index) == set(columns)
    )
    table: TableLike = X.to_frame().T if is_row else X
    return table


def _list_column_names(sample: Sample) -> list[Hashable]:
    """Return the column labels, or an empty list if there are none."""
    if sample.columns is None:
        return []
    names: list[Hashable] = sample.columns.tolist()
    return names


def _find_column_indices(
    names: list[Hashable], fitted_names: list[Hashable]
) -> list[int]:
    """Return the index in `names` of each fitted name. The two sets must be equal."""
    index_by_name = {name: index for index, name in enumerate(names)}
    fitted_name_set = set(fitted_names)
    missing = [name for name in fitted_names if name not in index_by_name]
    unseen = [name for name in names if name not in fitted_name_set]
    if missing or unseen:
        raise ValueError(
            "The feature names should match those that were passed during fit. "
            f"Missing from X: {missing[:_MAX_LISTED_NAMES]}. "
            f"Unseen at fit time: {unseen[:_MAX_LISTED_NAMES]}."
        )
    if len(index_by_name) < max(len(names), len(fitted_names)):
        raise ValueError(
            "X repeats a column name, so its columns must be in the fitted order."
        )
    return [index_by_name[name] for name in fitted_names]


def find_constant_columns(values: Floats) -> Booleans:
    """Return a (p,) mask of the columns of `values`, (n, p), that have one value."""
    # Comparing the first and last rows usually avoids a pass over the data.
    is_constant: Booleans = values[0] == values[-1]
    if is_constant.any():
        is_constant &= (values == values[0]).all(axis=0)
    return is_constant


def count_distinct_rows(sample: Sample) -> int:
    """Return the number of distinct rows, or p + 1 if there are more."""
    limit = sample.p + 1
    # The start of the first column usually decides, without a pass over the data.
    leading_count = len(np.unique(sample.values[: 2 * limit, 0]))
    if leading_count >= min(limit, sample.n):
        return min(leading_count, limit)
    return min(len(find_unique_incomplete_rows(sample)[0]), limit)


def validate_component_count(
    n_components: int | None, maximum: int, maximum_description: str
) -> int:
    """Return `n_components` as an integer from 1 to `maximum`, which is the default."""
    if n_components is None:
        return maximum
    count = validate_integer("n_components", n_components, 1)
    if count > maximum:
        raise ValueError(
            f"n_components={count} is more than the {maximum} {maximum_description}."
        )
    return count


def compute_component_signs(components: Floats) -> Floats:
    """Return the (k, 1) signs that make the largest entry of each row positive.

    `components` is (k, p). Among entries tied up to rounding, the first is used.
    """
    magnitudes = np.abs(components)
    thresholds = magnitudes.max(axis=1, keepdims=True) * (1 - TIED_LOADING_RTOL)
    largest_indices = (magnitudes >= thresholds).argmax(axis=1)
    largest_entries = components[np.arange(len(components)), largest_indices]
    signs: Floats = np.copysign(1.0, largest_entries)
    return signs[:, None]
