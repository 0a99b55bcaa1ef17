"""Robust linear and quadratic discriminant analysis."""

from collections.abc import Iterator
from itertools import cycle, islice
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from .._errors import InsufficientDataError
from .._input.group_labels import read_labels
from .._input.keywords import suggest_keywords
from .._input.options import validate_bool, validate_choice, validate_float
from .._input.sample import Sample
from .._input.size_checks import check_square_matrix_memory
from .._input.tables import align_complete_rows, attach_weights, find_complete_rows
from .._numerics.parallel import ProgressBar
from .._numerics.rows import compute_row_norms
from .._tolerances import MIN_SHRINKAGE, PRIOR_SUM_ATOL
from .._types import AnyArray, Booleans, Floats, Integers, MarginalNanPolicy
from ..estimates.columns import get_row_weights
from .base import ProjectionModel, compute_component_signs, read_features
from .class_fit import fit_classes
from .class_scatter import SHRINKAGE_GRID, ShrunkScatter


class SpatialDiscriminantAnalysis(ClassifierMixin, ProjectionModel):  # type: ignore[misc]
    """Linear or quadratic discriminant analysis that resists outliers.

    Each class's centre and scatter are fitted without its outliers, which a search
    from the spatial signs finds. Shrinkage towards a diagonal matrix serves small
    classes and wide data. No result depends on the units of the columns.

    Parameters
    ----------
    equal_scatter : bool, default=True
        True pools the scatter, which gives linear boundaries. False gives quadratic
        ones, with each class's scatter shrunk towards the pooled one.
    shrinkage : "auto" or float from 0 to 1, default="auto"
        The weight of the diagonal. "auto" maximises the leave-one-out likelihood.
    priors : array-like of shape (n_classes,), optional
        The probabilities of `classes_`. By default, their training frequencies.
    nan_policy : {"raise", "omit", "marginalize"}, default="raise"
        Whether incomplete rows raise ValueError, are left out of the fit, or contribute
        their observed cells, which must be missing at random. With either of the last
        two, a new row is classified on its observed cells.

    Attributes
    ----------
    classes_, priors_ : ndarray of shape (n_classes,)
        The sorted labels, and their probabilities.
    locations_ : ndarray of shape (n_classes, n_features)
    covariance_ : ndarray of shape (n_features, n_features)
        With ``equal_scatter=False``, a stack of one for each class.
    coef_, intercept_ : ndarray
        The linear `decision_function`, of shape (n_classes, n_features) and
        (n_classes,). Two classes have one row. Only with ``equal_scatter=True``.
    components_ : ndarray of shape (n_components, n_features)
        The directions of `transform`: one fewer than the classes, at most.
    support_ : ndarray of shape (n_samples,)
        False for the outliers, and for rows that `nan_policy` or a zero weight dropped.
    shrinkage_ : float
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if the columns have text names.

    Notes
    -----
    In R: ``rrcov::Linda`` and ``rrcov::QdaCov``, which use other estimates.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, species = load_iris(return_X_y=True)
    >>> corrupted = X.copy()
    >>> corrupted[::20, 2] = 999
    >>> SpatialDiscriminantAnalysis().fit(corrupted, species).score(X, species) > 0.95
    True
    """

    _can_marginalize = True

    @suggest_keywords
    def __init__(
        self,
        *,
        equal_scatter: bool = True,
        shrinkage: float | Literal["auto"] = "auto",
        priors: ArrayLike | None = None,
        nan_policy: MarginalNanPolicy = "raise",
    ) -> None:
        self.equal_scatter = equal_scatter
        self.shrinkage = shrinkage
        self.priors = priors
        self.nan_policy = nan_policy

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Estimate the centres and scatters.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Class labels, matched to the rows by position.
        sample_weight : array-like of shape (n_samples,), optional
            Frequency weights, equal to repeating rows; not survey weights. If their
            mean is below 1, they are scaled to that mean.

        Returns
        -------
        self
        """
        equal_scatter = validate_bool("equal_scatter", self.equal_scatter)
        shrinkages = _validate_shrinkage(self.shrinkage)
        sample, codes, classes, is_used = self._read_labelled_rows(X, y, sample_weight)
        class_weights = np.bincount(codes, sample.weights).astype(np.float64)
        priors = _validate_priors(self.priors, class_weights)
        fit = fit_classes(sample, codes, equal_scatter, shrinkages)

        # Canonical variates: the principal axes of the whitened class centres.
        grand_center = priors @ fit.centers
        whitened = fit.pooled.whiten_rows(fit.centers - grand_center)
        weighted = np.sqrt(priors)[:, None] * whitened
        axes = np.linalg.svd(weighted, full_matrices=False)[2][: len(classes) - 1]
        axes *= compute_component_signs(axes @ whitened.T)
        directions = fit.pooled.apply_power(axes, -0.5) / fit.pooled.scales

        self._fit = fit
        self._grand_center = grand_center
        self._directions = directions
        self._n_features_out = len(directions)
        self.classes_ = classes
        self.priors_ = priors
        self.locations_ = fit.scaling.origin + fit.scaling.restore_columns(
            fit.centers, 1
        )
        self.components_ = fit.scaling.restore_columns(directions, -1)
        self.support_ = is_used.copy()
        self.support_[is_used] = fit.is_inlier
        self.shrinkage_ = fit.pooled.shrinkage
        self._record_features(sample)
        return self

    def _read_labelled_rows(
        self, X: ArrayLike, y: ArrayLike | None, sample_weight: ArrayLike | None
    ) -> tuple[Sample, Integers, AnyArray, Booleans]:
        """Return the usable rows, their class codes, the sorted labels and a mask.

        The mask selects the usable rows from those of `X`.
        """
        name = type(self).__name__
        if y is None:
            raise ValueError(
                f"{name} requires y to be passed, but the target y is None."
            )
        policy = self._get_nan_rule()
        table = attach_weights(read_features(X), sample_weight, policy, "sample_weight")
        all_labels = read_labels(column_or_1d(y, warn=True), "y")
        sample, labels = align_complete_rows([table, all_labels], policy)
        is_used = find_complete_rows([table, all_labels], policy)
        if is_used is None:
            is_used = np.ones(table.n, dtype=bool)
        classes = np.array(labels.levels)
        check_classification_targets(classes[labels.codes])

        weights = get_row_weights(sample)
        sample = sample._replace(weights=weights / min(weights.mean(), 1))
        if len(classes) < 2:
            raise InsufficientDataError(
                f"y has 1 class, {labels.levels[0]!r}, but {name} needs at least 2."
            )
        if sample.total_weight < len(classes) + 1:
            raise InsufficientDataError(
                f"X has {sample.n} sample(s) in {len(classes)} classes, but {name} "
                "needs more rows than classes."
            )
        return sample, labels.codes, classes, is_used

    @property
    def covariance_(self) -> Floats:
        """The pooled covariance, or each class's. A constant column has zeros."""
        self._check_fitted()
        check_square_matrix_memory(self.n_features_in_)
        covariances = []
        for scatter in self._fit.scatters:
            root = self._fit.scaling.restore_columns(scatter.build_factor().T, 1)
            covariances.append(root.T @ root)
        return covariances[0] if len(covariances) == 1 else np.array(covariances)

    @property
    def coef_(self) -> Floats:
        """The weights of the columns in the linear decision function."""
        slopes, _ = self._compute_linear_terms()
        return self._fit.scaling.restore_columns(_subtract_first_class(slopes), -1)

    @property
    def intercept_(self) -> Floats:
        """The constants of the linear decision function."""
        _, constants = self._compute_linear_terms()
        return _subtract_first_class(constants) - self.coef_ @ self._fit.scaling.origin

    def _compute_linear_terms(self) -> tuple[Floats, Floats]:
        """Return the (g, q) slopes and (g,) constants of the scores, for z-scores."""
        self._check_fitted()
        if len(self._fit.scatters) > 1:
            raise AttributeError("coef_ and intercept_ need equal_scatter=True.")
        pooled = self._fit.pooled
        centers = self._fit.centers
        slopes = pooled.apply_power(centers / pooled.scales, -1) / pooled.scales
        return slopes, np.log(self.priors_) - (slopes * centers).sum(axis=1) / 2

    def _iterate_class_scatters(self) -> Iterator[ShrunkScatter]:
        """Yield the scatter of each class, which may be the pooled one."""
        class_count = len(self.classes_)
        with ProgressBar("classes", class_count) as progress:
            yield from progress.track(islice(cycle(self._fit.scatters), class_count))

    def _read_z_scores(self, X: ArrayLike) -> Floats:
        """Return the (n, q) standardised rows of `X`."""
        values = self._read_new_data(X).values
        return self._fit.scaling.standardize_rows(values)

    def _compute_class_scores(self, rows: Floats) -> Floats:
        """Return the (n, g) log posteriors of z-scores, up to a row's constant."""
        is_incomplete = np.isnan(rows).any(axis=1)
        is_linear = len(self._fit.scatters) == 1
        scores = np.empty((len(rows), len(self.classes_)))
        if is_linear:
            slopes, constants = self._compute_linear_terms()
            scores[:] = rows @ slopes.T + constants
        for index, scatter in enumerate(self._iterate_class_scatters()):
            center = self._fit.centers[index]
            log_prior = np.log(self.priors_[index])
            if not is_linear:
                squares = compute_row_norms(scatter.whiten_rows(rows - center)) ** 2
                deviances = squares + scatter.compute_log_determinant()
                scores[:, index] = log_prior - deviances / 2
            if is_incomplete.any():
                moments = scatter.compute_moments(rows[is_incomplete] - center)
                deviances = moments.squared_distances + moments.log_determinants
                scores[is_incomplete, index] = log_prior - deviances / 2
        return scores

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return each class's log posterior, up to a constant in each row.

        For two classes, return the log odds of the second, of shape (n_samples,).
        """
        scores = self._compute_class_scores(self._read_z_scores(X))
        return scores if scores.shape[1] > 2 else scores[:, 1] - scores[:, 0]

    def predict(self, X: ArrayLike) -> AnyArray:
        """Return the most probable class of each row."""
        scores = self._compute_class_scores(self._read_z_scores(X))
        labels: AnyArray = self.classes_[scores.argmax(axis=1)]
        return labels

    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return the logarithm of `predict_proba`."""
        scores = self._compute_class_scores(self._read_z_scores(X))
        return np.asarray(special.log_softmax(scores, axis=1))

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the probability of each of `classes_`, if the classes are normal."""
        return np.exp(self.predict_log_proba(X))

    def transform(self, X: ArrayLike) -> Floats:
        """Return the canonical variates, which separate the centres best.

        They have the identity as their pooled covariance. A missing cell takes its
        expected value given the row's observed cells.
        """
        rows = self._read_z_scores(X)
        is_incomplete = np.isnan(rows).any(axis=1)
        if is_incomplete.any():
            rows[is_incomplete] = self._impute_cells(rows[is_incomplete])
        variates: Floats = (rows - self._grand_center) @ self._directions.T
        return variates

    def _impute_cells(self, rows: Floats) -> Floats:
        """Average each class's completion of (m, q) z-scores by its probability."""
        probabilities = special.softmax(self._compute_class_scores(rows), axis=1)
        completed: Floats = probabilities @ self._fit.centers
        for index, scatter in enumerate(self._iterate_class_scatters()):
            moments = scatter.compute_moments(rows - self._fit.centers[index])
            completed += probabilities[:, [index]] * moments.completed
        return completed


