"""Plots of fitted models: components, outliers and residuals."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._input.group_labels import split_label_columns
from .._input.options import validate_choice, validate_integer
from .._input.sample import Groups
from .._input.tables import align_complete_rows, read_numeric_table
from .._types import Floats
from .drawing import (
    MARKERS,
    annotate_points,
    draw_grouped_points,
    escape_mathtext,
    get_or_create_axes,
)

_MAX_LINEAR_CUTOFF_RATIO = 5
_MAX_SUBDIVIDED_RATIO = 200  # a shorter logarithmic axis has ticks within its decades
_REFERENCE_LINE_STYLE: dict[str, Any] = {
    "color": "0.3",
    "linestyle": "--",
    "linewidth": 1,
}


def scores(
    model: BaseEstimator,
    X: ArrayLike,
    *,
    groups: ArrayLike | str | None = None,
    components: tuple[int, int] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """Plot the rows of `X` on two principal components or canonical variates.

    Parameters
    ----------
    model : estimator
        A fitted `SphericalPCA`, `PairwiseDifferencePCA`, scikit-learn `PCA`, or
        `SpatialDiscriminantAnalysis`. A single component is plotted against the rows.
    X : array-like of shape (n_samples, n_features)
        The rows to show.
    groups : array-like of shape (n_samples,) or str, optional
        Labels that choose each row's colour and marker, or the name of their column.
    components : pair of int, default=(0, 1)
        Which components to show, counting from zero.
    ax : matplotlib.axes.Axes, optional
        Where to draw. A new figure if omitted.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from spatialnp_py import SphericalPCA
    >>> X, species = load_iris(return_X_y=True)
    >>> scores(SphericalPCA().fit(X), X, groups=species).get_xlabel()[:3]
    'PC1'
    """
    shown = _resolve_components(model, components)
    ax, _ = _draw_component_scores(model, X, groups, shown, ax)
    _label_component_axes(ax, model, shown)
    return ax


def scree(
    models: BaseEstimator | Sequence[BaseEstimator] | Mapping[str, BaseEstimator],
    *,
    n_components: int = 10,
    raw: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot each component's explained variance ratio, for one model or several.

    Parameters
    ----------
    models : estimator, list of estimators, or dict of name to estimator
        Fitted PCA models, one line for each.
    n_components : int, default=10
        Show at most this many components.
    raw : bool, default=False
        Show `raw_variance_ratio_`, where a model has it, in place of
        `explained_variance_ratio_`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. A new figure if omitted.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from sklearn.decomposition import PCA
    >>> from spatialnp_py import SphericalPCA, simulate
    >>> X = simulate.student_t(200, rng=0)
    >>> ax = scree({"classical": PCA().fit(X), "Kendall": SphericalPCA().fit(X)})
    >>> len(ax.lines)
    2
    """
    n_components = validate_integer("n_components", n_components, 1)
    if isinstance(models, Mapping):
        named_models = list(models.items())
    elif isinstance(models, list | tuple):
        named_models = [(repr(model), model) for model in models]
    else:
        named_models = [(repr(models), models)]
    for _, model in named_models:
        check_is_fitted(model)
    ax = get_or_create_axes(ax)
    for (name, model), marker in zip(named_models, cycle(MARKERS), strict=False):
        ratios = model.explained_variance_ratio_
        if raw:
            ratios = getattr(model, "raw_variance_ratio_", ratios)
        ratios = ratios[:n_components]
        component_numbers = np.arange(1, len(ratios) + 1)
        label = escape_mathtext(name)
        ax.plot(component_numbers, ratios, marker=marker, markersize=4, label=label)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="Component", ylabel="Share of trace" if raw else "Share of variance")
    ax.set_ylim(bottom=0)
    ax.legend()
    return ax


def biplot(
    model: BaseEstimator,
    X: ArrayLike,
    *,
    groups: ArrayLike | str | None = None,
    components: tuple[int, int] = (0, 1),
    n_arrows: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Plot the scores, with an arrow for the loadings of each variable.

    All arrows are scaled by one factor to fit the points, and both axes
    have the same scale, so angles and relative lengths are preserved.

    Parameters
    ----------
    model, X, groups, components, ax
        As in `scores`.
    n_arrows : int, default=10
        Show only this many variables, those with the longest arrows.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from spatialnp_py import SphericalPCA
    >>> X = load_iris(as_frame=True).data
    >>> biplot(SphericalPCA().fit(X), X).texts[0].get_text()
    'petal length (cm)'
    """
    n_arrows = validate_integer("n_arrows", n_arrows, 0)
    _check_components(model, components)
    ax, points = _draw_component_scores(model, X, groups, components, ax)
    _label_component_axes(ax, model, components)
    loadings = model.components_[list(components)].T
    loading_norms = np.hypot(*loadings.T)
    shown_columns = np.argsort(-loading_norms, kind="stable")[:n_arrows]
    point_norms = np.hypot(*points.T)
    # The quantile ignores outliers; the fallbacks apply if most or all scores are zero.
    max_arrow_length = np.quantile(point_norms, 0.95) or point_norms.max() or 1
    tips = loadings[shown_columns] * (max_arrow_length / loading_norms.max())
    ax.quiver(
        *np.zeros_like(tips.T), *tips.T,
        angles="xy", scale_units="xy", scale=1, width=0.004, color="0.15",
    )  # fmt: skip
    ax.update_datalim(1.4 * tips)  # include the labels
    ax.set_aspect("equal", adjustable="datalim")
    ax.autoscale_view()
    feature_names = getattr(model, "feature_names_in_", None)
    if feature_names is None:
        labels = [f"x{index}" for index in shown_columns]
    else:
        labels = [feature_names[index] for index in shown_columns]
    annotate_points(ax, labels, tips, are_arrow_tips=True)
    return ax


def outlier_map(
    model: BaseEstimator,
    X: ArrayLike,
    *,
    quantile: float | None = None,
    cutoff: Literal["adaptive", "normal"] | None = None,
    n_labels: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Plot each row's orthogonal distance against its score distance.

    Rows above the horizontal line lie off the fitted subspace. Rows right of
    the vertical line lie far out within it. Where the subspace has every
    dimension, the one distance is plotted against the row's position. If a
    distance exceeds five times its cut-off, that axis becomes logarithmic.

    Parameters
    ----------
    model : estimator
        A fitted model with `outlier_diagnostics`, such as `SpatialOutlierDetector`, or
        a pipeline that ends in one.
    X : array-like of shape (n_samples, n_features)
        The rows to show.
    quantile, cutoff : optional
        As in the model's `outlier_diagnostics`, and with its defaults.
    n_labels : int, default=10
        Label this many of the most extreme outliers with their row index.
    ax : matplotlib.axes.Axes, optional
        Where to draw. A new figure if omitted.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from spatialnp_py import SphericalPCA, simulate
    >>> X = simulate.normal(100, 5, rng=0)
    >>> X[7, 4] = 10
    >>> outlier_map(SphericalPCA(2).fit(X), X).texts[0].get_text()
    '7'
    """
    options = {"quantile": quantile, "cutoff": cutoff}
    import pandas as pd

    row_labels = X.index if isinstance(X, pd.DataFrame) else None
    if isinstance(model, Pipeline):
        if len(model) > 1:
            X = model[:-1].transform(X)
        model = model[-1]
    diagnostics = model.outlier_diagnostics(
        X, **{name: value for name, value in options.items() if value is not None}
    )
    n_labels = validate_integer("n_labels", n_labels, 0)
    table = diagnostics.to_frame()
    if row_labels is not None:  # a pipeline's steps may have dropped them
        table.index = row_labels
    distances = table[["score_distance", "orthogonal_distance"]].to_numpy()
    is_outlier = table["is_outlier"].to_numpy(bool, na_value=False)
    cutoffs = np.array([diagnostics.score_cutoff, diagnostics.orthogonal_cutoff])
    relative_distances = (distances / np.where(cutoffs > 0, cutoffs, 1)).max(axis=1)
    descending_order = np.argsort(-relative_distances, kind="stable")
    labelled_rows = descending_order[is_outlier[descending_order]][:n_labels]

    ax = get_or_create_axes(ax)
    if table["orthogonal_distance"].any():
        points = distances
        ax.axvline(diagnostics.score_cutoff, **_REFERENCE_LINE_STYLE)
        ax.axhline(diagnostics.orthogonal_cutoff, **_REFERENCE_LINE_STYLE)
        ax.set(xlabel="Score distance", ylabel="Orthogonal distance")
        _set_distance_scale(ax, "x", points[:, 0], diagnostics.score_cutoff)
        _set_distance_scale(ax, "y", points[:, 1], diagnostics.orthogonal_cutoff)
    else:
        points = np.column_stack([np.arange(len(distances)), distances[:, 0]])
        ax.axhline(diagnostics.score_cutoff, **_REFERENCE_LINE_STYLE)
        ax.set(xlabel="Row", ylabel="Mahalanobis distance")
        _set_distance_scale(ax, "y", points[:, 1], diagnostics.score_cutoff)
    x, y = points.T
    ax.scatter(x[~is_outlier], y[~is_outlier], s=16, color="0.55", lw=0)
    ax.scatter(x[is_outlier], y[is_outlier], s=22, color="C3", lw=0, marker="^")
    ax.margins(0.1)
    ax.set_ylim(bottom=max(ax.get_ylim()[0], 0))
    annotate_points(ax, table.index[labelled_rows].tolist(), points[labelled_rows])
    return ax


def _set_distance_scale(
    ax: Axes, axis: Literal["x", "y"], distances: Floats, cutoff: float
) -> None:
    """Make the axis logarithmic from near `cutoff`, if a distance is far beyond it."""
    if cutoff > 0 and (distances > _MAX_LINEAR_CUTOFF_RATIO * cutoff).any():
        set_scale = ax.set_xscale if axis == "x" else ax.set_yscale
        # A power of ten puts a tick where the linear part ends.
        linear_limit = 10 ** np.floor(np.log10(cutoff))
        set_scale("symlog", linthresh=linear_limit)
        scaled_axis = getattr(ax, f"{axis}axis")
        scaled_axis.set_major_formatter("{x:g}")
        if np.nanmax(distances) < _MAX_SUBDIVIDED_RATIO * linear_limit:
            ticks = linear_limit * np.array([0, 0.5, 1, 2, 5, 10, 20, 50, 100, 200])
            scaled_axis.set_major_locator(FixedLocator(ticks.tolist()))


def invariant_coordinates(
    model: BaseEstimator,
    X: ArrayLike,
    *,
    groups: ArrayLike | str | None = None,
    components: tuple[int, int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the rows of `X` on two invariant coordinates.

    Parameters
    ----------
    model : ICS
        Fitted.
    X, groups
        As in `scores`.
    components : pair of int, optional
        Which coordinates to show, counting from zero. By default the first and
        the last, where outliers and clusters appear. A single one is plotted against
        the rows.
    ax : matplotlib.axes.Axes, optional
        Where to draw. A new figure if omitted.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from spatialnp_py import ICS
    >>> rng = np.random.default_rng(0)
    >>> X = np.column_stack([rng.laplace(size=2000), rng.uniform(size=2000)])
    >>> invariant_coordinates(ICS().fit(X), X).get_ylabel()[:3]
    'IC2'
    """
    check_is_fitted(model)
    kurtosis = model.kurtosis_
    if components is None:
        components = (0, max(len(kurtosis) - 1, 1))
    shown = _resolve_components(model, components)
    ax, _ = _draw_component_scores(model, X, groups, shown, ax)
    _set_labels(ax, [f"IC{k + 1} (kurtosis {kurtosis[k]:.3g})" for k in shown])
    return ax


def residuals(
    model: BaseEstimator,
    response: str | int = 0,
    *,
    n_labels: int = 3,
    ax: Axes | None = None,
) -> Axes:
    """Plot one response's residuals against its fitted values.

    Parameters
    ----------
    model : SpatialRegression
        Fitted.
    response : str or int, default=0
        Its name, or its zero-based index.
    n_labels : int, default=3
        Label this many of the largest residuals with their row index.
    ax : matplotlib.axes.Axes, optional
        Where to draw. A new figure if omitted.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from spatialnp_py import SpatialRegression
    >>> X, y = np.random.default_rng(0).standard_normal((2, 50, 2))
    >>> y[7, 1] = 20
    >>> residuals(SpatialRegression().fit(X, y), 1).texts[0].get_text()
    '7'
    """
    check_is_fitted(model)
    names = model.target_names_
    if not isinstance(response, str):
        index = validate_integer("response", response, 0)
        response = names[index] if index < len(names) else str(index)
    column = names.index(validate_choice("response", response, tuple(names)))
    n_labels = validate_integer("n_labels", n_labels, 0)
    fitted_values = model.fitted_values_[:, column]
    residual_values = model.residuals_[:, column]
    labelled_rows = np.argsort(-np.abs(residual_values), kind="stable")[:n_labels]

    ax = get_or_create_axes(ax)
    ax.axhline(0, **_REFERENCE_LINE_STYLE)
    ax.scatter(fitted_values, residual_values, s=16, alpha=0.8, linewidths=0)
    ax.margins(0.1)
    ax.set(xlabel=f"Fitted {escape_mathtext(response)}", ylabel="Residual")
    points = np.column_stack([fitted_values, residual_values])[labelled_rows]
    annotate_points(ax, [model.row_labels_[row] for row in labelled_rows], points)
    return ax


def _resolve_components(
    model: BaseEstimator, components: tuple[int, int]
) -> Sequence[int]:
    """Return the validated `components`, or [0] if the model has no second one."""
    check_is_fitted(model)
    if len(model.components_) == 1 and tuple(components) == (0, 1):
        return [0]
    _check_components(model, components)
    return components


def _check_components(model: BaseEstimator, components: tuple[int, int]) -> None:
    check_is_fitted(model)
    component_count = len(model.components_)
    if len(components) != 2 or not all(0 <= k < component_count for k in components):
        raise ValueError(
            f"components must be two indices below {component_count}, the number of "
            f"fitted components, counting from zero; got {components!r}."
        )


def _draw_component_scores(
    model: BaseEstimator,
    X: ArrayLike,
    groups: ArrayLike | str | None,
    components: Sequence[int],
    ax: Axes | None,
) -> tuple[Axes, Floats]:
    """Draw the complete rows on the `components`; return the axes and (n, 2) points."""
    table, (group_labels,) = split_label_columns(X, groups=groups)
    points = np.asarray(model.transform(table))[:, list(components)]
    if len(components) == 1:
        points = np.column_stack([np.arange(len(points)), points])
    if group_labels is not None:
        # The points take the row labels of X, by which the groups are aligned.
        sample = read_numeric_table(table, "X")._replace(values=points, columns=None)
        sample, group_labels = align_complete_rows(
            [sample, _add_missing_level(group_labels)], "omit"
        )
        points = sample.values
    points = points[np.isfinite(points).all(axis=1)]
    legend_title = groups if isinstance(groups, str) else getattr(groups, "name", None)
    ax = get_or_create_axes(ax)
    draw_grouped_points(ax, points, group_labels, legend_title)
    return ax, points


def _add_missing_level(groups: Groups) -> Groups:
    """Assign rows without a label to a last level "missing", so that they are drawn."""
    if groups.codes.min() >= 0:
        return groups
    codes = np.where(groups.codes < 0, len(groups.levels), groups.codes)
    return groups._replace(codes=codes, levels=[*groups.levels, "missing"])


def _label_component_axes(
    ax: Axes, model: BaseEstimator, components: Sequence[int]
) -> None:
    if is_classifier(model):
        labels = [f"Canonical variate {index + 1}" for index in components]
    else:
        ratios = model.explained_variance_ratio_
        labels = [f"PC{index + 1} ({ratios[index]:.1%})" for index in components]
    _set_labels(ax, labels)


def _set_labels(ax: Axes, labels: list[str]) -> None:
    """Label the axes by two components, or by the row and one component."""
    x_label, y_label = ["Row", *labels][-2:]
    ax.set(xlabel=x_label, ylabel=y_label)