def _subtract_first_class(terms: Floats) -> Floats:
    """Return the second row of `terms` less the first, if there are only two."""
    return np.diff(terms, axis=0) if len(terms) == 2 else terms


def _validate_shrinkage(shrinkage: float | str) -> Floats:
    """Return the candidate shrinkages. Zero becomes `MIN_SHRINKAGE`."""
    if isinstance(shrinkage, str):
        validate_choice("shrinkage", shrinkage, ("auto",), "a number from 0 to 1")
        return SHRINKAGE_GRID
    value = validate_float("shrinkage", shrinkage, 0, 1, include_lower=True)
    return np.array([max(value, MIN_SHRINKAGE)])


def _validate_priors(priors: ArrayLike | None, class_weights: Floats) -> Floats:
    """Return the (g,) class probabilities; by default, those of `class_weights`."""
    if priors is None:
        return class_weights / float(class_weights.sum())
    values = np.array(priors, dtype=float)
    is_valid = values.shape == class_weights.shape and (values > 0).all()
    if not (is_valid and abs(values.sum() - 1) <= PRIOR_SUM_ATOL):
        raise ValueError(
            f"priors must be {len(class_weights)} positive probabilities that sum to "
            f"1, one for each class in sorted order; got {priors!r}."
        )
    return values
